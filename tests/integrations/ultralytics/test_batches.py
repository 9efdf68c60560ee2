"""The batches, against those of Ultralytics' own dataset on the same images."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

SIDE = 320


@pytest.fixture(scope="module")
def urls(make_shards):
    outlined = make_shards("segment", epochs=1, imgsz=SIDE, lossless=True)
    pose = make_shards("pose", epochs=1, imgsz=SIDE, lossless=True)
    return {"detect": outlined, "segment": outlined, "pose": pose}


def val_feed(url, batch=1, stride=32, square=False, place=(), **arguments):
    from ultralytics.cfg import get_cfg

    from prep.integrations.ultralytics.arguments import OwnArguments
    from prep.integrations.ultralytics.data import ShardData
    from prep.integrations.ultralytics.dataloader import ShardDataLoader
    from prep.integrations.ultralytics.dataset import ShardDataset
    from prep.integrations.ultralytics.source import locate_data

    args = get_cfg(overrides={"data": url, "imgsz": SIDE, **arguments})
    data = ShardData(locate_data(args, {}), args, 5, for_training=False)
    options = {"stride": stride, "shape": (SIDE, SIDE) if square else None, **dict(place)}
    dataset, cpu = ShardDataset(data, args, "val"), torch.device("cpu")
    return ShardDataLoader(data, dataset, args, OwnArguments(), "val", batch, device=cpu, **options)


def their_dataset(source, square=False, **arguments):
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_yolo_dataset
    from ultralytics.data.utils import check_det_dataset

    args, data = get_cfg(overrides={"imgsz": SIDE, **arguments}), check_det_dataset(source)
    return build_yolo_dataset(args, data["val"], 1, data, mode="val", rect=not square)


@pytest.fixture
def pairs(urls, sources):
    def pair(task, **arguments):
        dataset = their_dataset(sources[task], task=task, **arguments)
        batches = (dataset.collate_fn([dataset[index]]) for index in range(len(dataset)))
        theirs = {Path(batch["im_file"][0]).name: batch for batch in batches}
        ours = list(val_feed(urls[task], task=task, **arguments))
        assert len(ours) == len(theirs)
        return [(batch, theirs[Path(batch["im_file"][0]).name]) for batch in ours]

    return pair


def in_pixels(batch, key):
    height, width = batch["img"].shape[2:]
    scale = {"bboxes": [width, height] * 2, "keypoints": [width, height, 1]}[key]
    return batch[key] * torch.tensor(scale)


def matching(ours, theirs):
    """For each of our objects, theirs of the nearest box."""
    assert ours["cls"].shape == theirs["cls"].shape
    if not len(ours["cls"]):
        return torch.zeros(0, dtype=torch.long)
    apart = torch.cdist(in_pixels(ours, "bboxes"), in_pixels(theirs, "bboxes"), p=torch.inf)
    distances, rows = apart.min(dim=1)
    assert distances.max() < 0.51
    assert torch.equal(ours["cls"], theirs["cls"][rows])
    return rows


@pytest.mark.parametrize(
    "arguments", [{}, {"single_cls": True}, {"classes": [0, 45]}, {"square": True}]
)
def test_images_boxes_and_the_way_back_are_as_ultralytics_gives_them(pairs, arguments):
    for ours, theirs in pairs("detect", **arguments):
        assert ours["img"].shape == theirs["img"].shape
        assert ours["img"].is_contiguous()
        assert (ours["img"].float() - theirs["img"]).abs().mean() < 4
        matching(ours, theirs)
        assert ours.keys() == theirs.keys()
        assert ours["ori_shape"] == theirs["ori_shape"]
        assert np.array_equal(ours["resized_shape"], theirs["resized_shape"])
        assert np.allclose(ours["ratio_pad"], theirs["ratio_pad"], atol=1e-6)


@pytest.mark.parametrize("square", [False, True])
def test_keypoints_are_as_ultralytics_gives_them(pairs, square):
    for ours, theirs in pairs("pose", square=square):
        expected = in_pixels(theirs, "keypoints")[matching(ours, theirs)]
        expected[expected[..., 2] == 0] = 0
        assert torch.allclose(in_pixels(ours, "keypoints"), expected, atol=0.51)


@pytest.mark.parametrize(
    "arguments",
    [{}, {"overlap_mask": False}, {"mask_ratio": 1}, {"classes": [0, 45]}, {"square": True}],
)
def test_masks_are_as_ultralytics_gives_them(pairs, arguments):
    def layers(batch):
        if not arguments.get("overlap_mask", True):
            return batch["masks"].bool()
        return batch["masks"] == torch.arange(1, len(batch["cls"]) + 1)[:, None, None]

    shared = joined = 0
    for ours, theirs in pairs("segment", **arguments):
        assert ours["masks"].shape == theirs["masks"].shape
        own, expected = layers(ours), layers(theirs)[matching(ours, theirs)]
        shared, joined = shared + (own & expected).sum(), joined + (own | expected).sum()
        both = own.any(0) & expected.any(0)
        differing = (ours["sem_masks"] != theirs["sem_masks"])[0] & both
        assert differing.sum() <= 0.02 * both.sum()
    assert shared / joined > 0.97


def test_a_rank_with_no_val_image_scores_none(urls, small_model, tmp_path):
    from ultralytics import YOLO
    from ultralytics.cfg import get_cfg

    from prep.integrations.ultralytics import ShardValidator

    class OfALaterRank(ShardValidator):
        def gather_stats(self):
            raise InterruptedError(f"scored {self.seen} images")

    args = get_cfg(overrides={"data": urls["pose"], "imgsz": SIDE, "device": "cpu", "plots": False})
    loader = val_feed(urls["pose"], 2, place={"rank": 4, "world_size": 5})
    validator = OfALaterRank(loader, tmp_path, args)
    with pytest.raises(InterruptedError, match="scored 0 images"):
        validator(model=YOLO(small_model()).model)


def test_each_image_of_a_batch_numbers_its_own_masks(urls):
    (batch,) = val_feed(urls["segment"], batch=16, task="segment")
    assert torch.equal(batch["batch_idx"], batch["batch_idx"].sort().values)
    boxes = in_pixels(batch, "bboxes") / 4
    checked = 0
    for image, mask in enumerate(batch["masks"]):
        for number, (x, y, width, height) in enumerate(boxes[batch["batch_idx"] == image], 1):
            rows, columns = torch.nonzero(mask == number, as_tuple=True)
            assert ((columns + 0.5 - x).abs() < width / 2 + 1).all()
            assert ((rows + 0.5 - y).abs() < height / 2 + 1).all()
            checked += len(rows)
    assert checked == batch["masks"].count_nonzero() > 0


@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb"])
def test_no_label_is_read_back_from_a_gpu(make_shards, urls, task):
    from torch._subclasses.fake_tensor import FakeTensorMode

    url = urls.get(task) or make_shards("obb", epochs=1, imgsz=SIDE, oriented=True)
    feed = val_feed(url, 4, stride=64, task=task, classes=[0])
    batch = next(iter(feed.loader))

    def on_gpu(values):
        tensors = {key: value for key, value in values.items() if isinstance(value, torch.Tensor)}
        return {
            key: torch.empty(t.shape, dtype=t.dtype, device="cuda") for key, t in tensors.items()
        }

    with FakeTensorMode():  # which raises on any value that is read back
        converted = {**batch.converted, **on_gpu(batch.converted)}
        made = feed._convert(replace(batch, **on_gpu(vars(batch)), converted=converted))
    assert all(value.is_cuda for value in made.values() if isinstance(value, torch.Tensor))
    assert made["bboxes"].shape[1] == (5 if task == "obb" else 4)


def test_a_coarser_model_gets_more_padding_and_the_same_pixels(urls):
    (plain,), (padded,) = (val_feed(urls["pose"], 4, stride, task="pose") for stride in (32, 64))
    assert (plain["img"].shape[2:], padded["img"].shape[2:]) == ((352, 352), (384, 384))
    assert torch.equal(padded["img"][..., 16:-16, 16:-16], plain["img"])
    moved = in_pixels(plain, "bboxes") + torch.tensor([16, 16, 0, 0])
    assert torch.allclose(in_pixels(padded, "bboxes"), moved, atol=1e-3)


@pytest.mark.parametrize("arguments", [{}, {"single_cls": True, "classes": [0, 45]}])
def test_the_listed_labels_are_the_sources(urls, sources, arguments):
    listing = val_feed(urls["detect"], **arguments).dataset
    theirs = their_dataset(sources["detect"], **arguments).labels
    by_name = {Path(label["im_file"]).name: label for label in theirs}
    assert len(listing) == len(by_name)
    for path, label in zip(listing.im_files, listing.labels, strict=True):
        for key in ("cls", "bboxes"):
            expected = by_name[Path(path).name][key]
            assert np.allclose(np.sort(label[key], 0), np.sort(expected, 0), atol=1e-4)
