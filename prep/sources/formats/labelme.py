"""LabelMe: a JSON file of shapes for each image, which may hold the image too."""

import functools
import json
import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from prep.errors import PrepError
from prep.sources.annotations import (
    Annotation,
    ImageEntry,
    LabelSchema,
    RawObject,
    Subset,
    class_name,
    finite_numbers,
    outline_extent,
    stated_size,
)
from prep.sources.discover.names import find_names
from prep.sources.discover.source import Source
from prep.sources.formats.common import label_files
from prep.sources.formats.common.drawing import (
    Drawing,
    KeypointLayout,
    Point,
    PointName,
    keypoint_layout,
)
from prep.sources.formats.common.masks import mask_outlines, png_mask
from prep.sources.formats.common.shapes import add_ignore_regions, ellipse, outlined, point_pairs
from prep.sources.paths import is_image, stem_of
from prep.sources.problems import LabelError, quoted
from prep.text import NOT_UTF8, decode_text

TITLE = "LabelMe"

_HAS_POINTS = re.compile(r'"shape_type"\s*:\s*"points?"')
_FILES_SAMPLED = 64
IGNORE_LABEL = "__ignore__"
BACKGROUND_LABEL = "_background_"

# How many points each kind of object may have. X-AnyLabeling adds those of four corners.
_POINT_COUNTS: dict[str, range | tuple[int, ...]] = {
    "polygon": range(1, 2**31),
    "rectangle": (2, 4),
    "oriented_rectangle": (4,),
    "rotation": (4,),
    "quadrilateral": (4,),
    "circle": (2,),
    "mask": (2,),
}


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
    jsons = label_files.files_with_suffix(source, files, ".json")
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
    """Loads a LabelMe file, or returns {} for an unreadable one, which the scan will report."""
    try:
        return {} if file in source.tree.oversized else load(source.tree.store.read(file[1:]))
    except LabelError:
        return {}


def _other_namesakes(source: Source, pairs: dict[str, str]) -> set[str]:
    """Finds images to skip, such as the mask a.png beside an a.json that labels a.jpg."""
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
    """Finds the image of a JSON file that matches none by name.

    Returns an entry for its embedded copy, or else adds its `imagePath` to `pairs`.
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
    """Yields the keypoints' names. All files are read only if asked, or if a sample has points."""
    tree, is_asked_for = source.tree, bool(source.options.kpt_shape)
    sample = label_files.evenly_spaced(files, _FILES_SAMPLED)
    if is_asked_for or any(_HAS_POINTS.search(tree.head(file)) for file in sample):
        layout = KeypointLayout({}, is_asked_for)
        for file in files:
            if file not in tree.oversized:
                yield from read_drawing(layout, tree.store.read(file[1:]), file).keypoint_names()


def parse_labelme(layout: KeypointLayout, data: bytes, file: str, _: LabelSchema) -> Annotation:
    annotation = read_drawing(layout, data, file).finished(layout.slots)
    regions = [raw for raw in annotation.objects if raw.category == IGNORE_LABEL]
    annotation.objects = [raw for raw in annotation.objects if raw.category != IGNORE_LABEL]
    add_ignore_regions(annotation, regions)
    return annotation


def load(data: bytes) -> dict[str, Any]:
    try:
        document = json.loads(decode_text(data))
    except UnicodeError:
        raise LabelError("unreadable-labels", f"it {NOT_UTF8}") from None
    except (ValueError, RecursionError) as error:
        raise LabelError("unreadable-labels", f"it is not valid JSON ({error})") from None
    if not isinstance(document, dict) or not isinstance(document.get("shapes"), list):
        raise LabelError("unreadable-labels", "it has no list of `shapes`, as LabelMe writes")
    return document


def read_drawing(layout: KeypointLayout, data: bytes, file: str) -> Drawing:
    annotation = Annotation(file)
    drawing = Drawing(annotation, layout.joins_loose)
    with annotation.reading():
        document = load(data)
        annotation.size = stated_size(document.get("imageWidth"), document.get("imageHeight"))
        flags = document.get("flags")
        for flag in filter(flags.get, flags) if isinstance(flags, dict) else ():
            annotation.pass_over(f"the image's flag {quoted(flag)}")
        for number, shape in enumerate(document["shapes"], 1):
            with annotation.reading(where=f"shape {number}: "):
                _add(drawing, shape if isinstance(shape, dict) else {})
    return drawing


def _add(drawing: Drawing, shape: dict[str, Any]) -> None:
    kind, label = str(shape.get("shape_type") or "polygon").strip().lower(), shape.get("label")
    group = None if shape.get("group_id") is None else str(shape["group_id"])
    if kind != "point" and kind not in _POINT_COUNTS:
        line_class = class_name(str(label)) if kind in ("line", "linestrip", "points") else None
        drawing.skip(f"a shape of type {quoted(kind)}", line_class, group)
        return
    if not isinstance(label, str | int) or not (label := class_name(str(label))):
        raise LabelError("malformed-label", "it has no label")
    if label == BACKGROUND_LABEL:  # LabelMe's examples paint holes with it
        drawing.annotation.pass_over(f"a shape of {BACKGROUND_LABEL}")
        return
    values = finite_numbers(point_pairs(shape.get("points")))
    if len(values) // 2 not in _POINT_COUNTS.get(kind, (1,)):
        raise LabelError("malformed-label", f"a {kind} cannot have {len(values) // 2} points")
    if kind == "point":
        visibility = 1 if shape.get("difficult") is True else 2
        drawing.points.append(Point(("", label), values[0], values[1], group, visibility))
    else:
        raw = _object(kind, label, values, shape)
        drawing.add(raw.marked(difficult=shape.get("difficult") is True), group)


def _object(kind: str, label: str, values: list[float], shape: dict[str, Any]) -> RawObject:
    if kind == "rectangle":  # drawn from any corner
        return RawObject(label, outline_extent([values]))
    if kind == "circle":
        radius = math.dist(values[:2], values[2:])
        return ellipse(label, (values[0], values[1]), (radius, radius))
    if kind == "mask":
        return outlined(label, mask_outlines(png_mask(shape.get("mask")), *map(int, values[:2])))
    return outlined(label, [values])._replace(oriented=kind in ("oriented_rectangle", "rotation"))
