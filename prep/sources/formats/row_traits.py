"""Judges, over a whole source, YOLO rows that can be read in two ways.

One row cannot tell a triangle from a box with a tracker's confidence and id, or from a box with
one keypoint. Workers count each row's traits, and the scan draws its conclusion from the totals.
"""

from collections import Counter
from collections.abc import Sequence

from prep.sources.annotations import LabelSchema

Trait = tuple[str, int]  # a name, and the row's number of fields

_ONE_EXTRA_FIELD = 6
_TRACKED_BOX = 7
_POINTS_JUDGED = 4
_MOST = 0.8
_NEARLY_ALL = 0.95


def box_traits(values: Sequence[float]) -> list[Trait]:
    """Where a box may lie among the five numbers of a row."""
    fits = {"box": True, "box first": _is_box(values), "box last": _is_box(values[1:])}
    return [(name, _ONE_EXTRA_FIELD) for name in fits if fits[name]]


def polygon_traits(values: Sequence[float]) -> list[Trait]:
    """What speaks for each reading of a row's numbers, of which there are six or more."""
    fields = len(values) + 1
    traits = [("polygon", fields)]
    if ends_as_tracked(values) and (fields > _TRACKED_BOX or _is_box(values)):
        traits.append(("track", fields))
        if max(values[-2:]) > 1:
            traits.append(("later track", fields))
    if _has_points_in_box(values) and not (len(values) == 8 and _is_convex(values)):
        traits.append(("keypoints", fields))
    return traits


def ends_as_tracked(values: Sequence[float]) -> bool:
    """Whether the last two numbers may be a confidence and an id, in either order."""
    one, other = values[-2:]
    return (0 < one <= 1 and other % 1 == 0) or (0 < other <= 1 and one % 1 == 0)


def with_extra_fields(schema: LabelSchema, traits: Counter[Trait]) -> LabelSchema:
    """The schema, told which fields of a source's rows are neither class nor shape."""
    rows, tracks = _total(traits, "polygon"), _total(traits, "track")
    # A fraction is never 2 or more, and triangles do not all end on the image's edge.
    is_tracked = (_total(traits, "later track") > 0 and 2 * tracks >= rows) or (
        traits["track", _TRACKED_BOX] == rows >= 2
    )
    boxes, first, last = (traits[n, _ONE_EXTRA_FIELD] for n in ("box", "box first", "box last"))
    is_box_last = first < _MOST * boxes and last >= _NEARLY_ALL * boxes
    return schema._replace(has_track_ids=is_tracked, has_field_before_box=is_box_last)


def likely_keypoints(traits: Counter[Trait]) -> int | None:
    """How many keypoints the rows would hold, if that reading fits nearly all of them."""
    lengths = {fields for name, fields in traits if name == "polygon"}
    if len(lengths) != 1:
        return None
    fields = lengths.pop()
    fits = traits["keypoints", fields] >= _MOST * traits["polygon", fields]
    return (fields - 5) // 2 if fits else None


def _total(traits: Counter[Trait], wanted: str) -> int:
    return sum(count for (name, _), count in traits.items() if name == wanted)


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
