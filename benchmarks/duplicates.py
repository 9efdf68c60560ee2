"""Measures near-duplicate detection: what it finds, what it costs a scan, and how it grows.

python -m benchmarks.duplicates [--most-images 1000000]
"""

import argparse
import io
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image, ImageEnhance

from prep.events import Listener
from prep.images import fingerprint
from prep.sources import ScanResult, SourceOptions, discover_sources, scan_sources
from prep.sources.scan.duplicates import near_duplicates

SOURCES = ("coco128", "bccd")
Edit = Callable[[Image.Image], Image.Image]


def cropped(image: Image.Image, near: float, far: float) -> Image.Image:
    width, height = image.size
    return image.crop((near * width, near * height, (1 - far) * width, (1 - far) * height))


def brightened(image: Image.Image, factor: float) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(factor)


# Each copy's edit, and the JPEG quality at which it is then saved.
EDITS: dict[str, tuple[Edit, int]] = {
    "half the size": (lambda image: image.reduce(2), 85),
    "stretched to 416×416": (lambda image: image.resize((416, 416)), 75),
    "saved at quality 30": (lambda image: image, 30),
    "20% brighter": (lambda image: brightened(image, 1.2), 85),
    "40% brighter": (lambda image: brightened(image, 1.4), 85),
    "2% off two sides": (lambda image: cropped(image, 0.02, 0), 85),
    "2% off every side": (lambda image: cropped(image, 0.02, 0.02), 85),
    "all at once": (lambda image: brightened(cropped(image, 0.02, 0), 1.15).reduce(2), 60),
}


def scan(source: Path, **flags: object) -> ScanResult:
    options = SourceOptions(sources=(str(source),), **flags)  # type: ignore[arg-type]
    return scan_sources(discover_sources(options, Listener()), Listener())


def print_recall(source: Path, scratch: Path) -> None:
    """Puts a source's photos in train, and each kind of copy of 128 of them in val in turn."""
    photos = sorted(source.rglob("*.jpg"))
    for split in ("train", "val"):
        (scratch / split).mkdir(parents=True)
    for photo in photos:
        shutil.copyfile(photo, scratch / "train" / photo.name)
    originals = {photo.name: Image.open(photo).convert("RGB") for photo in photos[:128]}
    for title, (edit, quality) in EDITS.items():
        for name, image in originals.items():
            edit(image).save(file := io.BytesIO(), "JPEG", quality=quality)
            (scratch / "val" / name).write_bytes(file.getvalue())
        pairs = scan(scratch, allow_empty=True).report["near_duplicates"]
        names = [(Path(pair["val"]).name, Path(pair["train"]).name) for pair in pairs]
        others = [pair for pair in names if pair[0] != pair[1]]
        print(f"  {title}: {(len(names) - len(others)) / len(originals):.1%}", *others)


def print_cost(source: Path, rounds: int = 15) -> None:
    """Scans with fingerprints and with blank ones, in turns."""
    blank = np.zeros((fingerprint.SIDE, fingerprint.SIDE), np.uint8)
    without = mock.patch.multiple(fingerprint, thumbnail=lambda *_: blank, MIN_DECODED_SIDE=0)

    def seconds() -> float:
        start = time.process_time()
        scan(source, val_fraction=0.2)
        return time.process_time() - start

    ratios = [seconds() / without(seconds)() for _ in range(rounds)]
    print(f"  a scan takes {np.median(ratios):.2f} times as long")


def print_growth(most: int) -> None:
    """Searches random thumbnails, of which one in a hundred is a brighter, noisy copy."""
    rng = np.random.default_rng(0)
    for count in (most // 100, most // 10, most):
        thumbnails = rng.integers(20, 200, (count, 8, 8), np.uint8).repeat(2, 1).repeat(2, 2)
        originals = thumbnails[count // 2 :][: count // 100]
        thumbnails[: count // 100] = originals * 1.1 + rng.normal(0, 1, originals.shape)
        start = time.process_time()
        found = len(near_duplicates(thumbnails, lambda _: np.zeros((0, 4))))
        seconds = time.process_time() - start
        print(f"{count:,} images: {seconds:.2f} CPU s, {found:,} of {count // 100:,} copies")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--most-images", type=int, default=1_000_000)
    most = parser.parse_args().most_images
    for source in (Path(os.environ["PREP_DATA_DIR"], name) for name in SOURCES):
        print(source.name)
        with tempfile.TemporaryDirectory() as scratch:
            print_recall(source, Path(scratch))
        print_cost(source)
    print_growth(most)


if __name__ == "__main__":
    main()
