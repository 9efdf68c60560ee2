"""Runs one script under Ultralytics' `YOLO` and prep's, and compares what each trainer is fed."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import yaml

# With these, a sample is its image letterboxed, so both sides must give the same one.
STILL = {"augmentations": [], "close_mosaic": 0} | dict.fromkeys(
    ("mosaic", "scale", "translate", "fliplr", "hsv_h", "hsv_s", "hsv_v"), 0.0
)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # prep holds colour at half the size


class _FedError(Exception):
    """Ends a training that has been fed enough."""


@dataclass
class Feed:
    """What one trainer got."""

    trainer: object = None
    epochs: list = field(default_factory=list)  # of batches, for each time that one was begun
    val: list = field(default_factory=list)

    @property
    def batches(self):
        return [batch for epoch in self.epochs for batch in epoch]

    @property
    def is_prep(self):
        return type(self.trainer.train_loader).__name__ == "ShardDataLoader"

    def files(self, epoch=0):
        return Counter(file for batch in self.epochs[epoch] for file in batch["im_file"])

    def samples(self):
        """The first epoch's samples, by file."""
        return {each["im_file"]: each for batch in self.epochs[0] for each in samples_of(batch)}

    def objects(self, epoch):
        return sum(len(batch["cls"]) for batch in self.epochs[epoch])


@dataclass
class Comparison:
    """Call it with `train`'s arguments, for what Ultralytics' trainer and prep's were fed."""

    project: Path
    model_for: object

    def __call__(self, data, task="detect", **options):
        import ultralytics

        import prep.integrations.ultralytics

        modules = ultralytics, prep.integrations.ultralytics
        return [self.feed(module.YOLO, data, task, **options) for module in modules]

    def ours(self, data, task="detect", **options):
        from prep.integrations.ultralytics import YOLO

        return self.feed(YOLO, data, task, **options)

    def feed(self, yolo, data, task, *, model=None, callbacks=(), steps=False, **arguments):
        """Without `steps`, the loaders are only read, which takes a fraction of the time."""
        feed, model = Feed(), yolo(model or self.model_for(task))
        usual = {"imgsz": 64, "batch": 8, "epochs": 1, "workers": 0, "plots": False}
        arguments = usual | {"project": str(self.project), "device": "cpu"} | arguments

        def start(trainer):
            feed.trainer, preprocess = trainer, trainer.preprocess_batch
            trainer.args.workers = arguments["workers"]  # on a CPU, Ultralytics has set it to 0
            trainer.preprocess_batch = lambda b: feed.epochs[-1].append(dict(b)) or preprocess(b)

        def read(trainer):
            feed.val = list(trainer.test_loader)
            for epoch in range(0 if steps else trainer.epochs):
                trainer.epoch = epoch
                trainer.run_callbacks("on_train_epoch_start")
                feed.epochs[-1].extend(trainer.train_loader)
            if not steps:
                raise _FedError

        model.add_callback("on_pretrain_routine_start", start)
        model.add_callback("on_train_epoch_start", lambda _: feed.epochs.append([]))
        for event, callback in dict(callbacks).items():
            model.add_callback(event, callback)
        model.add_callback("on_train_start", read)
        try:
            model.train(**{"data": str(data)} if data else {}, **arguments)
        except _FedError:
            for loader in (feed.trainer.train_loader, feed.trainer.test_loader):
                getattr(loader, "close", lambda: None)()
        return feed


def samples_of(batch):
    for image, file in enumerate(batch["im_file"]):
        own = batch["batch_idx"] == image
        sample = {key: batch[key][own] for key in ("cls", "bboxes", "keypoints") if key in batch}
        sample |= {key: batch[key][image] for key in ("img", "ori_shape", "resized_shape")}
        if "masks" in batch and len(batch["masks"]) == len(batch["img"]):
            numbers = torch.arange(1, int(own.sum()) + 1)[:, None, None]
            sample["masks"] = batch["masks"][image] == numbers
        elif "masks" in batch:
            sample["masks"] = batch["masks"][own].bool()
        yield sample | {"im_file": file}


def assert_same_form(theirs, ours):
    """The same files as often, in batches of the same keys and shapes; and the same val."""
    assert ours.files() == theirs.files()
    assert ours.trainer.data["names"] == theirs.trainer.data["names"]
    assert len(ours.trainer.train_loader) == len(theirs.trainer.train_loader)
    by_shape = (sorted(feed.batches, key=lambda b: b["img"].shape) for feed in (ours, theirs))
    for own, other in zip(*by_shape, strict=True):
        assert sorted(own) == sorted(other)
        assert own["img"].is_contiguous()
        assert (own["img"].shape, own["img"].dtype) == (other["img"].shape, other["img"].dtype)
        for key, value in other.items():
            assert type(own[key]) is type(value)
            if isinstance(value, torch.Tensor):
                assert own[key].shape[1:] == value.shape[1:], key
    assert_equal_batches(theirs.val, ours.val)


def assert_equal_batches(theirs, ours):
    assert theirs
    for own, other in zip(ours, theirs, strict=True):
        np.testing.assert_equal(*({k: _plain(v) for k, v in b.items()} for b in (own, other)))


def assert_same_samples(theirs, ours):
    """For settings that draw nothing: the same pictures, as sharp, with the same labels."""
    assert_same_form(theirs, ours)
    expected, made = theirs.samples(), ours.samples()
    shared = joined = 0
    for file, own in made.items():
        other = expected[file]
        assert own["ori_shape"] == other["ori_shape"]
        assert tuple(own["resized_shape"]) == tuple(other["resized_shape"])
        assert (_smooth(own["img"]) - _smooth(other["img"])).abs().mean() < 4
        assert own["cls"].shape == other["cls"].shape
        if not len(own["cls"]):
            continue
        side = max(own["img"].shape)
        apart, rows = torch.cdist(own["bboxes"][:, :4], other["bboxes"][:, :4], p=torch.inf).min(1)
        assert apart.max() * side < 1.01
        assert torch.equal(own["cls"], other["cls"][rows])
        assert torch.allclose(own["bboxes"][:, 4:], other["bboxes"][rows, 4:], atol=0.03)
        if "keypoints" in own:
            points = other["keypoints"][rows] * (other["keypoints"][rows, :, 2:] > 0)
            assert torch.allclose(own["keypoints"], points.float(), atol=1.01 / side)
        if "masks" in own:
            shared += (own["masks"] & other["masks"][rows]).sum()
            joined += (own["masks"] | other["masks"][rows]).sum()
    assert shared >= 0.85 * joined
    assert sharpness(made) == pytest.approx(sharpness(expected), rel=0.12, abs=1)


def sharpness(samples):
    """Of the images whose sides stay even: Ultralytics blurs the others, by centring them."""
    even = (each for each in samples.values() if each["ori_shape"] in ((480, 640), (640, 640)))
    greys = (np.tensordot(_LUMA, sample["img"].numpy(), 1) for sample in even)
    return np.mean([np.abs(cv2.Laplacian(grey, cv2.CV_32F)).mean() for grey in greys])


def describe(folder, **keys):
    (folder / "data.yaml").write_text(yaml.safe_dump({"train": "images", "val": "images"} | keys))
    return str(folder / "data.yaml")


def warnings_in(log):
    return "\n".join(each.message for each in log.records if each.levelno == logging.WARNING)


def _smooth(image):
    """A pack's JPEGs hold colour at half the size."""
    return torch.nn.functional.avg_pool2d(image.float(), 8)


def _plain(value):
    return value.numpy() if isinstance(value, torch.Tensor) else value
