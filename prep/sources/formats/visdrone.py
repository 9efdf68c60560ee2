"""VisDrone-DET: a text file for each image, of rows `left,top,width,height,score,class,...`."""

import contextlib
import re

from prep.sources.annotations import Annotation, LabelSchema, RawObject, Subset, finite_numbers
from prep.sources.discover.source import Source
from prep.sources.formats.common.label_files import (
    Splits,
    folders_holding,
    label_text,
    text_subsets,
)
from prep.sources.formats.common.shapes import add_ignore_regions
from prep.sources.formats.common.tables import cell_numbers
from prep.sources.problems import LabelError, quoted
from prep.text import numbered_lines

TITLE = "VisDrone"

# Categories 1 to 10. Category 0 is a region to ignore, and 11 is "others", which is not scored.
_NAMES = (
    *("pedestrian", "people", "bicycle", "car", "van"),
    *("truck", "tricycle", "awning-tricycle", "bus", "motor"),
)
_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")


def recognises(source: Source) -> bool:
    return False


def find(source: Source) -> list[str]:
    return folders_holding(source, ".txt", bool if source.options.format else fits)


def read(source: Source, files: list[str], splits: Splits | None = None) -> list[Subset]:
    return text_subsets(source, files, parse_visdrone, _NAMES, splits)


def fits(head: str) -> bool:
    """Returns whether a first row has a score of 0 or 1, a category, and two grades from 0 to 2."""
    for _, text in numbered_lines(head[:512]):
        with contextlib.suppress(LabelError):
            score, category, *grades = _numbers(text)[4:]
            if score in (0, 1) and category in range(12) and {*grades} <= {0, 1, 2}:
                return True
    return False


def parse_visdrone(data: bytes, file: str, schema: LabelSchema) -> Annotation:
    annotation, regions = Annotation(file), list[RawObject]()
    for line, text in numbered_lines(label_text(data, annotation)):
        with annotation.reading(line):
            if text.strip(",; \t"):
                raw = _object(text, line)
                (annotation.objects if raw.category in range(len(_NAMES)) else regions).append(raw)
    add_ignore_regions(annotation, regions)
    return annotation


def _numbers(row: str) -> list[float]:
    # Some of the published rows end in a comma.
    fields = _SEPARATOR.split(row.replace('"', "").rstrip(",; \t"))
    if len(fields) != 8:
        raise LabelError("malformed-label", f"{quoted(row)} does not have VisDrone's 8 fields")
    return cell_numbers(fields, ";") if ";" in row else finite_numbers(fields)


def _object(row: str, line: int) -> RawObject:
    left, top, width, height, score, category, _, _ = _numbers(row)
    if category not in range(12):
        raise LabelError("unknown-class", f"category {category:g} is not one of 0 to 11")
    return RawObject(int(category) - 1, (left, top, left + width, top + height), line, score == 0)
