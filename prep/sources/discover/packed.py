"""Divides the images among scan tasks, pickled: as objects, a million would take 500 MB."""

import pickle
from array import array
from collections.abc import Sequence
from typing import NamedTuple

from prep.sources.annotations import ImageEntry, Subset


class PackedEntries(NamedTuple):
    """One scan task's images. The pickle goes no further than this scan's workers."""

    subset: int
    versions: Sequence[int]
    pickled: bytes

    def unpack(self) -> list[ImageEntry]:
        return [ImageEntry(*fields) for fields in pickle.loads(self.pickled)]


def pack_entries(subsets: Sequence[Subset]) -> list[PackedEntries]:
    """Moves the subsets' entries into one group for each task, leaving their lists empty."""
    size = min(max(sum(len(subset.entries) for subset in subsets) // 64, 32), 512)
    packed = []
    for number, subset in enumerate(subsets):
        subset.entries.reverse()
        while subset.entries:
            entries = [subset.entries.pop() for _ in subset.entries[-size:]]
            versions = array("Q", [entry.version for entry in entries])
            packed.append(PackedEntries(number, versions, pickle.dumps([*map(tuple, entries)])))
    return packed
