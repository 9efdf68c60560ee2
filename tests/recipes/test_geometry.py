"""Labels against the pixels that were painted, after a trip through the encoder."""

import io

import cv2
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image

from prep.render import picture
from prep.render.paint import DecodedImage, paint
from tests.shapes import NO_COLOUR_CHANGE, catalog_of, source_image, spec_for

GROUND = 114
COLOURS = [(255, 255, 60), (0, 0, 160), (120, 255, 255), (70, 0, 0)]
NO_FILTER = {"min_box_side": 0, "max_box_aspect": 1e6, "min_box_area": 0, "min_polygon_area": 0}
POOL = 60


@st.composite
def blocks(draw):
    """An image's size, and a block in it that may touch its edges."""
    width, height = draw(st.integers(120, 330)), draw(st.integers(120, 330))
    x, y = draw(st.integers(0, width // 2)), draw(st.integers(0, height // 2))
    return (
        width,
        height,
        (x, y, draw(st.integers(x + 50, width)), draw(st.integers(y + 50, height))),
    )


def number(low, high):
    return st.floats(low, high).map(lambda value: round(value, 6))


SIZES = st.sampled_from([256, 256, (160, 256), (256, 96)])
UPRIGHT = st.fixed_dictionaries(
    {
        "mosaic": st.sampled_from([0, 1, 1]),
        "scale": number(0, 0.7),
        "translate": number(0, 0.3),
        "flipud": st.just(0.5),
        "imgsz": SIZES,
    }
)
TURNED = st.fixed_dictionaries(
    {"degrees": number(1, 180), "shear": number(0, 15), "perspective": number(0, 0.001)}
)
COMMON = {
    "block": blocks(),
    "colour": st.sampled_from(COLOURS),
    "seed": st.integers(0, 2**32),
    "quality": st.sampled_from([90, None]),
}


def render(recipe, values, block, colour, seed, quality, outlined=False):
    """The labels of a sample whose partners are all blank, and where the block was painted."""
    width, height, (x1, y1, x2, y2) = block
    outline = np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)], np.float32)
    more = {"polygons": ((outline,),)} if outlined else {}
    pool = [source_image(width, height, [block[2]], **more)]
    pool += [source_image(150 + 3 * n, 330 - 3 * n) for n in range(POOL)]
    values = values | NO_COLOUR_CHANGE[recipe] | (NO_FILTER if recipe == "yolov5" else {})
    plan = {"seed": seed, "quality": quality}
    spec = spec_for(catalog_of(pool), recipe, plan=plan, **{"imgsz": 256} | values)
    composition = spec.compose(pool, 0, 0, 0)
    assume(composition.context.sources.count(0) == 1)
    sources = {}
    for place in composition.context.sources:
        image = pool[place]
        rgb = np.full((image.height, image.width, 3), GROUND, np.uint8)
        if place == 0:
            rgb[y1:y2, x1:x2] = colour
        planes = picture.from_rgb(cv2.resize(rgb, spec.working_size(image)), spec.is_planar)
        sources[place] = DecodedImage(planes, image.width, image.height)
    encoded = picture.encode(paint(composition.scene, sources, planar=spec.is_planar), quality)
    grey = np.asarray(Image.open(io.BytesIO(encoded)).convert("L"), float)
    cover = (grey - GROUND) / (np.dot(colour, (0.299, 0.587, 0.114)) - GROUND)
    return composition.labels, cover > 0.5


def extent(mask):
    rows, columns = np.nonzero(mask)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def assert_fits(labels, mask):
    sides = labels.boxes[:, 2:] - labels.boxes[:, :2]
    if not len(labels) or sides.min() < 2:  # a sliver may cover no pixel's centre
        assert not cv2.erode(mask.astype(np.uint8), np.ones((3, 3)), borderValue=0).any()
    else:
        np.testing.assert_allclose(labels.boxes[0], extent(mask), atol=1, rtol=0)


@settings(max_examples=150)
@given(values=UPRIGHT, **COMMON)
def test_yolov5_boxes_fit_their_pixels(values, block, colour, seed, quality):
    assert_fits(*render("yolov5", values, block, colour, seed, quality))


@settings(max_examples=80)
@given(values=UPRIGHT, **COMMON)
def test_mosaic9_boxes_hold_their_pixels(values, block, colour, seed, quality):
    """Its later tiles may paint over part of an object, as in the original."""
    labels, mask = render(
        "yolov5", values | {"mosaic": 1, "mosaic9": 1}, block, colour, seed, quality
    )
    if len(labels) and mask.any():
        assert (labels.boxes[0, :2] <= extent(mask)[:2] + 1).all()
        assert (labels.boxes[0, 2:] >= extent(mask)[2:] - 1).all()
    else:
        assert_fits(labels.take(slice(0)), mask)


@settings(max_examples=100)
@given(jitter=number(0, 0.4), mode=st.sampled_from(["mosaic", "letter_box"]), **COMMON)
def test_yolov4_boxes_fit_their_pixels(jitter, mode, block, colour, seed, quality):
    width, height, (x1, y1, x2, y2) = block
    assume((x2 - x1) * (y2 - y1) < 0.3 * width * height)  # or the mean-colour padding looks like it
    values = {"jitter": jitter, "mosaic": 0} | {mode: 1}
    assert_fits(*render("yolov4", values, block, colour, seed, quality))


@settings(max_examples=100)
@given(jitter=number(0, 0.5), size=SIZES, **COMMON)
def test_darknet_boxes_fit_their_pixels(jitter, size, block, colour, seed, quality):
    assert_fits(*render("darknet", {"jitter": jitter, "imgsz": size}, block, colour, seed, quality))


@settings(max_examples=150)
@given(values=UPRIGHT, turn=TURNED, **COMMON)
def test_a_turned_polygon_and_its_box_fit_their_pixels(values, turn, block, colour, seed, quality):
    values = values | turn
    labels, mask = render("yolov5", values, block, colour, seed, quality, outlined=True)
    if not len(labels):
        assert_fits(labels, mask)
        return
    [[outline]] = labels.polygons
    np.testing.assert_allclose(labels.boxes[0], [*outline.min(0), *outline.max(0)], atol=1e-3)
    drawn = np.zeros(mask.shape, np.uint8)
    cv2.fillPoly(drawn, [((outline - 0.5) * 256).round().astype(np.int32)], 1, shift=8)
    for y, x in np.argwhere(drawn != mask):
        depth = cv2.pointPolygonTest(outline.astype(np.float32), (x + 0.5, y + 0.5), True)
        assert (depth > 0) == mask[y, x] or abs(depth) <= 1


@settings(max_examples=100)
@given(turn=TURNED, **COMMON)
def test_a_turned_box_is_the_extent_of_its_block(turn, block, colour, seed, quality):
    values = turn | {"mosaic": 0, "scale": 0.3}
    labels, mask = render("yolov5", values, block, colour, seed, quality)
    twin, _ = render("yolov5", values, block, colour, seed, quality, outlined=True)
    assume(len(twin) and mask.any())
    assert (labels.boxes[0, :2] <= extent(mask)[:2] + 1).all()
    assert (labels.boxes[0, 2:] >= extent(mask)[2:] - 1).all()
    if labels.boxes.min() > 0 and labels.boxes.max() < 256:
        assert labels.boxes == pytest.approx(twin.boxes, abs=1e-3)


@pytest.mark.parametrize(
    "values",
    [
        {"degrees": 360},
        {"degrees": -10},
        {"shear": 90},
        {"perspective": 0.002},
        {"perspective": 1},
        {"scale": [1.5, -0.5]},
    ],
    ids=str,
)
@settings(max_examples=12)
@given(**COMMON)
def test_any_value_that_ultralytics_takes_keeps_paint_in_its_box(
    values, block, colour, seed, quality
):
    labels, mask = render("yolov5", values, block, colour, seed, quality, outlined=True)
    assert np.isfinite(labels.boxes).all()
    x1, y1, x2, y2 = labels.boxes[0] if len(labels) else (0, 0, 0, 0)
    # Such a warp can magnify the blur of one source pixel, so the paint's core is judged.
    rows, columns = np.nonzero(cv2.erode(mask.astype(np.uint8), np.ones((9, 9)), borderValue=0))
    assert ((columns >= x1) & (columns < x2) & (rows >= y1) & (rows < y2)).all()
