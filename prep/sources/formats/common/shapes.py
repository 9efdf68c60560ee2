"""Turns the shapes of labelling tools into objects: outlines, rotated boxes and ellipses."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from prep.sources.annotations import Annotation, Category, RawObject, outline_extent
from prep.sources.problems import LabelError

ONLY_CLASS = "object"  # of a source whose boxes have no class

_ELLIPSE_POINTS = 32
_MAX_FRACTION = 1.5  # a box may leave its image


def box_corners(numbers: Sequence[float], box_format: str) -> Sequence[float]:
    """Converts a box in one of `BOX_FORMATS` to x1, y1, x2, y2."""
    a, b, c, d = numbers
    if box_format == "cxcywh":
        return a - c / 2, b - d / 2, a + c / 2, b + d / 2
    return (a, b, c, d) if box_format == "xyxy" else (a, b, a + c, b + d)


def are_fractions(coordinates: Iterable[float]) -> bool:
    """Returns whether a file's coordinates are fractions of their images' sides, and not pixels."""
    is_whole = True
    for value in coordinates:
        if value > _MAX_FRACTION:
            return False
        is_whole = is_whole and not value % 1
    return not is_whole


def point_pairs(points: Any) -> list[Any]:
    """Flattens JSON's [[x, y], [x, y], ...] to x, y, x, y, ..."""
    if not isinstance(points, list) or not all(isinstance(p, list) and len(p) == 2 for p in points):
        raise LabelError("malformed-label", "a shape's points are not x, y pairs")
    return [value for point in points for value in point]


def outlined(
    category: Category, parts: Sequence[Sequence[float]], line: int | None = None
) -> RawObject:
    """Makes an object from polygons, with their extent as its box."""
    if any(len(part) % 2 for part in parts):
        raise LabelError("malformed-label", "a polygon's points are not x, y pairs")
    if not parts or not all(parts):
        return RawObject(category, (0, 0, 0, 0), line)  # the scan reports it as empty
    polygon = tuple(part for part in parts if len(part) >= 6)
    return RawObject(category, outline_extent(parts), line, polygon=polygon)


def rotated_box(
    category: Category,
    box: Sequence[float],
    degrees: float,
    line: int | None = None,
    pivot: tuple[float, float] | None = None,
    *,
    always_oriented: bool = False,
) -> RawObject:
    """Makes a box rotated clockwise about `pivot`, or its centre. At 0° it may be a plain box."""
    if degrees % 360 == 0 and not always_oriented:
        return RawObject(category, box, line)
    x1, y1, x2, y2 = box
    corners = [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]
    turned = _turned(corners, degrees, pivot or ((x1 + x2) / 2, (y1 + y2) / 2))
    return outlined(category, [turned], line)._replace(oriented=True)


def ellipse(
    category: Category,
    centre: tuple[float, float],
    radii: tuple[float, float],
    degrees: float = 0,
    line: int | None = None,
) -> RawObject:
    """Makes an object from an ellipse: a polygon, and the ellipse's exact bounding box."""
    (x, y), (across, down) = centre, radii
    angles = (math.tau * step / _ELLIPSE_POINTS for step in range(_ELLIPSE_POINTS))
    points = [(x + across * math.cos(angle), y + down * math.sin(angle)) for angle in angles]
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    half_width, half_height = (
        math.hypot(across * cos, down * sin),
        math.hypot(across * sin, down * cos),
    )
    box = x - half_width, y - half_height, x + half_width, y + half_height
    return RawObject(category, box, line, polygon=(_turned(points, degrees, centre),))


def _turned(
    points: list[tuple[float, float]], degrees: float, pivot: tuple[float, float]
) -> list[float]:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = ((x - pivot[0], y - pivot[1]) for x, y in points)
    return [
        value
        for x, y in offsets
        for value in (pivot[0] + x * cos - y * sin, pivot[1] + x * sin + y * cos)
    ]


def add_ignore_regions(annotation: Annotation, regions: Iterable[RawObject]) -> None:
    """Adds regions that have no class. A label needs one, so they get the image's commonest."""
    counts = Counter(raw.category for raw in annotation.objects if not raw.ignore)
    category = max(counts, key=counts.__getitem__, default=0)
    annotation.objects += (raw._replace(category=category, ignore=True) for raw in regions)
