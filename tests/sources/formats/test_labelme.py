import base64
import io

import pytest
from PIL import Image

import prep
from tests.sources.support import BOX, picture, read, rounded, write
from tests.support import prep_command


def shape(kind, points, label="cat", group=None, **more):
    return {"label": label, "points": points, "group_id": group, "shape_type": kind} | more


def document(*shapes, path="a.jpg", data=None):
    size = {"imageHeight": 100, "imageWidth": 200}
    return {"version": "5.5.0", "shapes": shapes, "imagePath": path, "imageData": data} | size


def mask(width, height):
    file = io.BytesIO()
    Image.new("L", (width, height), 1).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


CAT = shape("rectangle", [[120, 60], [80, 40]])


@pytest.fixture
def dataset(tmp_path):
    def reading(*shapes, **options):
        return read(write(tmp_path, {"a.jpg": None, "a.json": document(*shapes)}), **options)

    return reading


@pytest.mark.parametrize(
    ("drawn", "box"),
    [
        (CAT, BOX),
        (shape("rectangle", [[80, 40], [120, 40], [120, 60], [80, 60]]), BOX),
        (shape(None, [[80, 40], [120, 45], [100, 60]]), BOX),
        (shape("circle", [[100, 50], [103, 54]]), [95, 45, 105, 55]),
        (
            shape("oriented_rectangle", [[90, 30], [122, 54], [110, 70], [78, 46]]),
            [78, 30, 122, 70],
        ),
        (shape("mask", [[80, 40], [119, 59]], mask=mask(40, 20)), BOX),
    ],
)
def test_each_shape_gives_its_box(dataset, drawn, box):
    found = dataset(drawn)
    assert (found.boxes, found.classes, found.causes) == ([box], ["cat"], [])


def test_lines_are_reported_and_the_ignore_label_is_no_class(dataset):
    found = dataset(
        shape("rectangle", [[1, 1], [9, 9]], "__ignore__"), CAT, shape("line", [], "lane")
    )
    assert (found.catalog.names, found.labels.ignore.tolist()) == (("cat",), [False, True])
    assert found.causes == ["unread-annotation"]


def test_points_are_keypoints_of_their_group(dataset):
    points = [shape("point", [[90, 45]], "left_eye", 0), shape("point", [[99, 45]], "right_eye", 0)]
    found = dataset(shape("rectangle", [[1, 1], [9, 9]]), CAT | {"group_id": 0}, *points)
    assert rounded(found.labels.keypoints) == [[[0, 0, 0]] * 2, [[90, 45, 2], [99, 45, 2]]]
    assert found.catalog.flip_idx == (1, 0)


def test_points_in_no_group_join_their_box_only_when_asked(dataset):
    point = shape("point", [[90, 45]], "nose")
    assert "--kpt-shape" in dataset(CAT, point).problem("unread-annotation")["message"]
    assert rounded(dataset(CAT, point, kpt_shape=(1, 3)).labels.keypoints) == [[[90, 45, 2]]]


def test_an_image_is_found_by_name_by_path_or_inside_the_file(tmp_path):
    inside = base64.b64encode(picture(shade=99)).decode()
    files = {
        "images/a.jpg": None,
        "images/b.jpg": None,
        "json/a.json": document(CAT, path="old name.jpg"),
        "json/second.json": document(CAT, path="..\\images\\b.jpg"),
        "json/c.json": document(CAT, path="c.jpg", data=inside),
        "json/d.json": document(CAT, path="d.jpg"),
    }
    found = read(write(tmp_path / "set", files))
    assert found.catalog.train.paths == ["images/a.jpg", "images/b.jpg", "json/c.jpg"]
    assert (found.boxes, found.causes) == ([BOX] * 3, ["label-without-image"])
    made = prep.run(tmp_path / "set", out=tmp_path / "out", epochs=1, workers=0, imgsz=64)
    assert made.manifest.total_samples == 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"shapes": [', "unreadable-labels"),
        (document(shape("rectangle", [[1, 2]])), "malformed-label"),
        (document(shape("polygon", [[1, 2], [3], [4, 5]])), "malformed-label"),
        (document(CAT | {"label": None}), "malformed-label"),
        (document(shape("mask", [[1, 1], [9, 9]], mask="AAAA")), "malformed-label"),
    ],
)
def test_a_bad_file_leaves_its_image_out(tmp_path, content, cause):
    files = {"a.jpg": None, "a.json": document(CAT), "b.jpg": None, "b.json": content}
    found = read(write(tmp_path, files))
    assert (found.catalog.train.paths, found.causes) == (["a.jpg"], [cause])


def test_background_shapes_and_the_images_flags_are_reported(tmp_path):
    hole = shape("polygon", [[90, 45], [99, 45], [95, 55]], "_background_")
    labels = document(CAT, hole) | {"flags": {"night": True, "day": False}}
    found = read(write(tmp_path, {"a.jpg": None, "a.json": labels}))
    assert (found.catalog.names, found.causes) == (("cat",), ["unread-annotation"] * 2)


def test_the_xml_of_the_first_labelme_has_boxes_and_deleted_objects(tmp_path):
    corners = "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in [(80, 40), (120, 40), (80, 60)])
    one = "<object><name>cat</name><deleted>{}</deleted><type>bounding_box</type>"
    one += f"<polygon>{corners}</polygon></object>"
    xml = f"<annotation>{one.format(0)}{one.format(1)}</annotation>"
    found = read(write(tmp_path, {"a.jpg": None, "a.xml": xml}))
    assert (found.boxes, found.causes) == ([BOX], ["unread-part"])
    assert not found.labels.has_polygon().any()


def test_a_mask_of_the_images_name_is_not_labelled_too(tmp_path):
    found = read(write(tmp_path, {"a.jpg": None, "a.png": None, "a.json": document(CAT)}))
    assert found.catalog.train.paths == ["a.jpg"]
    assert found.problem("unused-images")["file"] == "a.png"


def test_a_difficult_point_is_hidden(dataset):
    point = shape("point", [[90, 45]], "nose", 0, difficult=True)
    assert rounded(dataset(CAT | {"group_id": 0}, point).labels.keypoints) == [[[90, 45, 1]]]


def test_labels_that_were_typed_two_ways_are_noted(dataset):
    shapes = [CAT | {"label": label} for label in ("cat", "Cat", "A", "a")]
    assert dataset(*shapes).problem("class-names")["message"].startswith("'Cat' and 'cat' are two")
    assert dataset(*shapes, rename_class=["Cat=cat"]).causes == []


def test_a_source_with_no_class_at_all_is_read_and_said_to_have_no_box(dataset, tmp_path):
    found = dataset()
    assert (list(found.classes), found.causes) == ([], ["few-labels"])
    assert "no training image has a box" in prep_command("check", tmp_path).stdout


def test_x_anylabelings_quadrilateral_is_a_polygon(dataset):
    found = dataset(shape("quadrilateral", [[90, 40], [120, 40], [110, 60], [80, 60]]))
    assert (found.boxes, found.labels.corners, found.causes) == ([BOX], None, [])


@pytest.mark.parametrize("drawn", [shape("linestrip", []), shape("cuboid", [], "dog")])
def test_an_object_that_is_not_read_leaves_its_image_out(tmp_path, drawn):
    files = {"a.jpg": None, "a.json": document(CAT), "b.jpg": None, "b.json": document(CAT, drawn)}
    found = read(write(tmp_path, files))
    assert (found.catalog.train.paths, found.causes) == (["a.jpg"], ["unread-object"])


def test_a_shapes_type_may_have_any_case(dataset):
    assert dataset(CAT | {"shape_type": "Rectangle "}).boxes == [BOX]
