"""Writes a conversion's labels as YOLO rows or COCO JSON, and says what the format cannot hold."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from prep.catalog import Catalog, ImageTable, SourceImage
from prep.labels import Floats, Labels, Polygon, outlines
from prep.labels.corners import areas
from prep.sources.paths import stem_of
from prep.units import counted

Splits = dict[str, ImageTable]  # each image's path is its file's name

_COCO_FOLDERS = {"train": "train", "val": "valid", "test": "test"}
_YOLO_FOLDERS = {split: f"images/{split}" for split in _COCO_FOLDERS}


class Writer(NamedTuple):
    """One format that `prep convert` writes."""

    image_folders: dict[str, str]  # by split
    applies_exif: bool  # its usual trainers turn a JPEG by its tag
    write_labels: Callable[[Path, Catalog, dict[str, Any], Splits], Iterable[str]]  # yields notes


def _write_yolo(
    folder: Path, catalog: Catalog, report: dict[str, Any], splits: Splits
) -> Iterator[str]:
    labels = Labels.join([table.labels for table in splits.values()])
    objects = labels.take(~labels.ignore)
    kind, points = _yolo_kind(objects), objects.keypoints
    # Ultralytics refuses the negative numbers that mark a point missing in rows with no visibility.
    is_whole = points is not None and (points[..., 2] == 2).all()
    depth = catalog.kpt_shape[1] if catalog.kpt_shape and is_whole else 3
    for split, table in splits.items():
        (place := folder / "labels" / split).mkdir(parents=True)
        for image in table:
            rows = "".join(_yolo_rows(image, kind, depth))
            (place / f"{stem_of(image.path)}.txt").write_bytes(rows.encode())
    settings: dict[str, Any] = {split: _YOLO_FOLDERS[split] for split in splits}
    train = splits["train"]
    if "val" not in splits:
        settings["val"] = settings["train"]
        yield "There is no val split, so data.yaml names train for it; --val-fraction makes one."
    if train.weights is not None and not (train.weights % 1).any():
        paths = np.repeat(np.array(train.paths, object), train.weights.astype(int))
        (folder / "train.txt").write_bytes("".join(f"./images/train/{p}\n" for p in paths).encode())
        settings["train"] = "train.txt"
    elif train.weights is not None:
        yield "YOLO cannot hold weights that are not whole numbers, so each image counts once."
    settings["names"] = dict(enumerate(catalog.names))
    if kind == "keypoints" and catalog.kpt_shape:
        named = report.get("kpt_names") or {}
        optional = {
            "flip_idx": list(catalog.flip_idx or ()),
            "kpt_names": {n: list(named[c]) for n, c in enumerate(catalog.names) if c in named},
            "kpt_oks_sigmas": report.get("kpt_oks_sigmas"),
        }
        settings["kpt_shape"] = [catalog.kpt_shape[0], depth]
        settings |= {key: value for key, value in optional.items() if value}
    text = yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)
    (folder / "data.yaml").write_bytes(text.encode())
    yield from _yolo_losses(labels, kind)
    yield from _partial_labels(report)


def _yolo_kind(objects: Labels) -> str:
    """Chooses what the rows hold, since Ultralytics wants one kind throughout."""
    if objects.keypoints is not None:
        return "keypoints"
    if objects.corners is not None:
        return "corners"
    return "polygons" if 2 * objects.has_polygon().sum() >= len(objects) > 0 else "boxes"


def _yolo_rows(image: SourceImage, kind: str, depth: int) -> Iterator[str]:
    labels, size = image.labels.take(~image.labels.ignore), (image.width, image.height)
    for row, (number, box) in enumerate(zip(labels.classes.tolist(), labels.boxes, strict=True)):
        polygon = labels.polygons[row] if labels.polygons else ()
        corners = outlines.corners(tuple(box.tolist()))
        values = np.array([(corners[0] + corners[2]) / 2, corners[2] - corners[0]]) / size
        if kind == "keypoints" and labels.keypoints is not None:
            values = np.append(values, (labels.keypoints[row] / (*size, 1))[:, :depth])
        elif kind == "corners" and labels.corners is not None:
            values = polygon[0] if _is_whole_quadrilateral(polygon, size) else labels.corners[row]
            values = values / size
        elif kind == "polygons":
            values = (_one_outline(polygon) if polygon else corners) / size
        yield (
            " ".join([str(number), *(f"{v:.10g}" for v in values.round(7).ravel().tolist())]) + "\n"
        )


def _is_whole_quadrilateral(polygon: Polygon, size: tuple[int, int]) -> bool:
    """True for an oriented box as it was drawn, to which each trainer fits its own rectangle."""
    is_four = len(polygon) == 1 and len(polygon[0]) == 4
    return is_four and bool(((polygon[0] > 0) & (polygon[0] < size)).all())


def _one_outline(polygon: Polygon) -> Floats:
    """Joins a polygon's parts by cuts of no width, each between two vertices that are near."""
    outline = polygon[0]
    for part in polygon[1:]:
        start = int(np.abs(outline - part.mean(axis=0)).sum(axis=1).argmin())
        ring = np.roll(part, -int(np.abs(part - outline[start]).sum(axis=1).argmin()), axis=0)
        outline = np.concatenate([outline[: start + 1], ring, ring[:1], outline[start:]])
    return outline


def _yolo_losses(labels: Labels, kind: str) -> Iterator[str]:
    objects = labels.take(~labels.ignore)
    outlined = int(objects.has_polygon().sum())
    if regions := int(labels.ignore.sum()):
        yield (
            f"YOLO cannot hold {counted(regions, 'ignore region')}, such as crowds, difficult "
            "objects and a tile's slivers. They become background; COCO keeps them."
        )
    if outlined and kind in ("keypoints", "boxes"):
        yield f"YOLO rows of {kind} cannot hold {counted(outlined, 'polygon')}; COCO keeps them."
    if kind == "keypoints" and objects.corners is not None:
        yield "YOLO rows of keypoints cannot hold the boxes' angles."
    # The image's edges add up to four points to a rectangle.
    if kind == "corners" and (finer := sum(sum(map(len, p)) > 8 for p in objects.polygons or ())):
        yield f"YOLO's oriented boxes cannot hold {counted(finer, 'finer polygon')}."
    if kind == "polygons" and outlined < len(objects):
        boxes = counted(len(objects) - outlined, "box", "boxes")
        yield f"YOLO cannot mix boxes and polygons, so {boxes} became polygons of 4 corners."


def _write_coco(
    folder: Path, catalog: Catalog, report: dict[str, Any], splits: Splits
) -> Iterator[str]:
    # Roboflow's ids count from 1, and RF-DETR takes a supercategory of "none" for no class.
    categories = [
        {"id": number, "name": name, "supercategory": "objects"} | _skeleton(catalog, report, name)
        for number, name in enumerate(catalog.names, 1)
    ]
    for split, table in splits.items():
        images, annotations = list[dict[str, Any]](), list[dict[str, Any]]()
        for number, image in enumerate(table, 1):
            size = {"width": image.width, "height": image.height}
            images.append({"id": number, "file_name": image.path} | size)
            for entry in _coco_annotations(image.labels):
                annotations.append({"id": len(annotations) + 1, "image_id": number} | entry)
        document = {
            "info": {"description": "Written by prep convert"},
            "licenses": [],
            "categories": categories,
            "images": images,
            "annotations": annotations,
        }
        (folder / _COCO_FOLDERS[split] / "_annotations.coco.json").write_text(json.dumps(document))
    if "val" not in splits:
        yield "There is no val split, which RF-DETR needs; --val-fraction makes one."
    if "test" not in splits:
        yield "There is no test split. If your RF-DETR asks for one, copy `valid` to `test`."
    if splits["train"].weights is not None:
        yield "COCO cannot hold the images' weights, so each image counts once."
    if catalog.flip_idx and report.get("kpt_names"):
        yield "COCO has no flip order but that of its keypoints' names, such as left_eye."
    if splits["train"].labels.corners is not None:
        yield "COCO cannot hold angles: oriented boxes are polygons, which --oriented reads back."
    if regions := sum(int(table.labels.ignore.sum()) for table in splits.values()):
        yield f"COCO marks {counted(regions, 'ignore region')} as `iscrowd`."
    yield from _partial_labels(report)


def _skeleton(catalog: Catalog, report: dict[str, Any], name: str) -> dict[str, Any]:
    """Names a class's keypoints. COCO has no flip order, so mirrored pairs are left and right."""
    if not catalog.kpt_shape:
        return {}
    mirror = catalog.flip_idx or range(catalog.kpt_shape[0])
    made_up = [
        f"point_{n}" if n == other else f"point_{min(n, other)}_{'left' if n < other else 'right'}"
        for n, other in enumerate(mirror)
    ]
    return {"keypoints": (report.get("kpt_names") or {}).get(name, made_up), "skeleton": []}


def _coco_annotations(labels: Labels) -> Iterator[dict[str, Any]]:
    for row, (x1, y1, x2, y2) in enumerate(labels.boxes.tolist()):
        polygon = labels.polygons[row] if labels.polygons else ()
        parts = (float(areas(part[None].astype(np.float64))[0]) for part in polygon)
        area = sum(parts) if polygon else (x2 - x1) * (y2 - y1)
        entry = {
            "category_id": int(labels.classes[row]) + 1,
            "bbox": _rounded([x1, y1, x2 - x1, y2 - y1]),
            "area": round(area, 2),
            "segmentation": list(map(_rounded, polygon)),
            "iscrowd": int(labels.ignore[row]),
        }
        if labels.keypoints is not None:
            points = labels.keypoints[row]
            triples = ([*_rounded(point[:2]), int(point[2])] for point in points)
            entry["keypoints"] = [value for triple in triples for value in triple]
            entry["num_keypoints"] = int((points[:, 2] > 0).sum())
        yield entry


def _rounded(values: Floats | Sequence[float]) -> list[float]:
    return list(np.asarray(values, np.float64).round(3).ravel().tolist())


def _partial_labels(report: dict[str, Any]) -> Iterator[str]:
    for source in report.get("sources", ()):
        if classes := source.get("unlabelled"):
            yield (
                f"{source['name']} does not label {counted(len(classes), 'class', 'classes')}, "
                f"such as {classes[0]}. Other trainers will learn it as background there."
            )


WRITERS = {
    "yolo": Writer(_YOLO_FOLDERS, True, _write_yolo),
    "coco": Writer(_COCO_FOLDERS, False, _write_coco),
}
