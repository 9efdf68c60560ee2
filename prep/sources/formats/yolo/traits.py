"""Judges, over a whole source, YOLO rows that can be read in two ways.

One row cannot tell a triangle from a box with a tracker's confidence and id, or from a box with
one keypoint. Workers count each row's traits, and the scan draws its conclusion from the totals.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from prep.sources.annotations import LabelSchema
from prep.units import counted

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
    return [(name, _ONE_EXTRA_FIELD) for name in fits if fits[name]]


def polygon_traits(values: Sequence[float]) -> list[Trait]:
    """Lists the readings that fit a row of six or more numbers: polygon, track or keypoints."""
    fields, starts_as_box = len(values) + 1, _is_box(values)
    traits = [("polygon", fields)]
    if ends_as_tracked(values) and (fields > _TRACKED_BOX or starts_as_box):
        traits.append(("track", fields))
        if max(values[-2:]) > 1:
            traits.append(("later track", fields))
    if starts_as_box:
        for depth in (2, 3):
            if (fields - 5) % depth == 0 and _has_points_in_box(values, depth):
                traits.append((f"keypoints of {depth}", fields))
                if fields == _FOUR_CORNERS and _is_convex(values):
                    traits.append(("convex", fields))
    return traits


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
    return schema._replace(tracked_rows=_tracked_rows(traits), has_field_before_box=is_box_last)


def doubts(traits: Counter[Trait]) -> Iterator[tuple[str, str]]:
    """A cause and a message for each other reading that fits nearly all of a source's rows."""
    if shapes := _likely_keypoints(traits):
        points, depth = shapes[0]
        message = (
            f"every polygon row has {5 + depth * points} fields, and they fit a box with "
            f"{counted(points, 'keypoint') if len(shapes) == 1 else 'keypoints'} too; if that is "
            f"meant, give --kpt-shape {' or '.join(f'{k},{d}' for k, d in shapes)}"
        )
        yield "maybe-keypoints", message
    elif traits["track", _TRACKED_BOX] == _total(traits, "polygon") == 1:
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


def _likely_keypoints(traits: Counter[Trait]) -> list[tuple[int, int]]:
    """Lists the `kpt_shape`s that fit most polygon rows, if those all have one length."""
    lengths = {fields for name, fields in traits if name == "polygon"}
    if len(lengths) != 1:
        return []
    fields = lengths.pop()
    most = _MOST * traits["polygon", fields]
    if traits["convex", fields] >= most:  # two keypoints make such an outline only by chance
        return []
    return [((fields - 5) // d, d) for d in (2, 3) if traits[f"keypoints of {d}", fields] >= most]


def _total(traits: Counter[Trait], wanted: str) -> int:
    return sum(count for (name, _), count in traits.items() if name == wanted)


def _is_box(values: Sequence[float]) -> bool:
    x, y, width, height = values[:4]
    return 0 < width <= 2 * min(x, 1 - x) + 0.1 and 0 < height <= 2 * min(y, 1 - y) + 0.1


def _has_points_in_box(values: Sequence[float], depth: int) -> bool:
    """Whether the first points after a box, of `depth` numbers each, are near it or missing."""
    x, y, width, height = values[:4]
    for start in range(4, min(len(values), 4 + depth * _POINTS_JUDGED), depth):
        px, py = values[start], values[start + 1]
        if (abs(px - x) > 0.75 * width or abs(py - y) > 0.75 * height) and (px > 0 or py > 0):
            return False
    return True


def _corners(values: Sequence[float]) -> list[complex]:
    return [complex(values[start], values[start + 1]) for start in (0, 2, 4, 6)]


def _is_convex(values: Sequence[float]) -> bool:
    """Returns whether four corners make an outline with no dent, as those of an oriented box do."""
    ax, ay, bx, by, cx, cy, dx, dy = values
    # Each diagonal has the other two corners on either side of it.
    b, d = (
        (cx - ax) * (by - ay) - (cy - ay) * (bx - ax),
        (cx - ax) * (dy - ay) - (cy - ay) * (dx - ax),
    )
    a, c = (
        (dx - bx) * (ay - by) - (dy - by) * (ax - bx),
        (dx - bx) * (cy - by) - (dy - by) * (cx - bx),
    )
    return b * d <= 0 and a * c <= 0
