"""Applies `--rename-class` and `--drop-class` to a catalog."""

import dataclasses
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

import numpy as np
from numpy.typing import NDArray

from prep.catalog import Catalog, ImageTable
from prep.errors import PrepError
from prep.sources.options import SourceOptions
from prep.sources.problems import Problem
from prep.units import counted

_DROPPED = -1


def edit_classes(catalog: Catalog, options: SourceOptions) -> tuple[Catalog, list[Problem]]:
    """The catalog with its classes renamed, merged and dropped, and a note of each drop.

    Renames happen at once, so two names can be swapped. Images stay, if only as backgrounds.
    """
    renames, drops = dict(options.rename_class), options.drop_class
    if not renames and not drops:
        return catalog, []
    _require_known("--rename-class", renames, catalog.names)
    _require_known("--drop-class", drops, [*catalog.names, *renames.values()])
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
    kept = [old for old, number in enumerate(numbers) if number != _DROPPED]
    ids = catalog.category_ids if len(kept) == len(names) else None  # a merged class has no one id
    edited = dataclasses.replace(
        catalog,
        names=tuple(names),
        train=_renumbered(catalog.train, np.array(numbers, np.int32)),
        val=_renumbered(catalog.val, np.array(numbers, np.int32)),
        category_ids=ids and tuple(ids[old] for old in kept),
    )
    classes = np.concatenate([catalog.train.labels.classes, catalog.val.labels.classes])
    counts = np.bincount(classes, minlength=len(numbers)).tolist()
    notes = [
        Problem("dropped-class", f"{name} is dropped, with {counted(count, 'object')}", ".")
        for name, number, count in zip(catalog.names, numbers, counts, strict=True)
        if number == _DROPPED
    ]
    return edited, notes


def _require_known(flag: str, given: Iterable[str], names: Sequence[str]) -> None:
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
    [nearest] = get_close_matches(name.casefold(), spellings, 1, cutoff=0)
    return f"The nearest is {spellings[nearest]!r}; `prep check` lists them all."


def _renumbered(table: ImageTable, numbers: NDArray[np.int32]) -> ImageTable:
    labels = dataclasses.replace(table.labels, classes=numbers[table.labels.classes])
    kept = labels.classes != _DROPPED
    rows = table.rows.copy()
    owners = np.repeat(np.arange(len(table)), rows["objects"])
    rows["objects"] = np.bincount(owners[kept], minlength=len(table))
    return dataclasses.replace(table, rows=rows, labels=labels.take(kept))
