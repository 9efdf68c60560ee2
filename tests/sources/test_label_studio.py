import json

import pytest

from prep.errors import PrepError
from tests.sources.support import BOX, read, rounded, write

SIZE = {"original_width": 200, "original_height": 100}
# What Label Studio's own `mask2rle` gives for rows 40 and 41, columns 80 to 119.
BRUSH = [
    0,
    1,
    56,
    128,
    57,
    27,
    255,
    126,
    63,
    0,
    211,
    255,
    252,
    9,
    252,
    3,
    79,
    255,
    251,
    103,
    240,
    0,
]


def region(kind, name="cat", id="r", **value):
    return {"id": id, "from_name": "label", "type": kind, "value": value | {kind: [name]}} | SIZE


def task(*results, image="/data/upload/1/0a1b2c3d-a.jpg", **more):
    annotations = [{"id": 1, "result": results, "was_cancelled": False}]
    return {"id": 7, "annotations": annotations, "data": {"image": image}} | more


CAT = region("rectanglelabels", x=40, y=40, width=20, height=20, rotation=0)


@pytest.fixture
def dataset(tmp_path):
    def reading(*tasks, **options):
        write(tmp_path, {"images/a.jpg": None, "project-1.json": json.dumps(tasks)})
        return read(tmp_path, **options)

    return reading


@pytest.mark.parametrize(
    ("drawn", "box"),
    [
        (CAT, BOX),
        # It turns about its first corner, in pixels and not in percentages.
        (region("rectanglelabels", x=40, y=40, width=20, height=20, rotation=90), [60, 40, 80, 80]),
        (region("polygonlabels", points=[[40, 40], [60, 45], [50, 60]]), BOX),
        (region("ellipselabels", x=50, y=50, radiusX=10, radiusY=10, rotation=0), BOX),
        (region("brushlabels", format="rle", rle=BRUSH), [80, 40, 120, 42]),
    ],
)
def test_each_region_gives_its_box(dataset, drawn, box):
    found = dataset(task(drawn))
    assert (found.boxes, found.classes, found.causes) == ([box], ["cat"], [])


def test_a_shape_and_its_label_may_be_separate_results(dataset):
    place = {"x": 40, "y": 40, "width": 20, "height": 20}
    bare = {"id": "r", "from_name": "box", "type": "rectangle", "value": place} | SIZE
    found = dataset(task(bare, region("labels", "dog", **place)))
    assert (found.boxes, found.classes) == ([BOX], ["dog"])


def test_a_point_is_a_keypoint_of_its_parent(dataset):
    point = region("keypointlabels", "nose", "p", x=45, y=45, width=0.2) | {"parentID": "r"}
    assert rounded(dataset(task(point, CAT)).labels.keypoints) == [[[90, 45, 2]]]


def test_json_min_reads_alike(dataset):
    found = dataset({"image": "a.jpg", "id": 7, "label": [CAT["value"] | SIZE], "annotation_id": 1})
    assert (found.boxes, found.classes) == ([BOX], ["cat"])


@pytest.mark.parametrize(
    "link",
    [
        "/data/local-files/?d=photos/images/a.jpg",
        "s3://elsewhere/images/a.jpg",
        "https://host.invalid/a.jpg?X-Amz-Signature=1",
        "/tasks/7/presign/?fileuri=czM6Ly9iL2EuanBn",
    ],
)
def test_an_image_is_found_by_its_link(dataset, link):
    assert dataset(task(CAT, image=link)).catalog.train.paths == ["images/a.jpg"]


def test_what_is_not_read_is_reported(dataset):
    first = task(CAT, region("choices", "day", "c"), predictions=[{"result": [CAT]}])
    first["annotations"][0]["updated_at"] = "2024-02"
    first["annotations"].append({"id": 2, "result": [], "updated_at": "2024-01"})
    found = dataset(first, task(image="b.jpg", annotations=[]))
    assert (found.counts, found.boxes) == ({"train": (1, 1)}, [BOX])
    assert found.causes == ["unfinished-task"] + ["unread-annotation"] * 3


def test_an_export_of_predictions_alone_is_refused(dataset):
    with pytest.raises(PrepError, match="predictions are not read"):
        dataset(task(annotations=[], predictions=[{"result": [CAT]}]))
