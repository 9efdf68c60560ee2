"""One image's shapes in a CVAT export."""

from collections.abc import Hashable
from typing import NamedTuple

from prep.sources.annotations import (
    Annotation,
    LabelSchema,
    RawObject,
    finite_numbers,
    outline_extent,
)
from prep.sources.formats.common.drawing import Drawing, Point
from prep.sources.formats.common.keypoint_names import KeypointLayout
from prep.sources.formats.common.masks import run_outlines
from prep.sources.formats.common.shapes import ellipse, outlined, rotated_box
from prep.sources.formats.cvat.parsing import ImageRecord, Node
from prep.sources.problems import LabelError
from prep.sources.text import class_name


class CvatImage(NamedTuple):
    file: str
    record: ImageRecord
    layout: KeypointLayout

    def parse(self, schema: LabelSchema) -> Annotation:
        return self.drawing().finished(self.layout.slots)

    def drawing(self) -> Drawing:
        drawing = Drawing(Annotation(self.file, size=self.record.size), self.layout.joins_loose)
        # A skeleton comes last, since it needs a box of its own only if its group has none.
        shapes = sorted(self.record.shapes(), key=lambda shape: shape.tag == "skeleton")
        for number, shape in enumerate(shapes):
            group = shape.attributes.get("group_id", "0")
            with drawing.reading(shape.line):
                if shape.tag == "skeleton":
                    _add_skeleton(drawing, shape, group if drawing.has_group(group) else number)
                elif shape.tag == "points":
                    drawing.points += _points(shape, "", group)
                elif shape.tag in ("box", "polygon", "ellipse", "mask"):
                    drawing.add(_object(shape), None if group == "0" else group)
                else:
                    drawing.annotation.pass_over(f"a <{shape.tag}>", shape.line)
        return drawing


def _object(shape: Node) -> RawObject:
    label, line = _label(shape), shape.line
    (degrees,) = finite_numbers([shape.attributes.get("rotation") or 0])
    if shape.tag == "box":
        return rotated_box(label, _numbers(shape, "xtl", "ytl", "xbr", "ybr"), degrees, line)
    if shape.tag == "ellipse":
        x, y, across, down = _numbers(shape, "cx", "cy", "rx", "ry")
        return ellipse(label, (x, y), (across, down), degrees, line)
    if shape.tag == "mask":
        left, top, width, height = _numbers(shape, "left", "top", "width", "height")
        runs = finite_numbers(shape.attributes.get("rle", "").split(","))
        return outlined(label, run_outlines(runs, (height, width), left, top), line)
    return outlined(label, [_coordinates(shape)], line)


def _add_skeleton(drawing: Drawing, shape: Node, group: Hashable) -> None:
    label = _label(shape)
    points = [point for part in shape.children for point in _points(part, label, group)]
    if not drawing.has_group(group):
        seen = [(point.x, point.y) for point in points if point.visibility]
        drawing.add(RawObject(label, outline_extent(seen or [(0, 0)]), shape.line), group)
    drawing.points += points


def _points(shape: Node, skeleton: str, group: Hashable) -> list[Point]:
    label, values = _label(shape), _coordinates(shape)
    is_outside, is_hidden = (shape.attributes.get(key) == "1" for key in ("outside", "occluded"))
    visibility = 0 if is_outside else 1 if is_hidden else 2
    return [
        Point((skeleton, f"{label} {n + 1}" if n else label), x, y, group, visibility, shape.line)
        for n, (x, y) in enumerate(zip(values[::2], values[1::2], strict=True))
    ]


def _label(shape: Node) -> str:
    if label := class_name(shape.attributes.get("label", "")):
        return label
    raise LabelError("malformed-label", f"the <{shape.tag}> has no label")


def _numbers(shape: Node, *keys: str) -> list[float]:
    if missing := [key for key in keys if key not in shape.attributes]:
        raise LabelError("malformed-label", f"the <{shape.tag}> has no {missing[0]}")
    return finite_numbers([shape.attributes[key].replace(",", ".") for key in keys])


def _coordinates(shape: Node) -> list[float]:
    pairs = [pair.split(",") for pair in shape.attributes.get("points", "").split(";") if pair]
    if not pairs or any(len(pair) != 2 for pair in pairs):
        raise LabelError("malformed-label", f"the points of the <{shape.tag}> are not x,y;x,y")
    return finite_numbers([value for pair in pairs for value in pair])
