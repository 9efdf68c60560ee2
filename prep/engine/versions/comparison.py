"""Compares two catalogs image by image, and describes how two datasets differ."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from prep.catalog import Catalog, ImageTable
from prep.recipes.training import changed_settings
from prep.samples.spec import SampleSpec
from prep.shards.manifest import Manifest

_LABELS_COMPARED_TOGETHER = 64  # images: a large source usually has few edits
_EXAMPLES = 3


class ImageName(NamedTuple):
    """An image's split and path."""

    split: str
    path: str


@dataclass(frozen=True, kw_only=True)
class ImageChanges:
    """What became of the images, by the keys of `prep diff --json`. One may be in several lists."""

    added: list[ImageName]
    removed: list[ImageName]
    changed: list[ImageName]  # the same path, with other pixels
    moved: list[tuple[ImageName, ImageName]]  # from one split to the other
    renamed: list[tuple[ImageName, ImageName]]  # the same pixels and split, with another path
    labels_changed: list[ImageName]
    image_ids_changed: list[ImageName]
    weights_changed: list[ImageName]


def compare_images(old: Catalog, new: Catalog) -> ImageChanges:
    """Matches images by their path, and the rest by their contents. Classes go by name."""
    (was, before), (now, after) = _flattened(old), _flattened(new)
    was_file, now_file = contents(before), contents(after)
    pairs: dict[int, int] = {}  # each old row, by its new one
    _match(pairs, was, now)
    _match(pairs, _in_split(was, was_file), _in_split(now, now_file))
    _match(pairs, [image.path for image in was], [image.path for image in now])
    _match(pairs, was_file, now_file)
    rows = sorted(pairs)
    kept = set(pairs.values())
    elsewhere = [(was[pairs[row]], now[row]) for row in rows if was[pairs[row]] != now[row]]
    before = _in_classes_of(new, old, before.take([pairs[row] for row in rows]))
    after = after.take(rows)
    ids = zip(rows, before.image_ids, after.image_ids, strict=True)
    reweighted = np.flatnonzero(before.each_weight != after.each_weight)
    return ImageChanges(
        added=[image for row, image in enumerate(now) if row not in pairs],
        removed=[image for row, image in enumerate(was) if row not in kept],
        changed=[now[row] for row in rows if was_file[pairs[row]] != now_file[row]],
        moved=[(a, b) for a, b in elsewhere if a.split != b.split],
        renamed=[(a, b) for a, b in elsewhere if a.split == b.split],
        labels_changed=[now[rows[index]] for index in _relabelled(before, after)],
        image_ids_changed=[now[row] for row, a, b in ids if a != b],
        weights_changed=[now[rows[index]] for index in reweighted],
    )


def _flattened(catalog: Catalog) -> tuple[list[ImageName], ImageTable]:
    tables = {"train": catalog.train, "val": catalog.val}
    names = [ImageName(split, path) for split, table in tables.items() for path in table.paths]
    return names, ImageTable.join(list(tables.values()))


def contents(table: ImageTable) -> list[Hashable]:
    """Returns a key for each image that is equal wherever the decoded pixels are."""
    rows = table.rows[["digest", "orientation", "width", "height"]].tolist()
    return list(zip(rows, table.pixel_ranges, strict=True))


def _in_split(names: list[ImageName], keys: list[Hashable]) -> list[Hashable]:
    return [(image.split, key) for image, key in zip(names, keys, strict=True)]


def _match(pairs: dict[int, int], old: Sequence[Hashable], new: Sequence[Hashable]) -> None:
    """Adds to `pairs` the rows with equal keys that are not yet in it, in order."""
    taken, waiting = set(pairs.values()), defaultdict(list)
    for row in reversed(range(len(old))):
        if row not in taken:
            waiting[old[row]].append(row)
    for row, key in enumerate(new):
        if row not in pairs and waiting.get(key):
            pairs[row] = waiting[key].pop()


def _in_classes_of(new: Catalog, old: Catalog, table: ImageTable) -> ImageTable:
    """Renumbers `old`'s classes. A number whose name gave way to a new one is the same class."""
    numbers = {name: number for number, name in enumerate(new.names)}

    def number_of(number: int, name: str) -> int:
        if name in new.names[number : number + 1]:  # names may repeat
            return number
        is_renamed = number < len(new.names) and new.names[number] not in old.names
        return numbers.get(name, number if is_renamed else -1)

    mapping = np.array([number_of(*each) for each in enumerate(old.names)], np.int32)
    return replace(table, labels=replace(table.labels, classes=mapping[table.labels.classes]))


def _relabelled(old: ImageTable, new: ImageTable) -> Iterator[int]:
    try:  # joined, both have the same kinds of label
        both = ImageTable.join([old, new])
    except ValueError:  # their objects have different numbers of keypoints
        yield from np.flatnonzero(old.rows["objects"] + new.rows["objects"]).tolist()
        return
    count, objects = len(old), both.rows["objects"]

    def stored(rows: range, offset: int) -> list[bytes]:
        first, last = rows[0] + offset, rows[-1] + offset
        labels = both.labels.take(slice(both.ends[first] - objects[first], both.ends[last]))
        labels = replace(labels, difficult=None)  # as in a catalog's id
        return [
            array.tobytes() for array in (objects[first : last + 1], *labels.to_arrays().values())
        ]

    def differ(rows: range) -> bool:
        return stored(rows, 0) != stored(rows, count)

    for start in range(0, count, _LABELS_COMPARED_TOGETHER):
        if differ(block := range(count)[start : start + _LABELS_COMPARED_TOGETHER]):
            yield from (row for row in block if differ(range(row, row + 1)))


def in_settings(stored: SampleSpec, wanted: SampleSpec) -> list[str]:
    """Describes each setting that differs."""
    old, new = (
        {"shrink": spec.shrink, "balance": 0.0} | spec.description() for spec in (stored, wanted)
    )
    if old["recipe"] != new["recipe"]:
        return [f"recipe was {old['recipe']} and is now {new['recipe']}"]
    if stored.is_pack != wanted.is_pack:
        kinds = {True: "a pack", False: "stored epochs"}
        return [f"it holds {kinds[stored.is_pack]}, not {kinds[wanted.is_pack]}"]
    for values in (old, new):
        width, height = values.pop("width"), values.pop("height")
        values["imgsz"] = width if width == height else f"{width}×{height}"
        values["quality"] = values["quality"] or "lossless"
        until = values.pop("mosaic_until")
        values.setdefault("close_mosaic", "off" if until is None else f"from epoch {until}")
    return changed_settings(old, new)


def in_tiling(stored: Manifest, wanted: Manifest) -> list[str]:
    """Describes each flag of tiles that differs."""
    old, new = stored.tiling or {}, wanted.tiling or {}
    if old.get("size") != new.get("size"):
        return changed_settings(*({"--tile": each.get("size", "off")} for each in (old, new)))
    flags = {"overlap": "--tile-overlap", "keep_empty": "--keep-empty"}
    return changed_settings(*({flags[k]: each.get(k) for k in flags} for each in (old, new)))


def in_source(stored: Catalog, scanned: Catalog) -> list[str]:
    """Describes how the images and labels differ, with a few examples of each kind."""
    found = changed_settings(stored.schema(), scanned.schema())
    was, now = (catalog.train.labels.corners is not None for catalog in (stored, scanned))
    if was != now:
        found.append("boxes " + ("were oriented, and are not" if was else "are now oriented"))
    images = compare_images(stored, scanned)
    repainted = set(images.changed)
    relabelled = [image for image in images.labels_changed if image not in repainted]
    for what, names in (
        ("images added", images.added),
        ("images removed or now left out", images.removed),
        ("images changed", images.changed),
        ("images moved in from the other split", [new for _, new in images.moved]),
        ("images renamed to", [new for _, new in images.renamed]),
        ("labels changed for", relabelled),
        ("image ids changed for", images.image_ids_changed),
        ("repeats or weights changed for", images.weights_changed),
    ):
        for split in ("train", "val"):
            if paths := [image.path for image in names if image.split == split]:
                more = f" and {len(paths) - _EXAMPLES:,} more" if len(paths) > _EXAMPLES else ""
                found.append(f"{split} {what}: {', '.join(paths[:_EXAMPLES])}{more}")
    return found
