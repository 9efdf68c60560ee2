"""Generated aerial frames: rough ground and clutter, with small objects of three classes."""

import json
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks import peer

NAMES = ("square", "disc", "wedge")
SIDE = 14  # of every object, in pixels
_COLOURS = ((60, 60, 215), (215, 110, 50), (60, 215, 225))  # BGR
_CELL = 2 * SIDE  # each holds at most one thing, so that none hides another


def frames(
    train: int, val: int = 0, *, size: tuple[int, int] = (5000, 3000), objects: int = 800
) -> Path:
    """A folder with train.json, and val.json if asked for, as COCO has them."""
    folder = peer.WORK_DIR / f"frames-{train}-{val}-{size[0]}x{size[1]}-{objects}"
    if not (folder / ".ready").exists():
        for seed, (split, count) in enumerate((("train", train), ("val", val))):
            if count:
                _write_split(folder, split, count, size, objects, np.random.default_rng(seed))
        (folder / ".ready").touch()
    return folder


def _write_split(
    folder: Path, split: str, count: int, size: tuple[int, int], objects: int, rng: Any
) -> None:
    (folder / split).mkdir(parents=True, exist_ok=True)
    images: list[dict[str, Any]] = []
    labels: list[dict[str, Any]] = []
    for number in range(count):
        pixels, name = _ground(size, rng), f"{split}/{number}.jpg"
        for x, y, kind in _scatter(pixels, objects, rng):
            box = {"bbox": [x, y, SIDE, SIDE], "area": SIDE**2, "iscrowd": 0, "segmentation": []}
            labels.append({"id": len(labels), "image_id": number, "category_id": kind} | box)
        cv2.imwrite(str(folder / name), pixels, [cv2.IMWRITE_JPEG_QUALITY, 92])
        images.append({"id": number, "file_name": name, "width": size[0], "height": size[1]})
    categories = [{"id": number, "name": name} for number, name in enumerate(NAMES)]
    body = {"images": images, "annotations": labels, "categories": categories}
    (folder / f"{split}.json").write_text(json.dumps(body))


def _ground(size: tuple[int, int], rng: Any) -> Any:
    """Noise at several scales."""
    pixels = np.full((size[1], size[0], 3), (20, 45, 35), np.uint8)
    for grain, strength, channels in ((400, 60, 3), (40, 40, 3), (6, 30, 1), (2, 16, 1)):
        shape = (size[1] // grain + 2, size[0] // grain + 2, channels)
        noise = rng.integers(0, strength, shape, np.uint8).repeat(3 // channels, axis=2)
        pixels += cv2.resize(noise, size)
    return pixels


def _scatter(pixels: Any, objects: int, rng: Any) -> list[tuple[int, int, int]]:
    """Paints the objects, and as many grey things of their shapes that are not to be found."""
    rows, columns = (side // _CELL for side in pixels.shape[:2])
    placed = []
    for number, cell in enumerate(rng.choice(rows * columns, 2 * objects, replace=False).tolist()):
        x, y = (_CELL * at + int(rng.integers(_CELL - SIDE)) for at in divmod(cell, columns)[::-1])
        kind, is_object = int(rng.integers(len(NAMES))), number < objects
        tint = _COLOURS[kind] if is_object else (rng.integers(40, 215),) * 3
        colour, last = (tint + rng.integers(-30, 30, 3)).tolist(), SIDE - 1
        if NAMES[kind] == "square":
            cv2.rectangle(pixels, (x, y), (x + last, y + last), colour, -1)
        elif NAMES[kind] == "disc":  # in halves of a pixel
            cv2.circle(pixels, (2 * x + last, 2 * y + last), last, colour, -1, shift=1)
        else:
            wedge = np.array([(x, y + last), (x + last, y + last), (x + last // 2, y)])
            cv2.fillConvexPoly(pixels, wedge, colour)
        placed += [(x, y, kind)] * is_object
    return placed
