"""Judges, over a whole source, YOLO rows that can be read in two ways.

One row cannot tell a triangle from a box with a tracker's confidence and id, or from a box with
one keypoint. Keypoints are judged from a sample of the files, before the scan. For the rest,
workers count each row's traits, and the scan draws its conclusion from the totals.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

from prep.sources.annotations import LabelSchema

Trait = tuple[str, int]  # a name, and the row's number of fields

_ONE_EXTRA_FIELD = 6
_TRACKED_BOX = 7
_FOUR_CORNERS = 9
_POINTS_JUDGED = 4
_MOST = 0.8
_NEARLY_ALL = 0.95


def box_traits(values: Sequence[float]) -> list[Trait]:
    """Notes where a plausible box lies among a row's five numbers: first, last or both."""
    fits = {"box": True, "box first": _is_box(values), "box last": _is_box(values[1:])}
    fits["angle"] = not (0 <= values[4] <= 1 or (values[4] >= -1 and values[4].is_integer()))
    return [(name, _ONE_EXTRA_FIELD) for name in fits if fits[name]]


def polygon_traits(values: Sequence[float]) -> list[Trait]:
    """Notes whether a row of six or more numbers may end in a tracker's fields."""
    fields = len(values) + 1
    traits = [("polygon", fields)]
    if ends_as_tracked(values) and (fields > _TRACKED_BOX or _is_box(values)):
        traits.append(("track", fields))
        if max(values[-2:]) > 1:
            traits.append(("later track", fields))
    return traits


def keypoint_shapes(rows: Collection[Sequence[float]]) -> list[tuple[int, int]]:
    """Lists the `kpt_shape`s that fit most of some rows of one length, which fit polygons too."""
    if not rows or (length := len(next(iter(rows)))) % 2 or max(map(max, rows)) > 1.5:
        return []
    is_other_kind = {6: ends_as_tracked, 8: _is_convex}.get(length, _is_smooth)
    if _fraction(rows, is_other_kind) >= _MOST or _fraction(rows, _is_box) < _MOST:
        return []
    return [
        ((length - 4) // depth, depth)
        for depth in (2, 3)
        if (length - 4) % depth == 0
        and _fraction(rows, partial(_has_points_in_box, depth=depth)) >= _MOST
    ]


def sizes_lie_apart(rows: Collection[Sequence[float]]) -> bool:
    """Returns whether the rows' widths and heights, read as vertices, lie far from the others."""
    return _fraction(rows, lambda row: _is_near_box(row, row[2], row[3])) <= 0.5


def two_keypoint_traits(values: Sequence[float]) -> list[Trait]:
    """Notes whether a row that is read as a box and two keypoints is a rotated box's corners."""
    a, b, c, d = _corners(values)
    fits = {"pose": True, "parallelogram": abs(a + c - b - d) < 0.1 * abs(c - a)}
    return [(name, _FOUR_CORNERS) for name in fits if fits[name]]


def ends_as_tracked(values: Sequence[float]) -> bool:
    """Returns whether the last two numbers may be a confidence and an id, in either order."""
    one, other = values[-2:]
    return (0 < one <= 1 and other % 1 == 0) or (0 < other <= 1 and one % 1 == 0)


def with_extra_fields(schema: LabelSchema, traits: Counter[Trait]) -> LabelSchema:
    """Tells the schema which fields of a source's rows are a confidence or a track's id."""
    boxes, first, last = (traits[n, _ONE_EXTRA_FIELD] for n in ("box", "box first", "box last"))
    is_box_last = first < _MOST * boxes and last >= _NEARLY_ALL * boxes
    has_angles = not is_box_last and traits["angle", _ONE_EXTRA_FIELD] > (1 - _NEARLY_ALL) * boxes
    return schema._replace(
        tracked_rows=_tracked_rows(traits), has_field_before_box=is_box_last, has_angles=has_angles
    )


def doubts(traits: Counter[Trait]) -> Iterator[tuple[str, str]]:
    """Yields a cause and a message for each other reading that fits nearly all the rows."""
    if traits["track", _TRACKED_BOX] == _total(traits, "polygon") == 1:
        message = "the only polygon is a triangle, and fits a box with a confidence and an id too"
        yield "maybe-tracked", message
    if traits["parallelogram", _FOUR_CORNERS] >= _NEARLY_ALL * traits["pose", _FOUR_CORNERS] > 0:
        message = (
            "the rows are read as a box and 2 keypoints, but each has the four corners of a box; "
            "for oriented boxes, remove the keypoints' shape"
        )
        yield "maybe-oriented", message


def _tracked_rows(traits: Counter[Trait]) -> frozenset[int]:
    """Returns the lengths of the rows that end in a tracker's fields."""
    rows, boxes = _total(traits, "polygon"), traits["track", _TRACKED_BOX]
    # A fraction is never 2 or more, and triangles do not all end on the image's edge.
    if _total(traits, "later track") and 2 * _total(traits, "track") >= rows:
        return frozenset(fields for name, fields in traits if name == "track")
    is_merged = traits["later track", _TRACKED_BOX] and 2 * boxes >= traits["polygon", _TRACKED_BOX]
    return frozenset([_TRACKED_BOX] if is_merged or boxes == rows >= 2 else [])


def _fraction(rows: Collection[Sequence[float]], holds: Callable[[Any], bool]) -> float:
    return sum(map(holds, rows)) / len(rows)


def _total(traits: Counter[Trait], wanted: str) -> int:
    return sum(count for (name, _), count in traits.items() if name == wanted)


def _is_box(values: Sequence[float]) -> bool:
    x, y, width, height = values[:4]
    return 0 < width <= 2 * min(x, 1 - x) + 0.1 and 0 < height <= 2 * min(y, 1 - y) + 0.1


def _has_points_in_box(values: Sequence[float], depth: int) -> bool:
    """Returns whether the first points after a box are near it or missing."""
    starts = range(4, min(len(values), 4 + depth * _POINTS_JUDGED), depth)
    points = (values[start : start + 2] for start in starts)
    return all(_is_near_box(values, x, y) or max(x, y) <= 0 for x, y in points)


def _is_near_box(box: Sequence[float], x: float, y: float) -> bool:
    return abs(x - box[0]) <= 0.75 * box[2] and abs(y - box[1]) <= 0.75 * box[3]


def _is_smooth(values: Sequence[float]) -> bool:
    """Returns whether a row's first edges never double back, as an outline's seldom do."""
    a, b, c, d = _corners(values)
    return all(
        (one * other.conjugate()).real > -1e-9 for one, other in ((b - a, c - b), (c - b, d - c))
    )


def _corners(values: Sequence[float]) -> list[complex]:
    return [complex(values[start], values[start + 1]) for start in (0, 2, 4, 6)]


def _is_convex(values: Sequence[float]) -> bool:
    """Returns whether four corners make an outline with no dent, as those of an oriented box do."""
    a, b, c, d = _corners(values)

    def side(start: complex, end: complex, point: complex) -> float:
        return ((end - start).conjugate() * (point - start)).imag

    # Each diagonal has the other two corners on either side of it.
    return side(a, c, b) * side(a, c, d) <= 0 and side(b, d, a) * side(b, d, c) <= 0
