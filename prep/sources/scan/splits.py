"""Holds out a val split, keeping related images together, and finds what val shares with train."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import regex
import xxhash
from numpy.typing import NDArray

from prep.catalog import Catalog, ImageTable
from prep.errors import PrepError
from prep.sources.discover.discovery import DiscoveredSource
from prep.sources.problems import Problem

# Roboflow names every augmented copy of NAME.jpg NAME_jpg.rf.HASH.jpg.
_ROBOFLOW_COPY = re.compile(r"([^/]+?)\.rf\.\w+\.[^/]+$")
_PATTERN_SECONDS = 1.0  # of CPU: for one name, and for every thousand names


def hold_out(
    train: ImageTable, val: ImageTable, sources: Sequence[DiscoveredSource]
) -> tuple[ImageTable, ImageTable]:
    """Moves each source's `val_fraction` of train to val. Siblings and equal files go together.

    Images are picked by a hash of their names, so adding images moves none.
    """
    roots = train.rows["root"]
    fractions = np.array([source.options.val_fraction or 0 for source in sources])[roots]
    if not fractions.any():
        return train, val
    paths = _own_paths(train, sources)
    groups = _sibling_groups(paths, roots, sources)
    keys = [group or path for group, path in zip(groups, paths, strict=True)]
    keys = _merged(keys, _equal_pairs(train.rows["digest"]))
    hashes = np.array([xxhash.xxh3_64_intdigest(key.encode()) / 2**64 for key in keys])
    kept, moved = (
        train.take(np.flatnonzero(rows)) for rows in (hashes >= fractions, hashes < fractions)
    )
    return kept, ImageTable.join([val, moved]) if len(val) else moved


def leaks(catalog: Catalog, sources: Sequence[DiscoveredSource]) -> Iterator[Problem]:
    """Yields a problem for each val image that is also in train, or has a sibling there."""
    train, val = catalog.train, catalog.val
    roots = np.concatenate([train.rows["root"], val.rows["root"]])
    groups = _sibling_groups(_own_paths(train, sources) + _own_paths(val, sources), roots, sources)
    if not len(val):
        return

    def shown(table: ImageTable, row: int) -> str:
        source = sources[table.rows["root"][row]]
        return source.label + table.paths[row].removeprefix(source.prefix)

    twins = np.flatnonzero(np.isin(train.rows["digest"], val.rows["digest"])).tolist()
    by_digest = {train.rows["digest"][row]: row for row in reversed(twins)}
    by_group = {group: row for row, group in enumerate(groups[: len(train)])}
    is_train = val.paths == train.paths and (val.rows["digest"] == train.rows["digest"]).all()
    for row, digest in enumerate(val.rows["digest"]):
        group = groups[len(train) + row]
        if is_train:
            message = "val is the same as train, so its scores say nothing of new images"
            yield Problem("train-val-overlap", message, shown(val, row))
        elif digest in by_digest:
            message = f"this val image is also in train, as {shown(train, by_digest[digest])}"
            yield Problem("train-val-overlap", message, shown(val, row))
        elif group and group in by_group:
            sibling = shown(train, by_group[group])
            message = f"{sibling} is in train; --val-fraction keeps siblings together"
            yield Problem("split-group", message, shown(val, row))


def _own_paths(table: ImageTable, sources: Sequence[DiscoveredSource]) -> list[str]:
    """The images' paths without their source's prefix, which comes with a second source."""
    if not any(source.prefix for source in sources):
        return table.paths
    roots = table.rows["root"].tolist()
    return [p.removeprefix(sources[r].prefix) for p, r in zip(table.paths, roots, strict=True)]


def _sibling_groups(
    paths: Sequence[str], roots: NDArray[Any], sources: Sequence[DiscoveredSource]
) -> list[str | None]:
    """For each image, the text that it shares with its siblings; None if it has no group.

    Siblings are Roboflow's copies of one photo, and images in whose names their source's
    `val_group` captures the same text.
    """
    copies = (".rf." in path and _ROBOFLOW_COPY.match(path.rpartition("/")[2]) for path in paths)
    groups = [copy[1] if copy else None for copy in copies]
    patterns = [source.options.val_group for source in sources]
    for pattern in filter(None, dict.fromkeys(patterns)):
        rows = np.flatnonzero(np.array([own == pattern for own in patterns])[roots]).tolist()
        captured = _captured([paths[row] for row in rows], pattern)
        if rows and not any(captured):  # it would leave the leak in silence
            raise PrepError(
                f"--val-group {pattern!r} matches no image; the first is {paths[rows[0]]}.",
                "Give a regular expression whose group is what siblings' names share.",
            )
        for row, group in zip(rows, captured, strict=True):
            groups[row] = group or groups[row]
    return groups


def _captured(paths: Sequence[str], pattern: str) -> list[str | None]:
    """What the pattern captures in each file's name, or else in its path."""
    search = regex.compile(pattern).search  # unlike `re`, it can be given a time limit
    deadline = time.process_time() + _PATTERN_SECONDS * (1 + len(paths) / 1000)
    groups = []
    for path in paths:
        limit = min(max(deadline - time.process_time(), 0), _PATTERN_SECONDS)
        try:
            in_name = "/" not in pattern and search(path.rpartition("/")[2], timeout=limit)
            match = in_name or search(path, timeout=limit)
        except TimeoutError:
            raise PrepError(
                f"--val-group {pattern!r} takes too long to match {path}.",
                "Write it without one repetition inside another, as in '(.*)_frame'.",
            ) from None
        groups.append(match and ("/".join(filter(None, match.groups())) or match[0]))
    return groups


def _equal_pairs(values: NDArray[Any]) -> Iterator[tuple[int, int]]:
    """Pairs each repeated value's row with the row of its first occurrence."""
    _, firsts, kinds = np.unique(values, return_index=True, return_inverse=True)
    repeats = np.flatnonzero(firsts[kinds] != np.arange(len(values)))
    return zip(repeats.tolist(), firsts[kinds][repeats].tolist(), strict=True)


def _merged(keys: list[str], pairs: Iterable[tuple[int, int]]) -> list[str]:
    """Gives rows that are paired, directly or not, one key (union-find).

    The shortest key wins, so that adding `a (1).jpg` does not move `a.jpg`.
    """
    parents: dict[str, str] = {}

    def root(key: str) -> str:
        while key in parents:
            parents[key] = parent = parents.get(parents[key], parents[key])
            key = parent
        return key

    for pair in pairs:
        kept, other = sorted((root(keys[row]) for row in pair), key=lambda key: (len(key), key))
        if kept != other:
            parents[other] = kept
    return list(map(root, keys))
