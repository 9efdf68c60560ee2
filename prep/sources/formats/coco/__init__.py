"""COCO JSON: instances, keypoints, and the boxes of panoptic segments."""

import posixpath
import re
from collections import Counter
from typing import Any

from prep.errors import PrepError
from prep.sources.annotations import (
    InlineLabels,
    Subset,
    UnreadableLabels,
    class_name,
    is_named,
    stated_size,
)
from prep.sources.discover.source import Source
from prep.sources.formats.coco.objects import (
    AnnotationPacker,
    CocoImage,
    file_name,
    id_key,
    unpacked,
    unread_key_problems,
)
from prep.sources.formats.common.annotation_files import (
    image_folders,
    load_json,
    split_files,
    stated_split,
)
from prep.sources.formats.common.drawing import flip_order
from prep.sources.formats.common.label_files import has_yolo_rows
from prep.sources.formats.label_studio import linked_path, upload_finder
from prep.sources.options import checked_kpt_shape
from prep.sources.paths import is_image, split_named, stem_of
from prep.sources.problems import quoted
from prep.units import counted

TITLE = "COCO JSON"

_OTHER_TASKS = re.compile(r"captions|image_info|stuff")
_OBJECT_LISTS = {"annotations", "objects", "instances", "boxes", "bboxes", "bbox", "ignore_regions"}
_NAME_KEYS = ("name", "category_name", "class_name", "label")
_CVAT_LICENCES = [{"name": "", "id": 0, "url": ""}]


def recognises(source: Source) -> bool:
    return source.path.lower().endswith(".json") or fits(source.tree.head(source.path))


def find(source: Source) -> list[str]:
    files = _files_for_detection(source)
    # COCO itself has a file of each kind for each split.
    wants_points = source.options.kpt_shape is not None
    files = [f for f in files if ("keypoints" in posixpath.basename(f)) == wants_points] or files
    if any(split_named(source.show(file)) == "train" for file in files):
        return split_files(source, files)
    # YOLO datasets often keep val's JSON for an evaluator.
    only_val = all(split_named(source.show(file)) for file in files)
    is_yolo = source.tree.listing(source.home).folder_like("labels") and not source.options.format
    return [] if only_val and is_yolo else files


def read(source: Source, files: list[str]) -> list[Subset]:
    pairs = source.with_splits(files)
    counts = Counter(split for _, split in pairs)
    subsets = (_subset(source, file, split, counts[split] > 1) for file, split in pairs)
    return list(filter(None, subsets))


def fits(head: str) -> bool:
    """Recognises the start of COCO JSON, as opposed to Label Studio's, which has `result` lists."""
    keys = r'"(images|annotations)"\s*:\s*\[|"supercategory"|"synset"'
    is_coco = head.lstrip().startswith("{") and re.search(keys, head)
    return bool(is_coco) and not re.search(r'"result"\s*:\s*\[|"total_annotations"', head[:1024])


def _files_for_detection(source: Source) -> list[str]:
    """Lists the COCO files, using panoptic ones only if there are no other labels."""
    files = [
        file
        for file in source.files_like(r".+\.json")
        if not _OTHER_TASKS.match(posixpath.basename(file)) and fits(source.tree.head(file))
    ]
    instances = [file for file in files if not posixpath.basename(file).startswith("panoptic")]
    if instances or not files:
        return instances
    return [] if not source.options.format and has_yolo_rows(source) else files


def _subset(source: Source, file: str, split: str, has_others: bool) -> Subset | None:
    """Reads one COCO file. If its split `has_others`, one with no annotations is passed over."""
    place, packer = source.tree.locate(file), AnnotationPacker()
    document = load_json(source, file, packer)
    if has_others and isinstance(document, dict) and _is_about_images(document):
        source.pass_over(file, "it has no `annotations`")
        return None
    _check_lists(document, place)
    categories = _with_names(source, file, _categories(document["categories"], place), packer)
    info, points_category = document.get("info"), None
    is_label_studio = isinstance(info, dict) and info.get("contributor") == "Label Studio"
    skeletons = [
        kind["keypoints"] for kind in categories if isinstance(kind.get("keypoints"), list)
    ]
    if is_label_studio and packer.has_shapes and _is_made_up(categories[-1]):
        points_category = id_key(categories.pop()["id"])
    classes = {id_key(category["id"]): number for number, category in enumerate(categories)}
    crowds_are_objects = _report_conventions(source, file, document, packer)
    _report_unread(source, file, document, packer)
    images, entries = document.pop("images"), list[tuple[None, str, InlineLabels]]()
    on_disk = upload_finder(source) if is_label_studio else None
    if is_label_studio:
        images = _latest_annotations(source, file, images, packer)
    uses = Counter(id_key(_image_id(image)) for image in images)
    images.reverse()
    while images:  # freed one by one, as there may be millions
        image = images.pop()
        image_id, name = _image_id(image), file_name(image)
        if not isinstance(name, str) or not isinstance(image_id, int | float | str):
            source.report("missing-image", f"{quoted(image)} lacks an id or a file_name", file)
            continue
        key = id_key(image_id)
        packed = bytes(packer.by_image.pop(key, b""))
        entry: InlineLabels = CocoImage(
            file,
            _storable(image_id),
            stated_size(image.get("width"), image.get("height")),
            packed,
            classes,
            shares_id=uses[key] > 1,
            crowds_are_objects=crowds_are_objects,
            drawn_upright=is_label_studio,
            points_category=points_category,
            stated_split=stated_split(image),
            bbox_mode=0 if packer.holds_corners else None,
        )
        if not packed and (inner := _inner_objects(image)):
            reason = f"the objects of {quoted(name)} are in its {inner[0]!r}, not in `annotations`"
            entry = UnreadableLabels(file, reason)
        name = linked_path(name) if "?" in name and is_image(linked_path(name)) else name
        entries.append((None, on_disk(name) if on_disk else name, entry))
    for key, orphans in packer.by_image.items():
        for number, orphan in enumerate(unpacked(bytes(orphans)), 1):
            name = f"number {number}" if orphan["id"] is None else quoted(orphan["id"])
            message = f"annotation {name} is of image {key[:80]}, which is not listed"
            source.report("label-without-image", message, file)
    for orphan in filter(None, document["annotations"]):
        source.report("label-without-image", f"{quoted(orphan)} has no image_id", file)
    points = packer.points
    return Subset(
        split=split,
        entries=source.annotated_entries(
            file, entries, image_folders(source, file, _split_folder(file))
        ),
        names=tuple(map(_name, categories)),
        category_ids=tuple(category["id"] for category in categories),
        kpt_shape=checked_kpt_shape((points, 3), f"The keypoints' shape in {place}")
        if points
        else None,
        flip_idx=flip_order(skeletons, points),
    )


def _is_made_up(category: dict[str, Any]) -> bool:
    """Recognises the category in which Label Studio gathers all of an image's keypoints."""
    return category.get("name") == "default" and bool(category.get("keypoints"))


def _latest_annotations(
    source: Source, file: str, images: list[dict[str, Any]], packer: AnnotationPacker
) -> list[dict[str, Any]]:
    """Keeps an image's first entry: Label Studio writes one for each annotator, latest first."""
    firsts: dict[str, dict[str, Any]] = {}
    for image in images:
        if (first := firsts.setdefault(str(file_name(image)), image)) is not image:
            if (key := id_key(_image_id(image))) != id_key(_image_id(first)):
                packer.by_image.pop(key, None)
            message = f"image {key[:80]} is an earlier annotation of {quoted(file_name(image))}"
            source.report("unread-annotation", message, file)
    return list(firsts.values())


def _inner_objects(image: dict[str, Any]) -> list[str]:
    """Lists the keys under which an entry of `images` holds objects of its own."""
    keys = sorted(image.keys() & _OBJECT_LISTS)
    return [key for key in keys if isinstance(image[key], list | dict) and any(image[key])]


def _image_id(image: dict[str, Any]) -> Any:
    return image.get("id", image.get("image_id"))


def _storable(image_id: int | float | str) -> int | str:
    """Converts an image id to one that a sample's JSON can hold: 64 bits, or UTF-8 text."""
    if isinstance(image_id, int) and -(2**63) <= image_id < 2**64:
        return image_id
    return id_key(image_id).encode(errors="backslashreplace").decode()


def _split_folder(file: str) -> str:
    kinds = r"^(instances|person_keypoints|panoptic|annotations?)_"
    return re.sub(kinds, "", stem_of(posixpath.basename(file)))


def _is_about_images(document: dict[str, Any]) -> bool:
    is_blank = not (document.get("annotations") or document.get("categories"))
    return is_blank or "annotations" not in document


def _report_unread(
    source: Source, file: str, document: dict[str, Any], packer: AnnotationPacker
) -> None:
    """Reports what a file adds to COCO's own keys, where that may be a shape."""
    source.problems += unread_key_problems(packer.unread_keys, file)
    if packer.remarks:
        what = counted(packer.remarks, "annotation")
        source.report("unread-part", f"{what} with no category or shape, such as a caption", file)
    inner = Counter(key for image in document["images"] for key in _inner_objects(image))
    for key, count in sorted(inner.items()):
        message = f"{quoted(key)} is not read, in {counted(count, 'entry', 'entries')} of `images`"
        source.report("unread-part", message, file)


def _report_conventions(
    source: Source, file: str, document: dict[str, Any], packer: AnnotationPacker
) -> bool:
    """Notes what sets a file apart from plain COCO. Returns whether its crowd masks are objects."""
    stuff = [_name(kind) for kind in document["categories"] if kind.get("isthing") == 0]
    if stuff and packer.has_segments:
        message = (
            f"{counted(len(stuff), 'class', 'classes')} of stuff, such as {quoted(stuff[0])}, "
            "get boxes too; --drop-class removes them"
        )
        source.report("stuff-classes", message, file)
    if packer.holds_corners:
        source.report("box-format", "each bbox is read as x1, y1, x2, y2, as its `area` says", file)
    is_cvat = packer.has_cvat_attributes or document.get("licenses") == _CVAT_LICENCES
    # supervision marks any mask with a hole, or in several pieces.
    is_supervision = any(c.get("supercategory") == "common-objects" for c in document["categories"])
    if not ((is_cvat or is_supervision) and packer.masks[True] and not packer.masks[False]):
        return False
    message = f"{counted(packer.masks[True], 'mask')} with iscrowd 1: read as objects"
    source.report("crowd-masks", message, file)
    return True


def _check_lists(document: Any, place: str) -> None:
    for key, kind in (("images", dict), ("annotations", dict | None), ("categories", dict)):
        values = document.get(key) if isinstance(document, dict) else None
        if not isinstance(values, list) or not all(isinstance(value, kind) for value in values):
            raise PrepError(
                f"{place} is not a COCO dataset: it has no list of `{key}`.",
                "Give a file with images, annotations and categories.",
            )


def _categories(table: list[dict[str, Any]], place: str) -> list[dict[str, Any]]:
    """Validates a file's categories, and sorts them by id where the ids are numbers."""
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


def _with_names(
    source: Source, file: str, categories: list[dict[str, Any]], packer: AnnotationPacker
) -> list[dict[str, Any]]:
    """Gives categories that are only numbers the names that their annotations have beside them."""
    found = {}
    for category in (kind for kind in categories if not is_named(_name(kind))):
        key = id_key(category["id"])
        if len(names := sorted(set(map(class_name, packer.names.get(key, ()))) - {""})) > 1:
            message = f"category {key} is called {quoted(names)}, so it goes by its number"
            source.report("class-names", message, file)
        elif names:
            found[key] = category | {"name": names[0]}
    if not found:
        return categories
    # A number that no annotation uses may be a class that another split's file names.
    kept = (c for c in categories if is_named(_name(c)) or id_key(c["id"]) in packer.names)
    return [found.get(id_key(category["id"]), category) for category in kept]


def _name(category: dict[str, Any]) -> str:
    name = next((category[key] for key in _NAME_KEYS if key in category), None)
    return class_name("" if name is None else str(name)) or class_name(id_key(category["id"]))
