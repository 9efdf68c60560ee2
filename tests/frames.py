"""Frames with objects painted where their labels say, and measures of paint that use no label."""

import cv2
import numpy as np
from PIL import Image

GROUND = 114  # the recipes' own fill, so that padding is no paint


def rectangle(x, y, width, height, degrees):
    return cv2.boxPoints(((x, y), (width, height), degrees)).astype(np.float64)


def coverage(size, outline, zoom=4):
    """H×W: how much of each pixel an outline covers, where pixel i spans [i, i+1)."""
    fine = np.zeros((size[1] * zoom, size[0] * zoom), np.uint8)
    points = np.rint((np.asarray(outline) * zoom - 0.5) * 16).astype(np.int32)
    cv2.fillPoly(fine, [points], 255, shift=4)
    return cv2.resize(fine, size, interpolation=cv2.INTER_AREA) / 255


def painted(size, outlines):
    """RGB: white outlines on the ground."""
    cover = np.max([np.zeros(size[::-1]), *(coverage(size, each) for each in outlines)], axis=0)
    return np.rint(GROUND + cover * (255 - GROUND)).astype(np.uint8)[..., None].repeat(3, axis=2)


def white(rgb):
    """The centres of the pixels that are more than half paint, P×2."""
    rows, columns = np.nonzero(np.asarray(rgb).min(axis=2) > (255 + GROUND) / 2)
    return np.stack([columns, rows], axis=1) + 0.5


def assert_rectangle(corners, slack=0.05):
    """Its diagonals are equal and halve each other."""
    a, b, c, d = np.reshape(corners, (4, 2))
    assert np.abs((a + c) - (b + d)).max() < 2 * slack
    assert abs(np.linalg.norm(c - a) - np.linalg.norm(d - b)) < slack


def gaps(corners, points):
    """How far inside each side of a rectangle the nearest point is; negative if it is outside."""
    a, b, _, d = np.reshape(corners, (4, 2))
    found = []
    for side in (b - a, d - a):
        length = np.linalg.norm(side)
        along = (points - a) @ side / length
        found += [along.min(), length - along.max()]
    return np.array(found)


def write_frames(folder, boxes, size=(300, 200), counts=(("train", 2), ("val", 1)), suffix="png"):
    """A YOLO source whose frames all have white blocks at `boxes`. Returns its YAML."""
    pixels = np.full((size[1], size[0], 3), GROUND, np.uint8)
    rows = ""
    for x1, y1, x2, y2 in boxes:
        pixels[y1:y2, x1:x2] = 255
        values = np.array([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]) / (2 * size)
        rows += f"0 {' '.join(map(str, values))}\n"
    for split, count in counts:
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for number in range(count):
            pixels[0, 0] = len(split), number, 0  # so that no two files are alike
            Image.fromarray(pixels).save(folder / f"images/{split}/{number}.{suffix}")
            (folder / f"labels/{split}/{number}.txt").write_text(rows)
    splits = "".join(f"{split}: images/{split}\n" for split, _ in counts)
    (folder / "data.yaml").write_text(f"{splits}names: [block]\n")
    return folder / "data.yaml"
