from collections import Counter

import numpy as np
import pytest

from prep import scene
from prep.errors import PrepError
from prep.samples.plan import SamplePlan
from tests.shapes import catalog_of, source_image, spec_for

STILL = {"scale": 0, "translate": 0, "fliplr": 0}
FACE = np.array([[(30, 40, 2), (70, 40, 1), (0, 0, 0)]], np.float32)


def compositions(pool, count=200, imgsz=128, epoch=0, catalog=None, **values):
    spec = spec_for(catalog_of(pool, **(catalog or {})), "yolov5", imgsz, **values)
    return [spec.compose(pool, n % len(pool), epoch, n) for n in range(count)]


def steps_of(composition, kind):
    return [step for step in composition.scene.operations if isinstance(step, kind)]


def test_a_letterbox_centres_the_image_with_the_odd_pixel_below():
    pool = [source_image(256, 101, [(0, 0, 256, 101)])]
    [only] = compositions(pool, 1, mosaic=0, **STILL)
    assert only.labels.boxes.tolist() == [pytest.approx([0, 38, 128, 89])]


def test_a_box_across_a_mosaic_cut_is_clipped_to_its_own_tile():
    for made in compositions([source_image(100, 80, [(0, 0, 100, 80)])], min_box_area=0):
        windows = np.array([tile.bounds for tile in made.scene.patches]).clip(0, 128)
        for box in made.labels.boxes:
            assert np.abs(windows - box).max(axis=1).min() < 1e-6


@pytest.mark.parametrize(("values", "count"), [({}, 4), ({"mosaic9": 1}, 9), ({"mixup": 1}, 8)])
def test_a_sample_names_its_own_image_first_and_then_its_partners(values, count):
    pool = [source_image(100, 80) for _ in range(5)]
    for position, made in enumerate(compositions(pool, 20, **values)):
        assert len(made.context.sources) == count
        assert made.context.sources[0] == position % 5


def test_every_image_is_as_likely_a_partner():
    made = compositions([source_image(100, 80) for _ in range(4)], 800)
    counts = Counter(place for each in made for place in each.context.sources[1:])
    assert all(count == pytest.approx(600, rel=0.12) for count in counts.values())


def test_mixup_weighs_by_beta_32_32():
    weights = [
        steps_of(made, scene.Blend)[0].weight
        for made in compositions([source_image(100, 80)], 400, mixup=1)
    ]
    assert np.mean(weights) == pytest.approx(0.5, abs=0.01)
    assert np.std(weights) == pytest.approx((1 / (4 * 65)) ** 0.5, rel=0.1)


@pytest.mark.parametrize(
    ("box", "reason", "looser"),
    [
        ((10, 10, 11.5, 60), "too_small", {"min_box_side": 1}),
        ((0, 10, 640, 14), "too_thin", {"max_box_aspect": 200}),
    ],
)
def test_the_box_filter_counts_its_drops_and_its_thresholds_are_settings(box, reason, looser):
    pool = [source_image(640, 640, [box])]
    [strict] = compositions(pool, 1, 640, mosaic=0, **STILL)
    [loose] = compositions(pool, 1, 640, mosaic=0, **STILL, **looser)
    assert (len(strict.labels), strict.context.dropped) == (0, {reason: 1})
    assert (len(loose.labels), loose.context.dropped) == (1, {})


def test_a_box_that_keeps_under_a_tenth_of_its_area_is_dropped():
    pool = [source_image(128, 128, [(0, 0, 128, 128)])]
    kept = Counter()
    for made in compositions(pool, 400, mosaic=0, scale=0, translate=1):
        x, y = (abs(value) for name, value in made.context.draws if name.startswith("translate"))
        if min(1 - x, 1 - y) * 128 > 2:
            assert len(made.labels) == ((1 - x) * (1 - y) > 0.1)
            kept[len(made.labels)] += 1
    assert min(kept[0], kept[1]) > 20


def test_effects_fire_each_by_its_own_probability():
    chances = {"blur": 0.5, "median_blur": 0, "to_gray": 0.5, "clahe": 0.2, "image_compression": 1}
    made = compositions([source_image(64, 64)], 600, mosaic=0, **chances)
    fired = np.array(
        [
            [
                len(steps_of(each, kind))
                for kind in (scene.Blur, scene.Grey, scene.Clahe, scene.Recompress)
            ]
            for each in made
        ]
    )
    assert fired.mean(axis=0) == pytest.approx([0.5, 0.5, 0.2, 1], abs=0.06)
    assert (fired[:, 0] & fired[:, 1]).mean() == pytest.approx(0.25, abs=0.06)


@pytest.mark.parametrize(
    ("flips", "expected"),
    [
        ({"fliplr": 1}, [(58, 40, 1), (98, 40, 2), (0, 0, 0)]),
        ({"flipud": 1}, [(70, 88, 1), (30, 88, 2), (0, 0, 0)]),
        ({"fliplr": 1, "flipud": 1}, [(98, 88, 2), (58, 88, 1), (0, 0, 0)]),
    ],
)
def test_keypoints_swap_on_every_odd_number_of_reflections(flips, expected):
    pool = [source_image(128, 128, [(10, 10, 100, 100)], keypoints=FACE)]
    catalog = {"kpt_shape": (3, 3), "flip_idx": (1, 0, 2)}
    [made] = compositions(pool, 1, catalog=catalog, mosaic=0, **STILL | flips)
    np.testing.assert_allclose(made.labels.keypoints[0], expected)


@pytest.mark.parametrize("recipe", ["yolov5", "yolov4", "darknet"])
def test_keypoints_without_a_flip_order_are_never_mirrored_and_say_so(recipe):
    pool, warnings = [source_image(128, 128, [(10, 10, 100, 100)], keypoints=FACE)], []
    spec = spec_for(catalog_of(pool, kpt_shape=(3, 3)), recipe, 128, warn=warnings.append)
    faces = np.concatenate([spec.compose(pool, 0, 0, n).labels.keypoints for n in range(50)])
    faces = faces[faces[:, :2, 2].all(axis=1)]
    assert len(faces) > 10
    assert (faces[:, 0, 0] < faces[:, 1, 0]).all()
    assert "--flip-idx" in warnings[0]


@pytest.mark.parametrize("recipe", ["yolov5", "yolov4", "darknet"])
def test_an_ignore_region_moves_as_a_box_does_and_stays_one(recipe):
    box = (20, 20, 90, 70)
    pool = [source_image(128, 100, [box, box], classes=[1, 2], ignore=[False, True])]
    spec = spec_for(catalog_of(pool), recipe, 128)
    seen = 0
    for position in range(40):
        labels = spec.compose(pool, 0, 0, position).labels
        assert labels.ignore.tolist() == (labels.classes == 2).tolist()
        for kept in labels.boxes[~labels.ignore]:
            seen += 1
            assert np.abs(labels.boxes[labels.ignore] - kept).max(axis=1).min() < 1e-6
    assert seen > 20


def test_copy_paste_adds_mirrored_objects_that_hide_little():
    outline = np.array([(10, 10), (40, 10), (10, 40)], np.float32)
    pool = [source_image(128, 128, [(10, 10, 40, 40)], polygons=((outline,),))]
    pasted = Counter()
    for share in (0.1, 0.5, 1):
        for made in compositions(pool, 60, copy_paste=share, **STILL):
            count = dict(made.context.draws).get("objects pasted", 0)
            assert (
                count == sum(tile.outline is not None for tile in made.scene.patches) <= 4 * share
            )
            pasted[share] += count
    assert pasted[0.1] == 0 < pasted[0.5] < pasted[1]  # a tenth of four objects rounds to none


def test_cutmix_pastes_only_where_it_hides_no_object_and_brings_one():
    pool = [source_image(128, 128, [(50, 50, 78, 78)])]
    insets = 0
    for made in compositions(pool, 300, mosaic=0, cutmix=1, translate=0.4):
        for inset in steps_of(made, scene.Inset):
            insets += 1
            boxes, region = made.labels.boxes, np.array(inset.region)
            inside = np.minimum(boxes[:, 2:], region[2:]) - np.maximum(boxes[:, :2], region[:2])
            assert (inside[:-1] <= 0).any(axis=1).all()
            assert inside[-1] == pytest.approx(boxes[-1, 2:] - boxes[-1, :2])
        assert len(made.context.sources) == 1 + len(steps_of(made, scene.Inset))
    assert insets > 20


def test_close_mosaic_depends_on_the_epoch_alone():
    pool, plan = [source_image(100, 80)], {"epochs": 3}
    for epoch, count in ((2, 1), (0, 8), (1, 1)):
        made = compositions(pool, 10, epoch=epoch, plan=plan, close_mosaic=2, mixup=1, cutmix=1)
        assert {len(each.context.sources) for each in made} == {count}


def test_close_mosaic_warns_when_no_mosaic_remains():
    warnings = []
    compositions(
        [source_image(64, 64)], 1, plan={"epochs": 10}, close_mosaic=10, warn=warnings.append
    )
    assert ["No epoch will have mosaic" in warning for warning in warnings] == [True]


def test_neighbouring_seeds_and_epochs_share_no_samples():
    pool = [source_image(100, 80)]
    first, second = (
        {
            tuple(made.context.draws)
            for made in compositions(pool, 50, epoch=epoch, plan={"seed": seed})
        }
        for seed, epoch in ((0, 1), (1, 0))
    )
    assert len(first | second) == 100


def drawn_shares(**values):
    box = (5, 5, 30, 30)
    pool = [source_image(64, 64, [box], classes=[0]) for _ in range(270)]
    pool += [source_image(64, 64, [box], classes=[1]) for _ in range(30)]
    pool += [source_image(64, 64) for _ in range(100)]
    catalog = catalog_of(pool)
    plan = SamplePlan(spec_for(catalog, **values), catalog)
    drawn = np.concatenate([plan.order("train", epoch) for epoch in range(0, 40, 4)])
    return np.histogram(drawn, [0, 270, 300, 400])[0] / len(drawn)


@pytest.mark.parametrize(
    ("values", "shares"),
    [
        ({}, [0.675, 0.075, 0.25]),
        ({"image_weights": True}, [0.5, 0.5, 0]),
        ({"class_weights": "b:3"}, [0.75, 0.25, 0]),
        ({"class_weights": [0, 1, 0]}, [0, 1, 0]),
    ],
)
def test_image_weights_balance_the_classes(values, shares):
    assert drawn_shares(**values) == pytest.approx(shares, abs=0.025)


@pytest.mark.parametrize("weights", ["dog:2", "1,2", "1,x,1", "1,-1,1", "0,0,1"])
def test_class_weights_that_do_not_fit_the_source_are_refused(weights):
    with pytest.raises(PrepError, match="weight"):
        drawn_shares(class_weights=weights)
