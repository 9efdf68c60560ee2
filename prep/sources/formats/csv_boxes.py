"""CSV with a row for each box, as Roboflow, TensorFlow's tutorials and Keras RetinaNet have it."""

import itertools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from prep.errors import PrepError
from prep.sources.annotations import (
    Annotation,
    LabelSchema,
    RawObject,
    Subset,
    finite_numbers,
    stated_size,
)
from prep.sources.discover.names import find_names
from prep.sources.discover.source import Source
from prep.sources.formats.annotation_files import files_fitting, image_folders
from prep.sources.formats.tables import Row, first_rows, heading, table_rows
from prep.sources.limits import MAX_ANNOTATION_BYTES
from prep.sources.paths import is_image, split_named
from prep.sources.problems import LabelError, counted, quoted
from prep.sources.text import class_name

TITLE = "CSV"

# Each column's headings, best first.
_HEADINGS = {
    "image": ("filename", "imagepath", "filepath", "imagename", "image", "file", "path", "imageid"),
    "class": ("class", "classname", "label", "labelname", "category", "name", "classid"),
    "x1": ("xmin", "x1", "left"),
    "y1": ("ymin", "y1", "top"),
    "x2": ("xmax", "x2", "right"),
    "y2": ("ymax", "y2", "bottom"),
    "width": ("imagewidth", "width"),
    "height": ("imageheight", "height"),
    "split": ("split", "set", "subset"),
}
_CORNERS = ("x1", "y1", "x2", "y2")
_RETINANET = ("image", *_CORNERS, "class")
_AUTOML = ("split", "image", "class", "x1", "y1", "", "", "x2", "y2", "", "")  # in fractions
_AUTOML_SPLIT = re.compile("train(ing)?|validat(e|ion)|test|unassigned", re.IGNORECASE)
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")


class _Layout(NamedTuple):
    delimiter: str
    columns: tuple[str, ...]  # keys of `_HEADINGS`; "" for a column that is not read
    header: list[str] | None = None


def recognises(source: Source) -> bool:
    return source.path.lower().endswith((".csv", ".tsv"))


def find(source: Source) -> list[str]:
    return files_fitting(source, r".+\.[ct]sv", fits)


def fits(head: str) -> bool:
    return _layout(head) is not None


def read(source: Source, files: list[str]) -> list[Subset]:
    groups: dict[str, tuple[str, dict[str, _ImageRows]]] = {}
    by_name = source.by_split({file: file for file in files})
    for file in itertools.chain(*by_name.values()):
        for split, images in _images(source, file).items():
            groups[f"{file}/{split}"] = file, images
    labels = {
        label
        for _, images in groups.values()
        for image in images.values()
        for label in image.labels()
    }
    is_numbered = all(re.fullmatch(r"[0-9]+(\.0*)?", label) for label in labels)
    names = find_names(source, map(posixpath.dirname, files))
    subsets = []
    for split, chosen in source.by_split({key: key for key in groups}).items():
        for key in chosen:
            file, images = groups.pop(key)
            entries = [
                (image.rows[0][0], name, image._replace(is_numbered=is_numbered))
                for name, image in images.items()
            ]
            bases = image_folders(source, file, split_named(source.show(key)) or "")
            found = source.annotated_entries(file, entries, bases)
            subsets.append(
                Subset(split=split, entries=found, names=names, named_in_labels=not is_numbered)
            )
    for file, images in groups.values():
        message = f"the test split is not used: {counted(len(images), 'image')}"
        source.report("unused-images", message, file)
    return subsets


def _layout(head: str) -> _Layout | None:
    """The columns, by a header in the first rows, or else by the fields of the first box."""
    for delimiter, row in first_rows(head):
        if columns := _named_columns(row):
            return _Layout(delimiter, columns, row)
        if len(row) == 6 and is_image(row[0]) and all(map(_is_number, row[1:5])):
            return _Layout(delimiter, _RETINANET)
        if len(row) in (9, 11) and _AUTOML_SPLIT.fullmatch(row[0]) and is_image(row[1]):
            return _Layout(delimiter, _AUTOML)
    return None


def _is_number(field: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.,]+", field))


def _named_columns(row: list[str]) -> tuple[str, ...] | None:
    headings = list(map(heading, row))
    columns = [""] * len(row)
    for column, spellings in _HEADINGS.items():
        if found := next(filter(headings.__contains__, spellings), None):
            columns[headings.index(found)] = column
    # With a third corner, x1 y1 x2 y2 is an edge of a quadrilateral, and no box.
    return tuple(columns) if set(_RETINANET) <= set(columns) and "x3" not in headings else None


def _images(source: Source, file: str) -> dict[str, dict[str, "_ImageRows"]]:
    """Each image's rows, by the split that they name; "" where they name none."""
    place, text = source.tree.locate(file), source.tree.text(file, MAX_ANNOTATION_BYTES)
    if not (layout := _layout(text)):
        raise PrepError(
            f"{place} does not have the columns filename, class, xmin, ymin, xmax and ymax.",
            "Name them so in its first row.",
        )
    splits: dict[str, dict[str, _ImageRows]] = defaultdict(dict)
    for line, fields in table_rows(text, layout.delimiter, place, layout.header):
        values = dict(zip(layout.columns, fields, strict=False))
        if name := values.get("image"):
            images = splits[split_named(values.get("split", "")) or ""]
            images.setdefault(name, _ImageRows(file, layout, [])).rows.append((line, fields))
        else:
            source.report("label-without-image", "the row names no image", file, line)
    return splits


class _ImageRows(NamedTuple):
    file: str
    layout: _Layout
    rows: list[Row]
    is_numbered: bool = False  # all the source's classes are numbers

    def labels(self) -> Iterator[str]:
        column = self.layout.columns.index("class")
        return filter(None, (fields[column] for _, fields in self.rows if len(fields) > column))

    def parse(self, schema: LabelSchema) -> Annotation:
        columns = self.layout.columns
        annotation = Annotation(self.file, normalised=columns == _AUTOML)
        for line, fields in self.rows:
            values = defaultdict(str, zip(columns, fields, strict=False))
            try:
                if any(fields[len(columns) :]):
                    message = f"the row has {len(fields)} fields, and not {len(columns)}"
                    raise LabelError("malformed-label", message)
                annotation.size = annotation.size or stated_size(values["width"], values["height"])
                if any(values[column] for column in ("class", *_CORNERS)):  # or a background
                    annotation.objects.append(self._object(values, line, schema))
            except LabelError as error:
                annotation.report(error.cause, error.message, line)
        return annotation

    def _object(self, values: dict[str, str], line: int, schema: LabelSchema) -> RawObject:
        if not (label := class_name(values["class"])):
            raise LabelError("malformed-label", "the row has no class")
        corners = [values[corner] for corner in _CORNERS]
        if self.layout.delimiter != ";" and (
            text := next(filter(_THOUSANDS.fullmatch, corners), "")
        ):
            message = f"the comma in {quoted(text)} may mark thousands or decimals"
            raise LabelError("malformed-label", message)
        box = finite_numbers([corner.replace(",", ".") for corner in corners])
        return RawObject(schema.class_number(label) if self.is_numbered else label, box, line)
