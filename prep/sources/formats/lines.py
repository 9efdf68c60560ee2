"""One line for each image: `path x1,y1,x2,y2,class x1,y1,x2,y2,class ...`, in pixels."""

import posixpath
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from prep.sources.annotations import Annotation, LabelSchema, RawObject, Subset, finite_numbers
from prep.sources.discover.names import find_names
from prep.sources.discover.source import Source
from prep.sources.limits import MAX_ANNOTATION_BYTES
from prep.sources.paths import IMAGE_ENDINGS, child
from prep.sources.problems import LabelError, quoted
from prep.text import numbered_lines

TITLE = "lines of a path and its boxes"

# The path may hold spaces, so it is its ending that marks where the boxes begin.
_PATH_END = re.compile(rf"""\.(?:{IMAGE_ENDINGS})["']?(?=\s|$)""", re.IGNORECASE)
_FIRST_BOX = re.compile(rf"{_PATH_END.pattern}[ \t]+(-?[\d.]+ ?, ?){{4}}", re.IGNORECASE)


def recognises(source: Source) -> bool:
    return _fits(source, source.path)


def find(source: Source) -> list[str]:
    files = source.files_like(rf".*({'|'.join(source.splits)}|annot|label|data).*\.txt")
    return [file for file in files if _fits(source, file)]


def read(source: Source, files: list[str]) -> list[Subset]:
    names = find_names(source, map(posixpath.dirname, files))
    return [_subset(source, file, split, names) for file, split in source.with_splits(files)]


def _fits(source: Source, file: str) -> bool:
    return bool(_FIRST_BOX.search(source.tree.head(file)))


def _subset(source: Source, file: str, split: str, names: tuple[str, ...] | None) -> Subset:
    entries = []
    for line, text in numbered_lines(source.tree.text(file, MAX_ANNOTATION_BYTES)):
        end = max((match.end() for match in _PATH_END.finditer(text)), default=0)
        if end or text[0] != "#":
            end = end or len(text)
            entries.append((line, text[:end], _Boxes(file, line, text[end:])))
    if all(len(boxes.groups()) <= 1 for _, _, boxes in entries):
        entries = _joined(entries)
    bases = [*source.bases(file), child(source.home, "images"), *source.working_folder()]
    return Subset(split=split, entries=source.annotated_entries(file, entries, bases), names=names)


def _joined(entries: list[tuple[int, str, "_Boxes"]]) -> list[tuple[int, str, "_Boxes"]]:
    """Joins each image's lines, in a file that has a line for each box. Exact repeats stay."""
    by_image: dict[str, list[_Boxes]] = defaultdict(list)
    for _, path, boxes in entries:
        by_image[path].append(boxes)
    joined = []
    for path, (first, *others) in by_image.items():
        counts = Counter(boxes.text for boxes in (first, *others))
        joined += [(first.line, path, replace(first, text=" ".join(counts)))] * min(counts.values())
    return joined


@dataclass(frozen=True, slots=True)
class _Boxes:
    file: str
    line: int = field(compare=False)  # so that a repeated line is known as one
    text: str

    def groups(self) -> list[str]:
        return " ".join(self.text.split()).replace(" ,", ",").replace(", ", ",").split()

    def parse(self, schema: LabelSchema) -> Annotation:
        annotation = Annotation(self.file)
        for group in self.groups():
            with annotation.reading(self.line):
                annotation.objects.append(_object(group, self.line, schema))
        return annotation


def _object(group: str, line: int, schema: LabelSchema) -> RawObject:
    *corners, name = group.rstrip(",;").split(",")
    if len(corners) != 4:
        raise LabelError("malformed-label", f"{quoted(group)} is not x1,y1,x2,y2,class")
    return RawObject(schema.class_number(name), finite_numbers(corners), line)
