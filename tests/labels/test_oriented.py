"""Oriented boxes: how they are recognised, and that they stay rectangles on their paint."""

import json
import math

import cv2
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from prep.render import picture
from prep.render.paint import DecodedImage, paint
from tests.frames import GROUND, assert_rectangle, gaps, painted, rectangle, white
from tests.shapes import NO_COLOUR_CHANGE, catalog_of, source_image, spec_for
from tests.sources.formats import test_cvat as cvat
from tests.sources.formats import test_label_studio as studio
from tests.sources.support import HEIGHT, ROW, WIDTH, read, voc, voc_object, write

SEEDED = settings(max_examples=40, deadline=None, derandomize=True, database=None)
NO_FILTER = {"min_box_side": 0, "max_box_aspect": 1e6, "min_box_area": 0, "min_polygon_area": 0}
# 50×20 about (100, 50), turned clockwise by the angle whose cosine is 0.8 and sine 0.6.
TURNED = [[86, 27], [126, 57], [114, 73], [74, 43]]
DEGREES = math.degrees(math.atan2(3, 4))
KITE = [[100, 10], [130, 40], [100, 90], [70, 40]]


def row(points):
    return f"0 {' '.join(map(str, (np.array(points) / (WIDTH, HEIGHT)).ravel()))}\n"


def read_rows(folder, rows, **options):
    return read(write(folder, {"images/a.jpg": None, "labels/a.txt": "".join(rows)}), **options)


def shifted(points, count):
    return [row(np.add(points, (step, 0))) for step in range(count)]


def robndbox(angle):
    fields = f"<cx>100</cx><cy>50</cy><w>50</w><h>20</h><angle>{angle}</angle>"
    return f"<object><type>robndbox</type><name>car</name><robndbox>{fields}</robndbox></object>"


def test_yolo_rectangles_gain_corners_and_keep_their_box_and_polygon(tmp_path):
    found, plain = read_rows(tmp_path, [row(TURNED)]), read(tmp_path, oriented=False)
    np.testing.assert_allclose(found.labels.corners, [TURNED], atol=1e-3)
    assert found.boxes == plain.boxes == [[74, 27, 126, 73]]
    np.testing.assert_array_equal(found.labels.polygons, plain.labels.polygons)
    assert plain.labels.corners is None
    assert (found.report["oriented"], found.causes) == (True, [])


@pytest.mark.parametrize(
    ("rows", "is_oriented"),
    [
        (shifted(TURNED, 19) + shifted(KITE, 1), True),
        (shifted(TURNED, 6) + shifted(KITE, 4), False),
        (shifted(TURNED, 6) + shifted([*KITE, [80, 20]], 4), False),
        ([*shifted(TURNED, 3), ROW], True),
        ([row(TURNED), *(f"0 0.{n + 30} 0.5 0.2 0.2\n" for n in range(20))], False),
    ],
)
def test_rows_are_oriented_where_nearly_all_polygons_are_rectangles(tmp_path, rows, is_oriented):
    assert (read_rows(tmp_path, rows).labels.corners is not None) == is_oriented


def test_four_corners_that_are_no_rectangle_are_noted(tmp_path):
    assert "--oriented" in read_rows(tmp_path, [row(KITE)]).problem("maybe-oriented")["message"]


def test_oriented_fits_the_smallest_rectangle_to_any_shape(tmp_path):
    hexagon = [[20, 20], [40, 12], [110, 50], [120, 80], [90, 85], [30, 50]]
    corners = read_rows(tmp_path, [row(hexagon), row(KITE), ROW], oriented=True).labels.corners
    for found, outline in zip(corners, (hexagon, KITE), strict=False):
        assert_rectangle(found)
        np.testing.assert_allclose(gaps(found, np.array(outline)), 0, atol=1e-3)
        smallest = math.prod(cv2.minAreaRect(np.float32(outline))[1])
        assert cv2.contourArea(found) == pytest.approx(smallest, rel=1e-4)
    np.testing.assert_allclose(corners[2], [[80, 40], [120, 40], [120, 60], [80, 60]], atol=1e-3)


def test_a_corner_outside_the_image_stays_there(tmp_path):
    outside = np.array(TURNED) - (0, 32)
    found = read_rows(tmp_path, [row(outside)])
    np.testing.assert_allclose(found.labels.corners, [outside], atol=1e-3)
    assert found.boxes == [[74, 0, 126, 41]]


@pytest.mark.parametrize(
    "element",
    [
        robndbox(math.radians(DEGREES)),
        voc_object(
            "car",
            (75, 40, 125, 60),
            f"<attributes><attribute><name>rotation</name><value>{DEGREES}</value></attribute>"
            "</attributes>",
        ),
    ],
    ids=["roLabelImg", "CVAT"],
)
def test_rotated_boxes_in_voc_files(tmp_path, element):
    found = read(write(tmp_path, {"a.jpg": None, "a.xml": voc(element, voc_object("car"))}))
    upright = [[80, 40], [120, 40], [120, 60], [80, 60]]
    np.testing.assert_allclose(found.labels.corners, [TURNED, upright], atol=1e-3)
    assert found.boxes[0] == [74, 27, 126, 73]


def cvat_files(degrees):
    box = f'<box label="cat" xtl="75" ytl="40" xbr="125" ybr="60" rotation="{degrees}"/>'
    return {"annotations.xml": cvat.export(cvat.image(box))}


def label_studio_files(degrees):
    box = studio.region("rectanglelabels", x=43, y=27, width=25, height=20, rotation=degrees)
    return {"project-1.json": json.dumps([studio.task(box)])}


@pytest.mark.parametrize("files", [cvat_files, label_studio_files])
def test_a_rotation_makes_an_export_oriented(tmp_path, files):
    def corners(degrees, **options):
        folder = write(tmp_path, {"images/a.jpg": None} | files(degrees))
        return read(folder, **options).catalog.train.labels.corners

    np.testing.assert_allclose(corners(DEGREES), [TURNED], atol=0.01)
    assert corners(DEGREES, oriented=False) is None
    assert corners(0) is None


def test_an_angle_in_degrees_is_not_taken_for_radians(tmp_path):
    files = {"a.jpg": None, "a.xml": voc(robndbox(37)), "b.jpg": None, "b.xml": voc(robndbox(0))}
    found = read(write(tmp_path, files))
    assert "looks like degrees" in found.problem("malformed-label")["message"]
    assert found.labels.corners.tolist() == [[[75, 40], [125, 40], [125, 60], [75, 60]]]


def test_dota_is_oriented_and_its_difficult_objects_have_no_corners(tmp_path):
    rows = "86 27 126 57 114 73 74 43 ship 0\n10 10 30 10 30 20 10 20 ship 1\n"
    found = read(write(tmp_path, {"images/a.jpg": None, "labelTxt/a.txt": rows}))
    stored = found.labels.to_json(with_ignore=True)
    assert stored["corners"] == [np.ravel(TURNED).tolist()]
    assert stored["ignore"] == {"boxes": [[10, 10, 30, 20]], "classes": [0], "difficult": [True]}


@pytest.mark.parametrize(
    ("name", "split", "boxes"), [("yolo-obb/obb.yaml", "val", 26), ("dota", "train", 594)]
)
def test_real_datasets_are_oriented(real_data, name, split, boxes):
    folder, _, file = name.partition("/")
    labels = getattr(read(real_data(folder) / file).catalog, split).labels
    objects = labels.take(~labels.ignore)
    assert len(objects.corners) == boxes
    for corners, (outline,) in zip(objects.corners, objects.polygons, strict=True):
        assert_rectangle(corners)
        np.testing.assert_allclose(gaps(corners, outline), 0, atol=0.01)


def rendered(recipe, values, outline, seed, *, outlined=True):
    """The labels of a sample whose partners are all blank, and the centres of its white pixels."""
    more = {"corners": outline[None]} | ({"polygons": ((outline,),)} if outlined else {})
    pool = [source_image(256, 200, [[*outline.min(axis=0), *outline.max(axis=0)]], **more)]
    pool += [source_image(150 + 3 * n, 330 - 3 * n) for n in range(40)]
    family = "yolov5" if recipe == "ultralytics" else recipe
    values = values | NO_COLOUR_CHANGE[family] | (NO_FILTER if family == "yolov5" else {})
    spec = spec_for(catalog_of(pool), recipe, 256, plan={"seed": seed, "quality": None}, **values)
    composition, sources = spec.compose(pool, 0, 0, 0), {}
    assume(composition.context.sources.count(0) == 1)
    for place in composition.context.sources:
        size = pool[place].width, pool[place].height
        rgb = np.full((*size[::-1], 3), GROUND, np.uint8) if place else painted(size, [outline])
        rgb = cv2.resize(rgb, spec.working_size(pool[place]))
        sources[place] = DecodedImage(picture.from_rgb(rgb, False), *size)
    return composition.labels, white(
        picture.to_rgb(paint(composition.scene, sources, planar=False))
    )


def random_rectangle(seed):
    rng = np.random.default_rng(seed)
    centre, sides = rng.uniform((70, 65), (186, 135)), rng.uniform((70, 30), (110, 60))
    return rectangle(*centre, *sides, rng.uniform(0, 180))


def assert_on_paint(labels, paint):
    if len(paint) < 200:  # so little is left that its tips cover no pixel's centre
        return
    (corners,) = labels.corners
    assert_rectangle(corners, 1e-3)
    assert gaps(corners, paint).min() > -1
    # A cut at a shallow angle leaves a tip that is thinner than a pixel for some way.
    assert np.sort(gaps(corners, paint))[1] < 1
    assert gaps(corners, paint).max() < 4 or _has_thin_tip(labels)


def _has_thin_tip(labels):
    outline = labels.polygons[0][0] if labels.polygons and labels.polygons[0] else None
    if outline is None:
        return False
    edges = np.roll(outline, -1, axis=0) - outline
    edges /= np.linalg.norm(edges, axis=1, keepdims=True)
    return (edges * np.roll(edges, 1, axis=0)).sum(axis=1).min() < -0.9


RECIPES = {
    "turned": ("yolov5", {"degrees": 180, "flipud": 0.5, "translate": 0.3}),
    "skewed": ("yolov5", {"degrees": 180, "shear": 15, "perspective": 0.001, "mosaic": 0.5}),
    "ultralytics": ("ultralytics", {"degrees": 180, "flipud": 0.5}),
    "yolov4": ("yolov4", {}),
    "darknet": ("darknet", {"zoom_min": 0.7}),
}


@pytest.mark.parametrize("name", RECIPES)
@SEEDED
@given(seed=st.integers(0, 2**32))
def test_oriented_boxes_stay_rectangles_on_their_paint(name, seed):
    assert_on_paint(*rendered(*RECIPES[name], random_rectangle(seed), seed))


@SEEDED
@given(seed=st.integers(0, 2**32))
def test_a_box_with_no_polygon_is_cut_as_one_with(seed):
    outline = random_rectangle(seed)
    values = {"degrees": 180, "mosaic": 0, "translate": 0.5}
    bare, _ = rendered("yolov5", values, outline, seed, outlined=False)
    outlined, _ = rendered("yolov5", values, outline, seed)
    np.testing.assert_allclose(bare.corners, outlined.corners, atol=1e-3)


@SEEDED
@given(seed=st.integers(0, 2**32))
def test_a_skewed_box_is_the_smallest_rectangle_round_its_paint(seed):
    values = {"degrees": 180, "shear": 20, "perspective": 0.001, "mosaic": 0, "scale": 0}
    outline = rectangle(128, 100, 90, 40, seed % 180)
    labels, paint = rendered("yolov5", values | {"translate": 0}, outline, seed)
    width, height = cv2.minAreaRect(paint.astype(np.float32))[1]
    assert cv2.contourArea(np.float32(labels.corners[0])) == pytest.approx(width * height, rel=0.06)


def test_a_cut_box_keeps_its_angle():
    more = {"corners": np.array([TURNED], np.float64)}
    cut = source_image(200, 100, [(74, 27, 126, 73)], **more).labels.clipped((0, 0, 102, 100))
    # The side from (74, 43) to (114, 73) leaves at (102, 64), which is 35 along it.
    np.testing.assert_allclose(cut.corners, [[[86, 27], [114, 48], [102, 64], [74, 43]]], atol=1e-6)
    np.testing.assert_allclose(cut.boxes, [[74, 27, 102, 64]], atol=1e-6)
