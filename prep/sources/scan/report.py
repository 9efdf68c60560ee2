"""Builds and prints the report: what a source holds, and all that was repaired or left out."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from prep.catalog import Catalog, ImageTable
from prep.causes import CAUSES
from prep.sources.problems import Problem, quoted
from prep.units import counted
from prep.version import READER_VERSION

_SMALLEST_SIDE = 2  # pixels; the recipes drop a box with a side no longer than this
_IMAGES_AT_ONCE = 256  # keeps the temporary arrays small


def build_report(
    catalog: Catalog,
    frames: Catalog,
    problems: list[Problem],
    unlisted: Counter[str],
    *,
    sources: list[dict[str, Any]],
    exif_ignored: int,
) -> dict[str, Any]:
    """Builds the report that `prep check --json` prints.

    `frames` is the catalog before any tiles were cut. `unlisted` counts problems past the limit.
    """
    tables = _tables(frames)
    counts = Counter(problem.cause for problem in problems) + unlisted
    return {
        "reader_version": READER_VERSION,
        "sources": sources,
        "names": list(catalog.names),
        "category_ids": catalog.category_ids and list(catalog.category_ids),
        "kpt_shape": catalog.kpt_shape and list(catalog.kpt_shape),
        "flip_idx": catalog.flip_idx and list(catalog.flip_idx),
        "oriented": catalog.train.labels.corners is not None,
        "splits": {split: _counts(t, len(catalog.names)) for split, t in _tables(catalog).items()},
        "pixel_range": next((list(ends) for ends in frames.train.pixel_ranges if ends), None),
        "exif": {
            "applied": sum(int((t.rows["orientation"] > 1).sum()) for t in tables.values()),
            "ignored": exif_ignored,
        },
        "problem_counts": dict(sorted(counts.items())),
        "problems": [problem._asdict() | {"action": problem.action} for problem in problems],
    }


def missing_objects(catalog: Catalog) -> Iterator[Problem]:
    """Notes a train split with no box, and each class that only ignore regions or val have."""
    labels = catalog.train.labels
    if labels.ignore.all():
        yield Problem("few-labels", "no training image has a box", ".")
    ignored = np.bincount(labels.classes[labels.ignore], minlength=len(catalog.names))
    is_unseen = np.array(catalog.train.class_counts(len(catalog.names))) == 0
    for number in np.flatnonzero(is_unseen & (ignored > 0)).tolist():
        regions = counted(ignored[number], "ignore region")
        message = (
            f"train holds {catalog.names[number]} only as {regions} "
            "(marked as crowds or as difficult), so a model cannot learn it"
        )
        yield Problem("only-ignored", message, ".")
    in_val = np.array(catalog.val.class_counts(len(catalog.names)))
    for number in np.flatnonzero(is_unseen & (ignored == 0) & (in_val > 0)).tolist():
        message = (
            f"val has {counted(in_val[number], 'object')} of {quoted(catalog.names[number])}, and "
            "train has none to learn from; if train spells it otherwise, give --rename-class"
        )
        yield Problem("only-in-val", message, ".")


def name_doubts(catalog: Catalog) -> Iterator[Problem]:
    """Notes a name that two classes share, and objects of a class that the names skip."""
    numbers = defaultdict(list)
    for number, name in enumerate(catalog.names):
        numbers[name].append(str(number))
    for name, shared in numbers.items():
        if len(shared) > 1:
            message = f"classes {' and '.join(shared)} are both named {quoted(name)}"
            yield Problem("class-names", f"{message}, and stay apart", ".")
    first, others = list(catalog.names[:1]), catalog.names[1:]  # a source may have no class
    # Among other digits, as on licence plates, 0 is a name.
    is_nameless = first == ["0"] and others and not any(map(str.isdigit, others))
    if is_nameless and (objects := int((catalog.train.labels.classes == 0).sum())):
        message = (
            f"class 0 has {counted(objects, 'object')} and no name; "
            "if the names count from 1 and the labels from 0, each name is off by one"
        )
        yield Problem("class-names", message, ".")


def box_sizes(catalog: Catalog, imgsz: int) -> dict[str, Any]:
    """Measures train boxes with each image's long side at `imgsz`, as the roots of their areas."""
    table, classes = catalog.train, len(catalog.names)
    labels, rows = table.labels, table.rows
    scales = np.repeat(imgsz / np.maximum(rows["width"], rows["height"]), rows["objects"])
    sides = ((labels.boxes[:, 2:] - labels.boxes[:, :2]) * scales[:, None])[~labels.ignore]
    numbers = labels.classes[~labels.ignore]
    sizes = np.sqrt(sides.prod(axis=1))
    counts = np.bincount(numbers, minlength=classes)
    lost = np.bincount(numbers[sides.min(axis=1) <= _SMALLEST_SIDE], minlength=classes)
    by_class = np.split(sizes[np.argsort(numbers)], np.cumsum(counts))[:-1]
    return {
        "imgsz": imgsz,
        "small": int((sizes < 32).sum()),  # COCO's three ranges
        "medium": int(((sizes >= 32) & (sizes < 96)).sum()),
        "large": int((sizes >= 96).sum()),
        "class_median": [round(float(np.median(s)), 1) if len(s) else None for s in by_class],
        "class_too_small": (lost / np.maximum(counts, 1)).tolist(),
    }


def summary(report: dict[str, Any], examples: int = 1) -> list[str]:
    """Formats a report as lines: its counts, and then a few examples of each cause."""
    return [*count_lines(report), *problem_lines(report, examples)]


def count_lines(report: dict[str, Any]) -> list[str]:
    lines = []
    for split, counts in report["splits"].items():
        box = "oriented box" if report.get("oriented") else "box"
        images = counted(counts["images"], "tile" if report.get("tiles") else "image")
        figures = [images, counted(counts["boxes"], box, f"{box}es")]
        figures += [
            counted(counts[f"{word}s".replace(" ", "_")], word)
            for word in ("polygon", "keypoint", "ignore region", "background")
            if counts[f"{word}s".replace(" ", "_")]
        ]
        lines.append(f"{split}: {', '.join(figures)}")
    for source in report["sources"]:
        if "weight" in source:
            sizes = (f"{count:,} {split}" for split, count in source["images"].items() if count)
            lines.append(f"  {source['name']}: {', '.join(sizes)}, weight {source['weight']:g}")
    lines += _tile_lines(report["tiles"]) if report.get("tiles") else []
    names = report["names"]
    shown = ", ".join(names[:6]) + (", ..." if len(names) > 6 else "")
    lines.append(f"{counted(len(names), 'class', 'classes')}: {shown}")
    lines += [
        f"EXIF orientation {rule} in {counted(count, 'image')}; --exif changes that"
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


def _tile_lines(tiles: dict[str, Any]) -> Iterator[str]:
    for split, counts in tiles["splits"].items():
        line = (
            f"{split} tiles of {tiles['size']} px come from {counted(counts['frames'], 'frame')} "
            f"with {counted(counts['frame_boxes'], 'box', 'boxes')}"
        )
        if left_out := counts["empty_left_out"]:
            line += f"; {counted(left_out, 'empty tile')} left out (--keep-empty)"
        if never_whole := counts["never_whole"]:
            line += f"; {counted(never_whole, 'object')} whole in no tile (--tile-overlap)"
        yield line


def _tables(catalog: Catalog) -> dict[str, ImageTable]:
    return {"train": catalog.train} | ({"val": catalog.val} if len(catalog.val) else {})


def _counts(table: ImageTable, classes: int) -> dict[str, Any]:
    labels = table.labels
    class_images, backgrounds = _images_by_class(table, classes)
    return {
        "images": len(table),
        "boxes": int((~labels.ignore).sum()),
        "polygons": int(labels.has_polygon().sum()),
        "keypoints": 0 if labels.keypoints is None else int((labels.keypoints[..., 2] > 0).sum()),
        "ignore_regions": int(labels.ignore.sum()),
        "backgrounds": backgrounds,
        "class_images": class_images,
        "class_boxes": table.class_counts(classes),
    }


def _images_by_class(table: ImageTable, classes: int) -> tuple[list[int], int]:
    """Counts the images that show each class, and those that show none."""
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
