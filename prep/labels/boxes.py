"""Upright boxes, which every object has. An array of them is N×4: x1, y1, x2, y2."""

import numpy as np

from prep.kernels import on_demand
from prep.labels import outlines
from prep.labels.points import NEAR_HORIZON, Box, Floats, doubles


def sides(boxes: Floats) -> tuple[Floats, Floats]:
    """Returns the widths and the heights."""
    return boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1]


def areas(boxes: Floats) -> Floats:
    width, height = sides(boxes)
    return width * height


def mapped(boxes: Floats, matrix: Floats) -> Floats:
    """Applies a 3×3 transform, and returns the upright box around each result."""
    if _map(moved := doubles(boxes), matrix):
        for row in np.flatnonzero(np.isnan(moved[:, 0])):
            outline = outlines.corners(tuple(boxes[row]))
            moved[row] = outlines.extent(outlines.project((outline,), matrix))
    return moved


def clipped(boxes: Floats, bounds: Box) -> Floats:
    """Clips the boxes to `bounds`. A box that lies outside is left with no area."""
    _clamp(cut := doubles(boxes), *map(float, bounds))
    return cut


@on_demand
def _map(boxes: Floats, matrix: Floats) -> bool:
    """Maps boxes in place. Those that pass the horizon get NaN for x1; returns whether any did."""
    (a, b, c), (d, e, f), (g, h, k), is_any_cut = matrix[0], matrix[1], matrix[2], False
    for box in boxes:
        left, top, right, bottom, least_weight = np.inf, np.inf, -np.inf, -np.inf, np.inf
        for corner in range(4):
            x, y = box[corner % 2 * 2], box[corner // 2 * 2 + 1]
            weight = x * g + y * h + k
            x, y = (x * a + y * b + c) / weight, (x * d + y * e + f) / weight
            left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
            least_weight = min(least_weight, weight)
        box[0], box[1], box[2], box[3] = left, top, right, bottom
        if least_weight <= NEAR_HORIZON:
            box[0], is_any_cut = np.nan, True
    return is_any_cut


@on_demand
def _clamp(boxes: Floats, left: float, top: float, right: float, bottom: float) -> None:
    for box in boxes:
        box[0], box[2] = min(max(box[0], left), right), min(max(box[2], left), right)
        box[1], box[3] = min(max(box[1], top), bottom), min(max(box[3], top), bottom)
