"""The geometry of one polygon: its extent, its projection, and exact clipping to a box."""

import numpy as np

from prep.labels import points
from prep.labels.points import NEAR_HORIZON, Box, Floats, doubles

Polygon = tuple[Floats, ...]  # its parts: P×2 points, each a closed outline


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
    if matrix[2, 0] or matrix[2, 1]:
        from prep.labels import clipping

        cut = (
            clipping.cut(doubles(part), part @ matrix[2, :2] + matrix[2, 2] - NEAR_HORIZON)
            for part in polygon
        )
        polygon = tuple(part for part in cut if len(part) >= 3)
    return tuple(points.project(part, matrix)[0] for part in polygon)


def clip(polygon: Polygon, bounds: Box) -> Polygon:
    """Clips one polygon to `bounds`."""
    from prep.labels import clipping

    cut = (clipping.clip(doubles(part), doubles(bounds)) for part in polygon)
    return tuple(part for part in cut if len(part) >= 3)
