"""A COCO file's annotations, packed by image: as Python objects, COCO's own would take 3 GB."""

import functools
import io
import math
import pickle
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import starmap
from typing import Any, NamedTuple

from prep.sources.annotations import (
    Annotation,
    Category,
    LabelSchema,
    RawObject,
    finite_numbers,
    is_named,
    outline_extent,
)
from prep.sources.formats.common.drawing import Drawing, Point
from prep.sources.formats.common.masks import Outlines, coco_runs, run_outlines
from prep.sources.formats.common.shapes import box_corners, rotated_box
from prep.sources.problems import LabelError, Problem, quoted
from prep.units import counted

ANGLE_KEYS = ("angle", "rotation", "theta")  # no standard says their unit, direction or pivot
_FIELDS = (
    *("id", "category_id", "bbox", "bbox_mode", "segmentation", "keypoints", "iscrowd", "ignore"),
    *("cvat_rotation", *ANGLE_KEYS),
)
_NAME_KEYS = ("category_name", "class_name", "category", "label")
# Keys that are read, or that say nothing of an object's place.
_PLAIN_KEYS = {*_FIELDS, "image_id", "area", "num_keypoints", "attributes"}
# Detectron2's `BoxMode`, by number and by name. It does not support its relative modes itself.
_BOX_MODES = {
    **dict.fromkeys(("0", "XYXY_ABS"), "xyxy"),
    **dict.fromkeys(("1", "XYWH_ABS", "None"), "xywh"),
    **dict.fromkeys(("4", "XYWHA_ABS"), "cxcywh"),
}
_NO_ANGLE = (None, 0, "0", "")
_NO_BOX: tuple[object, ...] = ([], [[]], [0, 0, 0, 0])


def id_key(value: Any) -> str:
    """Normalises an id, so that 7, 7.0 and "7", which exporters mix, are equal."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def file_name(image: dict[str, Any]) -> Any:
    return image.get("file_name") or image.get("filename") or image.get("coco_url")


class AnnotationPacker:
    """A JSON `object_hook` that packs annotations by image, and leaves None in their places."""

    def __init__(self) -> None:
        self.by_image: dict[str, bytearray] = defaultdict(bytearray)
        self.points = 0  # the most keypoints that one has
        self.masks: Counter[bool] = Counter()  # run-length ones, by whether they are crowds
        self.has_cvat_attributes = False
        self.has_segments = False  # it is a panoptic file
        self.unread_keys: Counter[str] = Counter()  # of annotations, that hold shapes
        self.has_shapes = False  # some annotation has no keypoints
        self.names: dict[str, set[str]] = defaultdict(set)  # beside each category id in use
        self.remarks = 0  # entries such as captions, which are no objects
        self._corner_votes = 0  # annotations whose `area` is that of two corners, less the others

    @property
    def holds_corners(self) -> bool:
        """True where most annotations' areas show that a bbox is x1, y1, x2, y2."""
        return self._corner_votes > 0

    def __call__(self, entry: dict[str, Any]) -> dict[str, Any] | None:
        if "image_id" not in entry:
            return entry
        if entry.get("bbox") or entry.get("segmentation"):
            self._pack(entry["image_id"], entry)
        elif isinstance(segments := entry.get("segments_info"), list):
            self.has_segments = True
            for segment in segments:
                self._pack(entry["image_id"], segment if isinstance(segment, dict) else {})
        elif file_name(entry) and "bbox" not in entry:  # converters leave an `image_id` in images
            return entry
        elif entry.get("category_id") is None and not any(starmap(may_hold_shape, entry.items())):
            self.remarks += 1
        else:
            self._pack(entry["image_id"], entry)
        return None

    def _pack(self, image_id: Any, entry: dict[str, Any]) -> None:
        names = self.names[id_key(entry.get("category_id"))]
        if not _PLAIN_KEYS.issuperset(entry):
            names.update([entry[key] for key in _NAME_KEYS if is_named(entry.get(key))][:1])
            others = entry.keys() - _PLAIN_KEYS
            self.unread_keys.update(key for key in others if may_hold_shape(key, entry[key]))
        if isinstance(entry.get("segmentation"), dict):
            self.masks[_is_set(entry.get("iscrowd"))] += 1
        entry["cvat_rotation"] = None
        if isinstance(attributes := entry.get("attributes"), dict):
            self.has_cvat_attributes |= "occluded" in attributes
            turn = attributes.get("rotation")
            if isinstance(turn, int | float) or "occluded" in attributes:
                entry["cvat_rotation"] = turn
        if entry.get("bbox", ()) is None:
            entry["bbox"] = []
        if isinstance(keypoints := entry.get("keypoints"), list):
            self.points = max(self.points, len(keypoints) // 3)
        self.has_shapes |= not keypoints
        self._corner_votes += 1 if _has_area_of_corners(entry) else -1
        # These pickles hold plain JSON values, and go no further than this scan's workers.
        self.by_image[id_key(image_id)] += pickle.dumps([*map(entry.get, _FIELDS)], 3)


def _has_area_of_corners(entry: dict[str, Any]) -> bool:
    """Returns whether a plain box's `area` fits it as two corners, and not as COCO means it."""
    if entry.get("segmentation") or "bbox_mode" in entry:
        return False
    try:
        x1, y1, x2, y2, area = finite_numbers([*entry["bbox"], entry["area"]])
    except (KeyError, TypeError, ValueError, LabelError):
        return False
    is_close = functools.partial(math.isclose, area, rel_tol=0.001)
    return x2 > x1 and y2 > y1 and is_close((x2 - x1) * (y2 - y1)) and not is_close(x2 * y2)


def may_hold_shape(key: str, value: Any) -> bool:
    """Returns whether a key of an annotation may hold a shape."""
    while isinstance(value, list) and value and isinstance(value[0], list):
        value = value[0]
    is_pairs = isinstance(value, list) and len(value) >= 2 and not key.endswith(("ids", "size"))
    return is_pairs and isinstance(value[0], int | float) and any(value)


def unread_key_problems(counts: Counter[str], file: str) -> Iterator[Problem]:
    """Reports each key that `may_hold_shape` picked out, with how many annotations have it."""
    for key, count in sorted(counts.items()):
        message = f"{quoted(key)} is not read, in {counted(count, 'annotation')}"
        yield Problem("unread-part", message, file)


def unpacked(packed: bytes) -> list[dict[str, Any]]:
    stream, entries = io.BytesIO(packed), []
    while stream.tell() < len(packed):
        entries.append(dict(zip(_FIELDS, pickle.load(stream), strict=True)))
    return entries


class CocoImage(NamedTuple):
    """One image's packed annotations, which a worker parses."""

    file: str
    image_id: int | str
    size: tuple[int, int] | None
    packed: bytes
    classes: dict[str, int]  # by category id; shared by the file's images
    shares_id: bool
    crowds_are_objects: bool  # those with masks are, in CVAT's and supervision's exports
    drawn_upright: bool
    points_category: str | None  # the id of Label Studio's made-up category for keypoints
    stated_split: str | None
    bbox_mode: int | None  # for the annotations that state none

    def parse(self, schema: LabelSchema) -> Annotation:
        annotation = Annotation(self.file, size=self.size, image_id=self.image_id)
        annotation.drawn_upright = self.drawn_upright
        if self.shares_id:
            annotation.report("repeated-id", f"several images have the id {quoted(self.image_id)}")
        entries = unpacked(self.packed)
        loose = [e for e in entries if id_key(e["category_id"]) == self.points_category]
        for entry in (entry for entry in entries if entry not in loose):
            if self.crowds_are_objects and isinstance(entry["segmentation"], dict):
                entry["iscrowd"] = 0
            if entry["bbox_mode"] is None:
                entry["bbox_mode"] = self.bbox_mode
            try:
                if entry["bbox"] in _NO_BOX:
                    if _has_outline(entry["segmentation"]):
                        entry["bbox"] = None
                    elif len(entries) == 1 and not _has_outline(entry["keypoints"]):
                        # Some converters give an image with no objects one such annotation.
                        message = "its bbox is empty, so the image is a background"
                        raise LabelError("empty-box", message)
                raw, flaw = coco_object(entry, self._class(entry))
            except LabelError as error:
                annotation.report(error.cause, f"{self._name(entry)}: {error.message}")
                continue
            annotation.objects.append(raw)
            if flaw:
                annotation.report("bad-polygon", f"{self._name(entry)}: {flaw}")
        for entry in loose:
            with annotation.reading(where=f"{self._name(entry)}: "):
                _join_keypoints(annotation, _keypoints(entry["keypoints"]))
        return annotation

    def _class(self, entry: dict[str, Any]) -> int:
        if (key := id_key(entry["category_id"])) not in self.classes:
            raise LabelError(
                "unknown-class", f"category {quoted(entry['category_id'])} is not listed"
            )
        return self.classes[key]

    def _name(self, entry: dict[str, Any]) -> str:
        return f"annotation {quoted(entry['id'])} of image {quoted(self.image_id)}"


def _join_keypoints(annotation: Annotation, values: Sequence[float]) -> None:
    """Gives the keypoints that Label Studio wrote as an annotation of their own to their object."""
    if not annotation.objects:
        raise LabelError("malformed-label", "it has keypoints, and the image has no box for them")
    drawing = Drawing(Annotation(annotation.file, problems=annotation.problems), joins_loose=True)
    for raw in annotation.objects:
        drawing.add(raw, "only" if len(annotation.objects) == 1 else None)
    slots = {("", str(slot + 1)): slot for slot in range(len(values) // 3)}
    for name, slot in slots.items():
        x, y, visibility = values[3 * slot : 3 * slot + 3]
        if visibility:
            drawing.points.append(Point(name, x, y, "only", int(visibility)))
    annotation.objects = drawing.finished(slots).objects


def coco_object(entry: dict[str, Any], category: Category) -> tuple[RawObject, str]:
    """Converts an annotation to an object, and describes any flaw that cost it its polygon."""
    difficult = _is_set(entry.get("difficult"))  # a key of Hugging Face's rows
    ignore = difficult or _is_set(entry.get("iscrowd")) or _is_set(entry.get("ignore"))
    bbox, segmentation = entry.get("bbox"), entry.get("segmentation")
    polygon: tuple[Sequence[float], ...]
    if not isinstance(segmentation, dict):
        polygon, is_bad = _polygon(segmentation)
        flaw = "a part is not 3 or more x y pairs" if is_bad else ""
    elif ignore and bbox:  # a region to ignore needs no outline
        polygon, flaw = (), ""
    else:
        polygon, flaw = _mask_polygon(segmentation)
    keypoints, mode = _keypoints(entry.get("keypoints")), id_key(entry.get("bbox_mode"))
    if not (box_format := _BOX_MODES.get(mode.removeprefix("BoxMode."))):
        raise LabelError("malformed-label", f"its bbox_mode is {quoted(mode)}, not 0, 1 or 4")
    if angle := next((key for key in ANGLE_KEYS if entry.get(key) not in _NO_ANGLE), None):
        if not polygon:
            message = f"its {angle!r} may turn its bbox; give its corners as `segmentation`"
            raise LabelError("malformed-label", f"{message}, or remove that key")
        bbox = None
    if box_format == "cxcywh" and isinstance(bbox, list) and len(bbox) == 5:
        *centred, anticlockwise = finite_numbers(bbox)
        upright = box_corners(centred, box_format)
        turned = rotated_box(category, upright, -anticlockwise, always_oriented=True)
        return turned._replace(ignore=ignore, keypoints=keypoints, difficult=difficult), flaw
    box = _box(bbox, box_format, polygon)
    if entry.get("cvat_rotation") and not polygon:  # CVAT states the box as it was before it turned
        turned = rotated_box(category, box, finite_numbers([entry["cvat_rotation"]])[0])
        return turned._replace(ignore=ignore, keypoints=keypoints, difficult=difficult), flaw
    return RawObject(category, box, None, ignore, keypoints, polygon, difficult=difficult), flaw


def _is_set(flag: Any) -> bool:
    return flag in (1, "1")


def _has_outline(value: Any) -> bool:
    """Returns whether a segmentation, or a list of keypoints, holds more than zeros."""
    return any(map(_has_outline, value)) if isinstance(value, list) else bool(value)


def _mask_polygon(mask: dict[str, Any]) -> tuple[Outlines, str]:
    counts = mask.get("counts")
    try:
        runs = coco_runs(counts) if isinstance(counts, str) else counts
        outlines = run_outlines(runs, mask.get("size"), by_column=True)
    except LabelError as error:
        return (), error.message
    return outlines, "" if outlines else "its mask is empty"


def _polygon(segmentation: Any) -> tuple[tuple["array[float]", ...], bool]:
    """Returns a segmentation's valid parts, and whether it had invalid ones."""
    if not isinstance(segmentation, list) or not any(segmentation):
        return (), isinstance(segmentation, str) and any(map(str.isdigit, segmentation))
    given = segmentation if isinstance(segmentation[0], list) else [segmentation]
    try:
        parts = list(map(_floats, given))
    except (TypeError, ValueError, OverflowError):
        return (), True
    valid = tuple(p for p in parts if len(p) >= 6 and len(p) % 2 == 0 and math.isfinite(sum(p)))
    return valid, len(valid) < len(parts)


def _floats(part: Any) -> "array[float]":
    try:
        return array("f", part if isinstance(part, list) else map(float, part))
    except TypeError:  # numbers written as text
        return array("f", map(float, part))


def _box(bbox: Any, box_format: str, polygon: Sequence[Sequence[float]]) -> "array[float]":
    if not bbox and polygon:
        return array("d", outline_extent(polygon))
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise LabelError("malformed-label", f"bbox is {quoted(bbox)}, not x, y, width, height")
    return array("d", box_corners(finite_numbers(bbox), box_format))


def _keypoints(values: Any) -> "array[float] | tuple[()]":
    if not values:
        return ()
    if not isinstance(values, list) or len(values) % 3:
        raise LabelError("malformed-label", "keypoints are not triples of x, y, visibility")
    return array("f", finite_numbers(values))
