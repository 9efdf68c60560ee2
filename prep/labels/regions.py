"""Converts areas of any shape to ignore regions, which are upright boxes.

An area is a boolean grid. A slanted or curved edge becomes a staircase of thin boxes.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from prep.labels.points import Floats
from prep.labels.table import Labels

Area = NDArray[np.bool_]
Lines = NDArray[np.intp]  # the pixel edges between a grid's cells, from 0 to the picture's side

_SIDE_OF_EXACT_STAIRS = 640
_LARGEST_STAIR = 8  # pixels: the stride of a detector's finest level


def stair_size(classes: int, width: int, height: int) -> int:
    """Returns the size of a stair in pixels. It grows with the classes, which each need boxes."""
    return min(math.ceil(classes * max(width, height) / _SIDE_OF_EXACT_STAIRS), _LARGEST_STAIR)


def first_pixel(edge: float) -> int:
    """Returns the first pixel whose centre is at or past an edge."""
    return math.ceil(edge - 0.5)


def to_regions(areas: Iterable[tuple[Sequence[int], Area]], xs: Lines, ys: Lines) -> Labels:
    """Covers each area with ignore regions, once for each of its classes."""
    groups = []
    for classes, area in areas:
        boxes = _rectangles(area, xs, ys)
        numbers = np.repeat(np.array(classes, np.int32), len(boxes))
        groups.append(Labels(np.tile(boxes, (len(classes), 1)), numbers, numbers >= 0))
    return Labels.join(groups)


def remapped(regions: Labels, sources: Floats, width: int, height: int) -> Labels:
    """Moves the ignore regions of a picture of this size along with its pixels.

    `sources` is H×W×2: for each new pixel, the x and y of the old one, or -1 if there is none.
    """
    by_boxes = defaultdict(list)  # the classes that one source leaves out share their boxes
    for number in np.unique(regions.classes).tolist():
        edges = np.ceil(regions.boxes[regions.classes == number] - 0.5).astype(np.intp)
        by_boxes[edges.tobytes()].append(number)
    step = stair_size(sum(map(len, by_boxes.values())), width, height)
    ys, xs = (np.append(np.arange(0, side, step), side) for side in sources.shape[:2])
    picked = sources[(ys[:-1] + ys[1:]) // 2][:, (xs[:-1] + xs[1:]) // 2].round().astype(np.intp)
    areas = []
    for edge_bytes, classes in by_boxes.items():
        before = np.zeros((height + 1, width + 1), np.bool_)  # index -1 finds the spare, empty edge
        for x1, y1, x2, y2 in np.frombuffer(edge_bytes, np.intp).reshape(-1, 4).tolist():
            before[y1:y2, x1:x2] = True
        areas.append((classes, before[picked[..., 1], picked[..., 0]]))
    return to_regions(areas, xs, ys)


def _rectangles(area: Area, xs: Lines, ys: Lines) -> Floats:
    """Finds the runs of cells in each row, and joins equal runs of adjacent rows."""
    padded = np.zeros((len(area), len(xs) + 1), np.bool_)
    padded[:, 1:-1] = area
    rows, columns = np.divmod(np.flatnonzero(padded[:, 1:] != padded[:, :-1]), len(xs))
    runs = np.stack([columns[::2], columns[1::2], rows[::2]], axis=1)
    runs = runs[np.lexsort(runs.T[::-1])]
    is_first = (np.diff(runs, axis=0, prepend=-1) != (0, 0, 1)).any(axis=1)
    (left, right, top), bottom = runs[is_first].T, runs[np.roll(is_first, -1), 2]
    return np.stack([xs[left], ys[top], xs[right], ys[bottom + 1]], axis=1).astype(np.float64)
