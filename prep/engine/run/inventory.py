"""Keeps track of which of a dataset's shards are stored while a run writes the rest."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Container, Iterable

from prep.shards.layout import ShardId, Split, epoch_folder, epoch_index, is_own_file
from prep.shards.listing import done_shards, list_shard_files, read_evictions
from prep.shards.manifest import Manifest
from prep.shards.writer import epoch_index_bytes
from prep.status.epochs import read_written, write_written
from prep.status.records import BEAT_SECONDS
from prep.status.window import evict
from prep.store import Store
from prep.store.folder import draft_target


class ShardInventory:
    """The shards that a store holds, kept up to date as more are made."""

    def __init__(self, store: Store, manifest: Manifest, damaged: Container[ShardId] = ()) -> None:
        self._store, self._manifest = store, manifest
        files = list_shard_files(store)
        self.evicted = {epoch for epoch in read_evictions(store) if epoch < manifest.epochs}
        self.sizes = {
            shard: size
            for shard, size in done_shards(files).items()
            if manifest.plans(shard) and shard not in damaged and not self._is_evicted(shard)
        }
        self._keys = {entry.key for entry in files}
        self._in_epoch = Counter((shard.split, shard.epoch) for shard in self.sizes)
        self._written = read_written(store, manifest)
        self._unrecorded, self._recorded_at = set(self.sizes), -math.inf

    def missing_epochs(self) -> set[int]:
        epochs = set(range(self._manifest.epochs)) - self.evicted
        return {epoch for epoch in epochs if not self.is_whole("train", epoch)}

    def lost_epochs(self) -> set[int]:
        """Returns the epochs that lack a shard which was once written."""
        return {
            epoch
            for epoch in self.missing_epochs()
            for number in self._written.get(("train", epoch), ())
            if ShardId("train", epoch, number) not in self.sizes
        }

    def samples(self) -> tuple[int, int]:
        """Counts the samples that are stored, and those that are due: planned and not evicted."""
        manifest = self._manifest
        due = (manifest.epochs - len(self.evicted)) * manifest.train_samples + manifest.val_samples
        return sum(map(manifest.samples_in, self.sizes)), due

    def is_whole(self, split: Split, epoch: int) -> bool:
        return self._in_epoch[split, epoch] == self._manifest.partition(split).shards

    def add(self, sizes: dict[ShardId, int]) -> None:
        """Records newly stored shards, and writes the index of each epoch that they complete."""
        self.sizes |= sizes
        self._unrecorded |= sizes.keys()
        epochs = [(shard.split, shard.epoch) for shard in sizes]
        self._in_epoch.update(epochs)
        self._index(epochs)
        if time.monotonic() - self._recorded_at > BEAT_SECONDS:  # small epochs come by the hundred
            self.record_written()

    def record_written(self) -> None:
        """Adds the stored shards to the record by which status tells that one has been deleted."""
        added = defaultdict(set)
        for shard in self._unrecorded:
            if shard.number not in self._written.get((shard.split, shard.epoch), ()):
                added[shard.split, shard.epoch].add(shard.number)
        if added:
            self._written |= {e: added[e].union(self._written.get(e, ())) for e in added}
            write_written(self._store, self._manifest, self._written)
            self._recorded_at = time.monotonic()
        self._unrecorded.clear()

    def finish_interrupted(self) -> None:
        """Writes the epoch indexes, and ends the evictions, that a killed run did not."""
        self._index(epoch for epoch in self._in_epoch if epoch_index(*epoch) not in self._keys)
        folders = {key.rpartition("/")[0] for key in self._keys}
        for epoch in self.evicted:
            if epoch_folder("train", epoch) in folders:
                evict(self._store, epoch)

    def remove_drafts(self) -> None:
        """Deletes the temporary files of killed writers, where the finished file now exists."""
        store = self._store
        drafts = (k for k in self._keys if (target := draft_target(k)) and store.stat(target))
        store.delete(key for key in drafts if is_own_file(key) and not store.link_above(key))

    def _is_evicted(self, shard: ShardId) -> bool:
        return shard.split == "train" and shard.epoch in self.evicted

    def _index(self, epochs: Iterable[tuple[Split, int]]) -> None:
        for split, epoch in epochs:
            if self.is_whole(split, epoch):
                data = epoch_index_bytes(self._manifest, split, epoch, self.sizes)
                self._store.write(epoch_index(split, epoch), data)
