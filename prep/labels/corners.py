"""Oriented boxes. Their column is N×4×2: the corners of each, in order round a rectangle.

A rectangle keeps its object's angle and hugs what is visible of it, so a corner may lie outside
the picture. An ignore region has none: its corners are all one point.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.labels.points import Box, Floats, project, rounded
from prep.labels.polygons import Polygons

_OF_A_BOX = np.array([0, 1, 2, 1, 2, 3, 0, 3])
_TINY = 1e-9


def blank(example: Floats, count: int) -> Floats:
    return np.zeros((count, 4, 2), example.dtype)


def mapped(
    corners: Floats, boxes: Floats, matrix: Floats, flip_idx: tuple[int, ...] | None
) -> Floats:
    """Maps the rectangles. One that gets skewed becomes the smallest rectangle round it."""
    return fitted(project(corners, matrix)[0])


def clipped(corners: Floats, boxes: Floats, uncut: Floats, bounds: Box) -> Floats:
    """Clips the rectangles to the bounds, each at its own angle, and tightens their boxes."""
    is_cut = (boxes != uncut).any(axis=1) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    rows = np.flatnonzero(is_cut & ~is_blank(corners))
    if not len(rows):
        return corners
    corners = corners.astype(np.float64)
    axes = _axes(corners[rows])
    points, is_visible = _visible_vertices(corners[rows], axes, bounds)
    # An unseen point gives way to a seen one, which leaves the extents as they are.
    stand_ins = points[np.arange(len(rows)), is_visible.argmax(axis=1)]
    points = np.where(is_visible[..., None], points, stand_ins[:, None])
    points[~is_visible.any(axis=1)] = bounds[:2]  # only the upright box reached the bounds
    corners[rows] = _enclosing(points, axes)
    near = np.maximum(boxes[rows, :2], points.min(axis=1))
    far = np.minimum(boxes[rows, 2:], points.max(axis=1))
    boxes[rows] = np.hstack([near, np.maximum(near, far)])
    return corners


def to_arrays(corners: Floats) -> dict[str, NDArray[Any]]:
    return {"corners": corners.astype(np.float32, copy=False)}


def from_arrays(arrays: Mapping[str, NDArray[Any]]) -> Floats | None:
    return arrays.get("corners")


def to_json(corners: Floats) -> list[Any]:
    return list(rounded(corners.reshape(-1, 8)))


def from_json(objects: list[Any]) -> Floats:
    return np.array(objects, np.float32).reshape(-1, 4, 2)


def of_boxes(boxes: Floats) -> Floats:
    """Converts upright boxes to oriented ones."""
    return boxes[:, _OF_A_BOX].reshape(-1, 4, 2)


def is_blank(corners: Floats) -> NDArray[np.bool_]:
    return np.asarray((corners[:, 0] == corners[:, 2]).all(axis=1))


def areas(outlines: Floats) -> Floats:
    """Returns the areas inside N×P×2 outlines."""
    (x, y), (next_x, next_y) = outlines.T, np.roll(outlines, -1, axis=1).T
    return np.asarray(np.abs((x * next_y - next_x * y).sum(axis=0)) / 2)


def fitted(outlines: Floats) -> Floats:
    """Fits the smallest rectangle around each of N×P×2 convex outlines.

    The corners of a rectangle round four points are in those points' order.
    """
    return _enclosing(outlines, _axes(outlines))


def tightened(corners: Floats, polygons: Polygons) -> Floats:
    """Shrinks each rectangle, at its own angle, to its object's polygon if there is one.

    A polygon is cut exactly, so this keeps a rectangle tight through any number of cuts.
    """
    rows = (polygons.parts > 0) & ~is_blank(corners)
    if not rows.any():
        return corners
    outlined, corners = polygons[rows], corners.astype(np.float64)
    axes = _axes(corners[rows])
    along = np.einsum("pij,pj->pi", axes.repeat(outlined.point_counts(), axis=0), outlined.points)
    corners[rows] = of_boxes(outlined.with_points(along).extents()) @ axes
    return corners


def _axes(outlines: Floats) -> Floats:
    """Returns N×2×2 unit vectors, along the first and last side of each smallest rectangle.

    That rectangle lies flush with an edge of the convex outline, so each edge is tried.
    """
    edges = (np.roll(outlines, -1, axis=1) - outlines).astype(np.float64)
    lengths = np.hypot(edges[..., :1], edges[..., 1:])
    along = np.where(lengths > _TINY, edges / np.maximum(lengths, _TINY), (1.0, 0.0))
    by_point = outlines.transpose(0, 2, 1)
    sizes = np.ptp(along @ by_point, axis=2) * np.ptp(_perpendicular(along) @ by_point, axis=2)
    best = along[np.arange(len(along)), sizes.argmin(axis=1)]
    # Of the four ways to number its corners in each direction, take the one nearest the outline's.
    first, last = edges[:, 0], -edges[:, -1]
    is_across = np.abs(_dot(_perpendicular(best), first)) > np.abs(_dot(best, first))
    best = _towards(np.where(is_across, _perpendicular(best), best), first)
    return np.stack([best, _towards(_perpendicular(best), last)], axis=1)


def _enclosing(points: Floats, axes: Floats) -> Floats:
    """Fits rectangles with these axes around N×P×2 points."""
    along = points @ axes.transpose(0, 2, 1)
    return of_boxes(np.hstack([along.min(axis=1), along.max(axis=1)])) @ axes


def _visible_vertices(
    corners: Floats, axes: Floats, bounds: Box
) -> tuple[Floats, NDArray[np.bool_]]:
    """Returns the candidate vertices of each clipped rectangle, and a mask of the true ones.

    They are its corners, those of `bounds`, and the crossings of their sides' lines.
    """
    frame = np.broadcast_to(of_boxes(np.array([bounds], np.float64)), corners.shape)
    sides = np.roll(corners, -1, axis=1) - corners
    candidates = [corners, frame]
    for side, bound in enumerate(bounds):
        start, step = corners[..., side % 2, None], sides[..., side % 2, None]
        fraction = (bound - start) / np.where(np.abs(step) > _TINY, step, np.inf)
        candidates.append(corners + fraction * sides)
    points = np.concatenate(candidates, axis=1)
    along = points @ axes.transpose(0, 2, 1)
    low, high = along[:, :4].min(axis=1, keepdims=True), along[:, :4].max(axis=1, keepdims=True)
    slack = 1e-6
    in_rectangle = (along >= low - slack) & (along <= high + slack)
    in_bounds = (points + slack >= bounds[:2]) & (points - slack <= bounds[2:])
    return points, (in_rectangle & in_bounds).all(axis=2)


def _perpendicular(vectors: Floats) -> Floats:
    """Turns vectors by a right angle."""
    return vectors[..., ::-1] * (-1.0, 1.0)


def _towards(vectors: Floats, targets: Floats) -> Floats:
    return np.where(_dot(vectors, targets) < 0, -vectors, vectors)


def _dot(one: Floats, other: Floats) -> Floats:
    return np.asarray((one * other).sum(axis=-1, keepdims=True))
