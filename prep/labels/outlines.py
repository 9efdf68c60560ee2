"""The geometry of one polygon: its extent, its projection, and exact clipping to a box."""

import itertools
import operator
from collections.abc import Iterable

import numpy as np

from prep.labels.points import NEAR_HORIZON, Box, Floats

Polygon = tuple[Floats, ...]  # its parts: P×2 points, each a closed outline
# One part's xs and ys. A part has few points, so plain lists are clipped faster than arrays.
_Outline = list[list[float]]

_SAME = 1e-6  # pixels


def corners(box: Box) -> Floats:
    """Returns a box's four corners, as an outline."""
    x1, y1, x2, y2 = box
    return np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)], np.float64)


def extent(polygon: Polygon) -> Box:
    """Returns a polygon's bounding box. An empty one gives a box of no size."""
    if not polygon:
        return 0.0, 0.0, 0.0, 0.0
    xs, ys = (polygon[0] if len(polygon) == 1 else np.concatenate(polygon)).T.tolist()
    return min(xs), min(ys), max(xs), max(ys)


def project(polygon: Polygon, matrix: Floats) -> Polygon:
    """Maps one polygon, and cuts off what passes the horizon."""
    if not (matrix[2, 0] or matrix[2, 1]):
        return tuple(part @ matrix[:2, :2].T + matrix[:2, 2] for part in polygon)
    distances = ((part @ matrix[2, :2] + matrix[2, 2] - NEAR_HORIZON).tolist() for part in polygon)
    visible = _parts(map(_cut, (part.T.tolist() for part in polygon), distances))
    lifted = (part @ matrix[:, :2].T + matrix[:, 2] for part in visible)
    return tuple(points[:, :2] / points[:, 2:] for points in lifted)


def clip(polygon: Polygon, bounds: Box) -> Polygon:
    """Clips one polygon to `bounds`."""
    return _parts(_clip_outline(part.T.tolist(), bounds) for part in polygon)


def _parts(outlines: Iterable[_Outline]) -> Polygon:
    return tuple(np.array(outline).T for outline in outlines if len(outline[0]) >= 3)


def _clip_outline(outline: _Outline, bounds: Box) -> _Outline:
    borders = []
    for side, bound in enumerate(map(float, bounds)):
        values = outline[side % 2]
        if side < 2 and min(values, default=bound) < bound:
            outline = _cut(outline, [value - bound for value in values])
        elif side >= 2 and max(values, default=bound) > bound:
            outline = _cut(outline, [bound - value for value in values])
        else:
            continue
        borders.append((side % 2, bound))
    for axis, values in enumerate(outline):  # a crossing may be rounded to just outside
        low, high = float(bounds[axis]), float(bounds[axis + 2])
        if values and (min(values) < low or max(values) > high):
            outline[axis] = [min(max(value, low), high) for value in values]
    return _without_spurs(outline, borders) if len(borders) > 1 else outline


def _cut(outline: _Outline, distances: list[float]) -> _Outline:
    """Sutherland-Hodgman against one line: keeps the points whose distance is not negative."""
    is_inside = [distance >= 0 for distance in distances]
    changes = map(operator.ne, is_inside, is_inside[1:] + is_inside[:1])
    kept: _Outline = [[], []]
    start = 0
    for last in itertools.compress(itertools.count(), changes):  # the last point before a crossing
        following = (last + 1) % len(distances)
        fraction = distances[last] / (distances[last] - distances[following])
        for new, old in zip(kept, outline, strict=True):
            if is_inside[last]:
                new += old[start : last + 1]
            new.append(old[last] + fraction * (old[following] - old[last]))
        start = last + 1
    if any(is_inside[start:]):
        kept = [new + old[start:] for new, old in zip(kept, outline, strict=True)]
    return kept


def _without_spurs(outline: _Outline, borders: list[tuple[int, float]]) -> _Outline:
    """Drops points that only run along a border.

    A hollow shape that goes round a corner outside the bounds leaves a spur of no width out to
    that corner, which would stretch its box.
    """
    points = list(zip(*outline, strict=True))
    while len(points) >= 3:
        points = [
            (x, y)
            for (x, y), (last_x, last_y) in zip(points, points[-1:] + points[:-1], strict=True)
            if abs(x - last_x) > _SAME or abs(y - last_y) > _SAME
        ]
        spurs = set()
        for axis, bound in borders:
            on = {n for n, point in enumerate(points) if abs(point[axis] - bound) < _SAME}
            spurs |= {n for n in on if {(n - 1) % len(points), (n + 1) % len(points)} <= on}
        if not spurs:
            break
        points = [point for n, point in enumerate(points) if n not in spurs]
    return [[x for x, _ in points], [y for _, y in points]]
