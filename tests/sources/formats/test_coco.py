import json

import pytest

import prep
from prep.errors import PrepError
from tests.sources.support import BOX, coco, read, rounded, write

TWO = [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "b.jpg"}]


@pytest.fixture
def dataset(tmp_path):
    def reading(document, **options):
        images = ["a.jpg", *(["b.jpg"] if "b.jpg" in str(document) else [])]
        write(tmp_path, dict.fromkeys(images) | {"labels.json": document})
        return read(tmp_path / "labels.json", **options)

    return reading


def test_classes_follow_the_files_own_table(dataset):
    table = [{"id": 12, "name": "ant"}, {"id": 0, "name": "cow"}, {"id": 3, "name": "bee"}]
    found = dataset(coco([{"category_id": 12}, {"category_id": 0}], categories=table))
    assert (found.catalog.names, found.catalog.category_ids) == (("cow", "bee", "ant"), (0, 3, 12))
    assert found.labels.classes.tolist() == [2, 0]


def test_a_crowd_is_an_ignore_region_and_no_box(dataset):
    found = dataset(coco([{}, {"iscrowd": 1, "segmentation": {"counts": [1, 2], "size": [1, 3]}}]))
    assert (found.boxes, found.labels.ignore.tolist()) == ([BOX, BOX], [False, True])
    assert found.counts == {"train": (1, 1)}


def test_polygons_keep_their_parts(dataset):
    parts = [[80, 40, 90, 40, 80, 60], [110, 40, 120, 40, 120, 60, 110, 60]]
    found = dataset(coco([{"segmentation": parts, "bbox": []}, {"segmentation": [[1, 2]]}]))
    assert [part.ravel().tolist() for part in found.labels.polygons[0]] == parts
    assert (found.boxes, found.causes) == ([BOX, BOX], ["bad-polygon"])


def test_a_person_with_no_labelled_keypoints_keeps_the_box(dataset):
    table = [{"id": 1, "name": "person", "keypoints": ["nose", "left_eye", "right_eye"]}]
    people = [{"keypoints": [90, 45, 2, 95, 50, 1, 7, 7, 0]}, {"keypoints": [0] * 9}, {}]
    found = dataset(coco(people, categories=table))
    missing = [[0, 0, 0]] * 3
    assert found.boxes == [BOX] * 3
    assert rounded(found.labels.keypoints) == [
        [[90, 45, 2], [95, 50, 1], [0, 0, 0]],
        missing,
        missing,
    ]
    assert (found.catalog.kpt_shape, found.catalog.flip_idx) == ((3, 3), (0, 2, 1))


def test_an_image_with_no_annotation_is_background_and_a_stray_is_reported(dataset):
    found = dataset(coco([{}, {"image_id": 9}], TWO))
    assert found.counts == {"train": (2, 1)}
    assert "annotation 1 is of image 9" in found.problem("label-without-image")["message"]


@pytest.mark.parametrize(("listed", "used"), [("a-1", "a-1"), ("7", 7), (7, "7"), (7, 7.0)])
def test_ids_may_be_strings(dataset, listed, used):
    images, table = [{"id": listed, "file_name": "a.jpg"}], [{"id": listed, "name": "cat"}]
    found = dataset(coco([{"image_id": used, "category_id": used}], images, table))
    assert (found.boxes, found.catalog.train[0].image_id, found.causes) == ([BOX], listed, [])


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"category_id": 5}, "unknown-class"),
        ({"bbox": [1, 2, 3]}, "malformed-label"),
        ({"bbox": [1, 2, 3, float("nan")]}, "malformed-label"),
        ({"keypoints": [1, 2]}, "malformed-label"),
    ],
)
def test_a_bad_annotation_leaves_its_image_out(dataset, entry, cause):
    found = dataset(coco([{"image_id": 2}, entry], TWO))
    assert found.catalog.train.paths == ["b.jpg"]
    assert "annotation 1 of image 1" in found.problem(cause)["message"]


def test_images_that_share_an_id_are_left_out(dataset, tmp_path):
    write(tmp_path, {"c.jpg": None})
    found = dataset(coco([{}, {"image_id": 2}], [*TWO, {"id": 1, "file_name": "c.jpg"}]))
    assert (found.catalog.train.paths, set(found.causes)) == (["b.jpg"], {"repeated-id"})


@pytest.mark.parametrize(
    ("size", "bbox", "cause"),
    [
        ((400, 200), [160, 80, 80, 40], "resized-image"),
        ((100, 50), [80, 40, 40, 20], "size-mismatch"),
    ],
)
def test_labels_are_scaled_only_to_an_image_that_was_resized(dataset, size, bbox, cause):
    image = {"id": 1, "file_name": "a.jpg", "width": size[0], "height": size[1]}
    found = dataset(coco([{"bbox": bbox}], [image]))
    assert (found.boxes, found.causes) == ([BOX], [cause])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"images": [', "not valid JSON"),
        ("[]", "no list of `images`"),
        ("{}".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_what_is_not_coco_gets_its_cause(dataset, text, message):
    with pytest.raises(PrepError, match=message):
        dataset(text)


def test_cocos_own_layout_gives_instances_unless_keypoints_are_asked_for(tmp_path):
    files = {"annotations/captions_train2017.json": coco([])}
    for split in ("train2017", "val2017"):
        files[f"{split}/a.jpg"] = None
        files[f"annotations/instances_{split}.json"] = coco([{}, {"bbox": [1, 1, 9, 9]}])
        files[f"annotations/person_keypoints_{split}.json"] = coco([{"keypoints": [90, 45, 2]}])
    write(tmp_path, files)
    assert read(tmp_path).counts == {"train": (1, 2), "val": (1, 2)}
    assert read(tmp_path).catalog.val.paths == ["val2017/a.jpg"]
    assert read(tmp_path, kpt_shape=(1, 3)).counts == {"train": (1, 1), "val": (1, 1)}


def test_numbers_may_be_text_and_a_category_may_lack_its_name(dataset):
    entry = {
        "bbox": ["80", "40", "40", "20"],
        "segmentation": [["80", "40", "120", "40", "99", "60"]],
    }
    found = dataset(coco([entry], categories=[{"id": 1, "name": None}]))
    assert (found.boxes, found.classes, found.causes) == ([BOX], ["1"], [])
    assert found.labels.polygons[0][0].tolist() == [[80, 40], [120, 40], [99, 60]]


@pytest.mark.parametrize(
    ("image", "entry"),
    [
        ({"image_id": 1, "file_name": "a.jpg"}, {}),
        ({"id": 1, "filename": "a.jpg"}, {}),
        ({"id": 1, "image_id": 7, "filename": "a.jpg"}, {}),
        (TWO[0], {"file_name": "a.jpg"}),
    ],
)
def test_keys_may_be_as_converters_leave_them(dataset, image, entry):
    found = dataset(coco([entry], [image]))
    assert (found.boxes, found.catalog.train[0].image_id, found.causes) == ([BOX], 1, [])


def test_a_polygon_with_a_file_name_and_no_bbox_is_an_annotation(dataset):
    document = coco([{"file_name": "a.jpg", "segmentation": [[80, 40, 120, 40, 99, 60]]}])
    del document["annotations"][0]["bbox"]
    assert dataset(document).boxes == [BOX]


@pytest.mark.parametrize("both", ["trainval", "train_val", "train-valid"])
@pytest.mark.parametrize("folder", ["annotations", "annotations_trainval"])
def test_trainval_is_read_only_where_there_is_no_train(tmp_path, folder, both):
    write(tmp_path, {"a.jpg": None, "b.jpg": None, f"{folder}/{both}.json": coco([{}], TWO)})
    assert read(tmp_path).counts == {"train": (2, 1)}
    write(tmp_path / folder, {"train.json": coco([{}]), "val.json": coco([], TWO[1:])})
    found = read(tmp_path)
    assert found.counts == {"train": (1, 1), "val": (1, 0)}
    assert found.problem("unused-images")["file"] == f"{folder}/{both}.json"


def test_fractions_everywhere_stop_the_scan_and_are_called_fractions(dataset):
    with pytest.raises(PrepError, match=r"labels\.json: the boxes of a\.jpg look like fractions"):
        dataset(coco([{"bbox": [0.9, 0.5, 0.2, 0.2]}]))


def test_the_category_ids_reach_the_manifest(tmp_path):
    table = [{"id": number, "name": f"c{number}"} for number in (12, 0, 3)]
    files = {"a.jpg": None, "set.json": coco([{"category_id": 3}], categories=table)}
    prep.run(write(tmp_path / "set", files), out=tmp_path / "out", epochs=1, workers=0, imgsz=64)
    assert json.loads((tmp_path / "out/manifest.json").read_text())["category_ids"] == [0, 3, 12]


def test_labels_of_another_shape_than_their_image_are_not_guessed_at(dataset):
    document = coco([{}], [{"id": 1, "file_name": "a.jpg", "width": 400, "height": 400}])
    with pytest.raises(PrepError, match=r"left out.*says 400×400; give --size-mismatch"):
        dataset(document)
    assert dataset(document, size_mismatch="scale").boxes == [[40, 10, 60, 15]]
    assert dataset(document, size_mismatch="ignore").boxes == [BOX]
