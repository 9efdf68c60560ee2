"""Explains a folder of images for which no label was found, by the files that it does hold."""

import posixpath
import re

from prep.causes import LEFT_OUT
from prep.errors import PrepError
from prep.sources.annotations import LabelSchema
from prep.sources.discover.source import Source
from prep.sources.formats import coco
from prep.sources.formats.yolo.rows import other_format, parse_rows
from prep.sources.paths import child, split_named, stem_of
from prep.sources.text import numbered_lines

_ANY = LabelSchema.of(None)
_LABEL_WORD = re.compile(r"label|annot|instances|region|truth|(?<![a-z])gt(?![a-z])", re.IGNORECASE)
_MOST_TRIED = 20


class NoLabelsError(PrepError):
    """No image has a YOLO label file. Another format's reader may find the labels."""


def no_labels_error(source: Source, image: str) -> NoLabelsError:
    folder, name = posixpath.split(image)
    tried = [child(place, f"{stem_of(name)}.txt") for place in source.label_places[folder]]
    return NoLabelsError(
        f"No labels were found for any image: those of {source.tree.locate(image)} "
        f"were looked for at {' and '.join(map(source.tree.locate, tried))}.",
        _advice(source, name),
    )


def _advice(source: Source, image_name: str) -> str:
    """What to do, judged by the contents of the files that are named like labels."""
    is_namesake = re.compile(rf"{re.escape(stem_of(image_name))}(\.\w+)?\.\w+", re.I).fullmatch
    files = [
        child(folder, name)
        for folder, listing in source.tree.walk(source.home, lenient=True)
        for name in listing.files
        if name.lower().endswith((".txt", ".xml", ".json", ".csv"))
        and (is_namesake(name) or _LABEL_WORD.search(name) or split_named(name))
    ][:_MOST_TRIED]
    unknown, empty = [], []
    for file in files:
        path, head = source.show(file), source.tree.head(file)
        rows = [row for _, row in numbered_lines(head[:4096])]
        if is_namesake(posixpath.basename(file)) and _holds_rows(head, file):
            return f"{path} holds YOLO rows: move or link the label files to either place."
        if other := next(filter(None, map(other_format, rows)), None):
            return f"{path} {other}."
        if not rows and not is_namesake(posixpath.basename(file)):
            empty.append(path)
            continue
        # A line of other text before it is named once the file is parsed.
        is_object = path.lower().endswith(".json") and not head.lstrip().startswith("[")
        if is_object and coco.fits(head[head.find("{") :]):
            return f"{path} is COCO JSON: give that file as the source."
        holds_numbers = any(len(re.findall(r"[\d.]+", row)) >= 4 for row in rows)
        if not path.lower().endswith(".txt") or (holds_numbers and _LABEL_WORD.search(path)):
            unknown.append(path)
    exports = {source.show(file): file for file in source.files_like(r".+\.(jsonl?|[ct]sv|xml)")}
    suspect = next(iter(unknown or exports), "")
    if suspect in exports and not source.tree.head(exports[suspect]).strip():
        return f"{suspect} is empty: save or export it again."
    is_checked = suspect in exports and not suspect.lower().endswith(".xml")
    hint = f"If {suspect} is a damaged export, give it as the source to see what it lacks."
    if unknown:
        advice = f"prep does not read the format of {suspect}; convert it to YOLO, COCO or VOC."
        return f"{advice} {hint}" if is_checked else advice
    if is_checked:
        return f"{hint} If all the images are backgrounds, give --allow-empty."
    if empty:
        return f"{empty[0]} is empty; if it should hold the labels, save or export it again."
    return (
        "Give the annotation file, if there is one; `--help` lists the formats that are read. "
        "If all the images are backgrounds, give --allow-empty."
    )


def _holds_rows(text: str, file: str) -> bool:
    try:
        annotation = parse_rows(
            text[:4096].rpartition("\n")[0].encode() or text.encode(), file, _ANY
        )
    except PrepError:  # rows of keypoints
        return True
    return bool(annotation.objects) and all(p.action != LEFT_OUT for p in annotation.problems)
