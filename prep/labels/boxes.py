"""Upright boxes, which every object has. An array of them is N×4: x1, y1, x2, y2."""

import numpy as np

from prep.labels import corners, outlines
from prep.labels.points import Box, Floats, is_upright, project


def sides(boxes: Floats) -> tuple[Floats, Floats]:
    """Returns the widths and the heights."""
    return boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1]


def areas(boxes: Floats) -> Floats:
    width, height = sides(boxes)
    return width * height


def mapped(boxes: Floats, matrix: Floats) -> Floats:
    """Applies a 3×3 transform, and returns the upright box around each result."""
    return _scaled(boxes, matrix) if is_upright(matrix) else _turned(boxes, matrix)


def clipped(boxes: Floats, bounds: Box) -> Floats:
    """Clips the boxes to `bounds`. A box that lies outside is left with no area."""
    x1, y1, x2, y2 = bounds
    return np.minimum(np.maximum(boxes, (x1, y1, x1, y1)), (x2, y2, x2, y2))


def _scaled(boxes: Floats, matrix: Floats) -> Floats:
    (scale_x, _, x), (_, scale_y, y), _ = matrix.tolist()
    if scale_x < 0 or scale_y < 0:
        left, top = 2 * (scale_x < 0), 1 + 2 * (scale_y < 0)
        boxes = boxes.take((left, top, 2 - left, 4 - top), axis=1)
    scaled: Floats = boxes * np.array((scale_x, scale_y, scale_x, scale_y))
    scaled += np.array((x, y, x, y))
    return scaled


def _turned(boxes: Floats, matrix: Floats) -> Floats:
    points, in_front = project(corners.of_boxes(boxes), matrix)
    turned = np.concatenate([points.min(axis=1), points.max(axis=1)], axis=1)
    for row in np.flatnonzero(~in_front.all(axis=1)):
        outline = outlines.corners(tuple(boxes[row]))
        turned[row] = outlines.extent(outlines.project((outline,), matrix))
    return turned
