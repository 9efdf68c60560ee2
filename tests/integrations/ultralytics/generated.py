"""Small YOLO datasets of smooth pictures, of many sizes, with painted objects."""

import cv2
import numpy as np
import yaml
from PIL import Image

SIZES = [(640, 480), (427, 640), (500, 375), (640, 640), (612, 340), (333, 500), (640, 426)]


def write_outlined(folder):
    """16 images that are both train and val, with 72 polygons; every fourth has none."""
    rng = np.random.default_rng(0)
    for number in range(16):
        outlines = [_star(rng) for _ in range(3 * (number % 4))]
        rows = [[rng.choice([0, 7, 45, 79]), *outline.ravel()] for outline in outlines]
        _write(folder, "", number, outlines, rows, rng)
    names = [f"thing {number}" for number in range(80)]
    return _describe(folder, train="images", val="images", names=names)


def write_pose(folder):
    """4 train and 4 val images, each split with 14 objects of 17 keypoints."""
    rng = np.random.default_rng(1)
    for number in range(8):
        outlines, rows = [_star(rng) for _ in range(2 + number % 4)], []
        for outline in outlines:
            near, far = outline.min(axis=0), outline.max(axis=0)
            visibility = rng.integers(0, 3, (17, 1))
            points = np.hstack([rng.uniform(near, far, (17, 2)) * (visibility > 0), visibility])
            rows.append([0, *(near + far) / 2, *far - near, *points.ravel()])
        _write(folder, "val" if number >= 4 else "train", number, outlines, rows, rng)
    flip_idx = [0, *(point + 1 if point % 2 else point - 1 for point in range(1, 17))]
    splits = {"train": "images/train", "val": "images/val"}
    return _describe(folder, **splits, names=["person"], kpt_shape=[17, 3], flip_idx=flip_idx)


def write_oriented(folder):
    """16 images that are both train and val, with 24 bars at all angles."""
    rng = np.random.default_rng(2)
    for number in range(16):
        size = SIZES[number % len(SIZES)]
        shapes = [
            (rng.uniform(0.35, 0.65, 2) * size, rng.uniform((110, 50), (180, 90)), angle)
            for angle in rng.uniform(-40, 130, number % 4)
        ]
        outlines = [cv2.boxPoints(shape) / size for shape in shapes]
        rows = [[row % 2, *outline.ravel()] for row, outline in enumerate(outlines)]
        _write(folder, "", number, outlines, rows, rng)
    return _describe(folder, train="images", val="images", names=["ship", "pier"])


def _star(rng):
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    radii = rng.uniform(0.06, 0.2) * rng.uniform(0.7, 1, (12, 1))
    return rng.uniform(0.2, 0.8, 2) + radii * np.stack([np.cos(angles), np.sin(angles)], axis=1)


def _write(folder, split, number, outlines, rows, rng):
    size = SIZES[number % len(SIZES)]
    pixels = cv2.resize(rng.integers(0, 256, (6, 6, 3), np.uint8), size)
    for outline in outlines:
        cv2.fillPoly(pixels, [(outline * size).astype(np.int32)], rng.integers(0, 256, 3).tolist())
    for kind in ("images", "labels"):
        (folder / kind / split).mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(folder / "images" / split / f"{number:03d}.jpg", quality=90)
    text = "".join(" ".join(f"{value:.6g}" for value in row) + "\n" for row in rows)
    (folder / "labels" / split / f"{number:03d}.txt").write_text(text)


def _describe(folder, **keys):
    (folder / "data.yaml").write_text(yaml.safe_dump(keys))
    return folder / "data.yaml"
