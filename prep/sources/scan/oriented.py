"""Decides whether a source's boxes are oriented, and gives each object its rectangle.

One row of nine fields cannot tell an oriented box from a polygon of four points. Workers count
the shapes that they meet, and the scan draws its conclusion from the totals.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import cv2
import numpy as np

from prep.catalog import ImageTable
from prep.labels import Floats, corners
from prep.sources.annotations import RawObject

# Of its smallest rectangle. Of DOTA's quadrilaterals, which were clicked corner by corner, 19 in
# 20 fill more than 0.9.
_MIN_FILL = 0.88
_NEARLY_ALL = 0.9
_MIN_POLYGONS = 0.1  # of all rows: a few among upright boxes are a labeller's slips
_NONE = (0.0,) * 8


def drawn_corners(objects: Sequence[RawObject], scale: tuple[float, float]) -> Floats | None:
    """Returns the unclipped corners of objects drawn as quadrilaterals, and zeros for others."""
    drawn = [raw.corners or (raw.polygon[0] if len(raw.polygon) == 1 else ()) for raw in objects]
    if not any(len(values) == 8 for values in drawn):
        return None
    rows = [values if len(values) == 8 else _NONE for values in drawn]
    return np.array(rows, np.float64).reshape(-1, 4, 2) * scale


def fit_rectangles(table: ImageTable, shapes: Counter[str], *, may_be_either: bool) -> ImageTable:
    """Replaces each object's `drawn_corners` by the rectangle that fits them best.

    Adds to `shapes` what speaks for oriented boxes, and what against. `may_be_either` is for
    YOLO's polygon rows: any other format says what a shape is.
    """
    labels = table.labels
    shapes["objects"] += len(labels)
    if may_be_either:
        shapes["polygons"] += int(labels.has_polygon().sum())
    if labels.corners is None:
        return table
    column, rows = labels.corners.copy(), np.flatnonzero(labels.corners.any(axis=(1, 2)))
    points = column[rows].astype(np.float64)
    column[rows] = rectangles = corners.fitted(points)
    if may_be_either:
        fills = corners.areas(points) >= _MIN_FILL * corners.areas(rectangles)
        shapes.update(quadrilaterals=len(rows), rectangles=int(fills.sum()))
    return replace(table, labels=replace(labels, corners=column))


def are_oriented(shapes: Counter[str]) -> bool:
    """Whether a source with these counts of shapes holds oriented boxes."""
    rectangles, polygons = shapes["rectangles"], shapes["polygons"]
    return bool(shapes["stated"]) or (
        rectangles >= _NEARLY_ALL * polygons > 0 and polygons >= _MIN_POLYGONS * shapes["objects"]
    )


def doubt(shapes: Counter[str]) -> str | None:
    """Suggests `--oriented` for rows that all have four corners, but were read as polygons."""
    if not shapes["quadrilaterals"] == shapes["objects"] > 0:
        return None
    return (
        f"every row has four corners, but only {shapes['rectangles']:,} of {shapes['objects']:,} "
        "are rectangles; --oriented fits an oriented box to each"
    )


def with_corners(table: ImageTable, oriented: bool) -> ImageTable:
    """Gives every object an oriented box if `oriented` is set, and otherwise removes them all.

    An object that was not drawn as one gets the smallest round its polygon, or else its box.
    """
    labels = table.labels
    if not oriented:
        return replace(table, labels=replace(labels, corners=None))
    column = corners.of_boxes(labels.boxes)
    is_drawn = np.zeros(len(labels), np.bool_)
    if labels.corners is not None:
        is_drawn = ~corners.is_blank(labels.corners) & labels.has_polygon()
        column[is_drawn] = labels.corners[is_drawn]
    for row in np.flatnonzero(labels.has_polygon() & ~is_drawn).tolist():
        column[row] = _smallest_round((labels.polygons or ())[row])
    column[labels.ignore] = 0
    tight = replace(labels, corners=column).tightened().corners  # the image's edge is a cut too
    return replace(table, labels=replace(labels, corners=np.asarray(tight, np.float32)))


def _smallest_round(parts: Iterable[Floats]) -> Floats:
    hull = cv2.convexHull(np.concatenate(list(parts), dtype=np.float32)).reshape(1, -1, 2)
    return np.asarray(corners.fitted(hull.astype(np.float64))[0])
