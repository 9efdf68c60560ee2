"""Merges the catalogs of a mix's members, and marks the classes that some do not label.

A class that a source does not name is unknown in its images, and not absent from them. Each such
image gets an ignore region of that class, which covers all of it.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prep.catalog import Catalog, ImageTable
from prep.errors import PrepError
from prep.labels import Labels
from prep.sources.classes import align_classes
from prep.sources.discover.discovery import Discovery
from prep.sources.mix import MixMember
from prep.sources.options import SourceOptions
from prep.sources.problems import Problem
from prep.sources.scan.class_edits import renumbered, require_known, select_classes
from prep.units import counted


@dataclass(frozen=True, kw_only=True)
class MemberCatalog:
    """One member's images, under its own class names."""

    name: str
    member: MixMember
    catalog: Catalog
    has_objects: bool
    is_nameless: bool  # its classes have only numbers
    unlisted: Collection[str]  # names that only its label files give


def merge_members(parts: Sequence[MemberCatalog], wanted: Sequence[str] | None) -> Catalog:
    """Joins the members' catalogs by class name. `wanted` selects classes, and orders them."""
    named = [part for part in parts if not part.is_nameless] or parts
    # Names from label files are sorted together, so it does not matter which source has one.
    listed = [[n for n in part.catalog.names if n not in part.unlisted] for part in named]
    unlisted = sorted({n for part in named for n in part.catalog.names if n in part.unlisted})
    names, numbers = align_classes([part.catalog.names for part in named], [*listed, unlisted])
    require_known("The mix", wanted or (), names)
    catalogs = [renumbered(p.catalog, names, new) for p, new in zip(named, numbers, strict=True)]
    if wanted:
        names, catalogs = tuple(wanted), [select_classes(catalog, wanted) for catalog in catalogs]
    for part in parts if named is not parts else ():
        if part.is_nameless:
            _require_numbers_fit(part, names)
            catalogs.append(part.catalog)
    return replace(
        catalogs[0],
        names=names,
        train=ImageTable.join([catalog.train for catalog in catalogs]),
        val=ImageTable.join([catalog.val for catalog in catalogs]),
    )


def unlabelled_classes(
    part: MemberCatalog, names: Sequence[str], options: SourceOptions
) -> list[int]:
    """Lists the classes that are unknown in a member's images, once `options` has edited them."""
    # Sources with no names share one numbering, in which a class that never shows is just rare.
    if part.member.complete or part.is_nameless or not part.has_objects:
        return []
    renames = dict(options.rename_class)
    own = {renames.get(name, name) for name in part.catalog.names if name not in options.drop_class}
    return [number for number, name in enumerate(names) if name not in own]


def with_unknown_regions(catalog: Catalog, unlabelled: Sequence[Sequence[int]]) -> Catalog:
    """Covers each image with an ignore region for every class that its root does not label."""
    frames = catalog.val_frames
    return replace(
        catalog,
        train=_covered(catalog.train, unlabelled),
        val=_covered(catalog.val, unlabelled),
        val_frames=frames and _covered(frames, unlabelled),
    )


def describe_sources(
    discovery: Discovery, catalog: Catalog, unlabelled: Sequence[Sequence[int]]
) -> Iterator[dict[str, Any]]:
    """Yields the report's `sources`. In a mix, each also says what it holds and what it labels."""
    images = {
        split: np.bincount(table.rows["root"], minlength=len(unlabelled)).tolist()
        for split, table in (("train", catalog.train), ("val", catalog.val))
    }
    first, *others = (member for member in discovery.mix.members if not member.is_val)
    for root, source in enumerate(discovery.sources):
        entry: dict[str, Any] = {"name": source.name, "format": source.format}
        if others or first.weight != 1 or any(unlabelled):
            entry |= {
                "weight": discovery.mix.members[source.member].weight,
                "images": {split: counts[root] for split, counts in images.items()},
                "unlabelled": [catalog.names[number] for number in unlabelled[root]],
            }
        yield entry


def unlabelled_notes(sources: Sequence[dict[str, Any]]) -> Iterator[Problem]:
    """Yields a note for each of the report's `sources` that leaves classes unlabelled."""
    for source in sources:
        if names := source.get("unlabelled"):
            shown = ", ".join(names[:6]) + (f" and {len(names) - 6:,} more" if names[6:] else "")
            images = counted(sum(source["images"].values()), "image")
            message = (
                f"it does not label {shown}, which its {images} will not teach as background; "
                "if they hold none, mark it `complete: true` in a mix"
            )
            yield Problem("partial-labels", message, source["name"])


def _require_numbers_fit(part: MemberCatalog, names: Sequence[str]) -> None:
    """Refuses a member with no class names, unless it is only backgrounds, or is the val."""
    fix = "Put a classes.txt in its folder, with one name on each line."
    if part.has_objects and not part.member.is_val:
        cause = f"Sources are merged by class name, and {part.name} has no class names."
        raise PrepError(cause, fix)
    if part.has_objects and (count := len(part.catalog.names)) > len(names):
        cause = f"The val source has class {count - 1}, but there are {len(names)} classes."
        raise PrepError(cause, fix)


def _covered(table: ImageTable, unlabelled: Sequence[Sequence[int]]) -> ImageTable:
    rows = table.rows.copy()
    counts = np.array([len(classes) for classes in unlabelled])[rows["root"]]
    if not counts.any():
        return table
    owners = np.repeat(np.arange(len(table)), counts)
    boxes = np.zeros((len(owners), 4), np.float32)
    boxes[:, 2], boxes[:, 3] = rows["width"][owners], rows["height"][owners]
    by_root = [np.array(classes, np.int32) for classes in unlabelled]
    classes = np.concatenate([by_root[root] for root in rows["root"].tolist()])
    labels = Labels.join([table.labels, Labels(boxes, classes, np.ones(len(owners), np.bool_))])
    rows["objects"] += counts
    order = np.argsort(np.concatenate([table.owners, owners]), kind="stable")
    return replace(table, rows=rows, labels=labels.take(order))
