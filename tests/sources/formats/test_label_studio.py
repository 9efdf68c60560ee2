import base64
import csv
import io
import json

import pytest
from PIL import Image

from prep.errors import PrepError
from tests.sources.support import BOX, read, rounded, write

SIZE = {"original_width": 200, "original_height": 100}
# What Label Studio's own `mask2rle` gives for rows 40 and 41, columns 80 to 119.
BRUSH = list(bytes.fromhex("00013880391bff7e3f00d3fffc09fc034ffffb67f000"))


def region(kind, name="cat", id="r", **value):
    return {"id": id, "from_name": "label", "type": kind, "value": value | {kind: [name]}} | SIZE


def task(*results, image="/data/upload/1/0a1b2c3d-a.jpg", **more):
    annotations = [{"id": 1, "result": results, "was_cancelled": False}]
    return {"id": 7, "annotations": annotations, "data": {"image": image}} | more


PLACE = {"x": 40, "y": 40, "width": 20, "height": 20}
CAT = region("rectanglelabels", **PLACE, rotation=0)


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
    bare = {"id": "r", "from_name": "box", "type": "rectangle", "value": PLACE} | SIZE
    found = dataset(task(bare, region("labels", "dog", **PLACE)))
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


@pytest.mark.parametrize("opacity", [255, 100])
def test_a_bitmask_is_where_its_picture_is_painted(dataset, opacity):
    picture, file = Image.new("RGBA", (200, 100)), io.BytesIO()
    picture.paste((0, 0, 0, opacity), BOX)
    picture.save(file, "PNG")
    link = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    found = dataset(task(region("bitmasklabels", imageDataURL=link)))
    assert (found.boxes, found.causes) == ([BOX], [])


def test_a_closed_vector_is_a_polygon_in_the_order_of_its_links(dataset):
    links = [(40, 40, "a", None), (60, 60, "c", "b"), (40, 60, "d", "c"), (60, 40, "b", "a")]
    vertices = [dict(zip(("x", "y", "id", "prevPointId"), one, strict=True)) for one in links]
    shapes = (
        region("vectorlabels", name, name, vertices=vertices, closed=name == "cat")
        for name in ("lane", "cat")
    )
    found = dataset(task(*shapes))
    assert rounded(found.labels.polygons[0][0]) == [[80, 40], [120, 40], [120, 60], [80, 60]]
    assert (found.boxes, found.causes) == ([BOX], ["unread-annotation"])


def test_a_relation_gives_a_point_to_its_box(dataset):
    point = region("keypointlabels", "nose", "p", x=45, y=45, width=0.2)
    found = dataset(task(CAT, point, {"type": "relation", "from_id": "r", "to_id": "p"}))
    assert (rounded(found.labels.keypoints), found.causes) == ([[[90, 45, 2]]], ["keypoint-order"])


def test_a_taxonomy_names_a_shape_by_its_leaf(dataset):
    bare = {"id": "r", "from_name": "box", "type": "rectangle", "value": PLACE}
    assert dataset(task(bare, region("taxonomy", ["pet", "dog"], **PLACE))).classes == ["dog"]


def flat(annotation_id=1, **controls):
    return {"image": "a.jpg", "id": 7, "annotator": 1, "annotation_id": annotation_id} | controls


@pytest.mark.parametrize(
    ("controls", "classes"),
    [
        ({"bbox": [PLACE], "label": [PLACE | {"labels": ["cat"]}]}, ["cat"]),
        ({"cat": [PLACE]}, ["cat"]),
        ({"label": [PLACE | {"labels": [name]} for name in ("ant", "bee")]}, ["ant", "bee"]),
    ],
)
def test_json_min_joins_a_shape_and_its_label_by_their_place(dataset, controls, classes):
    found = dataset(flat(**controls))
    assert (found.boxes, found.classes, found.causes) == ([BOX] * len(classes), classes, [])


def test_json_mins_rows_of_one_task_give_the_latest(dataset):
    found = dataset(flat(2, new=[PLACE], updated_at="2025"), flat(old=[PLACE], updated_at="2024"))
    assert (found.classes, found.causes) == (["new"], ["unread-annotation"])


def test_the_csv_export_reads_alike(tmp_path):
    row, file = flat(label=json.dumps([CAT["value"] | SIZE])), io.StringIO()
    csv.writer(file).writerows([row, row.values()])
    found = read(write(tmp_path, {"a.jpg": None, "project-1.csv": file.getvalue()}))
    assert (found.boxes, found.classes, found.causes) == ([BOX], ["cat"], [])


@pytest.mark.parametrize("name", ["{}", "{}.json"])
@pytest.mark.parametrize("by_annotation", [False, True])
def test_a_target_storage_has_a_file_for_each_task_or_annotation(tmp_path, name, by_annotation):
    for number in (1, 2):
        one = task(CAT, image=f"{number}.jpg", id=number)
        one = one.pop("annotations")[0] | {"task": one} if by_annotation else one
        write(tmp_path, {f"images/{number}.jpg": None, f"out/{name.format(number)}": one})
    found = read(tmp_path)
    assert (found.boxes, found.causes) == ([BOX] * 2, [])


def test_an_upload_is_matched_to_the_users_own_copy(tmp_path):
    data = {"image": "/data/upload/1/0a1b2c3d-my_photo_1.jpg", "original": "my photo (1).jpg"}
    files = {"my photo (1).jpg": None, "p.json": json.dumps([task(CAT, data=data)])}
    assert read(write(tmp_path, files)).catalog.train.paths == ["my photo (1).jpg"]


@pytest.mark.parametrize("cell", ["[{'x': 4, 'y", f"see {[PLACE | SIZE]}"])
def test_a_cell_that_was_cut_short_or_typed_in_leaves_its_image_out(tmp_path, cell):
    rows = f'annotation_id,annotator,id,image,cat\n1,1,1,a.jpg,"{cell}"\n'
    files = {"a.jpg": None, "b.jpg": None, "p.csv": f'{rows}2,1,2,b.jpg,"{[PLACE]}"'}
    found = read(write(tmp_path, files))
    assert (found.catalog.train.paths, found.causes) == (["b.jpg"], ["malformed-label"])


def test_a_faint_brush_is_a_mask(dataset):
    header = f"{4 * 200 * 100:032b}{7:05b}" + "1111" * 4
    runs = [(4 * 8080, 0), (4 * 40, 100), (4 * 11880, 0)]
    bits = header + "".join(f"100{length - 1:016b}{value:08b}" for length, value in runs)
    rle = [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]
    assert dataset(task(region("brushlabels", rle=rle))).boxes == [[80, 40, 120, 41]]


def test_each_region_of_a_list_of_images_is_on_its_own_page(tmp_path):
    pages = {"pages": [f"/data/local-files/?d={name}.jpg" for name in "cab"]}
    tasks = json.dumps([task(CAT | {"item_index": 1}, data=pages)])
    found = read(write(tmp_path, dict.fromkeys(("a.jpg", "b.jpg", "c.jpg")) | {"p.json": tasks}))
    assert (found.catalog.train.rows["objects"].tolist(), found.boxes) == ([1, 0, 0], [BOX])


@pytest.mark.parametrize(
    ("controls", "classes"),
    [
        ({"kind": ["cat", "dog"]}, ["cat", "dog"]),
        ({"weather": "rain"}, ["bbox", "bbox"]),
        ({"transcription": ["Exit", "Stop"]}, ["bbox", "bbox"]),
    ],
)
def test_a_flat_export_keeps_each_shapes_class_in_a_list_of_choices(dataset, controls, classes):
    assert dataset(flat(bbox=[PLACE, PLACE | {"x": 5}], **controls)).classes == classes


def test_a_single_shapes_choice_is_told_from_the_tasks_data(dataset):
    assert dataset({"camera": "north"} | flat(bbox=[PLACE], kind="cat")).classes == ["cat"]


def test_a_regions_attributes_are_reported(dataset):
    found = dataset(task(CAT, region("choices", "old", **PLACE) | {"from_name": "age"}))
    assert (found.classes, "'age'" in found.problem("unread-part")["message"]) == (["cat"], True)
