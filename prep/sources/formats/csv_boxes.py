"""CSV with a row for each box, as Roboflow, TensorFlow's tutorials and Keras RetinaNet have it."""

import contextlib
import itertools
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
    stated_size,
)
from prep.sources.discover.names import find_names
from prep.sources.discover.source import Source
from prep.sources.formats.common.annotation_files import files_fitting, image_folders, with_endings
from prep.sources.formats.common.shapes import ONLY_CLASS, are_fractions, box_corners
from prep.sources.formats.common.tables import Row, cell_numbers, table_rows
from prep.sources.formats.csv_columns import Layout, find_layout
from prep.sources.limits import MAX_ANNOTATION_BYTES
from prep.sources.paths import split_named
from prep.sources.problems import LabelError, quoted
from prep.sources.text import class_name
from prep.units import counted

TITLE = "CSV"


def recognises(source: Source) -> bool:
    return source.path.lower().endswith((".csv", ".tsv"))


def find(source: Source) -> list[str]:
    return files_fitting(source, r".+\.[ct]sv", fits)


def fits(head: str) -> bool:
    return find_layout(head) is not None


def read(source: Source, files: list[str]) -> list[Subset]:
    groups: dict[str, tuple[str, dict[str, _ImageRows]]] = {}
    by_name = source.by_split({file: file for file in files})
    for file in itertools.chain(*by_name.values()):
        for split, images in _images(source, file).items():
            groups[f"{file}/{split}"] = file, images
    labels = {label for _, images in groups.values() for label in _labels(images.values())}
    is_numbered = all(re.fullmatch(r"[0-9]+(\.0*)?", label) for label in labels)
    names = find_names(source, map(posixpath.dirname, files))
    subsets = []
    for split, chosen in source.by_split({key: key for key in groups}).items():
        for key in chosen:
            file, images = groups.pop(key)
            bases = image_folders(source, file, split_named(source.show(key)) or "")
            entries = [
                (image.rows[0][0], name, image._replace(is_numbered=is_numbered))
                for name, image in zip(
                    with_endings(source, images, bases), images.values(), strict=True
                )
            ]
            found = source.annotated_entries(file, entries, bases)
            subsets.append(
                Subset(split=split, entries=found, names=names, named_in_labels=not is_numbered)
            )
    for file, images in groups.values():
        message = f"the test split is not used: {counted(len(images), 'image')}"
        source.report("unused-images", message, file)
    return subsets


def _layout(source: Source, file: str, text: str) -> Layout:
    """The file's columns, with a note on whatever their headings leave open."""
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
    if layout.unread:
        source.report("unread-column", f"not read: {', '.join(map(quoted, layout.unread))}", file)
    if "class" not in layout.columns:
        message = f"no column is named `class`, so every box is of the class {ONLY_CLASS!r}"
        source.report("class-names", message, file)
    return layout._replace(box_format=box_format)


def _images(source: Source, file: str) -> dict[str, dict[str, "_ImageRows"]]:
    """Each image's rows, by the split that they name; "" where they name none."""
    text = source.tree.text(file, MAX_ANNOTATION_BYTES)
    layout = _layout(source, file, text)
    rows = list(table_rows(text, layout.delimiter, source.tree.locate(file), layout.header))
    if layout.header is None:
        _require_class_last(layout, rows, source.tree.locate(file))
    normalised = layout.normalised or are_fractions(_coordinates(layout, rows))
    if normalised and not layout.normalised:
        source.report("box-format", "the boxes are read as fractions of their images' sides", file)
    splits: dict[str, dict[str, _ImageRows]] = defaultdict(dict)
    strangers: dict[str, int] = {}
    for line, fields in rows:
        values = _values(layout, fields)
        if name := values["image"]:
            if not (split := split_named(values["split"]) or "") and values["split"]:
                strangers.setdefault(values["split"], line)
            images = splits[split]
            image = images.setdefault(name, _ImageRows(file, layout, [], normalised))
            image.rows.append((line, fields))
        else:
            source.report("label-without-image", "the row names no image", file, line)
    for value, line in strangers.items():
        message = f"the split {quoted(value)} is not train, val or test, and is taken as none"
        source.report("unread-column", message, file, line)
    return splits


def _require_class_last(layout: Layout, rows: list[Row], place: str) -> None:
    """Five numbers may as well start with the class, which has fewer values than a coordinate."""
    firsts, classes = ({_values(layout, row)[key] for _, row in rows} for key in ("x1", "class"))
    are_numbers = all(re.fullmatch(r"[\d.]*", label) for label in classes)
    if layout.columns[-1] == "class" and are_numbers and len(classes) > len(firsts):
        raise PrepError(
            f"{place} has no header, and the last of its five numbers does not look like a class.",
            "Name its columns in a first row, such as filename,class,xmin,ymin,xmax,ymax.",
        )


def _values(layout: Layout, fields: list[str]) -> dict[str, str]:
    return defaultdict(str, zip(layout.columns, fields, strict=False))


def _labels(images: Iterable["_ImageRows"]) -> Iterator[str]:
    for image in images:
        if "class" in image.layout.columns:
            yield from filter(None, (_values(image.layout, row)["class"] for _, row in image.rows))
        else:
            yield ONLY_CLASS


def _coordinates(layout: Layout, rows: list[Row]) -> Iterator[float]:
    for _, fields in rows:
        with contextlib.suppress(LabelError):
            yield from _box_numbers(layout, _values(layout, fields))


def _box_numbers(layout: Layout, values: dict[str, str]) -> list[float]:
    texts = [values[column] for column in layout.box]
    if len(texts) == 1 and len(texts := re.findall(r"[^\s,()\[\]]+", texts[0])) != 4:
        raise LabelError("malformed-label", f"the bbox {quoted(texts)} is not four numbers")
    return cell_numbers(texts, layout.delimiter)


class _ImageRows(NamedTuple):
    file: str
    layout: Layout
    rows: list[Row]
    normalised: bool
    is_numbered: bool = False  # all the source's classes are numbers

    def parse(self, schema: LabelSchema) -> Annotation:
        columns = self.layout.columns
        annotation = Annotation(self.file, normalised=self.normalised)
        for line, fields in self.rows:
            values = _values(self.layout, fields)
            try:
                if any(fields[len(columns) :]):
                    message = f"the row has {len(fields)} fields, and not {len(columns)}"
                    raise LabelError("malformed-label", message)
                size = None if self.normalised else stated_size(values["width"], values["height"])
                if any(values[column] for column in ("class", *self.layout.box)):  # or a background
                    annotation.objects.append(raw := self._object(values, line, schema))
                    x1, y1, x2, y2 = raw.box
                    if (x1 or y1) and size == stated_size(x2 - x1, y2 - y1):  # the box's own size
                        continue
                annotation.size = annotation.size or size
            except LabelError as error:
                annotation.report(error.cause, error.message, line)
        return annotation

    def _object(self, values: dict[str, str], line: int, schema: LabelSchema) -> RawObject:
        label = class_name(values["class"]) if "class" in self.layout.columns else ONLY_CLASS
        if not label:
            raise LabelError("malformed-label", "the row has no class")
        return RawObject(
            schema.class_number(label) if self.is_numbered else label,
            box_corners(_box_numbers(self.layout, values), self.layout.box_format or "xyxy"),
            line,
            ignore=values["ignore"].lower() in ("1", "1.0", "true"),
        )
