"""`demo`: seeded pictures of shapes with faces, with exact boxes, polygons and keypoints.

It is an ordinary COCO dataset, drawn once into the user's cache folder. To find things in its
pixels, take the nearest of these colours; JPEG moves a flat colour by a few levels, and an edge
pixel is blended by how much of it is covered.

- A shape is filled with its class's entry in `COLOURS`. Shapes neither touch nor leave the image.
- Keypoint k is the centre of a disc of `MARK_COLOURS[k]`, 3 px or more in radius, that lies well
  inside its shape. The two of a pair share a colour, so a mirrored face is a valid face: points
  0 and 3 are on the image's left, as faces tilt by 20° at most.
- A background's channels lie from 150 to 230, and within 50 of one another.
"""

import json
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import simplejpeg

from prep.errors import PrepError
from prep.images import Pixels
from prep.labels import Floats
from prep.sources.builtin import atomic_folder, cache_folder, is_filled

COLOURS = {
    "circle": (225, 45, 50),
    "square": (35, 100, 230),
    "triangle": (25, 165, 80),
    "star": (250, 140, 15),
    "hexagon": (135, 55, 205),
    "heart": (240, 65, 170),
}
KEYPOINTS = ("left_eye", "right_eye", "nose", "left_mouth", "right_mouth")
MARK_COLOURS = ((0, 0, 0), (0, 0, 0), (255, 240, 0), (255, 255, 255), (255, 255, 255))

_FOLDER = "demo-1"  # a change to the pictures needs a new number
_IMAGES = {"train": 128, "val": 32}
_FACE = np.array([(-0.56, -0.44), (0.56, -0.44), (0, 0.04), (-0.42, 0.56), (0.42, 0.56)])
_BACKGROUNDS = (
    (186, 208, 226),
    (226, 214, 192),
    (192, 218, 200),
    (214, 200, 222),
    (228, 204, 198),
    (166, 186, 200),
    (222, 224, 226),
    (178, 192, 172),
)
_SUBPIXELS = 4


def demo_folder() -> str:
    target = cache_folder() / _FOLDER
    try:
        if not is_filled(target):
            with atomic_folder(target) as draft:
                for seed, (split, count) in enumerate(_IMAGES.items()):
                    _write_split(draft, split, count, np.random.default_rng(seed))
    except OSError as error:
        raise PrepError(
            f"The demo pictures cannot be written to {target}: {error.strerror}.",
            "Free some space, or set XDG_CACHE_HOME to a folder that can be written to.",
        ) from error
    return str(target)


def _write_split(folder: Path, split: str, count: int, rng: np.random.Generator) -> None:
    (folder / "images" / split).mkdir(parents=True)
    (folder / "annotations").mkdir(exist_ok=True)
    images, annotations = [], list[dict[str, Any]]()
    for number in range(count):
        pixels, objects = _picture(rng)
        name, (height, width) = f"{number:04d}.jpg", pixels.shape[:2]
        jpeg = simplejpeg.encode_jpeg(pixels, quality=97, colorsubsampling="444")
        (folder / "images" / split / name).write_bytes(jpeg)
        images.append({"id": number, "file_name": name, "width": width, "height": height})
        for shape in objects:
            annotations.append({"id": len(annotations) + 1, "image_id": number} | shape)
    categories = [
        {"id": number, "name": name, "keypoints": KEYPOINTS} for number, name in enumerate(COLOURS)
    ]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "annotations" / f"{split}.json").write_text(json.dumps(document))


def _picture(rng: np.random.Generator) -> tuple[Pixels, list[dict[str, Any]]]:
    long = int(rng.integers(440, 641))
    short = max(320, round(long * rng.uniform(0.56, 1)))
    size = (long, short) if rng.random() < 0.7 else (short, long)
    corners = np.array(_BACKGROUNDS, np.uint8)[rng.integers(len(_BACKGROUNDS), size=(2, 2))]
    pixels = np.asarray(cv2.resize(corners, size, interpolation=cv2.INTER_LINEAR_EXACT), np.uint8)
    objects = []
    for centre, radius in _places(rng, size):
        number = int(rng.integers(len(COLOURS)))
        name, tilt = list(COLOURS)[number], np.radians(rng.uniform(-20, 20))
        turn = radius * np.array([[np.cos(tilt), np.sin(tilt)], [-np.sin(tilt), np.cos(tilt)]])
        unit_outline, face = _shape(name)
        outline = (unit_outline @ turn + centre).round(2)
        marks = (_FACE * face @ turn + centre).round(2)
        _paint(pixels, outline, COLOURS[name])
        for mark, colour in zip(marks, MARK_COLOURS, strict=True):
            _paint(pixels, mark + _ring(24) * max(3.0, 0.19 * face * radius), colour)
        corner, sides = outline.min(axis=0), np.ptp(outline, axis=0).round(2)
        objects.append(
            {
                "category_id": number,
                "bbox": [*corner.tolist(), *sides.tolist()],
                "area": round(cv2.contourArea(outline.astype(np.float32)), 2),
                "iscrowd": 0,
                "segmentation": [outline.ravel().tolist()],
                "keypoints": [value for x, y in marks.tolist() for value in (x, y, 2)],
                "num_keypoints": len(marks),
            }
        )
    return pixels, objects


def _places(rng: np.random.Generator, size: tuple[int, int]) -> list[tuple[Floats, float]]:
    """Centres and radii of discs that keep clear of each other and of the edges."""
    wanted = rng.integers(2, 7)
    places: list[tuple[Floats, float]] = []
    for _ in range(40):
        radius = rng.uniform(36, 0.22 * min(size))
        centre = rng.uniform(radius + 4, np.array(size) - radius - 4)
        if len(places) < wanted and all(np.hypot(*centre - c) > radius + r + 8 for c, r in places):
            places.append((centre, radius))
    return places


def _shape(name: str) -> tuple[Floats, float]:
    """Returns an upright outline within the unit circle, and the radius that its face may fill."""
    if name == "star":
        return _ring(10) * np.tile([[1.0], [0.6]], (5, 1)), 0.52
    if name == "heart":
        t = np.linspace(0, 2 * np.pi, 48, endpoint=False)
        depth = 13 * np.cos(t) - 5 * np.cos(2 * t) - 2 * np.cos(3 * t) - np.cos(4 * t)
        across = np.sin(t) * (4 + 12 * np.sin(t) ** 2)  # blunter at the tip than the classic curve
        return np.stack([across, -depth - 2], axis=1) / 19.5, 0.42
    if name == "square":
        return 0.7 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]), 0.62
    corners, face = {"circle": (48, 0.68), "triangle": (3, 0.44), "hexagon": (6, 0.66)}[name]
    return _ring(corners), face


def _ring(corners: int) -> Floats:
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    return np.stack([np.sin(angles), -np.cos(angles)], axis=1)


def _paint(pixels: Pixels, outline: Floats, colour: tuple[int, int, int]) -> None:
    left, top = np.floor(outline.min(axis=0)).astype(int) - 1
    right, bottom = np.ceil(outline.max(axis=0)).astype(int) + 1
    patch = pixels[top:bottom, left:right]
    mask = np.zeros((patch.shape[0] * _SUBPIXELS, patch.shape[1] * _SUBPIXELS), np.uint8)
    # OpenCV puts a pixel's centre at its index, and labels put it half a pixel further on.
    points = ((outline - (left, top)) * _SUBPIXELS - 0.5) * 16
    cv2.fillPoly(mask, [points.round().astype(np.int32)], (255,), shift=4)
    cover = cv2.resize(mask, patch.shape[1::-1], interpolation=cv2.INTER_AREA) / np.float32(255)
    flat = np.full_like(patch, colour)
    patch[:] = cv2.blendLinear(flat, patch, cover, 1 - cover)
