"""VisDrone-DET: a text file for each image, of rows `left,top,width,height,score,class,...`."""

import re

from prep.sources.annotations import Annotation, LabelSchema, RawObject, Subset, finite_numbers
from prep.sources.discover.source import Source
from prep.sources.formats.label_files import folders_holding, label_text, text_subsets
from prep.sources.formats.shapes import add_ignore_regions
from prep.sources.problems import LabelError, quoted
from prep.sources.text import numbered_lines

TITLE = "VisDrone"

# Categories 1 to 10. Category 0 is a region to ignore, and 11 is "others", which is not scored.
_NAMES = (
    *("pedestrian", "people", "bicycle", "car", "van"),
    *("truck", "tricycle", "awning-tricycle", "bus", "motor"),
)
_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")
_ROW = re.compile(r"(-?\d+(\.\d*)?,){4}[01],(\d|1[01]),[012],[012],?")


def recognises(source: Source) -> bool:
    return False


def find(source: Source) -> list[str]:
    return folders_holding(source, ".txt", bool if source.options.format else fits)


def read(source: Source, files: list[str]) -> list[Subset]:
    return text_subsets(source, files, parse_visdrone, _NAMES)


def fits(head: str) -> bool:
    return any(_ROW.fullmatch(text.replace(" ", "")) for _, text in numbered_lines(head[:512]))


def parse_visdrone(data: bytes, file: str, schema: LabelSchema) -> Annotation:
    annotation, regions = Annotation(file), list[RawObject]()
    for line, text in numbered_lines(label_text(data, annotation)):
        try:
            if row := text.rstrip(",; \t"):  # some of the published rows end in a comma
                raw = _object(row, line)
                (annotation.objects if raw.category in range(len(_NAMES)) else regions).append(raw)
        except LabelError as error:
            annotation.report(error.cause, error.message, line)
    add_ignore_regions(annotation, regions)
    return annotation


def _object(row: str, line: int) -> RawObject:
    fields = _SEPARATOR.split(row)
    if len(fields) != 8:
        raise LabelError("malformed-label", f"{quoted(row)} does not have VisDrone's 8 fields")
    left, top, width, height, score, category, _, _ = finite_numbers(fields)
    if category not in range(12):
        raise LabelError("unknown-class", f"category {fields[5]} is not one of 0 to 11")
    return RawObject(int(category) - 1, (left, top, left + width, top + height), line, score == 0)
