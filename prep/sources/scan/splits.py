"""Holds out a val split, keeping siblings together, and finds what val shares with train."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import xxhash

from prep.catalog import Catalog, ImageTable
from prep.errors import PrepError
from prep.sources.options import SourceOptions
from prep.sources.problems import Problem

# Roboflow names every augmented copy of NAME.jpg NAME_jpg.rf.HASH.jpg.
_ROBOFLOW_COPY = re.compile(r"([^/]+?)\.rf\.\w+\.[^/]+$")


class Siblings:
    """Tells which images are of one group: copies of a photo, or what `--val-group` matches."""

    def __init__(self, options: SourceOptions, prefixes: Sequence[str]) -> None:
        self._pattern = re.compile(options.val_group) if options.val_group else None
        self._prefixes = prefixes

    def paths(self, table: ImageTable) -> list[str]:
        """The images' paths without their source's prefix, which comes with a second source."""
        if not any(self._prefixes):
            return table.paths
        roots = table.rows["root"].tolist()
        return [p[len(self._prefixes[root]) :] for p, root in zip(table.paths, roots, strict=True)]

    def group(self, path: str) -> str | None:
        """What an image shares with its siblings; None if it has no group."""
        name = path.rpartition("/")[2]
        if pattern := self._pattern:
            in_name = "/" not in pattern.pattern and pattern.search(name)
            if match := in_name or pattern.search(path):
                return "/".join(filter(None, match.groups())) or match[0]
        copy = ".rf." in name and _ROBOFLOW_COPY.match(name)
        return copy[1] if copy else None

    def require_match(self, table: ImageTable) -> None:
        """Refuses a `--val-group` that no image matches, as it would leave the leak in silence."""
        paths = self.paths(table) if self._pattern else []
        if self._pattern and paths and not any(map(self._pattern.search, _with_names(paths))):
            raise PrepError(
                f"--val-group {self._pattern.pattern!r} matches no image; the first is {paths[0]}.",
                "Give a regular expression whose group is what siblings' names share.",
            )


def hold_out(
    train: ImageTable, fraction: float, siblings: Siblings
) -> tuple[ImageTable, ImageTable]:
    """Train and val, by a hash of each group or path, so that adding images moves none."""
    keys = (siblings.group(path) or path for path in siblings.paths(train))
    shares = [xxhash.xxh3_64_intdigest(key.encode()) / 2**64 for key in keys]
    held_out = np.array(shares) < fraction
    return train.take(np.flatnonzero(~held_out)), train.take(np.flatnonzero(held_out))


def leaks(catalog: Catalog, siblings: Siblings) -> Iterator[Problem]:
    """The val images that are also in train, or have a sibling there."""
    train, val = catalog.train, catalog.val
    if not len(val):
        return
    shared = np.flatnonzero(np.isin(val.rows["digest"], train.rows["digest"])).tolist()
    if len(shared) == len(train) and val.paths == train.paths:
        message = "val is the same as train, so its scores say nothing of new images"
        yield Problem("train-val-overlap", message, ".")
        return
    twins = np.flatnonzero(np.isin(train.rows["digest"], val.rows["digest"][shared])).tolist()
    in_train = {train.rows["digest"][index]: train.paths[index] for index in reversed(twins)}
    for index in shared:
        message = f"this val image is also in train, as {in_train[val.rows['digest'][index]]}"
        yield Problem("train-val-overlap", message, val.paths[index])
    groups = dict(enumerate(map(siblings.group, siblings.paths(val))))
    for index in shared:
        del groups[index]
    if any(groups.values()):
        members = dict(zip(map(siblings.group, siblings.paths(train)), train.paths, strict=True))
        for index, group in groups.items():
            if group and group in members:
                message = f"{members[group]} is in train; --val-fraction keeps siblings together"
                yield Problem("split-group", message, val.paths[index])


def _with_names(paths: Sequence[str]) -> Iterator[str]:
    return (text for path in paths for text in (path, path.rpartition("/")[2]))
