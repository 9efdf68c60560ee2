"""Hand-made inputs for the detector's parts, and ways to read what a training left behind."""

import json
import sys
import tarfile
from pathlib import Path
from unittest import mock

import torch
import xxhash

from prep.loader import Batch
from prep.status.trainers import read_trainer_reports
from prep.store import open_store
from trainer.model.network import Detector
from trainer.train.learner import Learner

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
TORCHRUN = sys.executable, "-P", str(Path(__file__).with_name("loopback_torchrun.py"))


def noise_batch(count, rows=slice(None), *, keypoints=2):
    """Some rows of a batch of 64 px noise, in which image n holds n % 3 objects."""
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(256, (count, 3, 64, 64), dtype=torch.uint8, generator=generator)
    owners = torch.tensor([image for image in range(count) for _ in range(image % 3)])
    boxes = 0.3 + 0.3 * torch.rand(len(owners), 4, generator=generator)
    points = torch.rand(len(owners), keypoints, 3, generator=generator)
    start, stop, _ = rows.indices(count)
    own = (owners >= start) & (owners < stop)
    return Batch(
        images=images[rows],
        targets=torch.cat([owners[:, None] - start, owners[:, None] % 2, boxes], 1)[own],
        counts=[image % 3 for image in range(start, stop)],
        keypoints=points[own],
        keys=[str(image) for image in range(start, stop)],
        paths=[""] * (stop - start),
        global_size=count,
    )


def seeded_detector():
    torch.manual_seed(0)
    return Detector("n", classes=2, keypoints=2)


def flat_gradient(model):
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def metrics_of(out):
    return json.loads(open_store(out).read("metrics.json"))


def report_of(data):
    """The one report in a dataset's status, or None."""
    reports = read_trainer_reports(open_store(data))
    assert len(reports) <= 1
    return reports[0] if reports else None


def fingerprint(keys):
    """What metrics.json holds for an epoch of just these samples."""
    return len(keys), sum(xxhash.xxh32_intdigest(key.encode()) for key in keys)


def stored_fingerprint(folder, epoch):
    names = []
    for path in (folder / f"train/epoch-{epoch:04d}").glob("*.tar"):
        with tarfile.open(path) as tar:
            names += tar.getnames()
    return fingerprint([name.removesuffix(".json") for name in names if name.endswith(".json")])


def fingerprints_seen(out):
    return [(entry["samples"], entry["key_sum"]) for entry in metrics_of(out)["history"]]


def before_step(number, action):
    """While entered, calls `action` as the training's step of that number begins."""
    take_step = Learner.step

    def step(learner, *arguments):
        if learner.steps == number:
            action()
        return take_step(learner, *arguments)

    return mock.patch.object(Learner, "step", step)
