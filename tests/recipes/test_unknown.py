"""An unknown class's regions cover exactly the pixels that its source's images were painted on."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prep.render.paint import DecodedImage, paint
from tests.shapes import NO_COLOUR_CHANGE, catalog_of, source_image, spec_for

TRIANGLE = np.array([(10, 12), (44, 18), (20, 40)], np.float32)
WARP = {"degrees": 40, "shear": 10, "perspective": 0.001, "flipud": 0.5}
CASES = {
    "mosaic": ("yolov5", {}),
    "one image": ("yolov5", {"mosaic": 0, "min_box_area": 1, "min_box_side": 500}),
    "turned nine": ("yolov5", WARP | {"mosaic9": 1}),
    "blended and cut": ("yolov5", {"mixup": 0.5, "cutmix": 1, "copy_paste": 1}),
    "mirrored pastes": ("ultralytics", WARP | {"copy_paste": 1, "mixup": 0.5, "cutmix": 0.5}),
    "donated pastes": ("ultralytics", {"copy_paste": 1, "copy_paste_mode": "mixup"}),
    "yolov4": ("yolov4", {"jitter": 0, "boxes": 1}),
    "darknet": ("darknet", {"max": 1}),
}


def image(number, unknown):
    """An image with one object, in which some classes are unknown."""
    width, height = 50 + 9 * number, 100 - 6 * number
    return source_image(
        width,
        height,
        [(10, 12, 44, 40)] + [(0, 0, width, height)] * len(unknown),
        classes=[0, *unknown],
        ignore=[False] + [True] * len(unknown),
        polygons=((TRIANGLE,),) + ((),) * len(unknown),
    )


def made(case, size, seed, unknown):
    """A sample's labels, and for classes 1 and 2 the pixels that show images which lack them."""
    recipe, values = CASES[case]
    pool = [image(number, unknown[number % len(unknown)]) for number in range(9)]
    values = values | NO_COLOUR_CHANGE.get(recipe, NO_COLOUR_CHANGE["yolov5"] | {"close_mosaic": 0})
    spec = spec_for(catalog_of(pool), recipe, size, plan={"seed": seed}, **values)
    composition = spec.compose(pool, seed % 9, 0, 0)
    sources = {}
    for number, each in enumerate(pool):
        # Red stays 0 and the fill is grey, so a channel above red is paint, however it is blended.
        colour = [0, *(255 * (n in unknown[number % len(unknown)]) for n in (1, 2))]
        rgb = np.full((each.height, each.width, 3), colour, np.uint8)
        sources[number] = DecodedImage((rgb,), each.width, each.height)
    [rgb] = paint(composition.scene, sources, planar=False)
    return composition.labels, rgb[..., 1:] > rgb[..., :1]


def covered(labels, number, shape):
    """How many of a class's regions cover each pixel."""
    counts = np.zeros(shape, np.uint8)
    for x1, y1, x2, y2 in labels.boxes[labels.ignore & (labels.classes == number)].astype(int):
        counts[y1:y2, x1:x2] += 1
    return counts


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=20)
@given(size=st.sampled_from([96, (64, 128), (128, 64)]), seed=st.integers(0, 2**32))
def test_regions_cover_their_sources_pixels_and_no_others(case, size, seed):
    labels, painted = made(case, size, seed, [(1,), (2,), (), (1, 2)])
    for number in (1, 2):
        expected = painted[..., number - 1]
        np.testing.assert_array_equal(covered(labels, number, expected.shape), expected)


@pytest.mark.parametrize("case", ["blended and cut", "mirrored pastes"])
def test_unknown_classes_change_no_object(case):
    for seed in range(10):
        labels, plain = (made(case, 96, seed, unknown)[0] for unknown in ([(1, 2)], [()]))
        np.testing.assert_array_equal(labels.boxes[~labels.ignore], plain.boxes)


def test_many_unknown_classes_get_few_boxes_that_stray_four_pixels_at_most():
    labels, painted = made("turned nine", 320, 3, [range(1, 80), ()])
    found, expected = covered(labels, 79, (320, 320)), painted[..., 0].astype(np.uint8)
    kernel = np.ones((9, 9))
    assert (cv2.erode(expected, kernel) <= found).all()
    assert (found <= cv2.dilate(expected, kernel)).all()
    assert 0 < np.count_nonzero(labels.classes == 79) < 100
