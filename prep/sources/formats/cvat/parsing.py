"""Parses a CVAT XML file in one pass, packing each image's shapes for a worker to read."""

import pickle
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.etree.ElementTree import ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from prep.errors import PrepError
from prep.sources.annotations import stated_size
from prep.sources.formats.common.drawing import PointName
from prep.sources.limits import MAX_NESTING
from prep.sources.text import class_name

_OF_TRACK = {"label", "group_id", "task_id"}  # the attributes that its shapes inherit


class Node(NamedTuple):
    """An XML element."""

    tag: str
    attributes: dict[str, str]
    line: int
    children: list["Node"]
    text: list[str]

    def text_of(self, tag: str) -> str:
        return class_name("".join(t for c in self.children if c.tag == tag for t in c.text))


class ImageRecord(NamedTuple):
    """An <image> element, or one frame of a video."""

    line: int | None
    name: str
    subset: str
    size: tuple[int, int] | None
    has_points: bool
    packed: bytes  # its shapes; the pickle goes no further than this scan's workers

    @staticmethod
    def of(line: int | None, attributes: dict[str, str], shapes: list[Node]) -> "ImageRecord":
        return ImageRecord(
            line,
            attributes.get("name", ""),
            attributes.get("subset", ""),
            stated_size(attributes.get("width"), attributes.get("height")),
            any(shape.tag in ("points", "skeleton") for shape in shapes),
            pickle.dumps(shapes),
        )

    def shapes(self) -> list[Node]:
        return list(pickle.loads(self.packed))


@dataclass
class Export:
    """All that one file holds."""

    labels: dict[PointName, str] = field(default_factory=dict)  # each one's type
    images: list[ImageRecord] = field(default_factory=list)
    frames: dict[int, list[Node]] = field(default_factory=lambda: defaultdict(list))
    video_size: dict[str, str] = field(default_factory=dict)  # `width` and `height`
    subset: str = ""  # of a task or a job; a project states one for each image

    @property
    def class_names(self) -> tuple[str, ...]:
        """The labels that can name an object, in the task's order."""
        return tuple(
            name
            for (parent, name), kind in self.labels.items()
            if name and not parent and kind not in ("tag", "points", "polyline", "cuboid")
        )


def parse_export(text: str, place: str) -> Export:
    builder = _Builder()
    try:
        builder.reader.feed(text.lstrip())
        builder.reader.close()
    except DefusedXmlException:
        cause = f"{place} declares XML entities, which are never expanded."
        raise PrepError(cause, "Export it again.") from None
    except (ParseError, ValueError) as error:
        raise PrepError(f"{place} is not valid XML: {error}.", "Export it again.") from None
    return builder.export


class _Builder:
    """The parser's target. It keeps no element once that is dealt with."""

    def __init__(self) -> None:
        self.export = Export()
        self.reader = DefusedXMLParser(target=self)
        self.reader.parser.specified_attributes = True  # a DTD's defaults would be copied to each
        self._open: list[Node] = []

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if len(self._open) >= MAX_NESTING:
            raise ParseError(f"nested past the limit of {MAX_NESTING} levels")
        line = self.reader.parser.CurrentLineNumber
        self._open.append(Node(tag.rpartition("}")[2], attributes, line, [], []))

    def data(self, text: str) -> None:
        if self._open[-1].tag in ("name", "type", "parent", "subset", "width", "height"):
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
        elif node.tag == "label" and self._open and self._open[-1].tag == "labels":
            self.export.labels[node.text_of("parent"), node.text_of("name")] = node.text_of("type")
        elif node.tag != "attribute" and self._open:
            self._open[-1].children.append(node)

    def _add_track(self, track: Node) -> None:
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
