"""Parses CVAT's XML in one pass, and turns each image's shapes into objects on a worker."""

import pickle
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.etree.ElementTree import ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from prep.errors import PrepError
from prep.sources.annotations import (
    Annotation,
    LabelSchema,
    RawObject,
    class_name,
    decimal_numbers,
    finite_numbers,
    outline_extent,
    stated_size,
)
from prep.sources.formats.common.drawing import Drawing, KeypointLayout, Point, PointName
from prep.sources.formats.common.masks import run_outlines
from prep.sources.formats.common.shapes import ellipse, outlined, rotated_box
from prep.sources.limits import MAX_NESTING
from prep.sources.problems import LabelError

_OBJECT_TAGS = ("box", "polygon", "ellipse", "mask")
_TEXT_TAGS = {
    *("name", "type", "parent", "subset", "width", "height"),
    *("start_frame", "stop_frame", "frame_filter"),
}
_OF_TRACK = {"label", "group_id", "task_id"}  # the attributes that its shapes inherit


class XmlNode(NamedTuple):
    """An XML element."""

    tag: str
    attributes: dict[str, str]
    line: int
    children: list["XmlNode"]
    text: list[str]

    def text_of(self, tag: str) -> str:
        return class_name("".join(t for c in self.children if c.tag == tag for t in c.text))


class ImageRecord(NamedTuple):
    """An <image> element, or one frame of a video."""

    line: int | None
    id: str
    name: str
    subset: str
    size: tuple[int, int] | None
    has_points: bool
    packed: bytes  # its shapes; the pickle goes no further than this scan's workers

    @staticmethod
    def of(line: int | None, attributes: dict[str, str], shapes: list[XmlNode]) -> "ImageRecord":
        return ImageRecord(
            line,
            attributes.get("id", ""),
            attributes.get("name", ""),
            attributes.get("subset", ""),
            stated_size(attributes.get("width"), attributes.get("height")),
            any(shape.tag in ("points", "skeleton") for shape in shapes),
            pickle.dumps(shapes),
        )

    def with_shapes(self, more: list[XmlNode]) -> "ImageRecord":
        return self._replace(packed=pickle.dumps(self.shapes() + more))

    def shapes(self) -> list[XmlNode]:
        return list(pickle.loads(self.packed))


@dataclass
class CvatExport:
    """The labels, images and tracks in one CVAT XML file."""

    labels: dict[PointName, str] = field(default_factory=dict)  # each one's type
    images: list[ImageRecord] = field(default_factory=list)
    frames: dict[int, list[XmlNode]] = field(default_factory=lambda: defaultdict(list))
    video_size: dict[str, str] = field(default_factory=dict)  # `width` and `height`
    subset: str = ""  # of a task or a job; a project states one for each image
    frame_range: range | None = None  # the frames of a video that the task or job showed
    attributes: set[str] = field(default_factory=set)  # the names of those that shapes have

    @property
    def class_names(self) -> tuple[str, ...]:
        """The labels that can name an object, in the task's order."""
        return tuple(
            name
            for (parent, name), kind in self.labels.items()
            if name and not parent and kind not in ("tag", "points", "polyline", "cuboid")
        )


def parse_export(text: str, place: str) -> CvatExport:
    builder = _ExportBuilder()
    try:
        builder.reader.feed(text.lstrip())
        builder.reader.close()
    except DefusedXmlException:
        cause = f"{place} declares XML entities, which are never expanded."
        raise PrepError(cause, "Export it again.") from None
    except (ParseError, ValueError) as error:
        raise PrepError(f"{place} is not valid XML: {error}.", "Export it again.") from None
    return builder.export


class _ExportBuilder:
    """The XML parser's target, which packs each image as it ends so that no tree is built."""

    def __init__(self) -> None:
        self.export = CvatExport()
        self.reader = DefusedXMLParser(target=self)
        self.reader.parser.specified_attributes = True  # a DTD's defaults would be copied to each
        self._open: list[XmlNode] = []

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if len(self._open) >= MAX_NESTING:
            raise ParseError(f"nested past the limit of {MAX_NESTING} levels")
        line = self.reader.parser.CurrentLineNumber
        self._open.append(XmlNode(tag.rpartition("}")[2], attributes, line, [], []))

    def data(self, text: str) -> None:
        if self._open[-1].tag in _TEXT_TAGS:
            self._open[-1].text.append(text)

    def end(self, tag: str) -> None:
        node = self._open.pop()
        if node.tag == "image":
            self.export.images.append(ImageRecord.of(node.line, node.attributes, node.children))
        elif node.tag == "track":
            self._add_track(node)
        elif node.tag == "original_size":
            self.export.video_size = {side: node.text_of(side) for side in ("width", "height")}
        elif node.tag in ("task", "job") and self._open and self._open[-1].tag == "meta":
            self.export.subset = node.text_of("subset")
            self.export.frame_range = _frame_range(node)
        elif node.tag == "tasks" and len(node.children) == 1:  # a project of one video
            self.export.frame_range = _frame_range(node.children[0])
        elif node.tag == "label" and self._open and self._open[-1].tag == "labels":
            self.export.labels[node.text_of("parent"), node.text_of("name")] = node.text_of("type")
        elif node.tag == "attribute":
            self.export.attributes.add(node.attributes.get("name", ""))
        elif self._open:
            self._open[-1].children.append(node)

    def _add_track(self, track: XmlNode) -> None:
        shared = {
            key: class_name(track.attributes[key]) for key in _OF_TRACK & track.attributes.keys()
        }
        for shape in track.children:
            frame = shape.attributes.get("frame", "")
            if not frame.isdecimal():
                raise ParseError(f"the <{shape.tag}> on line {shape.line} has no frame number")
            # This marks where a track ends. A skeleton has it on each of its points.
            if any(part.attributes.get("outside") != "1" for part in shape.children or [shape]):
                shape = shape._replace(attributes=shared | shape.attributes)
                self.export.frames[int(frame)].append(shape)


def _frame_range(task: XmlNode) -> range | None:
    text = " ".join(map(task.text_of, ("start_frame", "stop_frame", "frame_filter")))
    match = re.fullmatch(r"(\d{1,9}) (\d{1,9}) (?:step ?= ?([1-9]\d{0,8}))?", text)
    return range(int(match[1]), int(match[2]) + 1, int(match[3] or 1)) if match else None


class CvatImage(NamedTuple):
    file: str
    record: ImageRecord
    layout: KeypointLayout
    helpers: frozenset[str] = frozenset()  # labels of shapes that only give a skeleton its box

    def parse(self, schema: LabelSchema) -> Annotation:
        return self.drawing().finished(self.layout.slots)

    def drawing(self) -> Drawing:
        drawing = Drawing(Annotation(self.file, size=self.record.size), self.layout.joins_loose)
        # A skeleton comes last, since it needs a box of its own only if its group has none.
        shapes = sorted(self.record.shapes(), key=lambda shape: shape.tag == "skeleton")
        skeletons = {_group(shape): shape for shape in shapes if shape.tag == "skeleton"}
        for number, shape in enumerate(shapes):
            group = _group(shape)
            with drawing.annotation.reading(shape.line):
                if shape.tag == "skeleton":
                    _add_skeleton(drawing, shape, group if drawing.has_group(group) else number)
                elif shape.tag == "points":
                    drawing.points += _points(shape, "", group)
                elif shape.tag in _OBJECT_TAGS:
                    raw = _object(shape)
                    if raw.category in self.helpers and group and group in skeletons:
                        raw = raw._replace(category=_label(skeletons[group]))
                    drawing.add(raw, group)
                elif shape.tag == "polyline":
                    drawing.skip("a <polyline>", _label(shape), group, shape.line)
                elif shape.tag == "tag" or "label" not in shape.attributes:
                    drawing.annotation.pass_over(f"a <{shape.tag}>", shape.line)
                else:
                    drawing.skip(f"a <{shape.tag}>", None, group, shape.line)
        return drawing


def helper_labels(records: Iterable[ImageRecord]) -> frozenset[str]:
    """Finds the labels whose shapes only give grouped skeletons a box, and name no class.

    Such a label serves several kinds of skeleton, or serves one alone and is never used without.
    """
    pairs: set[tuple[str, str | None]] = set()
    for shapes in (record.shapes() for record in records):
        labels = [class_name(shape.attributes.get("label", "")) for shape in shapes]
        named = list(zip(shapes, labels, strict=True))
        skeletons = {_group(s): label for s, label in named if s.tag == "skeleton" and _group(s)}
        pairs.update(
            (label, skeletons.get(_group(s))) for s, label in named if s.tag in _OBJECT_TAGS
        )
    uses = Counter(label for label, _ in pairs)
    served = Counter(label for label, skeleton in pairs if skeleton)
    partners = Counter(skeleton for _, skeleton in pairs)
    return frozenset(
        label
        for label, skeleton in pairs
        if skeleton and (served[label] > 1 or uses[label] == partners[skeleton] == 1)
    )


def _group(shape: XmlNode) -> str | None:
    group = shape.attributes.get("group_id", "0")
    return None if group == "0" else group


def _object(shape: XmlNode) -> RawObject:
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
        if sum(runs) == (width + 1) * (height + 1):  # as CVAT wrote them before March 2023
            width, height = width + 1, height + 1
        return outlined(label, run_outlines(runs, (height, width), left, top), line)
    return outlined(label, [_coordinates(shape)], line)


def _add_skeleton(drawing: Drawing, shape: XmlNode, group: Hashable) -> None:
    label = _label(shape)
    points = [point for part in shape.children for point in _points(part, label, group)]
    if not drawing.has_group(group):
        seen = [(point.x, point.y) for point in points if point.visibility]
        drawing.add(RawObject(label, outline_extent(seen or [(0, 0)]), shape.line), group)
    drawing.points += points


def _points(shape: XmlNode, skeleton: str, group: Hashable) -> list[Point]:
    label, values = _label(shape), _coordinates(shape)
    is_outside, is_hidden = (shape.attributes.get(key) == "1" for key in ("outside", "occluded"))
    visibility = 0 if is_outside else 1 if is_hidden else 2
    return [
        Point((skeleton, f"{label} {n + 1}" if n else label), x, y, group, visibility, shape.line)
        for n, (x, y) in enumerate(zip(values[::2], values[1::2], strict=True))
    ]


def _label(shape: XmlNode) -> str:
    if label := class_name(shape.attributes.get("label", "")):
        return label
    raise LabelError("malformed-label", f"the <{shape.tag}> has no label")


def _numbers(shape: XmlNode, *keys: str) -> list[float]:
    if missing := [key for key in keys if key not in shape.attributes]:
        raise LabelError("malformed-label", f"the <{shape.tag}> has no {missing[0]}")
    return decimal_numbers(shape.attributes[key] for key in keys)


def _coordinates(shape: XmlNode) -> list[float]:
    pairs = [pair.split(",") for pair in shape.attributes.get("points", "").split(";") if pair]
    if not pairs or any(len(pair) != 2 for pair in pairs):
        raise LabelError("malformed-label", f"the points of the <{shape.tag}> are not x,y;x,y")
    return finite_numbers([value for pair in pairs for value in pair])
