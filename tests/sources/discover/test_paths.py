import os
import unicodedata

import pytest

from prep.errors import PrepError
from tests.sources.support import BOX, ROW, pairs, read, write

NAMES = [
    "a_jpg.rf.01.jpg",
    "a.jpg.jpg",
    "A.JPG",
    "-1x.jpg",
    "9k_%20(1).jpg",
    "a[1].jpg",
    "猫 1.jpg",
]
ODD_FILES = {f"images/{name}": None for name in NAMES} | {
    f"labels/{name[:-4]}.txt": ROW for name in NAMES
}


@pytest.mark.parametrize("source", ["", "train.lst"])
def test_odd_names_are_found_with_their_labels(tmp_path, source):
    write(tmp_path, ODD_FILES | {"train.lst": "\n".join(f"./images/{name}" for name in NAMES)})
    found = read(tmp_path / source)
    assert found.catalog.train.paths == sorted(f"images/{name}" for name in NAMES)
    assert (found.boxes, found.causes) == ([BOX] * len(NAMES), [] if source else ["unread-file"])


@pytest.mark.parametrize(
    ("image", "label", "decoy"),
    [
        ("images/x/images/a.jpg", "images/x/labels/a.txt", "labels/x/images/a.txt"),
        ("images/x/images/a.jpg", "labels/x/images/a.txt", "labels/x/labels/a.txt"),
        ("strawberry/a.jpg", "strawberry/a.txt", "stlabelsberry/a.txt"),
        ("my_images/a.jpg", "my_images/a.txt", "my_labels/a.txt"),
        ("JPEGImages/a.jpg", "labels/a.txt", "JPEGImages/a.txt"),
        ("raw/a.jpg", "labels/a.txt", "a.txt"),
        ("images/a.jpg", "images/a.txt", "a.txt"),
        ("Images/a.JPG", "Labels/A.TXT", "a.txt"),
    ],
)
def test_labels_are_in_the_last_images_folders_twin_or_beside_it(tmp_path, image, label, decoy):
    write(tmp_path, {image: None, label: ROW, decoy: "0 0.1 0.1 0.1 0.1"})
    assert read(tmp_path).boxes == [BOX]


def test_an_image_does_not_take_the_labels_of_its_namesake_in_another_case(tmp_path):
    write(tmp_path, pairs("a") | {"images/A.jpg": None})
    assert read(tmp_path).counts["train"] == (len(os.listdir(tmp_path / "images")), 1)


@pytest.mark.parametrize(
    "written",
    [
        "C:/x y/train/images\\a.jpg",
        '"D:\\x y\\train\\images\\a.jpg"',
        "/content/repo/a.jpg",
        "../../train/images/a.jpg",
        "data/train/images/a.jpg",
    ],
)
def test_paths_from_another_machine_are_found_by_ending_and_said_once(tmp_path, written):
    files = pairs("a", "b", images="train/images", labels="train/labels")
    write(tmp_path, files | {"list.txt": f"{written}\r\n{written.replace('a.jpg', 'b.jpg')}\r\n"})
    found = read(tmp_path / "list.txt")
    assert (found.boxes, found.causes) == ([BOX, BOX], ["moved-paths"])


def test_the_longest_ending_wins_and_a_tie_is_an_error(tmp_path):
    write(tmp_path, pairs("day/a", "night/a") | {"list.txt": "/old/night/a.jpg"})
    assert read(tmp_path / "list.txt").catalog.train.paths == ["images/night/a.jpg"]
    write(tmp_path, {"list.txt": "/old/a.jpg"})
    with pytest.raises(PrepError, match=r"both .*day/a\.jpg and .*night/a\.jpg"):
        read(tmp_path / "list.txt")


def test_a_missing_image_is_not_replaced_by_a_namesake(tmp_path):
    listed = "/old/day/a.jpg\n/old/day/b.jpg"
    found = read(write(tmp_path, pairs("day/a", "night/b") | {"list.txt": listed}) / "list.txt")
    assert found.catalog.train.paths == ["images/day/a.jpg"]
    assert found.problem("missing-image")["line"] == 2


def test_labels_are_looked_for_beside_a_linked_images_folder(tmp_path):
    write(tmp_path / "disk", pairs("a", row="0 0.1 0.1 0.1 0.1"))
    write(tmp_path / "set", {"labels/a.txt": ROW})
    (tmp_path / "set/images").symlink_to(tmp_path / "disk/images")
    (tmp_path / "disk/images/loop").symlink_to(tmp_path / "disk/images")
    assert read(tmp_path / "set").boxes == [BOX]


def test_the_clutter_of_systems_and_tools_is_ignored(tmp_path):
    clutter = [".DS_Store", "Thumbs.db", "._a.jpg", "__MACOSX/a.jpg", ".ipynb_checkpoints/a.jpg"]
    files = {f"{top}/{name}": b"\0" for name in clutter for top in (".", "images", "labels")}
    found = read(write(tmp_path, pairs("a") | files | {"labels/._a.txt": b"\0"}))
    assert (found.catalog.train.paths, found.causes) == (["images/a.jpg"], [])


def test_the_catalog_is_the_same_wherever_and_however_its_names_are_kept(tmp_path):
    laptop = write(tmp_path / "laptop", pairs("b", unicodedata.normalize("NFD", "é")))
    cluster = write(tmp_path / "some/cluster", pairs("b", "é"))
    assert read(laptop).catalog.train.paths == ["images/b.jpg", "images/é.jpg"]
    assert read(laptop).catalog.digest() == read(cluster).catalog.digest()


def test_a_folder_within_a_dataset_finds_its_labels_and_names(tmp_path):
    write(tmp_path, pairs("train/a", "val/b") | {"classes.txt": "cat"})
    assert read(tmp_path / "images/train").classes == ["cat"]
    assert read(tmp_path / "images").counts == {"train": (1, 1), "val": (1, 1)}


def test_the_same_image_in_train_and_val_is_reported(tmp_path):
    write(tmp_path, pairs("train/a", "train/b", "val/c", "val/d"))
    (tmp_path / "images/val/d.jpg").write_bytes((tmp_path / "images/train/b.jpg").read_bytes())
    problem = read(tmp_path).problem("train-val-overlap")
    assert problem["file"] == "images/val/d.jpg"
    assert "images/train/b.jpg" in problem["message"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("nowhere", "does not exist"),
        ("notes", "holds no images"),
        ("notes/a.md", "--format"),
        ("set.tar", "Unpack it"),
        ("lost.txt", "None of the images"),
    ],
)
def test_what_is_no_dataset_gets_a_message(tmp_path, source, message):
    write(tmp_path, {"notes/a.md": "hello", "set.tar": b"ustar", "lost.txt": "x/a.jpg"})
    with pytest.raises(PrepError, match=message):
        read(tmp_path / source)


def test_where_each_split_numbers_its_images_a_list_keeps_to_its_own(tmp_path):
    lists = {"train.txt": "/old/1.jpg\n/old/2.jpg", "val.txt": "/old/1.jpg\n/old/2.jpg"}
    found = read(write(tmp_path, pairs("train/1", "train/2", "val/1") | lists))
    assert found.catalog.train.paths == ["images/train/1.jpg", "images/train/2.jpg"]
    assert found.catalog.val.paths == ["images/val/1.jpg"]
    assert found.problem("missing-image")["file"] == "val.txt"


def test_a_trainings_plots_are_not_images_of_the_dataset(tmp_path):
    files = pairs("a", images="obj", labels="obj") | {"runs/detect/train/results.png": None}
    found = read(write(tmp_path, files))
    assert (found.catalog.train.paths, found.causes) == (["obj/a.jpg"], ["unused-images"])
