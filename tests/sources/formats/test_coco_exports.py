"""COCO JSON as other tools and tasks write it: masks, panoptic segments, CVAT's conventions."""

import json

import cv2
import numpy as np
import pytest
from faster_coco_eval.core import mask as reference

import prep
from prep.sources.formats.common.masks import coco_runs, run_outlines
from tests.sources.support import BOX, HEIGHT, WIDTH, coco, picture, read, write

CVAT = {"attributes": {"occluded": False}}


def encoded(mask):
    rle = reference.encode(np.asfortranarray(mask, np.uint8))
    counts = rle["counts"]
    return {"size": mask.shape, "counts": counts if isinstance(counts, str) else counts.decode()}


def box_mask():
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[40:60, 80:120] = 1
    return encoded(mask)


@pytest.fixture
def dataset(tmp_path):
    def reading(document, **options):
        return read(write(tmp_path, {"a.jpg": None, "set.json": document}), **options)

    return reading


@pytest.mark.parametrize("counts", [box_mask()["counts"], [8040, *[20, 80] * 39, 20, 8040]])
def test_a_run_length_mask_becomes_its_outline(dataset, counts):
    found = dataset(coco([{"segmentation": {"size": [100, 200], "counts": counts}, "bbox": []}]))
    (outline,) = found.labels.polygons[0]
    assert sorted(outline.tolist()) == [[80, 40], [80, 60], [120, 40], [120, 60]]
    assert (found.boxes, found.causes) == ([BOX], [])


@pytest.mark.parametrize("seed", range(5))
def test_outlines_enclose_the_masks_pixels_and_leave_out_its_holes(seed):
    noise = np.random.default_rng(seed).random((9, 12))
    mask = cv2.resize(noise, (120, 90), interpolation=cv2.INTER_CUBIC) > 0.35
    rle = encoded(mask)
    outlines = run_outlines(coco_runs(rle["counts"]), rle["size"], by_column=True)
    drawn = reference.decode(reference.merge(reference.frPyObjects(list(outlines), 90, 120))) > 0
    assert (drawn & mask).sum() / (drawn | mask).sum() > 0.96


@pytest.mark.parametrize("mask", [{"size": [100, 200], "counts": [5, 5]}, {"counts": "~"}, {}])
def test_a_broken_mask_leaves_its_box(dataset, mask):
    found = dataset(coco([{"segmentation": mask}]))
    assert (found.boxes, found.labels.polygons, found.causes) == ([BOX], None, ["bad-polygon"])


def test_cvats_crowd_masks_are_objects_and_cocos_are_not(dataset):
    crowd = {"segmentation": box_mask(), "iscrowd": 1}
    found = dataset(coco([crowd | CVAT]))
    assert (found.counts, found.causes) == ({"train": (1, 1)}, ["crowd-masks"])
    assert found.labels.polygons[0]
    licensed = dataset(coco([crowd]) | {"licenses": [{"name": "", "id": 0, "url": ""}]})
    assert licensed.labels.ignore.tolist() == [False]
    assert dataset(coco([crowd, {}])).labels.ignore.tolist() == [True, False]
    mixed = dataset(coco([crowd | CVAT, crowd | CVAT | {"iscrowd": 0}]))
    assert mixed.labels.ignore.tolist() == [True, False]


def test_cvats_rotation_turns_the_box_about_its_centre(dataset):
    found = dataset(coco([{"attributes": {"occluded": False, "rotation": 90.0}}]))
    assert found.boxes == [[90, 30, 110, 70]]


def test_panoptic_segments_give_boxes_where_there_are_no_instances(tmp_path):
    kinds = [{"id": 1, "name": "cat", "isthing": 1}, {"id": 2, "name": "sky", "isthing": 0}]
    segments = [
        {"id": 5, "category_id": 1, "bbox": [80, 40, 40, 20], "iscrowd": 0},
        {"id": 6, "category_id": 2, "bbox": [0, 0, 200, 30], "iscrowd": 0},
    ]
    document = coco([], categories=kinds)
    document["annotations"] = [{"image_id": 1, "file_name": "a.png", "segments_info": segments}]
    files = {"train2017/a.jpg": None, "annotations/panoptic_train2017.json": document}
    found = read(write(tmp_path, files))
    assert (found.boxes, found.causes) == ([BOX, [0, 0, 200, 30]], ["stuff-classes"])
    write(tmp_path, {"annotations/instances_train2017.json": coco([{}])})
    assert (read(tmp_path).boxes, read(tmp_path).causes) == ([BOX], ["unread-file"])


def test_an_empty_annotation_marks_a_background_only_when_alone(tmp_path):
    images = [{"id": number, "file_name": f"{number}.jpg"} for number in (1, 2, 3)]
    empty = {"bbox": [], "segmentation": []}
    document = coco([{}, empty | {"image_id": 2}, empty | {"image_id": 3}, {"image_id": 3}], images)
    found = read(write(tmp_path, {f"{n}.jpg": None for n in (1, 2, 3)} | {"set.json": document}))
    assert (found.counts, found.causes) == ({"train": (2, 1)}, ["empty-box", "malformed-label"])


def test_a_file_about_the_images_alone_is_passed_over(tmp_path, dataset):
    write(tmp_path, {"images_info.json": {"images": coco([])["images"]}})
    found = dataset(coco([{}]))
    assert (found.boxes, found.problem("unread-file")["file"]) == ([BOX], "images_info.json")


@pytest.mark.parametrize(("given", "stored"), [(2**70, str(2**70)), ("\ud800", "\\ud800")])
def test_an_id_that_json_cannot_carry_is_stored_as_text(tmp_path, given, stored):
    entry, kinds = {"image_id": given, "category_id": 2**70}, [{"id": 2**70, "name": "cat"}]
    document = coco([entry], [{"id": given, "file_name": "a.jpg"}], kinds)
    source = write(tmp_path / "set", {"a.jpg": None, "set.json": document})
    prep.run(source, val=source, out=tmp_path / "out", epochs=1, workers=0, imgsz=64)
    (shard,) = (tmp_path / "out/val").rglob("*.tar")
    assert json.dumps(stored).encode() in shard.read_bytes()


def test_label_studio_draws_on_the_upright_photo_and_states_its_stored_size(tmp_path):
    # 200×100 as stored, and 100×200 upright. The polygon is at 10 to 30% across, 60 to 80% down.
    polygon = {"bbox": [20, 60, 40, 20], "segmentation": [[20, 60, 60, 60, 60, 80]]}
    document = coco([{"bbox": [10, 120, 20, 40], "segmentation": []}, polygon])
    document["info"] = {"contributor": "Label Studio"}
    found = read(write(tmp_path, {"a.jpg": picture(orientation=6), "result.json": document}))
    assert (found.boxes, found.causes) == ([[10, 120, 30, 160]] * 2, [])
    assert found.labels.polygons[1][0].tolist() == [[10, 120], [30, 120], [30, 160]]
    assert found.report["exif"] == {"applied": 1, "ignored": 0}
