"""The state of each shard of an epoch, from its files and from the record of what was written."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import orjson

from prep.shards.layout import WRITTEN, ShardId, Split, epoch_folder, epoch_index, parse_shard_file
from prep.shards.manifest import Manifest
from prep.store import Entry, Store
from prep.validation import validated

EpochId = tuple[Split, int]  # val is epoch 0 of its split
# A missing shard was done and is lost; an evicted one was deleted by a rolling window.
ShardState = Literal["done", "pending", "missing", "evicted"]
EpochState = Literal["done", "partial", "pending", "evicted"]
Runs = tuple[tuple[ShardState, range], ...]  # shard numbers, in order

_TRAIN_FOLDER = re.compile(r"train/epoch-([0-9]+)")


@dataclass(frozen=True, slots=True)
class StoredEpoch:
    """What the store holds of one epoch."""

    runs: Runs
    samples: int = 0  # in the shards that are done
    bytes: int = 0
    updated: float | None = None  # when its newest shard was written
    sizes: Mapping[int, int] = field(default_factory=dict)  # of each done shard's tar
    versions: Mapping[int, int] = field(default_factory=dict)  # changes with its tar or index

    @property
    def state(self) -> EpochState:
        states = {state for state, _ in self.runs}
        if "evicted" in states:
            return "evicted"
        return "pending" if "done" not in states else "done" if len(states) == 1 else "partial"

    def count(self, wanted: ShardState) -> int:
        return sum(len(numbers) for state, numbers in self.runs if state == wanted)

    def with_losses(self, written: Collection[int]) -> "StoredEpoch":
        """Returns the epoch with its pending shards marked missing, if they were once written."""
        runs: list[tuple[ShardState, range]] = []
        for state, numbers in self.runs:
            if state != "pending":
                _append(runs, state, numbers)
                continue
            for is_lost, group in itertools.groupby(numbers, written.__contains__):
                same = list(group)
                _append(runs, "missing" if is_lost else "pending", range(same[0], same[-1] + 1))
        return replace(self, runs=tuple(runs))


def _append(runs: list[tuple[ShardState, range]], state: ShardState, numbers: range) -> None:
    """Adds the next shards to `runs`, extending the last run if it has the same state."""
    start = runs.pop()[1].start if runs and runs[-1][0] == state else numbers.start
    runs.append((state, range(start, numbers.stop)))


def absent_epoch(manifest: Manifest, split: Split, state: ShardState) -> StoredEpoch:
    """Returns an epoch none of whose shards is stored, all for one reason."""
    return StoredEpoch(((state, range(manifest.partition(split).shards)),))


def epoch_in(manifest: Manifest, folder: str) -> EpochId | None:
    """Returns the planned epoch that a folder holds, if any."""
    match = _TRAIN_FOLDER.fullmatch(folder)
    epoch: EpochId = ("train", int(match[1])) if match else ("val", 0)
    planned = epoch_folder(*epoch) == folder and manifest.plans(ShardId(*epoch, 0))
    return epoch if planned else None


def files_by_epoch(manifest: Manifest, entries: Iterable[Entry]) -> dict[EpochId, list[Entry]]:
    folders: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        folders[entry.key.rpartition("/")[0]].append(entry)
    return {e: files for folder, files in folders.items() if (e := epoch_in(manifest, folder))}


def epoch_from_files(manifest: Manifest, epoch: EpochId, entries: Iterable[Entry]) -> StoredEpoch:
    """Works out the states of an epoch's shards from the files in its folder."""
    partition = manifest.partition(epoch[0])
    planned, whole_index = partition.shards, epoch_index(*epoch)
    tars: dict[int, Entry] = {}
    indexes: dict[int, Entry] = {}
    # An index is written after what it describes, so one that is left over shows a loss.
    otherwise: ShardState = "pending"
    for entry in entries:
        if entry.key == whole_index:
            otherwise = "missing"
        elif (parsed := parse_shard_file(entry.key)) and parsed[0].number < planned:
            (tars if parsed[1] else indexes)[parsed[0].number] = entry
    sizes = {number: tar.size for number, tar in tars.items() if number in indexes}
    runs: list[tuple[ShardState, range]] = []
    for numbers, is_indexed in with_gaps(sorted(indexes), planned):
        state = "done" if numbers.start in sizes else "missing" if is_indexed else otherwise
        _append(runs, state, numbers)
    samples = sum(
        partition.positions(numbers[-1]).stop - partition.positions(numbers[0]).start
        for state, numbers in runs
        if state == "done"
    )
    return StoredEpoch(
        tuple(runs),
        samples,
        sum(sizes.values()),
        max((indexes[number].modified for number in sizes), default=None),
        sizes,
        {number: hash((tars[number].stamp, indexes[number].stamp)) for number in sizes},
    )


def with_gaps(numbers: Iterable[int], total: int) -> Iterator[tuple[range, bool]]:
    """Covers `range(total)` with each of the sorted numbers, and with the gaps between them."""
    reached = 0
    for number in numbers:
        if reached < number:
            yield range(reached, number), False
        reached = number + 1
        yield range(number, reached), True
    if reached < total:
        yield range(reached, total), False


@dataclass(frozen=True)
class _WrittenRecord:
    dataset_id: str
    epochs: list[EpochId]  # those that were whole
    unfinished: list[tuple[Split, int, list[int]]] = field(default_factory=list)  # with numbers


def write_written(
    store: Store, manifest: Manifest, written: Mapping[EpochId, Collection[int]]
) -> None:
    """Records the numbers of each epoch's shards that were ever written."""
    whole = {e for e in written if len(written[e]) == manifest.partition(e[0]).shards}
    unfinished = [(*epoch, sorted(written[epoch])) for epoch in sorted(written.keys() - whole)]
    store.write(
        WRITTEN, orjson.dumps(_WrittenRecord(manifest.dataset_id, sorted(whole), unfinished))
    )


def read_written(store: Store, manifest: Manifest) -> dict[EpochId, Collection[int]]:
    """Reads that record. One that is absent, damaged or another dataset's names no shard."""
    try:
        record = validated(_WrittenRecord, orjson.loads(store.read_if_present(WRITTEN) or b""))
    except ValueError:
        return {}
    written: dict[EpochId, Collection[int]] = {
        **{epoch: range(manifest.partition(epoch[0]).shards) for epoch in record.epochs},
        **{(split, epoch): set(numbers) for split, epoch, numbers in record.unfinished},
    }
    planned = (epoch for epoch in written if manifest.plans(ShardId(*epoch, 0)))
    return {epoch: written[epoch] for epoch in planned if record.dataset_id == manifest.dataset_id}
