"""COCO JSON as other tools and tasks write it: masks, panoptic segments, CVAT's conventions."""

import json

import cv2
import numpy as np
import pytest
from faster_coco_eval.core import mask as reference

import prep
from prep.errors import PrepError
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


@pytest.mark.parametrize("name", ["result.json", "result.txt"])
def test_an_indented_file_whose_lines_end_in_image_names_is_no_list(tmp_path, name):
    text = json.dumps(coco([{}], [{"id": 1, "file_name": "a.jpg"}]), indent=2)
    assert read(write(tmp_path, {"a.jpg": None, name: text}) / name).boxes == [BOX]


def test_supervisions_crowds_are_masks_with_holes_or_pieces(dataset):
    kinds = [{"id": 1, "name": "washer", "supercategory": "common-objects"}]
    found = dataset(coco([{"segmentation": box_mask(), "iscrowd": 1}], categories=kinds))
    assert (found.counts, found.causes) == ({"train": (1, 1)}, ["crowd-masks"])


@pytest.mark.parametrize(
    ("more", "box"),
    [
        ({"bbox": BOX, "bbox_mode": 0}, BOX),
        ({"bbox": BOX, "bbox_mode": "BoxMode.XYXY_ABS"}, BOX),
        # Anticlockwise, with cos 0.8 and sin 0.6.
        ({"bbox": [100, 50, 40, 20, 36.8699], "bbox_mode": 4}, [78, 30, 122, 70]),
        ({"angle": 30, "segmentation": [[90, 30, 122, 54, 78, 46]]}, [78, 30, 122, 54]),
    ],
)
def test_a_key_that_changes_a_bbox_is_obeyed(dataset, more, box):
    found = dataset(coco([more]))
    assert (found.boxes, found.causes) == ([box], [])
    if len(more.get("bbox", ())) == 5:
        assert found.labels.polygons[0][0][0].round().tolist() == [78, 54]


@pytest.mark.parametrize("more", [{"angle": 30}, {"theta": -0.2}, {"bbox_mode": 3}])
def test_a_bbox_of_unknown_meaning_leaves_its_image_out(dataset, more):
    with pytest.raises(PrepError, match=f"left out.*{next(iter(more))}"):
        dataset(coco([more]))


def test_a_caption_costs_its_image_nothing(dataset):
    document = coco([{}])
    document["annotations"].append({"id": 9, "image_id": 1, "caption": "A cat."})
    found = dataset(document, strict=True)
    assert (found.boxes, found.causes) == ([BOX], ["unread-part"])


def test_an_image_whose_objects_are_inside_its_entry_is_no_background(tmp_path):
    inner = {"id": 2, "file_name": "b.jpg", "objects": [{"bbox": [1, 1, 9, 9]}]}
    document = coco([{}], [{"id": 1, "file_name": "a.jpg"}, inner])
    found = read(write(tmp_path, {"a.jpg": None, "b.jpg": None, "a1.json": document}))
    assert found.catalog.train.paths == ["a.jpg"]


STUDIO = {"info": {"contributor": "Label Studio"}}


@pytest.mark.parametrize("others", [[], [{"bbox": [1, 1, 9, 9]}]])
def test_label_studios_keypoints_join_their_box(dataset, others):
    kinds = [{"id": 1, "name": "fish"}, {"id": 2, "name": "default", "keypoints": ["head", "tail"]}]
    points = {"category_id": 2, "keypoints": [90, 45, 2, 0, 0, 0], "bbox": [90, 45, 0, 0]}
    found = dataset(coco([{}, *others, points], categories=kinds) | STUDIO)
    assert (found.catalog.names, len(found.boxes), found.causes) == (("fish",), 1 + len(others), [])
    assert found.labels.keypoints[0].tolist() == [[90, 45, 2], [0, 0, 0]]


def test_label_studio_writes_the_latest_annotators_work_first(dataset):
    images = [{"id": number, "file_name": "a.jpg"} for number in (1, 2)]
    found = dataset(coco([{}, {"image_id": 2, "bbox": [1, 1, 9, 9]}], images) | STUDIO)
    assert (found.boxes, found.causes) == ([BOX], ["unread-annotation"])


@pytest.mark.parametrize(
    "name", ["?d=a.jpg", "/data/local-files/?d=photos%2Fa.jpg", "../media/upload/1/0a1b2c3d-a.jpg"]
)
def test_label_studios_links_name_their_files(dataset, name):
    assert dataset(coco([{}], [{"id": 1, "file_name": name}]) | STUDIO).boxes == [BOX]


def test_one_file_is_divided_by_its_images_folders(tmp_path):
    names = [f"images/{split}/a.jpg" for split in ("train", "val", "test")]
    images = [{"id": number, "file_name": name} for number, name in enumerate(names, 1)]
    write(tmp_path, dict.fromkeys(names) | {"all.json": coco([{}], images)})
    found = read(tmp_path)
    assert [found.catalog.train.paths, found.catalog.val.paths] == [names[:1], names[1:2]]
    assert "test split" in found.problem("unused-images")["message"]
    (tmp_path / "all.json").rename(tmp_path / "train.json")  # its name has the last word
    assert len(read(tmp_path).catalog.train) == 3


def test_trainval_loses_the_images_of_val(tmp_path):
    images = [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "b.jpg"}]
    files = {"trainval.json": coco([{}], images), "val.json": coco([], images[1:])}
    found = read(write(tmp_path, files | {"a.jpg": None, "b.jpg": None}))
    assert (found.catalog.train.paths, found.catalog.val.paths) == (["a.jpg"], ["b.jpg"])
