"""One image's Pascal VOC XML file."""

import contextlib
import math
import re
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from prep.sources.annotations import (
    Annotation,
    LabelSchema,
    RawObject,
    class_name,
    decimal_numbers,
    outline_extent,
    stated_size,
)
from prep.sources.formats.common.shapes import rotated_box
from prep.sources.limits import MAX_NESTING
from prep.sources.problems import LabelError
from prep.text import decode_text

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
# What labelling tools add to VOC.
_OTHER_SHAPES = frozenset(
    ("point", "points", "keypoint", "keypoints", "landmarks", "lm", "line", "polyline", "segm")
)
_MAX_RADIANS = 6.3  # a whole turn, rounded up
# ElementTree writes this spelling when asked, and then cannot read it.
_PYTHONS_UTF8 = re.compile(rb"""^([^>]*encoding=["'])utf8""", re.IGNORECASE)


class _NumberedTreeBuilder(TreeBuilder):
    """Notes the line on which each element starts, and drops namespaces."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: dict[Element, int] = {}
        self.reader = DefusedXMLParser(target=self)
        self.reader.parser.specified_attributes = True  # a DTD's defaults would be copied to each
        self._depth = 0

    def start(self, tag: str, attrs: dict[str, str], /) -> Element:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise ParseError(f"nested past the limit of {MAX_NESTING} levels")
        element = super().start(tag.rpartition("}")[2].lower(), attrs)
        self.lines[element] = self.reader.parser.CurrentLineNumber
        return element

    def end(self, tag: str, /) -> Element:
        self._depth -= 1
        return super().end(tag.rpartition("}")[2].lower())


def parse_xml(data: bytes, file: str, schema: LabelSchema) -> Annotation:
    annotation, builder = Annotation(file), _NumberedTreeBuilder()
    if not data.strip():
        return annotation
    try:
        # Saved again as UTF-16, a file still declares its old encoding, which text overrules.
        is_wide = b"\0" in data
        builder.reader.feed(
            decode_text(data) if is_wide else _PYTHONS_UTF8.sub(rb"\1utf-8", data, 1)
        )
        root = builder.reader.close()
    except DefusedXmlException:
        annotation.report("unreadable-labels", "it declares XML entities, which are never expanded")
        return annotation
    except (ParseError, ValueError, LookupError) as error:
        line = getattr(error, "position", [None])[0]
        annotation.report("unreadable-labels", f"it is not valid XML in UTF-8 ({error})", line)
        return annotation
    if root.tag != "annotation" and root.find("object") is None:
        annotation.report("unreadable-labels", f"it holds <{root.tag}>, not VOC's <annotation>")
    annotation.size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
    objects = [
        *root.findall("object"),
        *(o for s in root.findall("objects") for o in s.findall("object")),
    ]
    for element in objects:
        line = builder.lines[element]
        if element.findtext("deleted", "").strip() == "1":
            annotation.report("unread-part", "the object is marked <deleted>", line)
            continue
        with annotation.reading(line):
            annotation.objects += _objects(element, line, annotation)
    _report_unread_shapes(root, objects, builder.lines, annotation)
    return annotation


def _report_unread_shapes(
    root: Element, objects: list[Element], lines: dict[Element, int], annotation: Annotation
) -> None:
    """Reports the shapes that are of another kind, or lie outside the objects that were read."""
    boxes = [box for element in objects for box in element.findall("bndbox")]
    if len(everywhere := list(root.iter("bndbox"))) > len(boxes):
        boxes += (box for part in root.iter("part") for box in part.iter("bndbox"))
        for box in set(everywhere).difference(boxes):
            message = "a <bndbox> outside the top level's <object>s is not read"
            annotation.report("unread-object", message, lines[box])
    for element in (root, *objects):
        for shape in element:
            if shape.tag in _OTHER_SHAPES and _has_content(shape):
                annotation.pass_over(f"<{shape.tag}>", lines[shape])


def _has_content(element: Element) -> bool:
    return bool(len(element) or (element.text or "").strip())


def _objects(element: Element, line: int, annotation: Annotation) -> list[RawObject]:
    """Reads an <object>: each <robndbox>, or else each <bndbox>, or else its <polygon>."""
    name = class_name(element.findtext("name", ""))
    is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "1.0", "true")
    if name and (rotated := element.findall("robndbox")):
        return [_rolabelimg_box(name, box, line).marked(difficult=is_difficult) for box in rotated]
    bndboxes = element.findall("bndbox")
    outlines = [_outline(shape) for shape in element.findall("polygon") if _has_content(shape)]
    polygon = tuple(filter(None, outlines))
    if len(polygon) < len(outlines):
        annotation.report("bad-polygon", "the <polygon> is not 3 or more x y pairs", line)
    if element.find("part") is not None:
        annotation.report("unread-part", "the object's <part> boxes are not read", line)
    corners = [[bndbox.findtext(corner) for corner in _CORNERS] for bndbox in bndboxes]
    if not name or not (corners or polygon) or any(None in box for box in corners):
        raise LabelError("malformed-label", "the object lacks a <name> or a whole <bndbox>")
    boxes = [decimal_numbers(box) for box in corners] or [list(outline_extent(polygon))]
    if element.findtext("type", "").strip() == "bounding_box":  # as LabelMe's own XML marks one
        polygon = ()
    if not polygon and (degrees := _cvat_rotation(element)):
        return [
            rotated_box(name, box, degrees, line).marked(difficult=is_difficult) for box in boxes
        ]
    return [
        RawObject(name, box, line, polygon=polygon).marked(difficult=is_difficult) for box in boxes
    ]


def _rolabelimg_box(name: str, box: Element, line: int) -> RawObject:
    """Reads a roLabelImg box: a centre, a size, and a clockwise angle in radians."""
    texts = [box.findtext(field) for field in ("cx", "cy", "w", "h", "angle")]
    if None in texts:
        raise LabelError("malformed-label", "the <robndbox> lacks one of cx, cy, w, h and angle")
    x, y, width, height, angle = decimal_numbers(texts)
    if abs(angle) > _MAX_RADIANS:
        raise LabelError(
            "malformed-label", f"the <angle> {angle:g} looks like degrees; roLabelImg's are radians"
        )
    upright = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return rotated_box(name, upright, math.degrees(angle), line, always_oriented=True)


def _cvat_rotation(element: Element) -> float:
    """Returns the degrees by which CVAT's VOC export says that the box is turned."""
    for attributes in element.findall("attributes"):
        for attribute in attributes.findall("attribute"):
            if attribute.findtext("name", "").strip() == "rotation":
                with contextlib.suppress(LabelError):  # a user's own attribute of that name
                    return decimal_numbers([attribute.findtext("value")])[0]
    return 0


def _outline(polygon: Element) -> list[float]:
    """Reads a polygon from <x1><y1><x2>... or <pt><x><y></pt>..., or [] if it is malformed."""
    values = [child for child in polygon.iter() if re.fullmatch(r"[xy]\d*", child.tag)]
    xs, ys = ([value.text for value in values if value.tag[0] == axis] for axis in "xy")
    if len(xs) != len(ys) or len(xs) < 3:
        return []
    try:
        return decimal_numbers([text for pair in zip(xs, ys, strict=True) for text in pair])
    except LabelError:
        return []
