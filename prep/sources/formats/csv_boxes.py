"""CSV with a row for each box, as Roboflow, TensorFlow's tutorials and Keras RetinaNet have it."""

import contextlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from prep.errors import PrepError
from prep.sources.annotations import (
    Annotation,
    LabelSchema,
    RawObject,
    Subset,
    class_name,
    is_named,
    stated_size,
)
from prep.sources.discover.names import find_names
from prep.sources.discover.source import Source
from prep.sources.formats.common.annotation_files import files_fitting, image_folders, with_suffixes
from prep.sources.formats.common.shapes import ONLY_CLASS, are_fractions, box_corners
from prep.sources.formats.common.tables import Row, cell_numbers, first_rows, heading, table_rows
from prep.sources.limits import MAX_ANNOTATION_BYTES
from prep.sources.paths import is_image, split_named
from prep.sources.problems import LabelError, quoted
from prep.units import counted

TITLE = "CSV"
# Each column's headings, best first.
_HEADINGS = {
    column: spellings.split()
    for column, spellings in {
        "image": "filename imagepath filepath imagename imagefile imagefilename image imgpath "
        "imgname img fname file path imageid frame",
        "class": "classname labelname categoryname class label category name classid categoryid",
        "x1": "xmin x1 left minx xtl bboxxmin bboxleft bboxx",
        "y1": "ymin y1 top miny ytl bboxymin bboxtop bboxy",
        "x2": "xmax x2 right maxx xbr bboxxmax",
        "y2": "ymax y2 bottom maxy ybr bboxymax",
        "cx": "xcenter centerx xcentre centrex cx xc",
        "cy": "ycenter centery ycentre centrey cy yc",
        "x": "x",
        "y": "y",
        "w": "bboxwidth boxwidth bboxw boxw bw w width",
        "h": "bboxheight boxheight bboxh boxh bh h height",
        "bbox": "bbox",
        "width": "imagewidth imgwidth imagew imgw width",
        "height": "imageheight imgheight imageh imgh height",
        "split": "split set subset",
        "ignore": "iscrowd isgroupof",
        "difficult": "difficult",
        "angle": "angle rotation theta",
    }.items()
}
_MAX_SWAPPED = 0.1  # of the boxes, as drawing from the wrong corner leaves them
_CORNERS = ("x1", "y1", "x2", "y2")
# The columns that may state a box, best first, and what their numbers mean where names tell.
_BOXES: dict[tuple[str, ...], str | None] = {
    _CORNERS: "xyxy",
    ("x1", "y1", "w", "h"): "xywh",
    ("cx", "cy", "w", "h"): "cxcywh",
    ("x", "y", "w", "h"): None,
    ("bbox",): None,
}
_TRUE = ("1", "1.0", "true")
_BESIDE_THE_BOX = ("image", "class", "width", "height", "split", "ignore", "difficult", "angle")
# Files with no header, by a letter for each field: an image, a number, or any text.
_HEADERLESS = {
    "innnn.": ("image", *_CORNERS, "class"),  # Keras RetinaNet
    "innnntnn": ("image", *_CORNERS, "class", "width", "height"),  # SKU-110K
    "inntnnnn": ("image", "width", "height", "class", *_CORNERS),  # TensorFlow's tutorials
}
_NO_VALUE = re.compile(r"|na|n/a|#n/a|<na>|nan|null|none|-", re.IGNORECASE)
_NO_ANGLE = re.compile(rf"{_NO_VALUE.pattern}|-?0([.,]0*)?", re.IGNORECASE)
_NUMBER = re.compile(r"[0-9]+(\.0*)?")
_AUTOML = ("split", "image", "class", "x1", "y1", "", "", "x2", "y2", "", "")
_AUTOML_SPLIT = re.compile("train(ing)?|validat(e|ion)|test|unassigned", re.IGNORECASE)


class CsvLayout(NamedTuple):
    """What each column of one CSV file holds."""

    delimiter: str
    columns: tuple[str, ...]  # keys of `_HEADINGS`; "" for a column that is not read
    box: tuple[str, ...] = _CORNERS
    box_format: str | None = "xyxy"
    header: list[str] | None = None
    normalised: bool = False  # by the format's own rule

    @property
    def unread(self) -> list[str]:
        """The headings of the other columns, but for the index that pandas writes."""
        pairs = zip(self.header or (), self.columns, strict=False)
        return [name for name, used in pairs if name and not used and "Unnamed: " not in name]


def find_layout(head: str) -> CsvLayout | None:
    """Identifies the columns by a header in the first rows, or else by the first box's fields."""
    for delimiter, row in first_rows(head):
        if layout := _by_headings(delimiter, row):
            return layout
        kinds = "".join(map(_kind, row)).rstrip("-")
        if re.fullmatch("t{6,}", kinds):  # headings that are not known may give any order
            return None
        for pattern, columns in _HEADERLESS.items():
            if re.fullmatch(pattern, kinds):
                return CsvLayout(delimiter, columns)
        if len(row) in (9, 11) and _AUTOML_SPLIT.fullmatch(row[0]) and is_image(row[1]):
            return CsvLayout(delimiter, _AUTOML, normalised=True)
    return None


def _kind(field: str) -> str:
    if re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", field, re.IGNORECASE):
        return "n"
    return "i" if is_image(field) else "t" if field else "-"


def _by_headings(delimiter: str, row: list[str]) -> CsvLayout | None:
    headings = list(map(heading, row))
    if "x3" in headings:  # x1 y1 x2 y2 is then an edge of a quadrilateral, and no box
        return None
    for box, box_format in _BOXES.items():
        columns = [""] * len(row)
        for column in (*box, *_BESIDE_THE_BOX):
            places = (headings.index(name) for name in _HEADINGS[column] if name in headings)
            if (place := next((n for n in places if not columns[n]), None)) is not None:
                columns[place] = column
        if {"image", *box} <= set(columns):
            return CsvLayout(delimiter, tuple(columns), box, box_format, row)
    return None


def recognises(source: Source) -> bool:
    if source.path.lower().endswith((".csv", ".tsv")):
        return True
    layout = find_layout(source.tree.head(source.path))
    return bool(layout and layout.header)


def find(source: Source) -> list[str]:
    return files_fitting(source, r".+\.[ct]sv", fits)


def fits(head: str) -> bool:
    return find_layout(head) is not None


def read(source: Source, files: list[str]) -> list[Subset]:
    groups: dict[str, tuple[str, dict[str, _ImageRows]]] = {}
    for file, _ in source.with_splits(files):
        for split, images in _images(source, file).items():
            groups[f"{file}/{split}"] = file, images
    labels = frozenset(name for _, images in groups.values() for name in _labels(images.values()))
    is_numbered = all(map(_NUMBER.fullmatch, labels))
    names = find_names(source, map(posixpath.dirname, files))
    subsets = []
    for key, split in source.with_splits(groups):
        file, images = groups.pop(key)
        bases = image_folders(source, file, split_named(source.show(key)) or "")
        paths = with_suffixes(source, images, bases)
        entries = [
            (image.rows[0][0], path, image._replace(is_numbered=is_numbered, classes=labels))
            for path, image in zip(paths, images.values(), strict=True)
        ]
        found = source.annotated_entries(file, entries, bases)
        subsets.append(
            Subset(split=split, entries=found, names=names, named_in_labels=not is_numbered)
        )
    if "test" not in source.splits:
        for file, images in groups.values():
            message = f"the test split is not used: {counted(len(images), 'image')}"
            source.report("unused-images", message, file)
    return subsets


def _layout(source: Source, file: str, text: str) -> CsvLayout:
    """Identifies a file's columns, and reports whatever their headings leave open."""
    place = source.tree.locate(file)
    if not (layout := find_layout(text)):
        raise PrepError(
            f"{place} does not have the columns filename, class, xmin, ymin, xmax and ymax.",
            "Name them so in its first row.",
        )
    if layout.header is None and not layout.normalised:
        message = (
            f"it has no header, and its columns are read as {', '.join(layout.columns)}"
            "; --box-format says if the four are not corners"
        )
        if not source.options.box_format:
            source.report("box-format", message, file)
        return layout._replace(box_format=source.options.box_format or "xyxy")
    if not (box_format := layout.box_format or source.options.box_format):
        raise PrepError(
            f"{place} gives each box as {', '.join(layout.box)}, which may start from its corner "
            "or from its centre.",
            "Give --box-format xywh, xyxy or cxcywh, and look at `prep preview`.",
        )
    if "class" not in layout.columns:
        message = f"no column is named `class`, so every box is of the class {ONLY_CLASS!r}"
        source.report("class-names", message, file)
    return layout._replace(box_format=box_format)


def _images(source: Source, file: str) -> dict[str, dict[str, "_ImageRows"]]:
    """Groups the rows by their `split` column, if there is one, and then by image."""
    text = source.tree.text(file, MAX_ANNOTATION_BYTES)
    layout, place = _layout(source, file, text), source.tree.locate(file)
    rows = list(table_rows(text, layout.delimiter, place, layout.header))
    _require_whole_rows(layout, rows, place)
    if layout.header is None:
        _require_class_last(layout, rows, place)
        if not source.options.box_format:
            _require_corners(layout, rows, place)
    layout = _with_class_names(layout, rows)
    if layout.unread:
        source.report("unread-column", f"not read: {', '.join(map(quoted, layout.unread))}", file)
    normalised = layout.normalised or are_fractions(_coordinates(layout, rows))
    if normalised and not layout.normalised:
        source.report("box-format", "the boxes are read as fractions of their images' sides", file)
    splits: dict[str, dict[str, _ImageRows]] = defaultdict(dict)
    unknown_splits: dict[str, int] = {}
    image = None
    for line, fields in rows:
        values = _values(layout, fields)
        if name := values["image"]:
            if not (split := split_named(values["split"]) or "") and values["split"]:
                unknown_splits.setdefault(values["split"], line)
            images = splits[split]
            image = images.setdefault(name, _ImageRows(file, layout, [], normalised))
            image.rows.append((line, fields))
        elif image and _has_box(layout, values):  # it may be of the image above, or of another
            image.rows.append((line, fields))
        else:
            source.report("label-without-image", "the row names no image", file, line)
    for value, line in unknown_splits.items():
        message = f"the split {quoted(value)} is not train, val or test, and is taken as none"
        source.report("unread-column", message, file, line)
    return splits


def _require_whole_rows(layout: CsvLayout, rows: list[Row], place: str) -> None:
    """Refuses a file in which a stray quote has made one cell of several rows."""
    for line, fields in rows:
        for column, cell in zip(layout.columns, fields, strict=False):
            holds_row = cell.count(layout.delimiter) >= len(layout.columns) - 1
            if ("\n" in cell or "\r" in cell) and (column not in ("", "bbox") or holds_row):
                raise PrepError(
                    f"A quote on line {line - len(cell.splitlines()) + 1} of {place} is not closed "
                    f"on that line, so rows have become the cell {quoted(cell)}.",
                    "Remove the stray quote.",
                )


def _require_corners(layout: CsvLayout, rows: list[Row], place: str) -> None:
    """Refuses a file with no header in which many boxes would end before they start."""
    values = list(_coordinates(layout, rows))
    boxes = [values[start : start + 4] for start in range(0, len(values), 4)]
    if sum(x2 < x1 or y2 < y1 for x1, y1, x2, y2 in boxes) > _MAX_SWAPPED * len(boxes):
        raise PrepError(
            f"{place} has no header, and its four numbers do not look like two corners.",
            "Give --box-format xywh, xyxy or cxcywh, and look at `prep preview`.",
        )


def _with_class_names(layout: CsvLayout, rows: list[Row]) -> CsvLayout:
    """Moves the class to a column that names each id, where the chosen column holds only ids."""
    ids = [_values(layout, fields)["class"] for _, fields in rows]
    if not all(map(_NUMBER.fullmatch, filter(None, ids))):
        return layout
    for place, name in enumerate(layout.header or ()):
        if not layout.columns[place] and heading(name) in _HEADINGS["class"]:
            cells = ("".join(fields[place : place + 1]) for _, fields in rows)
            pairs = {(id_, cell) for id_, cell in zip(ids, cells, strict=True) if id_}
            if len(pairs) == len(dict(pairs)) and all(is_named(cell) for _, cell in pairs):
                columns = ["" if column == "class" else column for column in layout.columns]
                columns[place] = "class"
                return layout._replace(columns=tuple(columns))
    return layout


def _require_class_last(layout: CsvLayout, rows: list[Row], place: str) -> None:
    """Refuses a file with no header whose five numbers seem to start with the class."""
    firsts, classes = ({_values(layout, row)[key] for _, row in rows} for key in ("x1", "class"))
    are_numbers = all(re.fullmatch(r"[\d.]*", label) for label in classes)
    if layout.columns[-1] == "class" and are_numbers and len(classes) > len(firsts):
        raise PrepError(
            f"{place} has no header, and the last of its five numbers does not look like a class.",
            "Name its columns in a first row, such as filename,class,xmin,ymin,xmax,ymax.",
        )


def _values(layout: CsvLayout, fields: list[str]) -> dict[str, str]:
    return defaultdict(str, zip(layout.columns, fields, strict=False))


def _labels(images: Iterable["_ImageRows"]) -> Iterator[str]:
    for image in images:
        if "class" in image.layout.columns:
            rows = (_values(image.layout, row) for _, row in image.rows)
            yield from (
                row["class"] for row in rows if row["class"] and _has_box(image.layout, row)
            )
        else:
            yield ONLY_CLASS


def _has_box(layout: CsvLayout, values: dict[str, str]) -> bool:
    return not all(_NO_VALUE.fullmatch(values[column].strip("[]")) for column in layout.box)


def _coordinates(layout: CsvLayout, rows: list[Row]) -> Iterator[float]:
    for _, fields in rows:
        with contextlib.suppress(LabelError):
            yield from _box_numbers(layout, _values(layout, fields))


def _box_numbers(layout: CsvLayout, values: dict[str, str]) -> list[float]:
    texts = [values[column] for column in layout.box]
    if len(texts) == 1 and len(texts := re.findall(r"[^\s,()\[\]]+", texts[0])) != 4:
        raise LabelError("malformed-label", f"the bbox {quoted(texts)} is not four numbers")
    return cell_numbers(texts, layout.delimiter)


class _ImageRows(NamedTuple):
    file: str
    layout: CsvLayout
    rows: list[Row]
    normalised: bool
    is_numbered: bool = False  # all the source's classes are numbers
    classes: frozenset[str] = frozenset()  # those that have a box somewhere in the source

    def parse(self, schema: LabelSchema) -> Annotation:
        columns = self.layout.columns
        annotation = Annotation(self.file, normalised=self.normalised)
        for line, fields in self.rows:
            values = _values(self.layout, fields)
            with annotation.reading(line):
                if any(fields[len(columns) :]):
                    message = f"the row has {len(fields)} fields, and not {len(columns)}"
                    raise LabelError("malformed-label", message)
                size = None if self.normalised else stated_size(values["width"], values["height"])
                # A background's row has no box, and may have a word such as "No finding".
                if _has_box(self.layout, values) or values["class"] in self.classes:
                    annotation.objects.append(raw := self._object(values, line, schema))
                    x1, y1, x2, y2 = raw.box
                    if (x1 or y1) and size == stated_size(x2 - x1, y2 - y1):  # the box's own size
                        continue
                annotation.size = annotation.size or size
        return annotation

    def _object(self, values: dict[str, str], line: int, schema: LabelSchema) -> RawObject:
        label = class_name(values["class"]) if "class" in self.layout.columns else ONLY_CLASS
        if not label:
            raise LabelError("malformed-label", "the row has no class")
        if not values["image"]:
            message = "the row names no image; if cells were merged, write the name in each row"
            raise LabelError("malformed-label", message)
        if not _NO_ANGLE.fullmatch(values["angle"]):
            message = "its angle may turn its box; give four corners as DOTA does, or remove it"
            raise LabelError("malformed-label", message)
        return RawObject(
            schema.class_number(label) if self.is_numbered else label,
            box_corners(_box_numbers(self.layout, values), self.layout.box_format or "xyxy"),
            line,
            ignore=values["ignore"].lower() in _TRUE,
        ).marked(difficult=values["difficult"].lower() in _TRUE)
