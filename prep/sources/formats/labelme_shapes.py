"""The shapes in one LabelMe file, in pixels."""

import json
import math
from typing import Any

from prep.sources.annotations import (
    Annotation,
    LabelSchema,
    RawObject,
    finite_numbers,
    outline_extent,
    stated_size,
)
from prep.sources.formats.common.drawing import Drawing, Point
from prep.sources.formats.common.keypoint_names import KeypointLayout
from prep.sources.formats.common.masks import mask_outlines, png_mask
from prep.sources.formats.common.shapes import add_ignore_regions, ellipse, outlined, point_pairs
from prep.sources.problems import LabelError, quoted
from prep.sources.text import class_name
from prep.text import NOT_UTF8, decode_text

IGNORE_LABEL = "__ignore__"
BACKGROUND_LABEL = "_background_"

# How many points each kind of object may have. `rotation`, and four corners, are X-AnyLabeling's.
_POINT_COUNTS: dict[str, range | tuple[int, ...]] = {
    "polygon": range(1, 2**31),
    "rectangle": (2, 4),
    "oriented_rectangle": (4,),
    "rotation": (4,),
    "circle": (2,),
    "mask": (2,),
}


def parse_labelme(layout: KeypointLayout, data: bytes, file: str, _: LabelSchema) -> Annotation:
    annotation = read_drawing(layout, data, file).finished(layout.slots)
    regions = [raw for raw in annotation.objects if raw.category == IGNORE_LABEL]
    annotation.objects = [raw for raw in annotation.objects if raw.category != IGNORE_LABEL]
    add_ignore_regions(annotation, regions)
    return annotation


def load(data: bytes) -> dict[str, Any]:
    try:
        document = json.loads(decode_text(data))
    except UnicodeError:
        raise LabelError("unreadable-labels", f"it {NOT_UTF8}") from None
    except (ValueError, RecursionError) as error:
        raise LabelError("unreadable-labels", f"it is not valid JSON ({error})") from None
    if not isinstance(document, dict) or not isinstance(document.get("shapes"), list):
        raise LabelError("unreadable-labels", "it has no list of `shapes`, as LabelMe writes")
    return document


def read_drawing(layout: KeypointLayout, data: bytes, file: str) -> Drawing:
    annotation = Annotation(file)
    drawing = Drawing(annotation, layout.joins_loose)
    with drawing.reading():
        document = load(data)
        annotation.size = stated_size(document.get("imageWidth"), document.get("imageHeight"))
        flags = document.get("flags")
        for flag in filter(flags.get, flags) if isinstance(flags, dict) else ():
            annotation.pass_over(f"the image's flag {quoted(flag)}")
        for number, shape in enumerate(document["shapes"], 1):
            with drawing.reading(where=f"shape {number}: "):
                _add(drawing, shape if isinstance(shape, dict) else {})
    return drawing


def _add(drawing: Drawing, shape: dict[str, Any]) -> None:
    kind, label = str(shape.get("shape_type") or "polygon"), shape.get("label")
    if kind != "point" and kind not in _POINT_COUNTS:
        drawing.annotation.pass_over(f"a shape of type {quoted(kind)}")
        return
    if not isinstance(label, str | int) or not (label := class_name(str(label))):
        raise LabelError("malformed-label", "it has no label")
    if label == BACKGROUND_LABEL:  # LabelMe's examples paint holes with it
        drawing.annotation.pass_over(f"a shape of {BACKGROUND_LABEL}")
        return
    values = finite_numbers(point_pairs(shape.get("points")))
    if len(values) // 2 not in _POINT_COUNTS.get(kind, (1,)):
        raise LabelError("malformed-label", f"a {kind} cannot have {len(values) // 2} points")
    group = None if shape.get("group_id") is None else str(shape["group_id"])
    if kind == "point":
        visibility = 1 if shape.get("difficult") is True else 2
        drawing.points.append(Point(("", label), values[0], values[1], group, visibility))
    else:
        raw = _object(kind, label, values, shape)
        drawing.add(raw._replace(ignore=shape.get("difficult") is True), group)


def _object(kind: str, label: str, values: list[float], shape: dict[str, Any]) -> RawObject:
    if kind == "rectangle":  # drawn from any corner
        return RawObject(label, outline_extent([values]))
    if kind == "circle":
        radius = math.dist(values[:2], values[2:])
        return ellipse(label, (values[0], values[1]), (radius, radius))
    if kind == "mask":
        return outlined(label, mask_outlines(png_mask(shape.get("mask")), *map(int, values[:2])))
    return outlined(label, [values])._replace(oriented=kind != "polygon")
