"""Kernels that clip outlines exactly. They load Numba, so callers import them only when needed."""

import numpy as np
from numpy.typing import NDArray

from prep.kernels import compiled
from prep.labels.points import Counts, Floats

_SAME = 1e-6  # pixels
_MOST_GROWTH = 6  # each of four cuts adds at most half as many points again


@compiled
def clip_objects(
    points: Floats, part_points: Counts, parts: Counts, boxes: Floats, uncut: Floats, bounds: Floats
) -> tuple[Floats, Counts, Counts]:
    """Clips the polygons whose `boxes` differ from the `uncut` ones, and fits those boxes to them.

    It takes and returns the three arrays of `Polygons`.
    """
    assert len(boxes) == len(uncut) == len(parts)  # no index is checked in a kernel
    kept = np.empty((_MOST_GROWTH * len(points), 2))
    kept_lengths, kept_parts = np.empty(len(part_points), np.int32), np.empty(len(parts), np.int32)
    part, start, kept_part, end = 0, 0, 0, 0
    for row in range(len(parts)):
        box, first, kept_parts[row] = boxes[row], end, 0
        is_gone, is_cut = box[2] <= box[0] or box[3] <= box[1], False
        for side in range(4):
            is_cut |= box[side] != uncut[row, side]
        for length in part_points[part : part + parts[row]]:
            outline = points[start : start + length]
            part, start = part + 1, start + len(outline)
            if is_cut and not is_gone:
                outline = clip(outline, bounds)
            if not (is_gone or (is_cut and len(outline) < 3)):
                # Even if its box is whole: a file's polygon may stray a little outside that.
                _clamp(outline, bounds, kept[end:])
                kept_lengths[kept_part] = len(outline)
                kept_part, end = kept_part + 1, end + len(outline)
                kept_parts[row] += 1
        if is_cut and parts[row] and not is_gone:
            for side in range(4):
                box[side] = kept[first, side % 2] if first < end else 0.0
                for n in range(first, end):
                    if (kept[n, side % 2] < box[side]) == (side < 2):
                        box[side] = kept[n, side % 2]
    return kept[:end], kept_lengths[:kept_part], kept_parts


@compiled
def clip(outline: Floats, bounds: Floats) -> Floats:
    """Clips a closed outline of P×2 points to x1, y1, x2, y2. Under three points may be left."""
    is_border, borders = np.empty(4, np.bool_), 0
    for side in range(4):
        distances, is_border[side] = np.empty(len(outline)), False
        for n in range(len(outline)):
            distances[n] = (outline[n, side % 2] - bounds[side]) * (1 if side < 2 else -1)
            is_border[side] |= distances[n] < 0
        if is_border[side]:
            outline, borders = cut(outline, distances), borders + 1
    clamped = np.empty((len(outline), 2))
    _clamp(outline, bounds, clamped)  # a crossing may be rounded to just outside
    return _without_spurs(clamped, bounds, is_border) if borders > 1 else clamped


@compiled
def cut(outline: Floats, distances: Floats) -> Floats:
    """Sutherland-Hodgman against one line: keeps the points whose distance is not negative."""
    kept, count = np.empty((2 * len(outline), 2)), 0
    for n in range(len(outline)):
        following = (n + 1) % len(outline)
        if distances[n] >= 0:
            kept[count, 0], kept[count, 1] = outline[n, 0], outline[n, 1]
            count += 1
        if (distances[n] >= 0) != (distances[following] >= 0):
            fraction = distances[n] / (distances[n] - distances[following])
            for axis in range(2):
                here, there = outline[n, axis], outline[following, axis]
                kept[count, axis] = here + fraction * (there - here)
            count += 1
    return kept[:count]


@compiled
def _clamp(outline: Floats, bounds: Floats, target: Floats) -> None:
    for n in range(len(outline)):
        for axis in range(2):
            target[n, axis] = min(max(outline[n, axis], bounds[axis]), bounds[axis + 2])


@compiled
def _without_spurs(outline: Floats, bounds: Floats, is_border: NDArray[np.bool_]) -> Floats:
    """Drops points that only run along a border.

    A hollow shape that goes round a corner outside the bounds leaves a spur of no width out to
    that corner, which would stretch its box.
    """
    is_kept, count = np.empty(len(outline), np.bool_), 0
    while len(outline) >= 3 and len(outline) != count:
        for n in range(len(outline)):
            across, down = outline[n, 0] - outline[n - 1, 0], outline[n, 1] - outline[n - 1, 1]
            is_kept[n] = abs(across) > _SAME or abs(down) > _SAME
        outline = _compress(outline, is_kept)
        count = len(outline)
        for n in range(count):
            is_kept[n] = True
            for side in range(4):
                is_along = is_border[side]
                for neighbour in range(n - 1, n + 2):
                    is_along &= abs(outline[neighbour % count, side % 2] - bounds[side]) < _SAME
                is_kept[n] &= not is_along
        outline = _compress(outline, is_kept)
    return outline


@compiled
def _compress(outline: Floats, is_kept: NDArray[np.bool_]) -> Floats:
    """Selects points in place. A mask as an index would take seconds longer to compile."""
    count = 0
    for n in range(len(outline)):
        outline[count, 0], outline[count, 1] = outline[n, 0], outline[n, 1]
        count += is_kept[n]
    return outline[:count]
