"""The rows of a Hugging Face detection dataset: an image, and its `objects`."""

import pickle
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from prep.sources.annotations import (
    Annotation,
    Category,
    LabelSchema,
    class_name,
    finite_numbers,
    is_named,
    stated_size,
)
from prep.sources.formats.coco.objects import ANGLE_KEYS, coco_object, may_hold_shape
from prep.sources.formats.common.annotation_files import stated_split
from prep.sources.formats.common.shapes import ONLY_CLASS, box_corners
from prep.sources.problems import LabelError, quoted

BOX_KEYS = ("bbox", "bboxes", "box", "boxes")
CLASS_KEYS = (
    *("category", "categories", "label", "labels", "category_id", "category_ids"),
    *("class", "classes", "class_id", "class_labels", "category_name", "category_names"),
    *("class_name", "class_names", "label_name", "label_names", "name"),
)
_COCO_KEYS = {
    "area": "area",
    "iscrowd": "iscrowd",
    "is_crowd": "iscrowd",
    "ignore": "ignore",
    "difficult": "difficult",
    "invalid": "ignore",  # WIDER FACE
    "segmentation": "segmentation",
    "keypoints": "keypoints",
    "bbox_mode": "bbox_mode",
    **{key: key for key in ANGLE_KEYS},
}
_READ_KEYS = {*BOX_KEYS, *CLASS_KEYS, *_COCO_KEYS}


class HubConventions(NamedTuple):
    """How to read a source's boxes and classes, which its rows do not state."""

    box_format: str = "xywh"
    normalised: bool = False
    is_classless: bool = False  # no object has a category
    by_name: bool = False  # the name beside each class's id is read in its place


class HubRow(NamedTuple):
    """One image's labels."""

    file: str
    line: int  # in a Parquet file, its row
    size: tuple[int, int] | None
    packed: bytes  # its objects; the pickle goes no further than this scan's workers
    stated_split: str | None
    conventions: HubConventions = HubConventions()

    @staticmethod
    def of(file: str, line: int, row: dict[str, Any]) -> "HubRow":
        try:
            objects: list[dict[str, Any]] | str = list(_objects(row))
        except LabelError as error:
            objects = error.message
        size = stated_size(row.get("width"), row.get("height"))
        return HubRow(file, line, size, pickle.dumps(objects), stated_split(row))

    def objects(self) -> list[dict[str, Any]]:
        """Unpacks the objects as COCO annotations, with `category`, `class_field` and `unread`."""
        objects = pickle.loads(self.packed)
        return [] if isinstance(objects, str) else list(objects)

    def parse(self, schema: LabelSchema) -> Annotation:
        annotation = Annotation(self.file, normalised=self.conventions.normalised)
        annotation.size = None if annotation.normalised else self.size
        if isinstance(objects := pickle.loads(self.packed), str):
            annotation.report("malformed-label", objects, self.line)
            return annotation
        for entry in objects:
            with annotation.reading(self.line):
                if entry.get("bbox_mode") is None:
                    x1, y1, x2, y2 = bbox_corners(entry["bbox"], self.conventions.box_format)
                    entry["bbox"] = [x1, y1, x2 - x1, y2 - y1]
                if self.conventions.by_name:
                    entry["category"] = entry["name"]
                category = ONLY_CLASS if self.conventions.is_classless else entry["category"]
                raw, flaw = coco_object(entry, _category(category, schema))
                annotation.objects.append(raw._replace(line=self.line))
                if flaw:
                    annotation.report("bad-polygon", flaw, self.line)
        return annotation


def bbox_corners(bbox: Any, box_format: str) -> Sequence[float]:
    """Converts a row's `bbox` to x1, y1, x2, y2."""
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise LabelError("malformed-label", f"the bbox {quoted(bbox)} is not four numbers")
    return box_corners(finite_numbers(bbox), box_format)


def _objects(row: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields a row's objects, whether stored as records or as one list for each field."""
    stated = [key for key in ("objects", "annotations") if key in row]
    is_background = bool(stated) and not row[stated[0]]  # whatever `predictions`, say, may hold
    columns = (
        [] if is_background else [k for k in dict.fromkeys((*stated, *row)) if _has_boxes(row[k])]
    )
    holder = row[columns[0]] if columns else row if _has_boxes(row) else None
    if holder is None and not is_background:
        raise LabelError("malformed-label", "the row has no `objects` with a `bbox`")
    for record in _records(holder) if isinstance(holder, dict) else holder or ():
        record = record if isinstance(record, dict) else {}
        entry = {ours: record[theirs] for theirs, ours in _COCO_KEYS.items() if theirs in record}
        if isinstance(points := entry.get("keypoints"), list):
            entry["keypoints"] = _keypoints(points)
        others = record.keys() - _READ_KEYS
        entry["unread"] = [key for key in others if may_hold_shape(key, record[key])] + columns[1:]
        entry["name"] = next(filter(is_named, map(record.get, CLASS_KEYS)), None)
        entry["class_field"] = (*columns[:1], _first_key(record, CLASS_KEYS))
        yield entry | {"bbox": _first(record, BOX_KEYS), "category": _first(record, CLASS_KEYS)}


def _keypoints(points: list[Any]) -> list[Any]:
    """Flattens keypoints to COCO's x, y, visibility, x, y, visibility, ..."""
    values = [value for point in points for value in _keypoint(point)]
    if any(isinstance(grade, int | float) and grade > 2 for grade in values[2::3]):
        raise LabelError("malformed-label", "keypoints are not triples of x, y, visibility")
    return values


def _keypoint(point: Any) -> list[Any]:
    """Flattens one item of `keypoints`: a number of COCO's list, or a point of two or three."""
    if not isinstance(point, list):
        return [point]
    if len(point) not in (2, 3):
        raise LabelError("malformed-label", f"the keypoint {quoted(point)} is not 2 or 3 numbers")
    return point if len(point) == 3 else [*point, 2]


def _has_boxes(value: Any) -> bool:
    record = value[0] if isinstance(value, list) and value else value
    return isinstance(record, dict) and any(key in record for key in BOX_KEYS)


def _first_key(record: dict[str, Any], keys: Sequence[str]) -> str:
    return next((key for key in keys if key in record), keys[0])


def _first(record: dict[str, Any], keys: Sequence[str]) -> Any:
    return record.get(_first_key(record, keys))


def _records(columns: dict[str, Any]) -> list[dict[str, Any]]:
    boxes, classes = _first(columns, BOX_KEYS), _first(columns, CLASS_KEYS)
    if not boxes and not (isinstance(classes, list) and classes):
        return []
    if not isinstance(boxes, list) or (boxes and not isinstance(boxes[0], list)):
        return [columns]  # one object, with no lists round its fields
    if not isinstance(classes, list):  # one for all the boxes, or none
        classes = [classes] * len(boxes)
        columns = columns | {_first_key(columns, CLASS_KEYS): classes}
    if len(classes) != len(boxes):
        message = f"the row has {len(boxes)} boxes and {len(classes)} categories"
        raise LabelError("malformed-label", message)
    for key in sorted(_COCO_KEYS.keys() - {"area"}):
        if isinstance(values := columns.get(key), list) and len(values) not in (0, len(boxes)):
            message = f"the row has {len(boxes)} boxes, and {len(values)} items in `{key}`"
            raise LabelError("malformed-label", message)
    lists = {k: v for k, v in columns.items() if isinstance(v, list) and len(v) == len(boxes)}
    return [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]


def _category(value: Any, schema: LabelSchema) -> Category:
    if is_named(value) and (name := class_name(value)):
        return name
    if value is None or is_named(value):
        raise LabelError("malformed-label", "an object has no category")
    return schema.class_number(str(value))
