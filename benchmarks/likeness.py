"""Boxes and saturation in samples of BCCD: Ultralytics' own, beside each step of prep's path."""

import argparse
import random
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import prep
from benchmarks import peer
from prep.loader import ShardLoader

IMGSZ = 320
Samples = Iterator[tuple[Any, int]]  # RGB pixels, and a count of boxes


def their_samples(source: Path, *, effects: bool) -> Samples:
    """`effects` are the blur, grey and CLAHE that it adds wherever Albumentations is installed."""
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_yolo_dataset
    from ultralytics.data.utils import check_det_dataset

    data = check_det_dataset(str(source))
    settings = get_cfg(overrides={"imgsz": IMGSZ} | ({} if effects else {"augmentations": []}))
    dataset = build_yolo_dataset(settings, data["train"], 16, data)
    while True:
        for index in random.sample(range(len(dataset)), len(dataset)):
            sample = dataset[index]
            yield sample["img"].permute(1, 2, 0).numpy(), len(sample["cls"])


def our_samples(source: Path, epochs: int, **options: Any) -> Samples:
    with tempfile.TemporaryDirectory() as out:
        settings = {"close_mosaic": 0}
        prep.run(source, out, epochs=epochs, imgsz=IMGSZ, settings=settings, workers=0, **options)
        with ShardLoader(out, 1) as loader:
            for _ in range(epochs):
                for batch in loader:
                    yield batch.images[0].permute(1, 2, 0).numpy(), len(batch.targets)


def describe(samples: Iterable[tuple[Any, int]]) -> str:
    def saturation(rgb: Any) -> float:
        return float(cv2.mean(cv2.cvtColor(np.ascontiguousarray(rgb), cv2.COLOR_RGB2HSV))[1])

    figures = np.array([(boxes, saturation(rgb)) for rgb, boxes in samples])
    errors = figures.std(axis=0) / len(figures) ** 0.5
    return "".join(f"{a:10.2f} ± {b:.2f}" for a, b in zip(figures.mean(0), errors, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=40)
    epochs = parser.parse_args().epochs
    peer.keep_offline()
    source = peer.bccd_as_yolo()
    count = epochs * len(list(source.parent.glob("images/train/*")))
    rows = {
        "Ultralytics": their_samples(source, effects=True),
        "Ultralytics, without Albumentations": their_samples(source, effects=False),
        "yolov5, stored": our_samples(source, epochs, recipe="yolov5"),
        "yolov5, stored, lossless": our_samples(source, epochs, recipe="yolov5", lossless=True),
        "ultralytics, stored": our_samples(source, epochs, recipe="ultralytics"),
        "ultralytics, pack": our_samples(source, epochs, recipe="ultralytics", defer="all"),
    }
    lines = [f"{name:36}{describe(islice(samples, count))}" for name, samples in rows.items()]
    print(f"{f'{count:,} samples each':36}{'Boxes':>17}{'Saturation':>17}", *lines, sep="\n")


if __name__ == "__main__":
    main()
