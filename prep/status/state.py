"""How far a dataset has got, worked out from the store alone."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from prep.shards.layout import Partition, ShardId, Split
from prep.shards.listing import done_shards, list_shard_files, read_evictions
from prep.shards.manifest import Manifest
from prep.status.heartbeat import Failure, Heartbeat, read_failure, read_heartbeat
from prep.store import Store

State = Literal["running", "complete", "failed", "stalled"]
EpochId = tuple[Split, int]  # val is epoch 0 of its split


@dataclass(frozen=True, kw_only=True)
class Status:
    """A dataset's state and progress. It is complete once every shard is stored or evicted."""

    state: State
    cause: str | None  # why it failed
    epochs_done: int
    epochs_evicted: int
    epochs_total: int
    shards_done: int  # these counts include val
    shards_evicted: int
    shards_total: int
    samples_done: int
    samples_evicted: int
    samples_total: int
    bytes: int
    samples_per_second: float | None  # while running
    seconds_left: float | None


@dataclass(frozen=True, slots=True)
class Tally:
    """The shards, samples and bytes that are stored of one epoch."""

    shards: int = 0
    samples: int = 0
    bytes: int = 0


def read_status(store: Store, manifest: Manifest) -> Status:
    # The heartbeat and the clock come first: a run that ends during the listing then reads as
    # complete, and one that outlasts a long listing as running. Neither reads as stalled.
    heartbeat, failure, now = read_heartbeat(store), read_failure(store), time.time()
    done = done_shards(list_shard_files(store))
    # Evictions come last: each is recorded before its files go, so none reads as a loss.
    return summarise(manifest, done, heartbeat, failure, now, read_evictions(store))


def summarise(
    manifest: Manifest,
    done: Mapping[ShardId, int],
    heartbeat: Heartbeat | None,
    failure: Failure | None,
    now: float,
    evicted: Collection[int] = (),
) -> Status:
    sizes: defaultdict[EpochId, dict[int, int]] = defaultdict(dict)
    for shard, size in done.items():
        if manifest.plans(shard):
            sizes[shard.split, shard.epoch][shard.number] = size
    tallies = {epoch: tally(manifest.partition(epoch[0]), held) for epoch, held in sizes.items()}
    return summarise_epochs(manifest, tallies, heartbeat, failure, now, evicted)


def tally(partition: Partition, sizes: Mapping[int, int]) -> Tally:
    """Counts an epoch, given the tar size of each of its stored shards by number."""
    samples = sum(len(partition.positions(number)) for number in sizes)
    return Tally(len(sizes), samples, sum(sizes.values()))


def summarise_epochs(
    manifest: Manifest,
    tallies: Mapping[EpochId, Tally],
    heartbeat: Heartbeat | None,
    failure: Failure | None,
    now: float,
    evicted: Collection[int],
) -> Status:
    """Works out the status from each epoch's tally, which a watcher can keep between looks."""
    gone = {("train", epoch) for epoch in evicted if epoch < manifest.epochs}
    tallies = {epoch: done for epoch, done in tallies.items() if epoch not in gone}
    per_epoch = manifest.partition("train").shards
    shards_evicted, samples_evicted = len(gone) * per_epoch, len(gone) * manifest.train_samples
    shards_total = manifest.epochs * per_epoch + manifest.partition("val").shards
    shards_done = sum(done.shards for done in tallies.values())
    samples_total = manifest.epochs * manifest.train_samples + manifest.val_samples
    samples_done = sum(done.samples for done in tallies.values())
    state: State
    rate = None
    if shards_done + shards_evicted == shards_total:
        state = "complete"
    elif heartbeat and heartbeat.is_fresh(now):
        state, rate = "running", heartbeat.samples_per_second
    else:
        state = "failed" if failure else "stalled"
    return Status(
        state=state,
        cause=failure.cause if failure and state == "failed" else None,
        epochs_done=sum(
            split == "train" and done.shards == per_epoch for (split, _), done in tallies.items()
        ),
        epochs_evicted=len(gone),
        epochs_total=manifest.epochs,
        shards_done=shards_done,
        shards_evicted=shards_evicted,
        shards_total=shards_total,
        samples_done=samples_done,
        samples_evicted=samples_evicted,
        samples_total=samples_total,
        bytes=sum(done.bytes for done in tallies.values()),
        samples_per_second=rate,
        seconds_left=(samples_total - samples_done - samples_evicted) / rate if rate else None,
    )
