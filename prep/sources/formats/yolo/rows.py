"""One image's YOLO label file. Each row is a box, a polygon, or a box with keypoints."""

import contextlib
import re
from collections.abc import Iterator, Sequence

from prep.errors import PrepError
from prep.sources.annotations import Annotation, LabelSchema, RawObject, finite_numbers
from prep.sources.formats import dota, visdrone
from prep.sources.formats.common.label_files import label_text
from prep.sources.formats.yolo.traits import (
    box_traits,
    ends_as_tracked,
    polygon_traits,
    two_keypoint_traits,
)
from prep.sources.limits import MAX_OBJECTS
from prep.sources.problems import LabelError
from prep.text import numbered_lines

_MAX_ROW_VALUE = 2.0  # an object may reach past the edge, but not this far
# A class name, three figures of the view, a box in pixels and one in 3D, and perhaps a score.
_KITTI = re.compile(r"[^\W\d]\S*(\s+-?[\d.]+){5}(\s+([3-9]|[1-9]\d+)(\.\d*)?){2}(\s+-?[\d.]+){7,8}")
_NOT_FRACTIONS = re.compile(r"\s([3-9]|[1-9]\d)|:")
_VISIBILITIES = frozenset((0, 1, 2))
_COCO_POSE_VALUES = 4 + 17 * 3


def parse_rows(data: bytes, file: str, schema: LabelSchema) -> Annotation:
    """Parses the bytes of one image's label file."""
    traits: list[tuple[str, int]] = []
    annotation = Annotation(file, normalised=True, row_traits=traits)
    for line, row in numbered_lines(label_text(data, annotation)):
        if len(annotation.objects) + len(annotation.problems) / 2 > MAX_OBJECTS:
            annotation.report("too-many-objects", f"it is past the limit of {MAX_OBJECTS:,} rows")
            break
        try:
            if fields := _fields(row, schema):
                annotation.objects.append(_object(fields, line, schema, annotation, traits))
        except LabelError as error:
            if other := other_format(row):
                annotation.report("other-format", f"the row {other}", line)
            else:
                annotation.report(error.cause, error.message, line)
    return annotation


def long_rows(text: str) -> Iterator[tuple[float, ...]]:
    """Yields the numbers of each row that is longer than a box with a confidence."""
    for _, row in numbered_lines(text):
        with contextlib.suppress(LabelError):
            if len(values := finite_numbers(_fields(row, LabelSchema.of(None))[1:])) > 5:
                yield tuple(values)


def other_format(row: str) -> str | None:
    """Names the format of a row that is not YOLO's, with the remedy, or returns None."""
    if _KITTI.fullmatch(row):
        return "is in KITTI's format, which prep does not read; convert it to YOLO, COCO or VOC"
    if dota.fits(row) and _NOT_FRACTIONS.search(row):
        return "is in DOTA's format, which --format dota reads from the dataset's folder"
    if "." not in row and visdrone.fits(row):
        return "is in VisDrone's format, which --format visdrone reads from the dataset's folder"
    return None


def _fields(row: str, schema: LabelSchema) -> list[str]:
    """Splits a row into its class and its numbers."""
    if row[0] == "#" and row.split()[0] not in schema.numbers:
        return []
    fields = row.partition(" #")[0].replace(";", " ").replace('"', "").split()
    if "," in row:
        if len(fields) >= 5 and not any(f[0] == "," or f[-1] == "," for f in fields):
            fields = [field.replace(",", ".") for field in fields]
        else:
            fields = " ".join(fields).replace(",", " ").split()
    if fields and not fields[0][0].isdigit():
        for words in range(min(len(fields) - 4, 8), 1, -1):
            if (name := " ".join(fields[:words])) in schema.numbers:
                return [name, *fields[words:]]
    return fields


def _object(
    fields: list[str],
    line: int,
    schema: LabelSchema,
    annotation: Annotation,
    traits: list[tuple[str, int]],
) -> RawObject:
    if len(fields) < 5:
        raise LabelError(
            "malformed-label", f"the row has {len(fields)} fields, and a box needs class x y w h"
        )
    number, values = schema.class_number(fields[0]), finite_numbers(fields[1:])
    points, depth = schema.kpt_shape or (0, 0)
    if len(values) > 4:
        traits += box_traits(values) if len(values) == 5 else ()
        _drop_extra_fields(values, line, schema, annotation)
    if len(values) == 4:
        return RawObject(number, _box(values), line)
    if len(values) == 4 + points * depth:
        traits += two_keypoint_traits(values) if len(values) == 8 else ()
        return RawObject(number, _box(values[:4]), line, keypoints=_keypoints(values[4:], depth))
    if points:
        raise LabelError(
            "malformed-label",
            f"the row has {len(fields)} fields, and a box with {points}×{depth} keypoints has "
            f"{5 + points * depth}; check kpt_shape or --kpt-shape",
        )
    if _is_pose(values) and max(values[:4]) <= _MAX_ROW_VALUE:
        raise PrepError(
            f"{annotation.file}:{line} has {len(fields)} fields, which look like a box and "
            "keypoints, but nothing says how many keypoints there are.",
            f"Give --kpt-shape {(len(values) - 4) // 3},3, or kpt_shape in the dataset YAML.",
        )
    xs, ys = values[0::2], values[1::2]
    extent = min(xs), min(ys), max(xs), max(ys)
    if len(values) % 2 == 0:
        traits += polygon_traits(values)
    if len(values) % 2 or min(extent) <= -1:
        _refuse_pixels(values[:4])
        message = f"the row's {len(fields)} fields are neither a box nor a polygon"
        if _may_be_pose(values):
            message += "; if they hold keypoints, give --kpt-shape"
        raise LabelError("malformed-label", message)
    _refuse_pixels(extent)
    return RawObject(number, extent, line, polygon=(values,))


def _drop_extra_fields(
    values: list[float], line: int, schema: LabelSchema, annotation: Annotation
) -> None:
    """Removes the confidence or id that a detector or tracker saved with a row."""
    points, depth = schema.kpt_shape or (0, 0)
    # After keypoints, two more fields have no other meaning.
    may_be_tracked = len(values) + 1 in schema.tracked_rows or (
        points > 0 and len(values) == 6 + points * depth
    )
    if len(values) == 5 and schema.has_field_before_box:
        annotation.report("confidence", "the second field is taken for an id or a confidence", line)
        del values[0]
    elif len(values) == 5 and schema.has_angles:
        raise LabelError(
            "malformed-label",
            "the last field is no confidence or id, and may be an angle; write an oriented box "
            "as its four corners, or remove the field",
        )
    elif len(values) in (5, 5 + points * depth):
        last = values.pop()
        if 0 <= last <= 1:
            message = "the last field is taken for a confidence"
        else:
            fate = "is taken for a track's id" if last > 0 and last.is_integer() else "is dropped"
            message = f"the last field, {last:g}, {fate}; if it is an angle, the box is wrong"
        annotation.report("confidence", message, line)
    elif may_be_tracked and len(values) != 4 + points * depth and ends_as_tracked(values):
        annotation.report("track-id", "the last two fields are taken for those of a tracker", line)
        del values[-2:]


def _box(values: list[float]) -> tuple[float, ...]:
    _refuse_pixels(values)
    x, y, width, height = values
    if width < 0 or height < 0:
        raise LabelError("malformed-label", "the box has a negative width or height")
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _keypoints(values: list[float], depth: int) -> list[float]:
    keypoints = []
    for start in range(0, len(values), depth):
        x, y, *flag = values[start : start + depth]
        visibility = flag[0] if flag else 2 * (x >= 0 and y >= 0)
        if visibility > 0:
            _refuse_pixels([x, y])
        keypoints += [x, y, visibility]
    return keypoints


def _is_pose(values: list[float]) -> bool:
    flags = values[6::3]
    has_flags = len(values) % 3 == 1 and _VISIBILITIES.issuperset(flags)
    return len(values) == _COCO_POSE_VALUES or (has_flags and (2 in flags or len(values) % 2 == 1))


def _may_be_pose(values: list[float]) -> bool:
    """Returns whether the numbers after a box come in pairs or in threes."""
    return len(values) % 2 == 0 or len(values) % 3 == 1


def _refuse_pixels(values: Sequence[float]) -> None:
    if (largest := max(values)) > _MAX_ROW_VALUE:
        raise LabelError(
            "pixel-coordinates",
            f"values such as {largest:g} look like pixels; "
            "YOLO rows hold fractions of the image's width and height",
        )
