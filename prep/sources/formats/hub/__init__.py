"""Hugging Face datasets: infers their splits, their class names and what a `bbox` means."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import yaml

from prep.errors import PrepError
from prep.images import UnreadableImageError, probe
from prep.locations import ImageLocation, read_image
from prep.sources.annotations import ImageEntry, Subset, class_name, is_named
from prep.sources.discover.names import find_names
from prep.sources.discover.source import Source
from prep.sources.formats.coco.objects import unread_key_problems
from prep.sources.formats.common.annotation_files import split_files
from prep.sources.formats.common.shapes import ONLY_CLASS, are_fractions
from prep.sources.formats.hub.rows import HubConventions, HubRow, bbox_corners
from prep.sources.options import BOX_FORMATS, checked_kpt_shape
from prep.sources.paths import below, child, split_named
from prep.sources.problems import LabelError
from prep.text import load_yaml

_IMAGES_SAMPLED = 100
_SLACK = 0.02  # of a side, by which a box may leave its image and still fit
_MAX_MISFITS = 0.05  # of the boxes, for a reading to fit
_SLOPPY_MISFITS = 0.2
_MIN_BOXES = 10  # fewer may fit another reading by chance
_DEV = re.compile(r"(?<![a-z])dev(?![a-z])")
_MEANINGS = {
    "xywh": "x, y, width, height",
    "xyxy": "x1, y1, x2, y2",
    "cxcywh": "centre x, centre y, width, height",
}
Field = tuple[str, ...]  # a column, and the field within it if it holds records
ClassLabels = dict[Field, tuple[str, ...]]

_MAX_DEPTH = 12
# Keys that wrap a field's type, and are no fields themselves.
_WRAPPERS = {
    *("info", "dataset_info", "features", "feature"),
    *("sequence", "list", "large_list", "struct", "dtype", "class_label"),
}


class HubTable(NamedTuple):
    """The images of one file, whose labels are `HubRow`s."""

    split: str
    file: str
    entries: list[ImageEntry]
    class_labels: ClassLabels


class _Box(NamedTuple):
    bbox: list[float]
    area: Any
    size: tuple[int, int]


def hub_splits(source: Source, paths: Iterable[str]) -> dict[str, list[str]]:
    """Sorts files or folders into train and val, which the Hub also calls `dev`."""
    return source.by_split(
        {f"{path}/val" if _is_dev(source, path) else path: path for path in paths}
    )


def hub_files(source: Source, files: list[str]) -> dict[str, list[str]]:
    """Like `hub_splits`, and passes over splits of other names, such as `unlabeled`."""
    dev = [file for file in files if _is_dev(source, file)]
    return hub_splits(source, split_files(source, [f for f in files if f not in dev]) + dev)


def _is_dev(source: Source, path: str) -> bool:
    relative = below(path, source.home).lower()
    return bool(_DEV.search(relative)) and not split_named(relative)


def hub_subsets(source: Source, tables: list[HubTable]) -> list[Subset]:
    """Returns one subset for each table, all read by the same conventions."""
    entries = [entry for table in tables for entry in table.entries]
    has_classes, has_names, points = False, False, 0
    unread: Counter[str] = Counter()
    fields: Counter[Field] = Counter()
    named_ids: set[tuple[str, str | None]] = set()
    for entry in (entry for image in entries for entry in _row(image).objects()):
        unread.update(entry["unread"])
        fields[entry["class_field"]] += 1
        named_ids.add((str(entry["category"]), entry["name"]))
        has_classes = has_classes or entry["category"] is not None
        has_names = has_names or is_named(entry["category"])
        if isinstance(entry.get("keypoints"), list):
            points = max(points, len(entry["keypoints"]) // 3)
    first = tables[0].file
    source.problems += unread_key_problems(unread, first)
    subject = f"The keypoints' shape in {source.tree.locate(first)}"
    conventions = _conventions(source, first, list(_sample(source, entries)))
    if not has_classes and any(_row(image).objects() for image in entries):
        conventions, has_names = conventions._replace(is_classless=True), True
        message = f"no object has a `category`, so every box is of the class {ONLY_CLASS!r}"
        source.report("class-names", message, first)
    field = max(fields, key=fields.__getitem__, default=("objects", "category"))
    names = next(filter(None, (table.class_labels.get(field) for table in tables)), None)
    names = names or card_class_labels(source).get(field)
    names = names or find_names(source, (posixpath.dirname(table.file) for table in tables))
    if not (names or has_names) and (names := _names_beside_ids(source, first, named_ids)):
        conventions, has_names = conventions._replace(by_name=True), True
    return [
        Subset(
            split=table.split,
            entries=[
                image._replace(labels=_row(image)._replace(conventions=conventions))
                for image in table.entries
            ],
            names=table.class_labels.get(field) or names,
            named_in_labels=has_names,
            kpt_shape=checked_kpt_shape((points, 3), subject) if points else None,
        )
        for table in tables
    ]


def _names_beside_ids(
    source: Source, file: str, pairs: set[tuple[str, str | None]]
) -> tuple[str, ...] | None:
    """Orders the names that objects have beside their class ids, if each id has exactly one."""
    by_id = {number: name for number, name in pairs if name}
    if len(by_id) == len(pairs):
        ids = sorted(by_id, key=lambda number: (len(number), number))
        return tuple(dict.fromkeys(class_name(by_id[number]) for number in ids)) or None
    if by_id:
        message = "the names beside the class ids do not agree, so classes go by their ids"
        source.report("class-names", message, file)
    return None


def _row(entry: ImageEntry) -> HubRow:
    assert isinstance(entry.labels, HubRow)
    return entry.labels


def _sample(source: Source, entries: list[ImageEntry]) -> Iterator[_Box]:
    """Yields the boxes of the first labelled images, which lie in few row groups."""
    left = _IMAGES_SAMPLED
    for image in entries:
        objects = [entry for entry in _row(image).objects() if entry.get("bbox_mode") is None]
        if objects and (size := _size(source, image)):
            for entry in objects:
                try:
                    yield _Box(list(bbox_corners(entry["bbox"], "xyxy")), entry.get("area"), size)
                except LabelError:
                    continue
            if not (left := left - 1):
                return


def _size(source: Source, image: ImageEntry) -> tuple[int, int] | None:
    if size := _row(image).size:
        return size
    try:
        info = probe(read_image(source.tree.store, ImageLocation(0, image.file[1:], image.member)))
    except UnreadableImageError:
        return None
    return info.size(info.orientation)


def _conventions(source: Source, file: str, boxes: list[_Box]) -> HubConventions:
    """Infers the box format, since many datasets differ from the Hub's documented one."""
    normalised = are_fractions(value for box in boxes for value in box.bbox)
    if source.options.box_format or not boxes:
        return HubConventions(source.options.box_format or "xywh", normalised)
    misfits = {
        kind: sum(not _fits(box, kind, normalised) for box in boxes) / len(boxes)
        for kind in BOX_FORMATS
    }
    fitting = [kind for kind in BOX_FORMATS if misfits[kind] <= _MAX_MISFITS]
    by_area = [
        kind for kind in fitting if 2 * sum(_has_its_area(b, kind) for b in boxes) > len(boxes)
    ]
    fitting = by_area or fitting
    if normalised:
        chosen = fitting[0] if len(fitting) == 1 else None
    elif "xywh" in fitting and _other_format_fits(misfits, fitting, boxes):
        chosen = None
    elif "xywh" in fitting or (not fitting and misfits["xywh"] <= _SLOPPY_MISFITS):
        chosen = "xywh"
    else:
        is_plain = "xyxy" in fitting and (bool(by_area) or misfits["xywh"] > _SLOPPY_MISFITS)
        chosen = "xyxy" if is_plain else None
    if not chosen:
        raise PrepError(
            f"{source.tree.locate(file)} does not say what the numbers of a bbox mean, as in "
            f"{boxes[0].bbox}, and its images do not settle it.",
            "Give --box-format xywh, xyxy or cxcywh, and look at `prep preview`.",
        )
    if normalised or chosen != "xywh" or "xyxy" in fitting:
        message = f"each bbox is read as {_MEANINGS[chosen]}"
        if normalised:
            message += " in fractions"
        if chosen == "xywh" and "xyxy" in fitting:
            message += "; corners would fit too, and --box-format xyxy says so"
        source.report("box-format", message, file)
    return HubConventions(chosen, normalised)


def _other_format_fits(misfits: dict[str, float], fitting: list[str], boxes: list[_Box]) -> bool:
    """Returns whether there is evidence against the documented format, although it fits."""
    # Widths that exceed x and heights that exceed y, as corners need, are rare in many boxes.
    if "xyxy" in fitting and len({tuple(box.bbox) for box in boxes}) >= _MIN_BOXES:
        return True
    return "cxcywh" in fitting and not misfits["cxcywh"] and misfits["xywh"] * len(boxes) > 1.5


def _fits(box: _Box, kind: str, normalised: bool) -> bool:
    x1, y1, x2, y2 = bbox_corners(box.bbox, kind)
    sides: Sequence[int] = (1, 1) if normalised else box.size
    return all(
        -_SLACK * side <= low < high <= (1 + _SLACK) * side
        for low, high, side in zip((x1, y1), (x2, y2), sides, strict=True)
    )


def _has_its_area(box: _Box, kind: str) -> bool:
    x1, y1, x2, y2 = bbox_corners(box.bbox, kind)
    area = (x2 - x1) * (y2 - y1)
    return isinstance(box.area, int | float) and 0.98 * area <= box.area <= 1.02 * area


def class_labels(features: Any) -> ClassLabels:
    """Collects each `ClassLabel`'s names by field. A card's first configuration wins."""
    return dict(reversed(list(_class_labels(features, (), 0))))


def card_class_labels(source: Source) -> ClassLabels:
    """Reads the `ClassLabel` names in the YAML at the top of the dataset's README.md."""
    card = source.tree.file_at(child(source.home, "README.md"))
    if not card or not (
        front := re.match(r"---\s(.*?)[\r\n]---", source.tree.head(card), re.DOTALL)
    ):
        return {}
    source.tree.use(card)
    try:
        return class_labels(load_yaml(front[1], "Its YAML", yaml.BaseLoader)[0])
    except PrepError as error:
        source.report("class-names", f"its class names are not read. {error.cause}", card)
        return {}


def _class_labels(node: Any, field: Field, depth: int) -> Iterator[tuple[Field, tuple[str, ...]]]:
    if depth > _MAX_DEPTH:
        return
    if isinstance(node, list):
        for item in node:
            yield from _class_labels(item, field, depth + 1)
    elif isinstance(node, dict):
        if isinstance(name := node.get("name"), str):  # a card names a field so, and JSON by a key
            field = (*field, name)
        names = node.get("names")
        if isinstance(names, dict):  # by their numbers, as text
            names = [names.get(str(n), n) for n in range(len(names))]
        if isinstance(names, list) and names:
            yield field, tuple(class_name(str(name)) for name in names)
        for key, value in node.items():
            yield from _class_labels(value, field if key in _WRAPPERS else (*field, key), depth + 1)
