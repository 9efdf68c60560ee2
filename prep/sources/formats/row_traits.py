"""Judges, over a whole source, YOLO rows that look like polygons and may be something else.

One row cannot tell a triangle from a box with a tracker's confidence and id, or from a box with
one keypoint. Workers count each row's traits, and the scan draws its conclusion from the totals.
"""

from collections import Counter
from collections.abc import Sequence

Trait = tuple[str, int]  # a name, and the row's number of fields

_TRACK_FIELDS = 7
_POINTS_JUDGED = 4
_MOST = 0.8


def row_traits(values: Sequence[float]) -> list[Trait]:
    """What speaks for each reading of a row's numbers, of which there are six or more."""
    fields = len(values) + 1
    traits = [("polygon", fields)]
    if is_track_row(values):
        traits += [("track", fields), ("later track", fields)][: 1 + (values[5] > 1)]
    if _has_points_in_box(values) and not (len(values) == 8 and _is_convex(values)):
        traits.append(("keypoints", fields))
    return traits


def is_track_row(values: Sequence[float]) -> bool:
    """Whether the numbers may be a box, a confidence and an id."""
    if len(values) + 1 != _TRACK_FIELDS or not 0 < values[4] <= 1:
        return False
    return values[5] >= 1 and values[5] % 1 == 0 and _is_box(values)


def has_track_ids(traits: Counter[Trait]) -> bool:
    """A fraction is never 2 or more, and triangles do not all end on the bottom edge."""
    rows, tracks = traits["polygon", _TRACK_FIELDS], traits["track", _TRACK_FIELDS]
    if traits["later track", _TRACK_FIELDS]:
        return 2 * tracks >= rows
    return tracks == rows >= 2 and len(_lengths(traits)) == 1


def likely_keypoints(traits: Counter[Trait]) -> int | None:
    """How many keypoints the rows would hold, if that reading fits nearly all of them."""
    if len(lengths := _lengths(traits)) != 1:
        return None
    fields = lengths.pop()
    fits = traits["keypoints", fields] >= _MOST * traits["polygon", fields]
    return (fields - 5) // 2 if fits else None


def _lengths(traits: Counter[Trait]) -> set[int]:
    return {fields for name, fields in traits if name == "polygon"}


def _is_box(values: Sequence[float]) -> bool:
    x, y, width, height = values[:4]
    return 0 < width <= 2 * min(x, 1 - x) + 0.1 and 0 < height <= 2 * min(y, 1 - y) + 0.1


def _has_points_in_box(values: Sequence[float]) -> bool:
    """Whether the first four numbers are a box, and the next points are near it or missing."""
    if not _is_box(values):
        return False
    x, y, width, height = values[:4]
    points = values[4 : 4 + 2 * _POINTS_JUDGED]
    return all(
        max(px, py) <= 0 or (abs(px - x) <= 0.75 * width and abs(py - y) <= 0.75 * height)
        for px, py in zip(points[0::2], points[1::2], strict=True)
    )


def _is_convex(values: Sequence[float]) -> bool:
    """Whether four corners make an outline with no dent, as those of an oriented box do."""
    corners = [complex(*values[start : start + 2]) for start in (0, 2, 4, 6)]
    sides = [corners[n] - corners[n - 1] for n in range(4)]
    turns = [(sides[n - 1].conjugate() * sides[n]).imag for n in range(4)]
    return min(turns) >= 0 or max(turns) <= 0
