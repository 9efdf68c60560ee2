"""Holds out a val split, keeping related images together, and finds what val shares with train."""

import heapq
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import regex
import xxhash
from numpy.typing import NDArray

from prep.catalog import Catalog, ImageTable
from prep.errors import PrepError
from prep.labels import Floats
from prep.sources.discover.discovery import DiscoveredSource
from prep.sources.problems import Problem
from prep.sources.scan.cache import ScanCache
from prep.sources.scan.duplicates import connected_components, near_duplicates

# Roboflow names every augmented copy of NAME.jpg NAME_jpg.rf.HASH.jpg.
_ROBOFLOW_COPY = re.compile(r"([^/]+?)\.rf\.\w+\.[^/]+$")
_PATTERN_SECONDS = 1.0  # of CPU: for one name, and for every thousand names

DigestPair = tuple[bytes, bytes]


def find_copies(train: ImageTable, val: ImageTable, cache: ScanCache) -> list[DigestPair]:
    """Returns the digests of each two files that differ, and yet show one picture."""
    both = np.concatenate([train.rows["digest"], val.rows["digest"]])
    digests, rows = np.unique(both, return_index=True)

    def boxes_of(number: int) -> Floats:
        row = int(rows[number])
        image = train[row] if row < len(train) else val[row - len(train)]
        return np.asarray(image.labels.boxes / np.tile([image.width, image.height], 2))

    pairs = near_duplicates(cache.thumbnails(digests), boxes_of)
    return [(digests[one], digests[other]) for one, other in pairs]


def hold_out(
    train: ImageTable,
    val: ImageTable,
    sources: Sequence[DiscoveredSource],
    copies: Sequence[DigestPair],
) -> tuple[ImageTable, ImageTable]:
    """Moves each source's `val_fraction` or `fold` of train to val.

    Siblings, equal files and `copies` go together. A fraction is picked by a hash of the images'
    names, so adding images moves none.
    """
    roots, choices = train.rows["root"], [source.options for source in sources]
    if not any(options.val_fraction or options.fold for options in choices):
        return train, val
    keys = _group_keys(train, sources, copies)
    hashes = np.array([xxhash.xxh3_64_intdigest(key.encode()) for key in keys], np.uint64)
    is_val = hashes / 2.0**64 < np.array([options.val_fraction or 0 for options in choices])[roots]
    for fold in filter(None, dict.fromkeys(options.fold for options in choices)):
        rows = np.array([options.fold == fold for options in choices])[roots]
        is_val[rows] = _in_fold(hashes[rows], fold)
    # The sources of a mix may be split differently, and yet share files.
    is_val = np.isin(train.rows["digest"], train.rows["digest"][is_val])
    moved = train.take(np.flatnonzero(is_val))
    return train.take(np.flatnonzero(~is_val)), ImageTable.join([val, moved]) if len(val) else moved


def near_duplicate_rows(catalog: Catalog, copies: Sequence[DigestPair]) -> dict[int, int]:
    """Maps each val row to a train row that is its near-duplicate, unless train has its bytes."""
    train, val = catalog.train.rows["digest"], catalog.val.rows["digest"]
    copied = np.array(copies, train.dtype).ravel()
    in_train = {train[row]: row for row in np.flatnonzero(np.isin(train, copied)).tolist()[::-1]}
    twins: dict[bytes, int] = {}
    for pair in copies:
        for one, other in (pair, pair[::-1]):
            if other in in_train and one not in in_train:
                twins.setdefault(one, in_train[other])
    rows = np.flatnonzero(np.isin(val, copied)).tolist()
    return {row: twins[val[row]] for row in rows if val[row] in twins}


def leaks(
    catalog: Catalog, sources: Sequence[DiscoveredSource], duplicates: Mapping[int, int]
) -> Iterator[Problem]:
    """Yields a problem for each val image that train holds, or holds a copy or a sibling of."""
    train, val = catalog.train, catalog.val
    roots = np.concatenate([train.rows["root"], val.rows["root"]])
    groups = _sibling_groups(_own_paths(train, sources) + _own_paths(val, sources), roots, sources)
    if not len(val):
        return

    def shown(table: ImageTable, row: int) -> str:
        source = sources[int(table.rows["root"][row])]
        return source.label + table.paths[row].removeprefix(source.prefix)

    twins = np.flatnonzero(np.isin(train.rows["digest"], val.rows["digest"])).tolist()
    by_digest = {train.rows["digest"][row]: row for row in reversed(twins)}
    by_group = {group: row for row, group in enumerate(groups[: len(train)])}
    is_train = val.paths == train.paths and (val.rows["digest"] == train.rows["digest"]).all()
    for row, digest in enumerate(val.rows["digest"]):
        if is_train:
            message = "val is the same as train, so its scores say nothing of new images"
            yield Problem("train-val-overlap", message, shown(val, row))
        elif digest in by_digest:
            message = f"this val image is also in train, as {shown(train, by_digest[digest])}"
            yield Problem("train-val-overlap", message, shown(val, row))
        elif (group := groups[len(train) + row]) and group in by_group:
            sibling = shown(train, by_group[group])
            message = f"{sibling} is in train; --val-fraction keeps siblings together"
            yield Problem("split-group", message, shown(val, row))
        if row in duplicates:
            message = f"it shows the same picture as {shown(train, duplicates[row])}, in train"
            yield Problem("near-duplicate", message, shown(val, row))


def _group_keys(
    table: ImageTable, sources: Sequence[DiscoveredSource], copies: Sequence[DigestPair]
) -> list[str]:
    """Gives each image a name that it shares with all those that must stay in its split."""
    paths, digests = _own_paths(table, sources), table.rows["digest"].tolist()
    groups = _sibling_groups(paths, table.rows["root"], sources)
    keys = [group or path for group, path in zip(groups, paths, strict=True)]
    by_digest = dict(zip(digests, keys, strict=True))
    twins = zip(keys, map(by_digest.__getitem__, digests), strict=True)
    links = [(key, twin) for key, twin in twins if key != twin]
    links += ((by_digest[a], by_digest[b]) for a, b in copies if a in by_digest and b in by_digest)
    # The shortest name stands for the group, so that adding `a (1).jpg` does not move `a.jpg`.
    merged = connected_components(links, key=lambda name: (len(name), name))
    return [merged.get(key, key) for key in keys]


def _in_fold(groups: NDArray[np.uint64], fold: str) -> NDArray[np.bool_]:
    """Marks the images of fold "K/N". Each group, the largest first, joins the smallest fold."""
    wanted, count = map(int, fold.split("/"))
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < count:
        raise PrepError(
            f"--fold {fold} needs {count:,} images or groups, and there are {len(sizes):,}.",
            "Give fewer folds. Siblings and copies of a picture make one group.",
        )
    folds = [(0, number) for number in range(1, count + 1)]  # a heap of each one's size
    is_wanted = np.zeros(len(sizes), np.bool_)
    for group in np.argsort(-sizes, kind="stable").tolist():
        size, number = folds[0]
        heapq.heapreplace(folds, (size + int(sizes[group]), number))
        is_wanted[group] = number == wanted
    return is_wanted[members]


def _own_paths(table: ImageTable, sources: Sequence[DiscoveredSource]) -> list[str]:
    """Strips the images' paths of the prefix that a mix gives each source."""
    if not any(source.prefix for source in sources):
        return table.paths
    roots = table.rows["root"].tolist()
    return [p.removeprefix(sources[r].prefix) for p, r in zip(table.paths, roots, strict=True)]


def _sibling_groups(
    paths: Sequence[str], roots: NDArray[Any], sources: Sequence[DiscoveredSource]
) -> list[str | None]:
    """Returns each image's group key, which its siblings have too; None if it has no group.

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
    """Returns what the pattern captures in each file's name, or else in its path."""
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
