"""One image's Pascal VOC XML file."""

import re
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from prep.sources.annotations import Annotation, LabelSchema, RawObject, finite_numbers, stated_size
from prep.sources.limits import MAX_NESTING
from prep.sources.problems import LabelError
from prep.sources.text import class_name

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
# ElementTree writes this spelling when asked, and then cannot read it.
_PYTHONS_UTF8 = re.compile(rb"""^([^>]*encoding=["'])utf8""", re.IGNORECASE)


class _Builder(TreeBuilder):
    """Notes the line on which each element starts, and drops namespaces."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: dict[Element, int] = {}
        self.reader = DefusedXMLParser(target=self)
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
    annotation, builder = Annotation(file), _Builder()
    if not data.strip():
        return annotation
    try:
        builder.reader.feed(_PYTHONS_UTF8.sub(rb"\1utf-8", data, count=1))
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
    for element in [*root.iterfind("object"), *root.iterfind("objects/object")]:
        line = builder.lines[element]
        try:
            for bndbox in element.findall("bndbox") or [Element("bndbox")]:
                annotation.objects.append(_object(element, bndbox, line))
        except LabelError as error:
            annotation.report(error.cause, error.message, line)
    return annotation


def _object(element: Element, bndbox: Element, line: int) -> RawObject:
    name = class_name(element.findtext("name", ""))
    corners = [bndbox.findtext(corner) for corner in _CORNERS]
    if not name or None in corners:
        raise LabelError("malformed-label", "the object lacks a <name> or a whole <bndbox>")
    box = finite_numbers([str(corner).replace(",", ".") for corner in corners])
    is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "1.0", "true")
    return RawObject(name, box, line, ignore=is_difficult)
