"""The rolling window's rules: which epochs to make, which to keep, and how one is evicted."""

import time
from collections.abc import Sequence

import orjson

from prep.shards.layout import epoch_folder, eviction_key, is_own_file
from prep.shards.manifest import Manifest
from prep.status.trainers import TrainerReport
from prep.store import Store


def wanted_epochs(manifest: Manifest, trainers: Sequence[TrainerReport]) -> set[int]:
    """Returns the stored epochs to have ready: each trainer's and the next few, or the first."""
    reach = (manifest.ahead or 0) + 1
    if not trainers:
        return set(range(min(reach, manifest.epochs)))
    return {
        manifest.stored_epoch(epoch, trainer.epochs)
        for trainer in trainers
        for epoch in range(trainer.resumes_at, min(trainer.epoch + reach, trainer.epochs))
    }


def first_held_epoch(manifest: Manifest, trainer: TrainerReport) -> int | None:
    """The first stored epoch that a trainer keeps from eviction; None if it keeps none."""
    if not manifest.evicting or trainer.state == "finished":
        return None
    # A training that is longer than the dataset comes back to earlier epochs.
    one_pass = range(trainer.resumes_at, trainer.epochs)[: manifest.epochs]
    return min((manifest.stored_epoch(epoch, trainer.epochs) for epoch in one_pass), default=0)


def evict(store: Store, epoch: int) -> None:
    """Deletes a stored epoch. It is recorded first, so that no reader takes the gap for damage."""
    write_eviction(store, epoch)
    keys = [e.key for e in store.walk(epoch_folder("train", epoch)) if is_own_file(e.key)]
    store.delete(sorted(keys, key=lambda key: not key.endswith(".json")))


def write_eviction(store: Store, epoch: int) -> None:
    """Records an eviction. Its files go later, so an evicted epoch may still have some."""
    store.write(eviction_key(epoch), orjson.dumps({"time": time.time()}))
