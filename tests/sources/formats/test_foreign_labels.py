"""A dataset YAML whose images are labelled in another format than YOLO's."""

import pytest

from tests.sources.formats.test_aerial_formats import DOTA_ROW
from tests.sources.formats.test_labelme import document, shape
from tests.sources.support import BOX, ROW, read, write

YAML = "path: ../datasets/roboflow\ntrain: train/images\nval: test/images\nnames: [van, ship]"
IMAGES = {"data.yaml": YAML, "train/images/a.jpg": None, "test/images/b.jpg": None}


@pytest.mark.parametrize("given", ["", "data.yaml"])
@pytest.mark.parametrize(
    ("kind", "file", "labels", "number"),
    [
        ("dota", "labelTxt/{}.txt", DOTA_ROW, 1),
        ("dota", "labels/{}.txt", DOTA_ROW, 1),
        ("visdrone", "annotations/{}.txt", "80,40,40,20,1,4,0,0", 3),
        ("labelme", "images/{}.json", document(shape("rectangle", [BOX[:2], BOX[2:]], "ship")), 1),
    ],
)
def test_the_yaml_gives_the_splits_and_the_classes(tmp_path, given, kind, file, labels, number):
    files = {f"train/{file.format('a')}": labels, f"test/{file.format('b')}": labels}
    found = read(write(tmp_path, IMAGES | files) / given)
    assert (found.boxes, found.labels.classes.tolist()) == ([BOX], [number])
    assert (found.counts["val"], found.report["sources"][0]["format"]) == ((1, 1), kind)
    assert set(found.causes) <= {"moved-paths"}


def test_yolo_rows_win_over_what_they_were_converted_from(tmp_path):
    files = {"train/labels/a.txt": ROW, "train/labelTxt/a.txt": DOTA_ROW}
    assert read(write(tmp_path, IMAGES | files)).classes == ["van"]
