"""The expected counts are those that come with the datasets."""

import functools

import numpy as np
import pytest

from tests.sources import support

read = functools.cache(support.read)
JSON = "annotations/instances_train2017.json"


@pytest.mark.parametrize(
    ("name", "source", "options", "kind", "train"),
    [
        ("coco128", "", {}, "yolo", (128, 929)),
        ("coco128", "coco128.yaml", {}, "yolo", (128, 929)),
        ("coco128", JSON, {}, "coco", (128, 929)),
        ("bccd", "", {}, "voc", (205, 2804)),
        ("coco16-seg", "", {}, "yolo", (16, 72)),
        ("coco8-pose", "data.yaml", {}, "yolo", (4, 7)),
        ("faces5", "", {"kpt_shape": (5, 2)}, "yolo", (9, 43)),
        ("darknet-windows", "object.data", {}, "darknet", (8, 11)),
        ("darknet-exif", "darknet_conf/obj.data", {}, "darknet", (4, 6)),
        ("roboflow-yolo", "data.yaml", {}, "yolo", (12, 24)),
        ("roboflow-coco", "", {}, "coco", (4, 43)),
        ("lines-cats", "vott-csv-export/data_train.txt", {}, "lines", (20, 22)),
        ("tiger-pose", "data.yaml", {}, "yolo", (8, 8)),
        ("raccoon", "", {}, "voc", (30, 31)),
        ("coco-keypoints", "annotations/person_keypoints_train2017.json", {}, "coco", (10, 32)),
        ("darknet-moved", "obj.data", {}, "darknet", (13, 31)),
        ("labelstudio-corners", "", {}, "yolo", (10, 13)),
        ("labelstudio-mixed", "data.yaml", {}, "yolo", (7, 16)),
        ("yolo-obb", "obb.yaml", {}, "yolo", (9, 101)),
    ],
)
def test_a_real_dataset_gives_its_known_counts(real_data, name, source, options, kind, train):
    found = read(real_data(name) / source, **options)
    assert (found.counts["train"], found.report["sources"][0]["format"]) == (train, kind)


def test_bccd_has_a_val_split_and_loses_two_flat_boxes(real_data):
    found = read(real_data("bccd"))
    assert found.counts["val"] == (87, 1137)
    assert found.causes == ["empty-box", "empty-box", "near-duplicate", "unused-images"]
    [pair] = found.report["near_duplicates"]  # one field, at two focal depths
    assert (pair["val"][-9:], pair["train"][-9:]) == ("00037.jpg", "00038.jpg")
    assert found.problem("unused-images")["message"] == "the test split is not used: 72 images"


def test_darknets_two_rotated_photos_stay_as_stored(real_data):
    found = read(real_data("darknet-exif") / "darknet_conf/obj.data")
    assert found.report["exif"] == {"applied": 0, "ignored": 2}


def test_coco128_gives_the_same_boxes_as_yolo_rows_and_as_json(real_data):
    rows, json = (read(real_data("coco128") / source) for source in ("", JSON))
    assert rows.catalog.train.paths == json.catalog.train.paths
    assert json.labels.ignore.sum() == 10
    objects = json.labels.take(~json.labels.ignore)
    assert rows.classes == [json.catalog.names[number] for number in objects.classes]
    np.testing.assert_allclose(rows.labels.boxes, objects.boxes, atol=0.01)
