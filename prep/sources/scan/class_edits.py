"""Renames, drops and selects a catalog's classes."""

import dataclasses
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from operator import itemgetter

import numpy as np

from prep.catalog import Catalog, ImageTable
from prep.errors import PrepError
from prep.sources.options import SourceOptions
from prep.sources.problems import Problem
from prep.units import counted

_DROPPED = -1


def edit_classes(catalog: Catalog, options: SourceOptions) -> tuple[Catalog, list[Problem]]:
    """Applies `rename_class` and `drop_class`. Returns the catalog, and a note for each drop.

    Renames happen at once, so two names can be swapped. Images stay, if only as backgrounds.
    """
    renames, drops = dict(options.rename_class), options.drop_class
    if not renames and not drops:
        return catalog, []
    require_known("--rename-class", renames, catalog.names)
    require_known("--drop-class", drops, [*catalog.names, *renames.values()])
    names: list[str] = []
    numbers, new_names = [], set(renames.values())
    for old in catalog.names:
        new = renames.get(old, old)
        if old in drops or (new in drops and new not in catalog.names):
            numbers.append(_DROPPED)
        elif new in new_names and new in names:
            numbers.append(names.index(new))
        else:
            numbers.append(len(names))
            names.append(new)
    if not names:
        raise PrepError("--drop-class leaves no class.", "Keep at least one.")
    edited = renumbered(catalog, names, numbers)
    classes = np.concatenate([catalog.train.labels.classes, catalog.val.labels.classes])
    counts = np.bincount(classes, minlength=len(numbers)).tolist()
    notes = [
        Problem("dropped-class", f"{name} is dropped, with {counted(count, 'object')}", ".")
        for name, number, count in zip(catalog.names, numbers, counts, strict=True)
        if number == _DROPPED
    ]
    return edited, notes


def select_classes(catalog: Catalog, names: Sequence[str]) -> Catalog:
    """Keeps only the named classes, in the order given."""
    wanted = {name: number for number, name in enumerate(names)}
    return renumbered(catalog, names, [wanted.get(name, _DROPPED) for name in catalog.names])


def renumbered(catalog: Catalog, names: Sequence[str], numbers: Sequence[int]) -> Catalog:
    """Gives the catalog new class names. `numbers` holds each old class's new number, or -1."""
    ids = sorted(zip(numbers, catalog.category_ids or (), strict=False), key=itemgetter(0))
    kept = tuple(id_ for number, id_ in ids if number != _DROPPED)
    return dataclasses.replace(
        catalog,
        names=tuple(names),
        train=renumbered_table(catalog.train, numbers),
        val=renumbered_table(catalog.val, numbers),
        category_ids=kept if kept and len(kept) == len(names) else None,  # a merged class has none
    )


def require_known(flag: str, given: Iterable[str], names: Sequence[str]) -> None:
    for name in given:
        if name not in names:
            raise PrepError(
                f"{flag} names {name!r}, and the source has no such class.", _hint(name, names)
            )


def _hint(name: str, names: Sequence[str]) -> str:
    if name in map(str, range(len(names))):
        return f"Give a name, not a number: class {name} is {names[int(name)]!r}."
    if all(part.strip() in names for part in name.split(",")):
        return "Repeat the flag for each class."
    spellings = {known.casefold(): known for known in names}
    for nearest in get_close_matches(name.casefold(), spellings, 1, cutoff=0):
        return f"The nearest is {spellings[nearest]!r}; `prep check` lists them all."
    return "It has no class at all."


def renumbered_table(table: ImageTable, numbers: Sequence[int]) -> ImageTable:
    """Gives each object its class's new number, and drops it where that is -1."""
    classes = np.array(numbers, np.int32)[table.labels.classes]
    labels = dataclasses.replace(table.labels, classes=classes)
    if (kept := labels.classes != _DROPPED).all():
        return dataclasses.replace(table, labels=labels)
    rows = table.rows.copy()
    rows["objects"] = np.bincount(table.owners[kept], minlength=len(table))
    return dataclasses.replace(table, rows=rows, labels=labels.take(kept))
