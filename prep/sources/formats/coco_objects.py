"""A COCO file's annotations, packed by image: as Python objects, COCO's own would take 3 GB."""

import io
import math
import pickle
from array import array
from collections import defaultdict
from typing import Any, NamedTuple

from prep.sources.annotations import Annotation, LabelSchema, RawObject, finite_numbers
from prep.sources.problems import LabelError, quoted

_FIELDS = ("id", "category_id", "bbox", "segmentation", "keypoints", "iscrowd", "ignore")


def id_key(value: Any) -> str:
    """Equal for 7, 7.0 and "7", which exporters mix."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def file_name(image: dict[str, Any]) -> Any:
    return image.get("file_name") or image.get("filename") or image.get("coco_url")


class AnnotationPacker:
    """A JSON `object_hook` that packs annotations by image, and leaves None in their places."""

    def __init__(self) -> None:
        self.by_image: dict[str, bytearray] = defaultdict(bytearray)
        self.points = 0  # the most keypoints that one has

    def __call__(self, entry: dict[str, Any]) -> dict[str, Any] | None:
        # Converters leave an `image_id` in images, and a `file_name` in annotations.
        has_shape = "bbox" in entry or "segmentation" in entry
        if "image_id" not in entry or (not has_shape and file_name(entry)):
            return entry
        if not isinstance(entry.get("segmentation"), list):  # a run-length mask has no polygon
            entry["segmentation"] = None
        if isinstance(keypoints := entry.get("keypoints"), list):
            self.points = max(self.points, len(keypoints) // 3)
        # These pickles hold plain JSON values, and go no further than this scan's workers.
        self.by_image[id_key(entry["image_id"])] += pickle.dumps([*map(entry.get, _FIELDS)], 3)
        return None


def unpacked(packed: bytes) -> list[dict[str, Any]]:
    stream, entries = io.BytesIO(packed), []
    while stream.tell() < len(packed):
        entries.append(dict(zip(_FIELDS, pickle.load(stream), strict=True)))
    return entries


class CocoImage(NamedTuple):
    file: str
    image_id: int | str
    size: tuple[int, int] | None
    packed: bytes
    classes: dict[str, int]  # by category id; shared by the file's images
    shares_id: bool

    def parse(self, schema: LabelSchema) -> Annotation:
        annotation = Annotation(self.file, size=self.size, image_id=self.image_id)
        if self.shares_id:
            annotation.report("repeated-id", f"several images have the id {quoted(self.image_id)}")
        for entry in unpacked(self.packed):
            name = f"annotation {quoted(entry['id'])} of image {quoted(self.image_id)}"
            polygon, is_bad = _polygon(entry["segmentation"])
            try:
                annotation.objects.append(_object(entry, polygon, self.classes))
            except LabelError as error:
                annotation.report(error.cause, f"{name}: {error.message}")
            if is_bad:
                annotation.report("bad-polygon", f"{name}: a part is not 3 or more x y pairs")
        return annotation


def _object(
    entry: dict[str, Any], polygon: tuple["array[float]", ...], classes: dict[str, int]
) -> RawObject:
    if (category := id_key(entry["category_id"])) not in classes:
        raise LabelError("unknown-class", f"category {quoted(entry['category_id'])} is not listed")
    return RawObject(
        classes[category],
        _box(entry["bbox"], polygon),
        ignore=any(entry[key] in (1, "1") for key in ("iscrowd", "ignore")),
        keypoints=_keypoints(entry["keypoints"]),
        polygon=polygon,
    )


def _polygon(segmentation: Any) -> tuple[tuple["array[float]", ...], bool]:
    """The sound parts, and whether there were others."""
    if not segmentation or not any(segmentation):
        return (), False
    given = segmentation if isinstance(segmentation[0], list) else [segmentation]
    try:
        parts = [array("f", map(float, part)) for part in given]
    except (TypeError, ValueError, OverflowError):
        return (), True
    sound = tuple(p for p in parts if len(p) >= 6 and len(p) % 2 == 0 and math.isfinite(sum(p)))
    return sound, len(sound) < len(parts)


def _box(bbox: Any, polygon: tuple["array[float]", ...]) -> "array[float]":
    if not bbox and polygon:
        xs, ys = ([value for part in polygon for value in part[axis::2]] for axis in (0, 1))
        return array("d", (min(xs), min(ys), max(xs), max(ys)))
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise LabelError("malformed-label", f"bbox is {quoted(bbox)}, not x, y, width, height")
    x, y, width, height = finite_numbers(bbox)
    return array("d", (x, y, x + width, y + height))


def _keypoints(values: Any) -> "array[float] | tuple[()]":
    if not values:
        return ()
    if not isinstance(values, list) or len(values) % 3:
        raise LabelError("malformed-label", "keypoints are not triples of x, y, visibility")
    return array("f", finite_numbers(values))
