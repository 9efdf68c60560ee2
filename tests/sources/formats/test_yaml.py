import pytest

from prep.errors import PrepError
from tests.sources.support import BOX, coco, pairs, read, write

TRAIN = "train: images/train\n"


@pytest.fixture
def dataset(tmp_path):
    folder = write(
        tmp_path / "set",
        pairs("train/a", "more/b", "val/c")
        | {
            "names.txt": "cat\ndog",
            "one.txt": "./images/train/a.jpg",
            "two.txt": "images/more/b.jpg",
        },
    )
    return lambda text, **options: read(write(folder, {"data.yaml": text}) / "data.yaml", **options)


@pytest.mark.parametrize(
    "names",
    ["[cat, dog]", "\n- cat\n- dog", "\n  1: dog\n  0: cat", "{'0': cat, '1': dog}", "names.txt"],
)
def test_names_may_be_a_list_a_map_or_a_file(dataset, names):
    assert dataset(f"{TRAIN}names: {names}").catalog.names == ("cat", "dog")


def test_names_stay_as_they_are_written(dataset):
    assert dataset(TRAIN + "names: [no, 007, 1.10]").catalog.names == ("no", "007", "1.10")


@pytest.mark.parametrize(
    ("train", "stems"),
    [
        ("images/train", "a"),
        ("./images/train/", "a"),
        ("'images\\train'", "a"),
        ("one.txt", "a"),
        ("[images/train, images/more]", "ba"),
        ("[one.txt, two.txt]", "ba"),
        ("[images/train, two.txt]", "ba"),
        ("/content/drive/set/images/train", "a"),
        ("images/train\npath: ../datasets/set", "a"),
        ("images/train\npath: C:/Users/x/set", "a"),
        ("train\npath: images", "a"),
    ],
)
def test_train_may_be_folders_or_lists(dataset, train, stems):
    found = dataset(f"train: {train}\nnc: 1")
    assert "".join(path[-5] for path in found.catalog.train.paths) == stems
    assert len(found.boxes) == len(stems)


def test_a_yaml_may_lie_apart_from_its_dataset(tmp_path):
    write(tmp_path / "datasets/set", pairs("train/a"))
    write(tmp_path, {"yolov5/data/set.yaml": f"path: ../datasets/set\n{TRAIN}nc: 1"})
    assert read(tmp_path / "yolov5/data/set.yaml").catalog.train.paths == ["images/train/a.jpg"]


def test_a_missing_split_is_an_error_naming_key_and_path(dataset, tmp_path):
    with pytest.raises(PrepError) as error:
        dataset(TRAIN + "val: valid/images")
    assert "`val`" in str(error.value)
    assert str(tmp_path / "set/valid/images") in str(error.value)


def test_a_missing_val_does_not_matter_where_another_is_given(dataset, tmp_path):
    found = dataset(TRAIN + "val: gone", val=tmp_path / "set/images/val")
    assert found.counts == {"train": (1, 1), "val": (1, 1)}


def test_neither_a_download_script_nor_a_tag_is_run(dataset, tmp_path):
    mark = tmp_path / "ran"
    scripts = f"download: touch {mark}\nx: !!python/object/apply:os.system ['touch {mark}']\n"
    assert dataset(TRAIN + scripts).counts == {"train": (1, 1)}
    with pytest.raises(PrepError, match="never runs"):
        dataset("train: gone\n" + scripts)
    assert not mark.exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("path:\xa0.\n" + TRAIN, r"near 'path:\\xa0\.'"),
        ("lr0: 0.01", "no `train` key"),
        (TRAIN + "names:\n\t0: cat", r"data\.yaml:3 is not valid YAML"),
        (TRAIN + "nc: 3\nnames: [cat]", "nc: 3"),
        (TRAIN + "nc: 2\nnames: {1: cat, 2: dog}", "up to 2.* count from 0"),
        (TRAIN + "val: gone", "or give --val-fraction"),
        ("train:\nval: images/val", "no `train` key"),
        (TRAIN + "names: cat dog", "no such file"),
        (TRAIN + "kpt_shape: [17, 4]", "kpt_shape"),
        (TRAIN + "kpt_shape: [2, 3]\nflip_idx: [1, 1]", "flip order"),
        (TRAIN.encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_a_wrong_yaml_gets_its_cause(dataset, text, message):
    with pytest.raises(PrepError, match=message):
        dataset(text)


def test_flags_take_the_place_of_the_yamls_keypoint_settings(dataset):
    text = TRAIN + "kpt_shape: [2, 3]\nflip_idx: [0, 1]"
    catalog = dataset(text).catalog
    assert (catalog.kpt_shape, catalog.flip_idx) == ((2, 3), (0, 1))
    catalog = dataset(text, kpt_shape=(3, 2), flip_idx=(1, 0, 2)).catalog
    assert (catalog.kpt_shape, catalog.flip_idx) == ((3, 2), (1, 0, 2))


@pytest.mark.parametrize(
    ("train", "folder", "place"),
    [
        ("../set/images/train", "set/images/train", "data"),
        ("../set/images", "set/images", "data"),
        ("./pets/train.txt", "yolov5/pets/images", "data"),
        ("../set/images/train", "set/images/train", "data/mine"),
    ],
)
def test_with_no_path_a_yaml_starts_from_its_checkout(tmp_path, monkeypatch, train, folder, place):
    write(tmp_path, pairs("a", images=folder, labels=folder.replace("images", "labels")))
    own = {"data/images/bus.jpg": None, "pets/train.txt": "./images/a.jpg"}
    checkout = write(tmp_path / "yolov5", own | {f"{place}/set.yaml": f"train: {train}"})
    if place != "data":  # only the working folder can tell where the checkout starts
        monkeypatch.chdir(checkout)
    found = read(checkout / place / "set.yaml")
    assert (found.boxes, found.causes) == ([BOX], [])


def test_a_path_that_starts_with_the_datasets_own_name_keeps_its_root(tmp_path):
    folder = write(tmp_path / "set", pairs("train/a") | {"data.yaml": "train: set/images/train"})
    assert read(folder).catalog.train.paths == ["images/train/a.jpg"]


@pytest.mark.parametrize("inside", ["new", "exports/new"])
def test_roboflows_paths_are_its_own_even_below_another_export(tmp_path, inside):
    for split in ("train", "valid"):
        write(tmp_path / split, pairs("other"))
    text = "train: ../train/images\nval: ../valid/images"
    folder = write(tmp_path / inside, {"data.yaml": text})
    write(folder / "train", pairs("a"))
    with pytest.raises(PrepError, match=r"`val` .* names \.\./valid/images, but"):
        read(folder)
    write(folder / "valid", pairs("b"))
    catalog = read(folder).catalog
    assert catalog.train.paths == ["train/images/a.jpg"]
    assert catalog.val.paths == ["valid/images/b.jpg"]


@pytest.mark.parametrize("source", ["", "dataset.yaml"])
def test_fiftyones_only_split_is_read_though_it_is_called_val(tmp_path, source):
    write(tmp_path, pairs("val/a") | {"dataset.yaml": "names:\n  0: cat\nval: ./images/val/"})
    found = read(tmp_path / source)
    assert (found.counts, found.classes) == ({"train": (1, 1)}, ["cat"])


def test_val_never_stands_in_for_training_images_that_are_there(tmp_path):
    write(tmp_path, pairs("train/a", "val/b") | {"data.yaml": "names: [cat]\nval: images/val"})
    assert read(tmp_path).catalog.train.paths == ["images/train/a.jpg"]


@pytest.mark.parametrize("first", ["train: images", "nc: 1"])
def test_a_yaml_with_bare_carriage_returns_is_found(tmp_path, first):
    found = read(write(tmp_path, pairs("a") | {"set.yaml": f"{first}\rnames: [cat]\r"}))
    assert (found.classes, found.causes) == (["cat"], [])


@pytest.mark.parametrize(
    ("place", "top", "train"),
    [
        ("a/b/c", "a/b/c", "images"),
        ("a/b/c", "x", "../../../x/images"),
        ("a/b", "x", "/c/x/images"),
    ],
)
def test_a_folders_only_yaml_is_read_however_deep_it_lies(tmp_path, place, top, train):
    write(tmp_path / top, pairs("a"))
    write(tmp_path / place, {"set.yaml": f"train: {train}\nnames: [cat]"})
    assert read(tmp_path).classes == ["cat"]


def test_a_yaml_far_down_gives_way_to_coco_at_the_top(tmp_path):
    files = {"a.jpg": None, "train.json": coco([{}]), "runs/a/data.yaml": TRAIN + "names: [old]"}
    assert read(write(tmp_path, files)).classes == ["cat"]
