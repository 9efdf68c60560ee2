"""RetinaFace's `label.txt`: a line `# path` for each image, then one line for each face."""

import posixpath
import re
from typing import NamedTuple

from prep.sources.annotations import Annotation, LabelSchema, RawObject, Subset, finite_numbers
from prep.sources.discover.source import Source
from prep.sources.limits import MAX_ANNOTATION_BYTES
from prep.sources.paths import IMAGE_ENDINGS, child, is_image
from prep.sources.problems import LabelError
from prep.text import numbered_lines

TITLE = "RetinaFace"
FLIP_IDX = (1, 0, 2, 4, 3)  # of the eyes, the nose and the corners of the mouth

_OPENING = re.compile(
    rf"#[^\r\n]{{1,999}}\.({IMAGE_ENDINGS})\s+-?[\d.]+([ \t]+-?[\d.]+){{3}}", re.I
)
_VISIBILITY = {0: 2, 1: 1}  # from its flags to COCO's; any other means missing


def recognises(source: Source) -> bool:
    return _fits(source, source.path)


def find(source: Source) -> list[str]:
    return [file for file in source.files_like(r".*labels?\.txt") if _fits(source, file)]


def read(source: Source, files: list[str]) -> list[Subset]:
    return [_subset(source, file, split) for file, split in source.with_splits(files)]


def _fits(source: Source, file: str) -> bool:
    return bool(_OPENING.search(source.tree.head(file)[:8192]))


def _subset(source: Source, file: str, split: str) -> Subset:
    entries: list[tuple[int, str, _Faces]] = []
    for line, text in numbered_lines(source.tree.text(file, MAX_ANNOTATION_BYTES)):
        if text[0] == "#":
            if is_image(text):
                entries.append((line, text[1:].strip(), _Faces(file, [])))
        elif entries:
            entries[-1][2].lines.append((line, text))
        else:
            source.report("label-without-image", "no `# path` line comes before it", file, line)
    bases = [child(posixpath.dirname(file), "images"), *source.bases(file)]
    return Subset(
        split=split,
        entries=source.annotated_entries(file, entries, bases),
        names=("face",),
        kpt_shape=(5, 3),
        flip_idx=FLIP_IDX,
    )


class _Faces(NamedTuple):
    file: str
    lines: list[tuple[int, str]]

    def parse(self, schema: LabelSchema) -> Annotation:
        annotation = Annotation(self.file)
        for line, text in self.lines:
            with annotation.reading(line):
                annotation.objects.append(_face(finite_numbers(text.split()), line))
        return annotation


def _face(values: list[float], line: int) -> RawObject:
    if len(values) not in (4, 5, 19, 20):
        raise LabelError(
            "malformed-label",
            f"the line has {len(values)} fields; a face has 4, or 20 with landmarks and a score",
        )
    left, top, width, height = values[:4]
    keypoints: list[float] = []
    for start in range(4, len(values) - 2, 3):
        x, y, flag = values[start : start + 3]
        keypoints += [x, y, _VISIBILITY.get(round(flag), 0) if min(x, y) >= 0 else 0]
    return RawObject(0, (left, top, left + width, top + height), line, keypoints=keypoints)
