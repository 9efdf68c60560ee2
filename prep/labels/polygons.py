"""Polygons. Their column has, for each object, its parts: P×2 points, each a closed outline."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.labels.points import NEAR_HORIZON, Box, Floats, is_upright, rounded

Polygon = tuple[Floats, ...]  # empty for an object that has only a box
Polygons = tuple[Polygon, ...]


def blank(example: Polygons, count: int) -> Polygons:
    return ((),) * count


def mapped(
    polygons: Polygons, boxes: Floats, matrix: Floats, flip_idx: tuple[int, ...] | None
) -> Polygons:
    """Maps the polygons, and fits each one's box to it, which is tighter after a turn."""
    outlines = tuple(project(polygon, matrix) for polygon in polygons)
    if not is_upright(matrix):
        for row, polygon in enumerate(polygons):
            if polygon:
                boxes[row] = extent(outlines[row])
    return outlines


def clipped(polygons: Polygons, boxes: Floats, uncut: Floats, bounds: Box) -> Polygons:
    """Clips the polygons to the bounds, and shrinks each one's box to what is left."""
    cut = np.any(boxes != uncut, axis=1).tolist()
    gone = np.any(boxes[:, 2:] <= boxes[:, :2], axis=1).tolist()
    kept = []
    for row, (polygon, is_cut, is_gone) in enumerate(zip(polygons, cut, gone, strict=True)):
        if is_gone:
            polygon = ()
        elif polygon and is_cut:
            polygon = clip(polygon, bounds)
            boxes[row] = extent(polygon)
        else:  # a file's polygon may stray a little outside its own box
            polygon = tuple(np.minimum(np.maximum(p, bounds[:2]), bounds[2:]) for p in polygon)
        kept.append(polygon)
    return tuple(kept)


def to_arrays(polygons: Polygons) -> dict[str, NDArray[Any]]:
    parts = [part for polygon in polygons for part in polygon]
    return {
        "polygon_parts": np.array([len(polygon) for polygon in polygons], np.int32),
        "part_points": np.array([len(part) for part in parts], np.int32),
        "polygon_points": np.concatenate([np.zeros((0, 2)), *parts], dtype=np.float32),
    }


def from_arrays(arrays: Mapping[str, NDArray[Any]]) -> Polygons | None:
    if "polygon_points" not in arrays:
        return None
    points, ends = arrays["polygon_points"], np.cumsum(arrays["part_points"]).tolist()
    parts = (points[start:end] for start, end in itertools.pairwise([0, *ends]))
    return tuple(tuple(itertools.islice(parts, n)) for n in arrays["polygon_parts"].tolist())


def to_json(polygons: Polygons) -> list[Any]:
    return [[rounded(part.ravel()) for part in polygon] for polygon in polygons]


def from_json(objects: list[Any]) -> Polygons:
    return tuple(
        tuple(np.array(part, np.float32).reshape(-1, 2) for part in parts) for parts in objects
    )


def corners(box: Box) -> Floats:
    """Returns a box's four corners, as an outline."""
    x1, y1, x2, y2 = box
    return np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)], np.float64)


def extent(polygon: Polygon) -> Box:
    """Returns a polygon's bounding box. An empty one gives a box of no size."""
    if not polygon:
        return 0.0, 0.0, 0.0, 0.0
    points = polygon[0] if len(polygon) == 1 else np.concatenate(polygon)
    (x1, y1), (x2, y2) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
    return x1, y1, x2, y2


def project(polygon: Polygon, matrix: Floats) -> Polygon:
    """Maps one polygon, and cuts off what passes the horizon."""
    if not (matrix[2, 0] or matrix[2, 1]):
        return tuple(part @ matrix[:2, :2].T + matrix[:2, 2] for part in polygon)
    visible = _whole(
        _cut(part, part @ matrix[2, :2] + matrix[2, 2] - NEAR_HORIZON) for part in polygon
    )
    lifted = (part @ matrix[:, :2].T + matrix[:, 2] for part in visible)
    return tuple(points[:, :2] / points[:, 2:] for points in lifted)


def clip(polygon: Polygon, bounds: Box) -> Polygon:
    """Clips one polygon to `bounds`."""
    return _whole(_clip_part(part, bounds) for part in polygon)


def _whole(parts: Iterable[Floats]) -> Polygon:
    return tuple(part for part in parts if len(part) >= 3)


def _clip_part(part: Floats, bounds: Box) -> Floats:
    borders = []
    for side, bound in enumerate(bounds):
        axis = side % 2
        inside_by = part[:, axis] - bound if side < 2 else bound - part[:, axis]
        if len(part) and inside_by.min() < 0:
            part = _cut(part, inside_by)
            borders.append((axis, bound))
    if not borders:
        return part
    part = np.minimum(np.maximum(part, bounds[:2]), bounds[2:])
    return _without_spurs(part, borders) if len(borders) > 1 else part


def _cut(part: Floats, inside_by: Floats) -> Floats:
    """Sutherland-Hodgman against one line: keeps where `inside_by` is not negative."""
    inside = inside_by >= 0
    following = np.arange(1, len(part) + 1) % max(len(part), 1)
    starts = np.flatnonzero(inside != inside[following])
    ends = following[starts]
    fraction = inside_by[starts] / (inside_by[starts] - inside_by[ends])
    crossings = part[starts] + fraction[:, None] * (part[ends] - part[starts])
    order = np.argsort(np.concatenate([np.flatnonzero(inside), starts + 0.5]))
    return np.concatenate([part[inside], crossings])[order]


def _without_spurs(part: Floats, borders: list[tuple[int, float]]) -> Floats:
    """Drops points that only run along a border.

    A hollow shape that goes round a corner outside the bounds leaves a spur of no width out to
    that corner, which would stretch its box.
    """
    while len(part) >= 3:
        part = part[np.abs(part - np.roll(part, 1, axis=0)).max(axis=1) > 1e-6]
        spurs = np.zeros(len(part), np.bool_)
        for axis, bound in borders:
            on_border = np.abs(part[:, axis] - bound) < 1e-6
            spurs |= on_border & np.roll(on_border, 1) & np.roll(on_border, -1)
        if not spurs.any():
            break
        part = part[~spurs]
    return part
