"""DOTA: a text file for each image, of rows `x1 y1 x2 y2 x3 y3 x4 y4 class difficult`."""

import re

from prep.sources.annotations import (
    Annotation,
    LabelSchema,
    RawObject,
    Subset,
    class_name,
    decimal_numbers,
)
from prep.sources.discover.names import find_names
from prep.sources.discover.source import Source
from prep.sources.formats.common.label_files import (
    Splits,
    folders_holding,
    label_text,
    text_subsets,
)
from prep.sources.formats.common.shapes import outlined
from prep.sources.problems import LabelError, quoted
from prep.text import numbered_lines

TITLE = "DOTA"

_HEADER = re.compile(r"(imagesource|gsd|acquisition dates?) ?:", re.IGNORECASE)
_ROW = re.compile(r"([-+]?[\d.][-+\d.,e]*\s+){8}(?![-+\d.,e]*(\s|$))", re.IGNORECASE)
_OWN_FOLDER = re.compile("labeltxt|annfiles", re.IGNORECASE)
_DIFFICULT = re.compile(r"[012](\.0*)?")  # the devkit's splitter writes 2 for an object it cut


def recognises(source: Source) -> bool:
    return False


def find(source: Source) -> list[str]:
    folders = folders_holding(source, ".txt", _has_numbered_rows)
    if not source.options.format:  # such rows look like other formats'
        folders = [folder for folder in folders if _OWN_FOLDER.search(source.show(folder))]
    # The files in `meta` have the headers alone.
    named = (f for f in folders_holding(source, ".txt", fits) if not f.lower().endswith("/meta"))
    folders = sorted({*folders, *named})
    # The download has upright boxes in `hbb` folders too, and v1.5 labels beside those of v1.0.
    folders.reverse()
    return sorted(folders, key=lambda folder: "hbb" in source.show(folder).lower())


def read(source: Source, files: list[str], splits: Splits | None = None) -> list[Subset]:
    names = find_names(source, files)
    return text_subsets(source, files, parse_dota, names, splits, named_in_labels=True)


def fits(head: str) -> bool:
    rows = (text for _, text in numbered_lines(head[:2048]))
    return any(_HEADER.match(row) or _ROW.match(" ".join(_fields(row))) for row in rows)


def _has_numbered_rows(head: str) -> bool:
    return any(len(_fields(text)) in (9, 10) for _, text in numbered_lines(head[:2048]))


def parse_dota(data: bytes, file: str, schema: LabelSchema) -> Annotation:
    annotation = Annotation(file)
    for line, text in numbered_lines(label_text(data, annotation)):
        with annotation.reading(line):
            if not _HEADER.match(text):
                annotation.objects.append(_object(text, line, schema))
    return annotation


def _fields(row: str) -> list[str]:
    """Splits a row at spaces, where a comma is a decimal mark, or else at commas too."""
    words = row.split()
    if len(words) >= 9 and not any(word[-1] in ",;" for word in words[:8]):
        return words
    return row.replace('"', "").replace(";" if ";" in row else ",", " ").split()


def _object(text: str, line: int, schema: LabelSchema) -> RawObject:
    fields = _fields(text)
    flag = fields.pop() if len(fields) > 9 and _DIFFICULT.fullmatch(fields[-1]) else "0"
    if len(fields) < 9 or (len(fields) > 9 and re.fullmatch(r"[-+\d.,]+", fields[-1])):
        raise LabelError(
            "malformed-label", f"{quoted(text)} is not four corners, a class and 0 or 1"
        )
    corners = decimal_numbers(fields[:8])
    name = class_name(" ".join(fields[8:]))
    is_number = name.isdecimal() and schema.numbers and name not in schema.numbers
    raw = outlined(schema.class_number(name) if is_number else name, [corners], line)
    return raw._replace(ignore=flag[0] != "0", difficult=flag[0] == "1", oriented=True)
