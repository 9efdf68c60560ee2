"""Reads a dataset back, and checks every size, count and checksum."""

import hashlib
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from prep.errors import DamagedError, NotFoundError
from prep.events import Listener
from prep.shards.index import read_shard
from prep.shards.layout import ShardId, Split, epoch_index
from prep.shards.listing import done_shards, list_shard_files, read_evictions
from prep.shards.manifest import Manifest
from prep.shards.stored_catalog import read_catalog, read_report
from prep.shards.writer import epoch_index_bytes
from prep.store import Store

_THREADS = 4


@dataclass(frozen=True)
class Fault:
    message: str
    shard: ShardId | None = None
    epoch_index: str | None = None


def verify(
    store: Store, manifest: Manifest, listener: Listener, written: Iterable[tuple[Split, int]] = ()
) -> tuple[list[ShardId], list[Fault]]:
    """Checks every file, and returns the shards that were due and the faults found.

    Of a rolling window, the epochs that are due are those with a shard, and those in `written`.
    """
    faults = []
    for read in (read_catalog, read_report):
        try:
            read(store, manifest)
        except (DamagedError, NotFoundError) as error:
            faults.append(Fault(error.cause))
    files = list_shard_files(store)
    present = {entry.key for entry in files}
    done = done_shards(files)
    shards = _due_shards(store, manifest, [*written, *((s.split, s.epoch) for s in done)])
    valid = {shard: done[shard] for shard in shards if shard in done}
    listener.begin("Verifying", len(shards), "shards")
    with ThreadPoolExecutor(_THREADS) as threads:
        results = threads.map(lambda shard: _fault_in(store, manifest, shard, present), shards)
        try:
            for shard, message in zip(shards, results, strict=True):
                listener.advance(1)
                if message:
                    faults.append(Fault(message, shard))
                    valid.pop(shard, None)
        finally:
            threads.shutdown(cancel_futures=True)
            listener.end()
    return shards, faults + _epoch_index_faults(store, manifest, valid)


def _due_shards(
    store: Store, manifest: Manifest, begun: Iterable[tuple[Split, int]]
) -> list[ShardId]:
    """Lists the planned shards, but for epochs that a window has evicted or not reached."""
    epochs = set(range(manifest.epochs))
    if manifest.ahead is not None:
        epochs &= {epoch for split, epoch in begun if split == "train"}
    epochs -= read_evictions(store)
    return [shard for shard in manifest.shards() if shard.split == "val" or shard.epoch in epochs]


def _fault_in(store: Store, manifest: Manifest, shard: ShardId, present: set[str]) -> str | None:
    if absent := [key for key in (shard.tar, shard.index) if key not in present]:
        return f"{store.locate(absent[0])} is missing."
    place = store.locate(shard.tar)
    try:
        index, tar = read_shard(store, manifest, shard)
    except (DamagedError, NotFoundError) as error:
        return error.cause
    if len(tar) != index.size:
        return f"{place} has {len(tar):,} bytes, and its index says {index.size:,}."
    if hashlib.sha256(tar).hexdigest() != index.sha256:
        return f"{place} does not match its index's SHA-256."
    return None


def _epoch_index_faults(
    store: Store, manifest: Manifest, valid: Mapping[ShardId, int]
) -> list[Fault]:
    faults = []
    epochs: list[tuple[Split, int]] = [("train", epoch) for epoch in range(manifest.epochs)]
    for split, epoch in [*epochs, ("val", 0)]:
        shards = manifest.epoch_shards(split, epoch)
        if shards and all(shard in valid for shard in shards):
            key = epoch_index(split, epoch)
            stored = store.read_if_present(key)
            if stored != epoch_index_bytes(manifest, split, epoch, valid):
                state = "missing" if stored is None else "damaged"
                faults.append(Fault(f"{store.locate(key)} is {state}.", epoch_index=key))
    return faults
