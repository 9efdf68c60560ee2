"""What a batch holds. Labels are held to where the pixels really are."""

from collections import Counter
from itertools import groupby

import numpy as np
import pytest
import torch

from prep.loader import ShardLoader
from prep.loader.steps import Step
from tests.loader.datasets import (
    LABELLED,
    VAL_SIZES,
    build,
    keys_of,
    marked_sample,
    plan,
    train_keys,
)


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    kinds = {
        "plain": {},
        "png": {"image_format": "png"},
        "rect": {"rect": True},
        "stretch": {"fit": "stretch", "height": 96},
    }
    root = tmp_path_factory.mktemp("datasets")
    for name, fields in kinds.items():
        build(root / name, marked_sample, **LABELLED | fields)
    return root


def extent(mask):
    rows, columns = mask.any(1).nonzero()[:, 0], mask.any(0).nonzero()[:, 0]
    return torch.stack([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1]).float()


def corners(rows, size):
    return torch.cat([rows[:, 2:4] - rows[:, 4:] / 2, rows[:, 2:4] + rows[:, 4:] / 2], 1) * size


def assert_labels_fit_pixels(batch):
    count, _, height, width = batch.images.shape
    size = torch.tensor([width, height, width, height])
    assert batch.targets[:, 0].tolist() == sorted(batch.targets[:, 0].tolist())
    assert set(batch.targets[:, 0].tolist()) == set(range(count)) == set(range(len(batch.keys)))
    for channel, rows in ((0, batch.targets), (2, batch.ignore)):
        for image, box in zip(rows[:, 0].long(), corners(rows, size), strict=True):
            # Under quad an image holds other marks, so look only around this one.
            x1, y1, x2, y2 = (box + torch.tensor([-6, -6, 6, 6])).clamp(min=0).long().tolist()
            near = torch.zeros(height, width, dtype=torch.bool)
            near[y1:y2, x1:x2] = True
            pixels = batch.images[image].int()
            marked = pixels[channel] - pixels[1] > 127
            assert torch.allclose(extent(marked & near), box, atol=1.01)
    boxes = corners(batch.targets, 1)
    assert torch.allclose(batch.keypoints[:, 0, :2], boxes[:, :2], atol=1e-6)
    assert batch.keypoints[:, 0, 2].tolist() == [2] * len(boxes)
    assert not batch.keypoints[:, 1].any()
    for parts, box in zip(batch.polygons, boxes, strict=True):
        assert [len(part) for part in parts] == [3, 4]
        points = torch.cat(parts)
        assert torch.allclose(torch.cat([points.amin(0), points.amax(0)]), box, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("plain", {}),
        ("png", {}),
        ("rect", {}),
        ("plain", {"split": "val"}),
        ("png", {"split": "val"}),
        ("stretch", {"split": "val"}),
        ("plain", {"multi_scale": True}),
        ("rect", {"multi_scale": True}),
        ("png", {"random_size": True}),
        ("plain", {"quad": True}),
        ("rect", {"quad": True, "multi_scale": True}),
    ],
)
def test_labels_lie_on_their_pixels(datasets, name, options):
    batches = list(ShardLoader(datasets / name, 4, **options))
    assert batches
    for batch in batches:
        assert_labels_fit_pixels(batch)


def test_targets_are_yolo_rows_and_absent_labels_are_none(tmp_path):
    build(tmp_path, width=64)
    batch = next(iter(ShardLoader(tmp_path, 3)))
    assert (batch.images.shape, batch.images.dtype) == ((3, 3, 32, 64), torch.uint8)
    box = [8 / 64, 16 / 32, 8 / 64, 16 / 32]
    assert batch.targets.dtype == torch.float32
    assert batch.targets.tolist() == [[1, 0, *box], [2, 0, *box], [2, 1, *box]]
    assert batch.paths == ["0.jpg", "1.jpg", "2.jpg"]
    assert batch.keypoints is batch.polygons is batch.ignore is batch.scales is None


def test_backgrounds_give_empty_labels_of_the_right_shape(tmp_path):
    build(tmp_path, kpt_shape=[17, 3], has_polygons=True, has_ignore=True)
    batch = next(iter(ShardLoader(tmp_path, 1)))
    assert (batch.targets.shape, batch.ignore.shape) == ((0, 6), (0, 6))
    assert (batch.keypoints.shape, batch.polygons) == ((0, 17, 3), [])


def test_val_batches_are_rectangular_with_half_a_stride_of_padding(datasets):
    batches = list(ShardLoader(datasets / "plain", 2, split="val"))
    # 32·⌈f·128/32 + 0.5⌉ for the sides f of VAL_SIZES: 0.375, 1; 1, 1; 1, 0.625.
    assert [tuple(batch.images.shape[2:]) for batch in batches] == [
        (64, 160),
        (160, 160),
        (160, 96),
    ]
    first = batches[0]
    assert first.pads.tolist() == [[16, 11], [16, 8]]  # 23 spare rows: the odd one goes below
    padding = torch.ones(64, 160, dtype=torch.bool)
    padding[11:52, 16:144] = False
    assert (first.images[0][:, padding] == 114).all()
    assert (first.images[0, 1][~padding] < 100).all()


def test_rect_training_batches_have_no_margin(datasets):
    shapes = [tuple(batch.images.shape[2:]) for batch in ShardLoader(datasets / "rect", 2)]
    assert shapes[:3] == [(64, 128), (128, 128), (128, 96)]


@pytest.mark.parametrize("name", ["plain", "stretch"])
def test_val_boxes_map_back_to_the_source_image(datasets, name):
    (batch,) = ShardLoader(datasets / name, 8, split="val")
    height, width = batch.images.shape[2:]
    boxes = corners(batch.targets, torch.tensor([width, height] * 2))
    restored = (boxes - batch.pads.repeat(1, 2)) / batch.scales.repeat(1, 2)

    assert batch.source_sizes.tolist() == [[3 * w, 3 * h] for w, h in VAL_SIZES]
    expected = [[48 + 6 * n, 24, 120 + 6 * n, 72] for n in range(6)]
    assert np.allclose(restored, expected, atol=1e-3)
    assert batch.image_ids == [100, 101, 102, 103, 104, 105]
    if name == "stretch":
        assert (width, height, batch.pads.any()) == (128, 96, False)


def test_yolov5_tuples(datasets):
    images, targets, paths, shapes = next(
        iter(ShardLoader(datasets / "plain", 2, yolov5_tuples=True))
    )
    assert (images.shape, targets.shape) == ((2, 3, 128, 128), (2, 6))
    assert (paths, shapes) == (["0.jpg", "1.jpg"], [None, None])

    *_, shapes = next(iter(ShardLoader(datasets / "plain", 2, split="val", yolov5_tuples=True)))
    assert shapes[0] == ((123, 384), (pytest.approx((1 / 3, 1 / 3)), (16, 11)))
    *_, shapes = next(iter(ShardLoader(datasets / "stretch", 2, split="val", yolov5_tuples=True)))
    assert shapes[0] == ((123, 384), (pytest.approx((96 / 123, 1 / 3)), (0, 0)))


def test_val_ignores_the_training_options(datasets):
    options = {"quad": True, "multi_scale": True}
    (batch,) = ShardLoader(datasets / "plain", 7, split="val", **options)
    assert batch.images.shape == (6, 3, 160, 160)


def test_quad_enlarges_the_first_or_tiles_by_columns_and_drops_a_short_batch(tmp_path):
    build(tmp_path, train_samples=150, shard_size=200)
    loader = ShardLoader(tmp_path, 8, quad=True)
    batches = list(loader)
    assert keys_of(batches) == train_keys(0, range(0, 144, 4))

    kinds = Counter()
    for number, image in enumerate(torch.cat([batch.images for batch in batches])):
        assert image.shape == (3, 64, 64)
        found = [image[0, y, x].item() for x in (0, 63) for y in (0, 63)]
        four = [7 * (4 * number + corner) % 256 for corner in range(4)]
        assert found in (four, four[:1] * 4)
        kinds[found == four] += 1
    assert min(kinds[True], kinds[False]) >= 9


@pytest.mark.parametrize("option", ["multi_scale", "random_size"])
def test_sizes_agree_across_ranks_and_resumes(tmp_path, option):
    build(tmp_path, width=64, height=64, train_samples=60, shard_size=60)
    options = {option: True, "global_batch_size": 2, "epochs": 50}
    ranks = [ShardLoader(tmp_path, rank=rank, world_size=2, **options) for rank in range(2)]
    first, second = ([batch.images.shape[2:] for batch in loader] for loader in ranks)
    resumed = ShardLoader(tmp_path, **options)
    resumed.load_state_dict(ranks[0].state_dict() | {"samples": 26})

    assert first == second
    assert len(set(first)) > 1
    assert [batch.images.shape[2:] for batch in resumed] == first[13:]


def sizes_over(epochs, url, manifest, **options):
    planner = ShardLoader(url, 1, epochs=epochs, **options)._planner
    layouts = (
        planner.lay_out(Step(epoch, range(n, n + 1), range(n, n + 1)), [(640, 480)])
        for epoch in range(epochs)
        for n in range(manifest.train_samples)
    )
    return [(layout.width, layout.height) for layout in layouts]


def test_multi_scale_draws_evenly_from_half_to_one_and_a_half(tmp_path):
    sizes = Counter(
        sizes_over(200, tmp_path, plan(tmp_path, width=640, height=480), multi_scale=True)
    )
    assert set(sizes) == {(side, 32 * -(-side * 3 // 128)) for side in range(320, 961, 32)}
    assert max(sizes.values()) < 2 * min(sizes.values())


def test_darknets_size_changes_every_tenth_step_and_ends_at_608(tmp_path):
    sizes = sizes_over(150, tmp_path, plan(tmp_path, train_samples=13), random_size=True)
    assert set(sizes) == {(side, side) for side in range(320, 609, 32)}
    assert all(len(list(run)) % 10 == 0 for _, run in groupby(sizes))
    assert len(list(groupby(sizes))) > 140
    assert set(sizes[1760:]) == {(608, 608)}  # 1,950 steps in all
    assert set(sizes[1730:1760]) != {(608, 608)}


def test_random_size_follows_the_manifest_unless_told(tmp_path):
    build(tmp_path, random_size=True)
    assert next(iter(ShardLoader(tmp_path, 1))).images.shape[2:] == (608, 608)
    assert next(iter(ShardLoader(tmp_path, 1, random_size=False))).images.shape[2:] == (32, 32)


def test_every_tensor_goes_to_the_device(datasets):
    batch = next(iter(ShardLoader(datasets / "plain", 2, split="val", device="meta")))
    tensors = [value for value in vars(batch).values() if isinstance(value, torch.Tensor)]
    parts = [part for polygon in batch.polygons for part in polygon]
    assert [len(part) for part in parts] == [3, 4, 3, 4]
    assert len(tensors) == 7
    assert all(tensor.is_meta for tensor in tensors + parts)
