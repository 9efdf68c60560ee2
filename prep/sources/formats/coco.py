"""COCO JSON: instances and keypoints."""

import gc
import json
import posixpath
import re
from collections import Counter
from typing import Any

from prep.errors import PrepError
from prep.sources.annotations import Subset, stated_size
from prep.sources.discover.source import Source
from prep.sources.formats.coco_objects import (
    AnnotationPacker,
    CocoImage,
    file_name,
    id_key,
    unpacked,
)
from prep.sources.limits import MAX_ANNOTATION_BYTES, MAX_NESTING
from prep.sources.options import checked_kpt_shape
from prep.sources.paths import child, is_within, names_trainval, split_named, stem_of
from prep.sources.problems import quoted
from prep.sources.text import class_name

TITLE = "COCO JSON"

_OTHER_TASKS = re.compile(r"captions|image_info|panoptic|stuff")


def recognises(source: Source) -> bool:
    return source.path.lower().endswith(".json")


def find(source: Source) -> list[str]:
    files = [
        file
        for file in source.files_like(r".+\.json")
        if not _OTHER_TASKS.match(posixpath.basename(file)) and fits(source.tree.head(file))
    ]
    # COCO itself has a file of each kind for each split.
    wants_points = source.options.kpt_shape is not None
    files = [f for f in files if ("keypoints" in posixpath.basename(f)) == wants_points] or files
    named = [file for file in files if split_named(source.show(file)) == "train"]
    if named:
        joined = [file for file in named if names_trainval(source.show(file))]
        spare = joined if joined != named else []
        for file in spare:
            source.report("unused-images", "it is taken to repeat train and val", file)
        return [file for file in files if split_named(source.show(file)) and file not in spare]
    # YOLO datasets often keep val's JSON for an evaluator.
    only_val = all(split_named(source.show(file)) for file in files)
    is_yolo = source.tree.listing(source.home).folder_like("labels") and not source.options.format
    return [] if only_val and is_yolo else files


def read(source: Source, files: list[str]) -> list[Subset]:
    splits = source.by_split({file: file for file in files})
    return [_subset(source, file, split) for split, group in splits.items() for file in group]


def fits(head: str) -> bool:
    keys = r'"(images|annotations)"\s*:\s*\[|"supercategory"|"synset"'
    return head.lstrip().startswith("{") and bool(re.search(keys, head))


def _subset(source: Source, file: str, split: str) -> Subset:
    place, packer = source.tree.locate(file), AnnotationPacker()
    document = _load(source, file, packer)
    categories = _categories(document["categories"], place)
    classes = {id_key(category["id"]): number for number, category in enumerate(categories)}
    images, entries = document.pop("images"), []
    uses = Counter(id_key(_image_id(image)) for image in images)
    images.reverse()
    while images:  # freed one by one, as there may be millions
        image = images.pop()
        image_id, name = _image_id(image), file_name(image)
        if not isinstance(name, str) or not isinstance(image_id, int | float | str):
            source.report("missing-image", f"{quoted(image)} lacks an id or a file_name", file)
            continue
        key = id_key(image_id)
        entry = CocoImage(
            file,
            key if isinstance(image_id, float) else image_id,
            stated_size(image.get("width"), image.get("height")),
            bytes(packer.by_image.pop(key, b"")),
            classes,
            shares_id=uses[key] > 1,
        )
        entries.append((None, name, entry))
    for key, packed in packer.by_image.items():
        for orphan in unpacked(bytes(packed)):
            message = f"annotation {quoted(orphan['id'])} is of image {key}, which is not listed"
            source.report("label-without-image", message, file)
    for orphan in filter(None, document["annotations"]):
        source.report("label-without-image", f"{quoted(orphan)} has no image_id", file)
    points = packer.points
    return Subset(
        split=split,
        entries=source.annotated_entries(file, entries, _image_folders(source, file)),
        names=tuple(map(_name, categories)),
        category_ids=tuple(category["id"] for category in categories),
        kpt_shape=checked_kpt_shape((points, 3), f"The keypoints' shape in {place}")
        if points
        else None,
        flip_idx=_flip_order(categories, points),
    )


def _image_id(image: dict[str, Any]) -> Any:
    return image.get("id", image.get("image_id"))


def _load(source: Source, file: str, packer: AnnotationPacker) -> dict[str, Any]:
    place = source.tree.locate(file)
    was_collecting = gc.isenabled()
    gc.disable()  # it would search millions of new objects, over and over, and find no cycle
    try:
        document = json.loads(source.tree.text(file, MAX_ANNOTATION_BYTES), object_hook=packer)
    except ValueError as error:
        raise PrepError(f"{place} is not valid JSON: {error}.", "Export it again.") from None
    except RecursionError:
        raise PrepError(
            f"{place} is nested past the limit of {MAX_NESTING} levels.", "Check the file."
        ) from None
    finally:
        if was_collecting:
            gc.enable()
    for key, kind in (("images", dict), ("annotations", dict | None), ("categories", dict)):
        values = document.get(key) if isinstance(document, dict) else None
        if not isinstance(values, list) or not all(isinstance(value, kind) for value in values):
            raise PrepError(
                f"{place} is not a COCO dataset: it has no list of `{key}`.",
                "Give a file with images, annotations and categories.",
            )
    return dict(document)


def _categories(table: list[dict[str, Any]], place: str) -> list[dict[str, Any]]:
    """In the order of their ids, where those are numbers."""
    by_key: dict[str, dict[str, Any]] = {}
    for category in table:
        known = by_key.setdefault(id_key(category.get("id")), category)
        if not isinstance(category.get("id"), int | float | str) or known != category:
            raise PrepError(
                f"The category {quoted(category)} in {place} has no id of its own.", "Give it one."
            )
    if not by_key:
        raise PrepError(f"{place} lists no categories.", "Export it again, with its labels.")
    is_numbered = all(re.fullmatch(r"-?[0-9]{1,18}", key) for key in by_key)
    return [by_key[key] for key in (sorted(by_key, key=int) if is_numbered else by_key)]


def _name(category: dict[str, Any]) -> str:
    name = category.get("name")
    return class_name("" if name is None else str(name)) or id_key(category["id"])


def _flip_order(categories: list[dict[str, Any]], points: int) -> tuple[int, ...] | None:
    """From names such as left_eye and right_eye, if all the categories with points agree."""
    lists = [c["keypoints"] for c in categories if isinstance(c.get("keypoints"), list)]
    kinds = {tuple(str(name).lower() for name in names) for names in lists if names}
    if len(kinds) != 1 or len(set(names := kinds.pop())) != points or len(names) != points:
        return None
    other = {"left": "right", "right": "left", "l": "r", "r": "l"}
    side = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")
    mirrored = [side.sub(lambda match: other[match[0]], name) for name in names]
    if set(mirrored) != set(names) or mirrored == list(names):
        return None
    return tuple(map(names.index, mirrored))


def _image_folders(source: Source, file: str) -> list[str]:
    """Where COCO, Roboflow, CVAT, Label Studio and FiftyOne put the images, given the JSON."""
    folder, name = posixpath.split(file)
    split = re.sub(r"^(instances|person_keypoints|annotations?)_", "", stem_of(name))
    tops = [top for top in (folder, posixpath.dirname(folder)) if is_within(top, source.home)]
    places = [child(top, inner) for top in tops for inner in (f"images/{split}", split)]
    places += [*tops, *(child(top, inner) for top in tops for inner in ("images", "data"))]
    return list(filter(source.tree.is_folder, places))
