"""DOTA and VisDrone: a text file of pixels for each image."""

import pytest

from prep.errors import PrepError
from tests.sources.support import BOX, ROW, read, write

DOTA_ROW = "80 40 120 40 120 60 80 60 ship 0\n"


def test_dota_gives_each_quadrilateral_and_ignores_difficult_ones(tmp_path):
    rows = "imagesource:GoogleEarth\ngsd:null\n100 10 130 40 110 60 80 30 small-vehicle 0\n"
    rows += "80.0 40.0 120.0 40.0 120.0 60.0 80.0 60.0 ship 1\n1 1 9 1 9 9 1 9 ship\n"
    found = read(write(tmp_path, {"images/a.png": None, "labelTxt/a.txt": rows}))
    assert found.boxes == [[80, 10, 130, 60], BOX, [1, 1, 9, 9]]
    assert (found.classes, found.causes) == (["small-vehicle", "ship", "ship"], [])
    assert found.labels.ignore.tolist() == [False, True, False]
    assert found.labels.polygons[0][0].tolist() == [[100, 10], [130, 40], [110, 60], [80, 30]]


def test_dotas_download_gives_its_splits_and_its_newest_oriented_labels(tmp_path):
    files = {"test/images/c.png": None}
    for split, stem in (("train", "a"), ("val", "b")):
        files[f"{split}/images/{stem}.png"] = None
        files[f"{split}/labelTxt-v1.0/{stem}.txt"] = DOTA_ROW.replace("ship", "old")
        files[f"{split}/labelTxt-v1.5/{stem}.txt"] = DOTA_ROW
        files[f"{split}/labelTxt-v1.5_hbb/{stem}.txt"] = DOTA_ROW.replace("ship", "upright")
    found = read(write(tmp_path, files))
    assert (found.counts, found.catalog.names) == ({"train": (1, 1), "val": (1, 1)}, ("ship",))
    assert found.causes == ["second-label-file"] * 4 + ["unused-images"]


def test_dotas_meta_files_are_no_labels(tmp_path):
    files = {"images/a.png": None, "labelTxt/a.txt": DOTA_ROW, "meta/a.txt": "gsd:0.1\n"}
    assert read(write(tmp_path, files)).boxes == [BOX]


def test_visdrone_has_ten_classes_and_ignores_regions_others_and_unscored_boxes(tmp_path):
    rows = "80,40,40,20,1,4,0,0,\r\n5,5,9,9,0,4,0,0\r\n1,1,9,9,0,0,0,0\r\n20,1,9,9,1,11,0,0\r\n"
    found = read(write(tmp_path, {"images/a.jpg": None, "annotations/a.txt": rows}))
    assert found.boxes == [BOX, [5, 5, 14, 14], [1, 1, 10, 10], [20, 1, 29, 10]]
    assert found.labels.ignore.tolist() == [False, True, True, True]
    assert (found.classes[0], len(found.catalog.names), found.causes) == ("car", 10, [])


@pytest.mark.parametrize("row", ["80;40;40;20;1;4;0;0", "8e1\t40\t40\t20\t1.0\t4.0\t0\t0"])
def test_visdrone_is_recognised_as_a_spreadsheet_saves_it(tmp_path, row):
    assert read(write(tmp_path, {"images/a.jpg": None, "annotations/a.txt": row})).boxes == [BOX]


def test_visdrones_three_folders_are_its_splits(tmp_path):
    for split in ("train", "val", "test-dev"):
        files = {f"images/{split}.jpg": None, f"annotations/{split}.txt": "8,4,4,2,1,10,0,0"}
        write(tmp_path / f"VisDrone2019-DET-{split}", files)
    found = read(tmp_path)
    assert (found.counts, found.classes) == ({"train": (1, 1), "val": (1, 1)}, ["motor"])
    assert "test split" in found.problem("unused-images")["message"]


@pytest.mark.parametrize(
    ("good", "bad", "cause"),
    [
        (DOTA_ROW, "80 40 120 40 120 60 ship 0", "malformed-label"),
        (DOTA_ROW, "80 40 120 40 120 60 80 nan ship 0", "malformed-label"),
        (DOTA_ROW, "80 40 120 40 120 60 80 60 navío 0".encode("cp1252"), "unreadable-labels"),
        ("80,40,40,20,1,4,0,0", "80,40,40,20,1,12,0,0", "unknown-class"),
        ("80;40;40;20;1;4;0;0", "1.080;40;40;20;1;4;0;0", "malformed-label"),
        ("80,40,40,20,1,4,0,0", "1,0,80,40,40,20,1,4,0,0", "malformed-label"),
    ],
)
def test_a_bad_row_leaves_its_image_out(tmp_path, good, bad, cause):
    files = {"images/a.jpg": None, "images/b.jpg": None, "rows/a.txt": good, "rows/b.txt": bad}
    found = read(write(tmp_path, files))
    assert (found.catalog.train.paths, found.causes) == (["images/a.jpg"], [cause])


def test_every_file_is_used_or_reported(tmp_path):
    files = {"images/a.jpg": None, "images/b.jpg": None, "images/c.jpg": None}
    write(tmp_path, files | {"labelTxt/a.txt": DOTA_ROW, "labelTxt/z.txt": DOTA_ROW})
    (tmp_path / "labelTxt/c.txt").symlink_to("gone")
    found = read(tmp_path)
    assert found.counts == {"train": (2, 1)}
    assert found.causes == ["label-without-image", "no-label-file", "unreadable-labels"]


def test_converted_yolo_labels_win_unless_the_format_is_named(tmp_path):
    write(tmp_path, {"images/a.jpg": None, "labelTxt/a.txt": DOTA_ROW, "labels/a.txt": ROW})
    assert read(tmp_path).report["sources"][0]["format"] == "yolo"
    assert read(tmp_path, format="dota").classes == ["ship"]


def test_labels_with_no_images_are_refused(tmp_path):
    with pytest.raises(PrepError, match=r"No image under .* such as a\.txt"):
        read(write(tmp_path / "set", {"a.txt": DOTA_ROW}))


@pytest.mark.parametrize(("given", "name"), [("737-max", "737-max"), ("1", "bee"), ("7", "7")])
def test_a_dota_class_may_be_a_number_or_begin_with_one(tmp_path, given, name):
    files = {"images/a.jpg": None, "labelTxt/a.txt": DOTA_ROW.replace("ship", given)}
    assert read(write(tmp_path, files | {"classes.txt": "ant\nbee\n7"})).classes == [name]


def test_labels_are_recognised_where_nearly_all_tiles_are_empty(tmp_path):
    files = {f"images/{n:02}.jpg": None for n in range(30)}
    files |= {f"annfiles/{n:02}.txt": DOTA_ROW * (n == 3) for n in range(30)}
    assert read(write(tmp_path, files)).counts == {"train": (30, 1)}


@pytest.mark.parametrize("separator", [", ", ",", ";", "\t"])
def test_dotas_fields_may_have_any_separator(tmp_path, separator):
    files = {"images/a.png": None, "labelTxt/a.txt": DOTA_ROW.replace(" ", separator)}
    found = read(write(tmp_path, files))
    assert (found.boxes, found.classes, found.causes) == ([BOX], ["ship"], [])
