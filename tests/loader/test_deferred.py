"""Flips and HSV, applied by the loader."""

import colorsys
from collections import Counter

import numpy as np
import pytest
import torch

import prep
from prep import PrepError
from prep.loader import ShardLoader
from prep.loader.deferred import recolour_array, recoloured_tensor
from tests.loader.datasets import ALL_DEFERRED, LABELLED, build, marked_sample
from tests.loader.worlds import run, world

NOTHING = dict.fromkeys(ALL_DEFERRED, 0)
GAINS = [(1, 0, 1, 1), (1.015, 0, 1.7, 0.6), (0.9, 0, 0.3, 1.4), (1, -41.3, 1.2, 1.1)]


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    root = tmp_path_factory.mktemp("datasets")
    fields = LABELLED | {"deferred": ALL_DEFERRED, "flip_idx": [1, 0]}
    build(root / "plain", marked_sample, **fields)
    build(root / "rect", marked_sample, **fields | {"rect": True, "image_format": "png"})

    def teal(*_):
        return np.full((8, 8, 3), (60, 120, 120), np.uint8), {"boxes": [], "classes": []}

    flat = {"width": 8, "height": 8, "train_samples": 300, "shard_size": 300}
    build(root / "teal", teal, deferred=ALL_DEFERRED, image_format="png", **flat)
    return root


def images_of(batches):
    return torch.cat([batch.images for batch in batches])


@pytest.mark.parametrize(("across", "down"), [(1, 0), (0, 1), (1, 1)])
def test_a_flip_takes_pixels_and_every_label_along(datasets, across, down):
    (plain,), (flipped,) = (
        ShardLoader(datasets / "plain", 16, augment=NOTHING | flips)
        for flips in ({}, {"fliplr": across, "flipud": down})
    )

    def mirrored(points):
        return (torch.tensor([across, down]) - points).abs()

    assert torch.equal(flipped.images, plain.images.flip([3] * across + [2] * down))
    for before, after in ((plain.targets, flipped.targets), (plain.ignore, flipped.ignore)):
        assert torch.allclose(after[:, 2:4], mirrored(before[:, 2:4]))
        assert torch.equal(after[:, [0, 1, 4, 5]], before[:, [0, 1, 4, 5]])
    expected = [[mirrored(part) for part in parts] for parts in plain.polygons]
    torch.testing.assert_close(flipped.polygons, expected)
    slot = int(across != down)  # left and right swap on an odd number of reflections
    assert torch.allclose(flipped.keypoints[:, slot, :2], mirrored(plain.keypoints[:, 0, :2]))
    assert (flipped.keypoints[:, slot, 2] == 2).all()
    assert not flipped.keypoints[:, 1 - slot].any()


@pytest.mark.parametrize(("name", "options"), [("rect", {}), ("plain", {"multi_scale": True})])
def test_flipped_boxes_lie_on_their_pixels_when_padded_or_resized(datasets, name, options):
    flips = NOTHING | {"fliplr": 0.5, "flipud": 0.5}
    corners = set()
    for batch in ShardLoader(datasets / name, 4, augment=flips, **options):
        size = torch.tensor(batch.images.shape[:1:-1])
        for image, row in zip(batch.images.int(), batch.targets, strict=True):
            red = (image[0] - image[1] > 127).nonzero().flip(1)
            assert torch.allclose(red.amin(0) + 0.0, (row[2:4] - row[4:] / 2) * size, atol=1.01)
            assert torch.allclose(red.amax(0) + 1.0, (row[2:4] + row[4:] / 2) * size, atol=1.01)
            corners.add(tuple((row[2:4] > 0.5).tolist()))
    assert len(corners) == 4


def test_flips_come_as_often_as_asked_and_independently(tmp_path):
    def dot(*_):
        return np.zeros((8, 8, 3), np.uint8), {"boxes": [[0, 0, 2, 2]], "classes": [0]}

    fields = {"width": 8, "height": 8, "train_samples": 100, "shard_size": 100}
    build(tmp_path, dot, deferred={"fliplr": 0.5, "flipud": 0.2}, **fields)
    loader = ShardLoader(tmp_path, 100, epochs=10)
    rows = torch.cat([batch.targets for _ in range(10) for batch in loader])
    counts = Counter(map(tuple, (rows[:, 2:4] > 0.5).tolist()))
    expected = {(0, 0): 400, (1, 0): 400, (0, 1): 100, (1, 1): 100}
    assert all(abs(counts[kind] - mean) < 3.5 * mean**0.5 for kind, mean in expected.items())


@pytest.mark.parametrize(
    ("augment", "low", "high"),
    [  # The colour is hue 0.5 turns, saturation 0.5 and value 120.
        ({}, (0.485, 0.15, 72), (0.505, 0.85, 168)),
        (NOTHING | {"hsv_h": 0.2}, (0.4, 0.5, 120), (0.6, 0.5, 120)),
        (NOTHING | {"hsv_h": 0.2, "hue_shift": True}, (0.3, 0.5, 120), (0.7, 0.5, 120)),
        ({"hsv_h": 0, "hsv_s": 0, "hsv_v": 0.1}, (0.5, 0.5, 108), (0.5, 0.5, 132)),
    ],
)
def test_colours_spread_over_the_range_of_their_strengths(datasets, augment, low, high):
    (batch,) = ShardLoader(datasets / "teal", 300, augment=augment)
    colours = np.array([colorsys.rgb_to_hsv(*rgb) for rgb in batch.images[:, :, 0, 0].tolist()])
    tolerance = (0.012, 0.02, 2)
    assert (abs(colours.min(0) - low) <= tolerance).all()
    assert (abs(colours.max(0) - high) <= tolerance).all()


@pytest.mark.parametrize("gains", GAINS)
def test_torch_recolours_as_opencv_does(gains):
    levels = np.array([*range(0, 250, 7), 1, 2, 254, 255], np.uint8)
    pixels = np.stack(np.meshgrid(levels, levels, levels), -1).reshape(-1, 64, 3)
    by_torch = recoloured_tensor(torch.from_numpy(pixels).permute(2, 0, 1)[None], [gains])
    recolour_array(pixels, gains)
    assert np.abs(by_torch[0].permute(1, 2, 0).int().numpy() - pixels).max() <= 1


def test_draws_are_the_same_on_any_world_and_after_a_resume(datasets):
    def loaders(ranks, epoch=1, seed=7):
        ranks = world(datasets / "plain", ranks, global_batch_size=8, epochs=3, seed=seed)
        for loader in ranks:
            loader.set_epoch(epoch)
        return ranks

    expected = images_of(*loaders(1))
    assert torch.equal(images_of(batch for step in run(loaders(4)) for batch in step), expected)
    interrupted = loaders(2)
    run(interrupted, 1)
    resumed = ShardLoader(datasets / "plain", 3, epochs=3)
    resumed.load_state_dict(interrupted[1].state_dict())
    assert torch.equal(images_of(resumed), expected[8:])


def test_each_epoch_and_seed_draws_afresh(datasets):
    loader = ShardLoader(datasets / "teal", 300, epochs=2)
    first, *others = map(images_of, (loader, loader, ShardLoader(datasets / "teal", 300, seed=1)))
    for other in others:
        assert (first != other).flatten(1).any(1).float().mean() > 0.95


def test_val_is_left_alone(datasets, tmp_path):
    build(tmp_path, marked_sample, **LABELLED)
    (ours,) = ShardLoader(datasets / "plain", 6, split="val", augment={"fliplr": 1})
    (expected,) = ShardLoader(tmp_path, 6, split="val")
    assert torch.equal(ours.images, expected.images)
    assert torch.equal(ours.targets, expected.targets)


def test_a_deferred_flip_gives_the_samples_of_a_run_that_flips(tmp_path):
    options = {"epochs": 1, "imgsz": 64, "workers": 0, "lossless": True}
    settings = {"fliplr": 1, "hsv_h": 0, "hsv_s": 0, "hsv_v": 0}
    for name, defer in (("stored", ""), ("deferred", "flip")):
        prep.run("demo", tmp_path / name, settings=settings, defer=defer, **options)
    stored, deferred = (next(iter(ShardLoader(tmp_path / n, 32))) for n in ("stored", "deferred"))
    assert stored.keypoints.any()
    torch.testing.assert_close(deferred.targets, stored.targets, atol=1e-3, rtol=0)
    torch.testing.assert_close(deferred.keypoints, stored.keypoints, atol=1e-3, rtol=0)
    assert (deferred.images.float() - stored.images).abs().mean() < 0.5


@pytest.mark.parametrize(
    ("fields", "augment", "cause"),
    [
        ({}, {"hsv_h": 0.1}, "already in the dataset's pixels.*--defer hsv"),
        ({"deferred": {"hsv_h": 0.1}}, {"fliplr": 0}, "--defer flip"),
        ({"deferred": ALL_DEFERRED}, {"mosaic": 0}, "cannot set 'mosaic'"),
        ({"deferred": ALL_DEFERRED}, {"hsv_s": 70}, "hsv_s cannot be 70"),
        ({"deferred": ALL_DEFERRED}, {"hsv_s": "some"}, "a number from 0 to 1"),
        ({"deferred": ALL_DEFERRED}, {"hue_shift": 0.1}, "true or false"),
        ({"deferred": NOTHING, "kpt_shape": [2, 3]}, {"flipud": 0.5}, "no flip_idx"),
        ({"deferred": {"solarise": 1}}, {}, "leaves solarise to the loader.*Upgrade"),
    ],
)
def test_an_override_that_cannot_take_effect_is_refused(tmp_path, fields, augment, cause):
    build(tmp_path, **fields)
    with pytest.raises(PrepError, match=cause):
        ShardLoader(tmp_path, 4, augment=augment)
