"""Advice is right or absent: following it gives the right boxes."""

import json
import re

import pytest

from prep.errors import PrepError
from tests.sources.support import BOX, coco, pairs, read, voc, voc_object, write

YAML = {"data.yaml": "train: images\nnames: [cat]"}
DOTA, VISDRONE = "80 40 120 40 120 60 80 60 ship 0", "80,40,40,20,1,4,0,0"
KITTI = "Car 0.00 0 -1.58 87.01 13.33 114.12 60.12 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59"
SHAPE = {"label": "cat", "points": [BOX[:2], BOX[2:]], "shape_type": "rectangle"}


def refusal(folder, **options):
    with pytest.raises(PrepError) as raised:
        read(folder, **options)
    return str(raised.value).replace(str(folder), ".")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels/a.txt", DOTA),
        ("labelTxt/a.txt", DOTA),
        ("labels/a.txt", VISDRONE),
        ("annotations/a.txt", VISDRONE),
        ("images/a.json", {"shapes": [SHAPE], "imagePath": "a.jpg"}),
        ("Annotations/a.xml", voc(voc_object())),
    ],
)
def test_a_yaml_beside_labels_of_another_format_leads_to_that_format(tmp_path, name, text):
    said = refusal(write(tmp_path, YAML | {"images/a.jpg": None, name: text}), format="yolo")
    assert not re.search("move|convert|Correct", said)
    assert read(tmp_path, format=re.search(r"--format (\w+)", said)[1]).boxes == [BOX]


@pytest.mark.parametrize("folder", ["label_2", "labels"])
def test_kitti_is_named_and_nobody_is_told_to_move_files(tmp_path, folder):
    files = {"calib/a.txt": "P0: 7.07e+02 0 6.04e+02 4.5 0", "images/a.png": None}
    said = refusal(write(tmp_path, files | {f"{folder}/a.txt": KITTI}))
    assert "KITTI's format, which prep does not read; convert" in said
    assert not re.search("calib|move|Correct", said)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("annotations/a.txt", "cat 16.5 12 32 24"),
        ("gt/gt.txt", "1,1,16,12,32,24,1,1,1"),
        ("via_region_data.json", {"a.jpg1": {"regions": []}}),
    ],
)
def test_labels_in_an_unknown_format_are_named(tmp_path, name, text):
    said = refusal(write(tmp_path, {"images/a.jpg": None, name: text}))
    assert f"does not read the format of {name}" in said


def test_yolo_rows_in_the_wrong_folder_are_to_be_moved(tmp_path):
    said = refusal(write(tmp_path, pairs("a", labels="boxes")))
    assert "boxes/a.txt holds YOLO rows: move" in said


def test_a_broken_polygon_is_not_called_dotas(tmp_path):
    said = refusal(write(tmp_path, pairs("a", row="0 0.1 0.1 0.5 0.1 0.5 0.5 0.1 nan")))
    assert "DOTA" not in said


def test_a_misspelt_split_folder_is_named(tmp_path):
    files = pairs("a", images="train/images", labels="train/labels")
    files |= pairs("b", images="validate/images", labels="validate/labels")
    write(tmp_path, files | {"data.yaml": "train: ../train/images\nval: ../valid/images"})
    assert "write `val: validate/images`" in refusal(tmp_path)
    (tmp_path / "valid/images").mkdir(parents=True)
    assert "validate/images is there" in read(tmp_path).problem("missing-list")["message"]


@pytest.mark.parametrize("name", ["annotations.xml", "project-1.json", "metadata.jsonl"])
def test_an_export_that_is_empty_is_named(tmp_path, name):
    assert f"{name} is empty" in refusal(write(tmp_path, {"a.jpg": None, name: ""}))


def test_a_damaged_export_is_named_and_then_explained(tmp_path):
    write(tmp_path, {"a.jpg": None, "set.csv": "filename,class,xmin,ymin,xmax\na.jpg,cat,1,1,9"})
    assert "If set.csv is a damaged export, give it as the source" in refusal(tmp_path)
    assert "does not have the columns" in refusal(tmp_path / "set.csv")


@pytest.mark.parametrize("name", ["a.json", "exports/may/v2/instances.json"])
def test_a_coco_file_that_was_not_found_is_to_be_given(tmp_path, name):
    images = [{"id": 1, "file_name": str(tmp_path / "a.jpg")}]
    said = refusal(write(tmp_path, {"a.jpg": None, name: coco([{}], images)}))
    assert f"{name} is COCO JSON: give that file" in said
    assert read(tmp_path / name).boxes == [BOX]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("train.json", "", "train.json is empty"),
        ("label.txt", "\n", "label.txt is empty"),
        ("train.json", f"// May\n{json.dumps(coco([{}]))}", "train.json is COCO JSON"),
    ],
    ids=range(3),
)
def test_a_spoilt_annotation_file_is_named(tmp_path, name, text, words):
    assert words in refusal(write(tmp_path, {"a.jpg": None, name: text}))


def test_an_empty_xml_file_is_called_empty(tmp_path):
    with pytest.raises(PrepError, match=r"a\.xml is empty"):
        read(write(tmp_path, {"a.jpg": None, "a.xml": ""}))
