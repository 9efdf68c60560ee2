"""The state of every planned shard, run-length coded so that work grows with what is stored."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from prep.shards.layout import Partition, Split, epoch_index, parse_shard_file
from prep.shards.listing import done_shards
from prep.shards.manifest import Manifest
from prep.status.state import EpochId, Tally, tally
from prep.store import Entry

# A missing shard was done and is lost; an evicted one was deleted by a rolling window.
ShardState = Literal["done", "pending", "missing", "evicted"]
EpochState = Literal["done", "partial", "pending", "evicted"]
Runs = tuple[tuple[ShardState, range], ...]  # shard numbers, in order


@dataclass(frozen=True, slots=True)
class StoredEpoch:
    runs: Runs
    done: Tally = field(default_factory=Tally)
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


@dataclass(frozen=True, slots=True)
class EpochSpan:
    """One epoch that has a folder or was evicted, or consecutive epochs of which none is begun."""

    split: Split
    epochs: range
    stored: StoredEpoch


def epoch_from_files(manifest: Manifest, epoch: EpochId, entries: Sequence[Entry]) -> StoredEpoch:
    """Works out the states of an epoch's shards from the files in its folder."""
    partition = manifest.partition(epoch[0])
    done = {shard: size for shard, size in done_shards(entries).items() if manifest.plans(shard)}
    sizes = {shard.number: size for shard, size in done.items()}
    files = {entry.key: entry for entry in entries}
    versions, times = {}, []
    for shard in done:
        tar, index = files.pop(shard.tar), files.pop(shard.index)
        versions[shard.number] = hash((tar.stamp, index.stamp))
        times.append(index.modified)
    # An index is written after what it describes, so one that is left over shows a loss.
    states: dict[int, ShardState] = dict.fromkeys(sizes, "done")
    for shard, is_tar in filter(None, map(parse_shard_file, files)):
        if not is_tar and manifest.plans(shard):
            states.setdefault(shard.number, "missing")
    otherwise: ShardState = "missing" if epoch_index(*epoch) in files else "pending"
    return StoredEpoch(
        _runs(states, partition, otherwise),
        tally(partition, sizes),
        max(times, default=None),
        sizes,
        versions,
    )


def evicted_epochs(manifest: Manifest, evicted: Iterable[int]) -> dict[EpochId, StoredEpoch]:
    gone = StoredEpoch(_runs({}, manifest.partition("train"), "evicted"))
    return {("train", epoch): gone for epoch in evicted if epoch < manifest.epochs}


def _runs(states: Mapping[int, ShardState], partition: Partition, otherwise: ShardState) -> Runs:
    runs: list[tuple[ShardState, range]] = []
    for numbers, stored in _with_gaps(sorted(states), partition.shards):
        state = states[numbers.start] if stored else otherwise
        start = runs.pop()[1].start if runs and runs[-1][0] == state else numbers.start
        runs.append((state, range(start, numbers.stop)))
    return tuple(runs)


def epoch_spans(manifest: Manifest, stored: Mapping[EpochId, StoredEpoch]) -> Iterator[EpochSpan]:
    """Yields spans that cover every planned epoch: train in order, then val."""
    planned: dict[Split, int] = {"train": manifest.epochs, "val": min(manifest.val_samples, 1)}
    for split, count in planned.items():
        untouched = StoredEpoch(_runs({}, manifest.partition(split), "pending"))
        present = sorted(epoch for owner, epoch in stored if owner == split)
        for epochs, is_stored in _with_gaps(present, count):
            yield EpochSpan(split, epochs, stored[split, epochs.start] if is_stored else untouched)


def _with_gaps(numbers: Iterable[int], total: int) -> Iterator[tuple[range, bool]]:
    """Covers `range(total)` with each of the sorted numbers, and with the gaps between them."""
    reached = 0
    for number in numbers:
        if reached < number:
            yield range(reached, number), False
        reached = number + 1
        yield range(number, reached), True
    if reached < total:
        yield range(reached, total), False
