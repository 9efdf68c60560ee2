"""Generates stand-ins for photos, which cost as much as real ones to decode and to augment."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIZES = ((640, 480), (640, 427), (427, 640), (500, 375), (640, 360), (612, 612), (480, 640))


def write_photos(folder: Path, count: int, split: str = "train2017", classes: int = 80) -> Path:
    """Writes a YOLO segmentation source of textured objects and ground, at COCO's sizes."""
    for kind in ("images", "labels"):
        (folder / kind / split).mkdir(parents=True)
    for number in range(count):
        rng = np.random.default_rng(number)
        size = SIZES[number % len(SIZES)]
        pixels, rows = _texture(rng, size), []
        for _ in range(rng.integers(2, 8)):
            outline = _outline(rng)
            mask = np.zeros(size[::-1], np.uint8)
            cv2.fillPoly(mask, [(outline * size).astype(np.int32)], 1)
            pixels += mask[..., None] * _colour_change(rng)
            rows.append(f"{rng.integers(classes)} {' '.join(f'{v:.5f}' for v in outline.flat)}\n")
        softened = cv2.GaussianBlur(pixels, (0, 0), 0.8).clip(0, 255).astype(np.uint8)
        Image.fromarray(softened).save(folder / f"images/{split}/{number:012d}.jpg", quality=92)
        (folder / f"labels/{split}/{number:012d}.txt").write_text("".join(rows))
    return folder


def _texture(rng: np.random.Generator, size: tuple[int, int]) -> NDArray[np.float32]:
    """As in a photo, there is detail at every scale, and the finer it is the greyer."""
    pixels = np.full((*size[::-1], 3), 120, np.float32)
    for cells, brightness, colour in ((4, 30, 16), (16, 16, 6), (64, 10, 2), (320, 10, 0)):
        noise = rng.normal(0, brightness, (cells, cells, 1)) + rng.normal(
            0, colour, (cells, cells, 3)
        )
        pixels += cv2.resize(noise.astype(np.float32), size, interpolation=cv2.INTER_CUBIC)
    return pixels


def _colour_change(rng: np.random.Generator) -> NDArray[np.float32]:
    return (rng.normal(0, 35) + rng.normal(0, 20, 3)).astype(np.float32)


def _outline(rng: np.random.Generator) -> NDArray[np.float64]:
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    radii = rng.uniform(0.05, 0.2) * rng.uniform(0.6, 1, 12)
    directions: NDArray[np.float64] = np.stack([np.cos(angles), np.sin(angles)], 1)
    return rng.uniform(0.2, 0.8, 2) + radii[:, None] * directions
