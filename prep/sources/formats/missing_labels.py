"""Explains a folder of images for which no label was found, by the files that it does hold."""

import posixpath
import re

from prep.causes import LEFT_OUT
from prep.errors import PrepError
from prep.sources.annotations import LabelSchema
from prep.sources.discover.source import Source
from prep.sources.formats import coco, voc
from prep.sources.formats.yolo_rows import is_kitti, parse_rows
from prep.sources.paths import child, stem_of

_CONVERT = "convert it to YOLO, COCO or VOC."
_ANY = LabelSchema.of(None)


def no_labels_error(source: Source, image: str) -> PrepError:
    folder, name = posixpath.split(image)
    tried = [child(place, f"{stem_of(name)}.txt") for place in source.label_places[folder]]
    return PrepError(
        f"No labels were found for any image: those of {source.tree.locate(image)} "
        f"were looked for at {' and '.join(map(source.tree.locate, tried))}.",
        _advice(source, name),
    )


def _advice(source: Source, image_name: str) -> str:
    """What to do, judged by the contents of the files that are named like labels."""
    stem = re.escape(stem_of(image_name))
    pattern = rf"{stem}(\.\w+)?\.(txt|xml|json)|(.*annot|instances).*\.(csv|xml|json)"
    fits = re.compile(pattern, re.IGNORECASE).fullmatch
    files = [
        child(folder, name)
        for folder, listing in source.tree.walk(source.home, lenient=True)
        for name in filter(fits, listing.files)
    ][:20]
    for file in files:
        path, head = source.show(file), source.tree.head(file)
        if kind := "voc" if voc.fits(head) else "coco" if coco.fits(head) else None:
            return f"To read {path} and its like, give the folder with --format {kind}."
        if is_kitti(head.partition("\n")[0].split()):
            return f"{path} is in KITTI's format, which prep does not read; {_CONVERT}"
        if _holds_rows(head, file):
            return f"{path} holds YOLO rows: move or link the label files to either place."
    for path in map(source.show, files):
        if not path.lower().endswith(".txt") or re.search("label|annot", path, re.IGNORECASE):
            return f"prep does not read the format of {path}; {_CONVERT}"
    return (
        "Put the label files there, or give --src the dataset's annotation file. "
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
