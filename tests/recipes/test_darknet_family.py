from collections import Counter

import numpy as np
import pytest

from prep import scene
from prep.errors import PrepError
from tests.shapes import catalog_of, source_image, spec_for

CROWD = [(40 + n, 40 + n, 60 + n, 60 + n) for n in range(20)]


def compositions(recipe, boxes=((30, 30, 90, 70),), count=400, size=(160, 120), **values):
    pool = [source_image(*size, boxes)]
    spec = spec_for(catalog_of(pool), recipe, None if "width" in values else 128, **values)
    return [spec.compose(pool, 0, 0, position) for position in range(count)]


@pytest.mark.parametrize(
    ("values", "sources"),
    [
        ({}, 4),
        ({"mixup": 1}, 2),
        ({"mixup": 3}, 4),
        ({"mixup": 4}, 4),
        ({"mixup": 2}, 1),
        ({"mosaic": 0}, 1),
    ],
)
def test_yolov4_mixes_half_of_its_samples_by_its_mode(values, sources):
    counts = Counter(len(made.context.sources) for made in compositions("yolov4", **values))
    assert set(counts) == {1, sources}
    assert counts[1] == pytest.approx(400 / len(counts), rel=0.15)


def test_yolov4_cuts_its_mosaic_within_the_middle_three_fifths():
    cuts = np.array(
        [
            made.scene.operations[0].region[2:]
            for made in compositions("yolov4", width=320, height=160, count=1500)
            if len(made.context.sources) == 4
        ]
    )
    assert (cuts.min(axis=0).tolist(), cuts.max(axis=0).tolist()) == ([64, 32], [256, 128])


def test_yolov4_tiles_slide_to_skip_their_padding():
    """Jitter of 0.2 pads by a sixth at most, and a cut leaves room to slide by a fifth."""
    for made in compositions("yolov4"):
        if len(made.context.sources) == 4:
            first, *_, last = (inset.scene.patches[0].bounds for inset in made.scene.operations)
            x, y = made.scene.operations[0].region[2:]
            if min(x, y) > 26 and max(x, y) < 102:
                assert max(first[:2]) < 1
                assert min(last[2:]) > 127


def test_yolov4_letter_box_keeps_the_aspect_and_pads_with_the_mean():
    [made] = compositions(
        "yolov4", [(0, 0, 160, 80)], 1, (160, 80), letter_box=1, mosaic=0, jitter=0
    )
    assert made.labels.boxes.tolist() == [pytest.approx([0, 32, 128, 96])]
    assert made.scene.fill == scene.MeanColour(0)


def test_yolov4_refuses_letter_box_with_mosaic():
    with pytest.raises(PrepError, match="mosaic=0"):
        compositions("yolov4", letter_box=1)


def test_yolov4_blurs_nothing_the_background_or_all_with_a_kernel_that_spares_small_boxes():
    made = compositions("yolov4", [(0, 0, 40, 128)], 600, (128, 128), mosaic=0, jitter=0, blur=9)
    blurs = Counter(
        tuple(
            (step.side, len(step.sharp))
            for step in each.scene.operations
            if isinstance(step, scene.Blur)
        )
        for each in made
    )
    assert set(blurs) == {(), ((17, 1),), ((5, 0),)}
    assert list(blurs.values()) == pytest.approx([200] * 3, rel=0.2)


def test_yolov4_adds_noise_on_a_coin():
    sigmas = [
        step.sigma
        for made in compositions("yolov4", mosaic=0, gaussian_noise=300)
        for step in made.scene.operations
        if isinstance(step, scene.Noise)
    ]
    assert set(sigmas) == {127}
    assert len(sigmas) == pytest.approx(200, rel=0.15)


@pytest.mark.parametrize("recipe", ["yolov4", "darknet"])
def test_colour_gains_are_two_sided_and_hue_is_in_full_turns(recipe):
    values = {"mosaic": 0} if recipe == "yolov4" else {}
    colours = [made.scene.operations[0] for made in compositions(recipe, exposure=2, **values)]
    for gains, most in (([c.saturation for c in colours], 1.5), ([c.value for c in colours], 2)):
        assert (min(gains), max(gains)) == pytest.approx((1 / most, most), abs=0.03)
        assert np.mean(np.less(gains, 1)) == pytest.approx(0.5, abs=0.08)
    assert np.ptp([colour.hue_shift for colour in colours]) == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize("recipe", ["yolov4", "darknet"])
def test_the_box_limit_keeps_a_random_few_and_counts_the_rest(recipe):
    made = compositions(recipe, CROWD, 50, max=5)
    assert max(len(each.labels) for each in made) == 5
    assert all(each.context.dropped["over_limit"] for each in made if len(each.labels) == 5)


def test_darknet_without_jitter_or_zoom_is_a_letterbox_at_a_random_height():
    made = compositions(
        "darknet", [(0, 0, 160, 80)], 200, (160, 80), jitter=0, zoom_min=1, zoom_max=1
    )
    boxes = np.concatenate([each.labels.boxes for each in made])
    np.testing.assert_allclose(boxes[:, 2:] - boxes[:, :2], [[128, 64]] * 200)
    assert (boxes[:, 1].min(), boxes[:, 1].max()) == pytest.approx((0, 64), abs=2)
