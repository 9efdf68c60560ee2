"""What a source holds, and all that was repaired or left out."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from prep.catalog import Catalog, ImageTable
from prep.causes import CAUSES
from prep.sources.problems import Problem

_SMALLEST_SIDE = 2  # pixels; the recipes drop a box with a side no longer than this
_IMAGES_AT_ONCE = 256  # keeps the temporary arrays small


def build_report(
    catalog: Catalog,
    problems: list[Problem],
    unlisted: Counter[str],
    *,
    sources: list[dict[str, str]],
    exif_ignored: int,
) -> dict[str, Any]:
    """The report, as `prep check --json` prints it. `unlisted` counts problems past the limit."""
    tables = _tables(catalog)
    counts = Counter(problem.cause for problem in problems) + unlisted
    return {
        "sources": sources,
        "names": list(catalog.names),
        "category_ids": catalog.category_ids and list(catalog.category_ids),
        "kpt_shape": catalog.kpt_shape and list(catalog.kpt_shape),
        "flip_idx": catalog.flip_idx and list(catalog.flip_idx),
        "splits": {split: _counts(table, len(catalog.names)) for split, table in tables.items()},
        "exif": {
            "applied": sum(int((t.rows["orientation"] > 1).sum()) for t in tables.values()),
            "ignored": exif_ignored,
        },
        "problem_counts": dict(sorted(counts.items())),
        "problems": [problem._asdict() | {"action": problem.action} for problem in problems],
    }


def catalog_problems(catalog: Catalog) -> list[Problem]:
    """Problems that show only in the whole catalog, such as val images that are in train."""
    train, val = catalog.train, catalog.val
    found = []
    if train.labels.ignore.all():
        found.append(Problem("few-labels", "no training image has a box", "."))
    shared = np.flatnonzero(np.isin(val.rows["digest"], train.rows["digest"])).tolist()
    if len(shared) == len(train) and val.paths == train.paths:
        message = "val is the same as train, so its scores say nothing of new images"
        return [*found, Problem("train-val-overlap", message, ".")]
    twins = np.flatnonzero(np.isin(train.rows["digest"], val.rows["digest"][shared])).tolist()
    in_train = {train.rows["digest"][index]: train.paths[index] for index in reversed(twins)}
    for index in shared:
        message = f"this val image is also in train, as {in_train[val.rows['digest'][index]]}"
        found.append(Problem("train-val-overlap", message, val.paths[index]))
    return found


def box_sizes(catalog: Catalog, imgsz: int) -> dict[str, Any]:
    """Training boxes once each image's long side is `imgsz`. A size is the root of an area."""
    table, classes = catalog.train, len(catalog.names)
    labels, rows = table.labels, table.rows
    scales = np.repeat(imgsz / np.maximum(rows["width"], rows["height"]), rows["objects"])
    sides = ((labels.boxes[:, 2:] - labels.boxes[:, :2]) * scales[:, None])[~labels.ignore]
    numbers = labels.classes[~labels.ignore]
    sizes = np.sqrt(sides.prod(axis=1))
    counts = np.bincount(numbers, minlength=classes)
    lost = np.bincount(numbers[sides.min(axis=1) <= _SMALLEST_SIDE], minlength=classes)
    by_class = np.split(sizes[np.argsort(numbers)], np.cumsum(counts)[:-1])
    return {
        "imgsz": imgsz,
        "small": int((sizes < 32).sum()),  # COCO's three ranges
        "medium": int(((sizes >= 32) & (sizes < 96)).sum()),
        "large": int((sizes >= 96).sum()),
        "class_median": [round(float(np.median(s)), 1) if len(s) else None for s in by_class],
        "class_too_small": (lost / np.maximum(counts, 1)).tolist(),
    }


def summary(report: dict[str, Any], examples: int = 1) -> list[str]:
    """The counts, then the problems by cause, with a few examples of each."""
    return [*count_lines(report), *problem_lines(report, examples)]


def count_lines(report: dict[str, Any]) -> list[str]:
    lines = []
    for split, counts in report["splits"].items():
        figures = [_counted(counts["images"], "image"), _counted(counts["boxes"], "box", "boxes")]
        figures += [
            _counted(counts[f"{word}s".replace(" ", "_")], word)
            for word in ("polygon", "keypoint", "ignore region", "background")
            if counts[f"{word}s".replace(" ", "_")]
        ]
        lines.append(f"{split}: {', '.join(figures)}")
    names = report["names"]
    shown = ", ".join(names[:6]) + (", ..." if len(names) > 6 else "")
    lines.append(f"{_counted(len(names), 'class', 'classes')}: {shown}")
    lines += [
        f"EXIF orientation {rule} in {_counted(count, 'image')}; --exif changes that"
        for rule, count in report["exif"].items()
        if count
    ]
    return lines


def problem_lines(report: dict[str, Any], examples: int) -> list[str]:
    groups = defaultdict(list)
    for entry in report["problems"]:
        groups[entry["cause"]].append(entry)
    lines = []
    for cause, (title, action) in CAUSES.items():
        if entries := groups.get(cause):
            lines.append(f"{report['problem_counts'][cause]:,} × {title} ({action})")
            for entry in entries[:examples]:
                lines.append(f"  {Problem(*(entry[field] for field in Problem._fields))}")
    return lines


def _tables(catalog: Catalog) -> dict[str, ImageTable]:
    return {"train": catalog.train} | ({"val": catalog.val} if len(catalog.val) else {})


def _counts(table: ImageTable, classes: int) -> dict[str, Any]:
    labels = table.labels
    class_images, backgrounds = _images_by_class(table, classes)
    return {
        "images": len(table),
        "boxes": int((~labels.ignore).sum()),
        "polygons": sum(map(bool, labels.polygons or ())),
        "keypoints": 0 if labels.keypoints is None else int((labels.keypoints[..., 2] > 0).sum()),
        "ignore_regions": int(labels.ignore.sum()),
        "backgrounds": backgrounds,
        "class_images": class_images,
        "class_boxes": table.class_counts(classes),
    }


def _images_by_class(table: ImageTable, classes: int) -> tuple[list[int], int]:
    """How many images show each class, and how many show none."""
    counts, backgrounds = np.zeros(classes, np.int64), len(table)
    for start in range(0, len(table), _IMAGES_AT_ONCE):
        objects = table.rows["objects"][start : start + _IMAGES_AT_ONCE]
        rows = slice(first := table.ends[start] - objects[0], first + objects.sum())
        real = ~table.labels.ignore[rows]
        owners = np.repeat(np.arange(len(objects)), objects)[real]
        pairs = np.unique(owners * classes + table.labels.classes[rows][real])
        counts += np.bincount(pairs % classes, minlength=classes)
        backgrounds -= len(np.unique(owners))
    return counts.tolist(), backgrounds


def _counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
