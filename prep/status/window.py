"""The rolling window's rules: which epochs to make, which to keep, and how one is evicted."""

import time
from collections.abc import Container, Sequence

import orjson

from prep.shards.layout import delete_shard_files, epoch_folder, eviction_key
from prep.shards.listing import read_evictions
from prep.shards.manifest import Manifest
from prep.status.epochs import read_written, write_written
from prep.status.trainers import TrainerReport
from prep.store import Store


def wanted_epochs(manifest: Manifest, trainers: Sequence[TrainerReport]) -> set[int]:
    """Returns the stored epochs to have ready: each trainer's and the next few, or the first."""
    length = (manifest.ahead or 0) + 1
    if not trainers:
        return set(range(min(length, manifest.epochs)))
    return {
        manifest.stored_epoch(epoch, trainer.epochs)
        for trainer in trainers
        for epoch in range(trainer.resumes_at, min(trainer.epoch + length, trainer.epochs))
    }


def next_readable_epoch(
    manifest: Manifest, trainer: TrainerReport, evicted: Container[int]
) -> int | None:
    """Returns the earliest of its own epochs that a trainer can go on from.

    That is None once it has finished, or if its checkpoint's epoch and its own are both evicted.
    """
    if trainer.state == "finished":
        return None
    starts = (trainer.resumes_at, max(trainer.epoch, 0))
    return next(
        (e for e in starts if manifest.stored_epoch(e, trainer.epochs) not in evicted), None
    )


def first_held_epoch(
    manifest: Manifest, trainer: TrainerReport, evicted: Container[int] = ()
) -> int | None:
    """Returns the first stored epoch that a trainer keeps from eviction; None if it keeps none."""
    start = next_readable_epoch(manifest, trainer, evicted)
    if not manifest.evicting or start is None:
        return None
    # A training that is longer than the dataset comes back to earlier epochs.
    one_pass = range(start, trainer.epochs)[: manifest.epochs]
    return min((manifest.stored_epoch(epoch, trainer.epochs) for epoch in one_pass), default=0)


def evict(store: Store, epoch: int) -> None:
    """Deletes a stored epoch. It is recorded first, so that no reader takes the gap for damage."""
    write_eviction(store, epoch)
    delete_shard_files(store, epoch_folder("train", epoch))


def write_eviction(store: Store, epoch: int) -> None:
    """Records an eviction. Its files go later, so an evicted epoch may still have some."""
    store.write(eviction_key(epoch), orjson.dumps({"time": time.time()}))


def forget_evictions(store: Store, manifest: Manifest) -> None:
    """Turns evicted epochs back into pending ones, which a run makes when they are wanted."""
    evicted, written = read_evictions(store), read_written(store, manifest)
    for epoch in evicted:
        written.pop(("train", epoch), None)
    write_written(store, manifest, written)
    store.delete(map(eviction_key, evicted))
