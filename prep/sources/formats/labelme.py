"""LabelMe: a JSON file of shapes for each image, which may hold the image too."""

import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from prep.errors import PrepError
from prep.sources.annotations import ImageEntry, Subset
from prep.sources.discover.names import find_names
from prep.sources.discover.source import Source
from prep.sources.formats.common import label_files
from prep.sources.formats.common.drawing import PointName
from prep.sources.formats.common.keypoint_names import KeypointLayout, keypoint_layout
from prep.sources.formats.labelme_shapes import (
    BACKGROUND_LABEL,
    IGNORE_LABEL,
    load,
    parse_labelme,
    read_drawing,
)
from prep.sources.paths import is_image, stem_of
from prep.sources.problems import LabelError

TITLE = "LabelMe"

_HAS_POINTS = re.compile(r'"shape_type"\s*:\s*"points?"')
_FILES_SAMPLED = 64


def recognises(source: Source) -> bool:
    return source.path.lower().endswith(".json") and fits(source.tree.head(source.path))


def find(source: Source) -> list[str]:
    return label_files.folders_holding(source, ".json", fits)


def fits(head: str) -> bool:
    keys = r'"shapes"\s*:\s*\[\s*(\]|\{.*"points")|"imagePath"\s*:|"imageData"\s*:'
    return head.lstrip().startswith("{") and bool(re.search(keys, head, re.DOTALL))


def read(
    source: Source, files: list[str], splits: label_files.Splits | None = None
) -> list[Subset]:
    if source.is_file:
        raise PrepError(
            f"{source.tree.locate(source.path)} labels one image, as LabelMe's files do.",
            "Give the folder that holds them all.",
        )
    label_files.widen_to_images(source)
    jsons = [file for folder in files for file in label_files.files_ending(source, folder, ".json")]
    pairs, orphans = label_files.pair_by_name(source, jsons)
    embedded = [entry for file in orphans if (entry := _by_contents(source, file, pairs))]
    namesakes = _other_namesakes(source, pairs)
    entries = label_files.paired_entries(source, pairs, namesakes) + embedded
    if not entries:
        raise label_files.no_images_error(source, jsons[0])
    used = sorted({entry.labels for entry in entries if isinstance(entry.labels, str)})
    layout = keypoint_layout(source, files[0], _point_names(source, used))
    listed = find_names(source, files) or ()
    return [
        Subset(
            split=split,
            entries=group,
            names=tuple(n for n in listed if n not in (IGNORE_LABEL, BACKGROUND_LABEL)) or None,
            parse=functools.partial(parse_labelme, layout),
            named_in_labels=True,
            kpt_shape=layout.kpt_shape,
            flip_idx=layout.flip_idx,
        )
        for split, group in label_files.in_splits(source, entries, splits).items()
    ]


def _document(source: Source, file: str) -> dict[str, Any]:
    """Empty for a file that cannot be read, which the scan reports."""
    try:
        return {} if file in source.tree.oversized else load(source.tree.store.read(file[1:]))
    except LabelError:
        return {}


def _other_namesakes(source: Source, pairs: dict[str, str]) -> set[str]:
    """Images such as the mask a.png, beside an a.json whose `imagePath` is a.jpg."""
    claimed, others = defaultdict(list), set[str]()
    for image, file in pairs.items():
        claimed[file].append(image)
    for file, images in claimed.items():
        if len(images) > 1:
            ending = posixpath.splitext(str(_document(source, file).get("imagePath")))[1].lower()
            if ending and any(image.lower().endswith(ending) for image in images):
                others.update(image for image in images if not image.lower().endswith(ending))
    return others


def _by_contents(source: Source, file: str, pairs: dict[str, str]) -> ImageEntry | None:
    """For a file that no image is named after: its own copy of the image, or else its `imagePath`.

    The second kind is added to `pairs`.
    """
    tree = source.tree
    if not fits(tree.head(file)):
        return None
    document = _document(source, file)
    written = document.get("imagePath")
    written = written if isinstance(written, str) and is_image(written) else None
    image = written and source.resolver.file(written, source.bases(file))
    if document.get("imageData") and (not image or image in pairs):
        name = stem_of(file) + posixpath.splitext(written or "a.jpg")[1]
        return ImageEntry(name, tree.use(file), file, file, ("base64", "imageData"))
    if not image:
        source.report("label-without-image", "no image has its name or its imagePath", file)
    elif pairs.setdefault(image, file) != file:
        source.report("second-label-file", f"{source.show(pairs[image])} is read instead", file)
    return None


def _point_names(source: Source, files: list[str]) -> Iterator[PointName]:
    """The driver reads all the files only if a sample of them has points, or the user says so."""
    tree, is_asked_for = source.tree, bool(source.options.kpt_shape)
    sample = label_files.spread(files, _FILES_SAMPLED)
    if is_asked_for or any(_HAS_POINTS.search(tree.head(file)) for file in sample):
        layout = KeypointLayout({}, is_asked_for)
        for file in files:
            if file not in tree.oversized:
                yield from read_drawing(layout, tree.store.read(file[1:]), file).keypoint_names()
