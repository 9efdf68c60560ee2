"""Keeps a dataset's listing up to date for far less than listing it again.

100,000 shards are 200 pages of a bucket's listing. So each refresh lists the epochs that can be
expected to change, and sweeps through the others at a steady rate, to notice deletions.
"""

import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from prep.shards.layout import epoch_folder
from prep.shards.listing import list_shard_files
from prep.shards.manifest import Manifest
from prep.status.epochs import EpochId, StoredEpoch, epoch_from_files, epoch_in, files_by_epoch
from prep.store import Entry, Store, is_remote
from service.stores import folder_stamp

SMALL_DATASET_SHARDS = 1000  # up to here, one listing of everything is the cheapest
SWEPT_SHARDS_PER_SECOND = 1000
_LEAST_COST = 125  # in shards: a small epoch still takes a request
_ACTIVE_SECONDS = 30.0
_IDLE_UNFINISHED_AT_ONCE = 8


@dataclass(frozen=True, slots=True)
class _ListedFolder:
    stored: StoredEpoch
    fingerprint: int
    stamp: int | None
    listed_at: float
    active_until: float
    has_files: bool


class EpochLister:
    """Lists a dataset's epochs incrementally. It serves one manifest, and one thread at a time."""

    _threads = ThreadPoolExecutor(8, "list")

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self.manifest = manifest
        self._store = store
        self._folders: dict[EpochId, _ListedFolder] = {}
        self._refreshed_at = time.monotonic()
        self._sweep_credit = 0.0

    def refresh(self) -> Mapping[EpochId, StoredEpoch]:
        if self.manifest.epochs * self.manifest.partition("train").shards <= SMALL_DATASET_SHARDS:
            self._list_everything()
        else:
            self._list_likely_changes()
        self._refreshed_at = time.monotonic()
        return {epoch: folder.stored for epoch, folder in self._folders.items()}

    def _list_everything(self) -> None:
        files = files_by_epoch(self.manifest, list_shard_files(self._store))
        self._folders = {epoch: self._examine(epoch, files[epoch], None) for epoch in files}

    def _list_likely_changes(self) -> None:
        folders = [*self._store.children("train")[0], "val"]
        present = {
            epoch: folder for folder in folders if (epoch := epoch_in(self.manifest, folder))
        }
        self._folders = {epoch: seen for epoch, seen in self._folders.items() if epoch in present}
        due = {
            epoch
            for epoch, folder in present.items()
            if epoch not in self._folders
            or self._folders[epoch].stamp != folder_stamp(self._store, folder)
        }
        oldest_first = sorted(self._folders, key=lambda epoch: self._folders[epoch].listed_at)
        due |= self._unfinished(oldest_first)
        due |= self._swept([epoch for epoch in oldest_first if epoch not in due])
        # Threads hide a bucket's latency; on a local disk they only fight for the interpreter.
        listed = (self._threads.map if is_remote(self._store.url) else map)(self._list, due)
        self._folders |= dict(zip(due, listed, strict=True))
        # An empty folder is an absent one, as in a bucket, and so is listed again next time.
        self._folders = {epoch: seen for epoch, seen in self._folders.items() if seen.has_files}

    def _unfinished(self, epochs: list[EpochId]) -> set[EpochId]:
        """Picks the unfinished epochs that a run has lately written to, and a few others."""
        now = time.monotonic()
        unfinished = [epoch for epoch in epochs if self._folders[epoch].stored.state != "done"]
        active = {epoch for epoch in unfinished if now < self._folders[epoch].active_until}
        idle = [epoch for epoch in unfinished if epoch not in active]
        return active.union(idle[:_IDLE_UNFINISHED_AT_ONCE])

    def _swept(self, epochs: list[EpochId]) -> set[EpochId]:
        """Picks as many epochs as the time since the last refresh pays for: after a pause, all."""
        self._sweep_credit += (time.monotonic() - self._refreshed_at) * SWEPT_SHARDS_PER_SECOND
        for count, epoch in enumerate(epochs):
            cost = max(len(self._folders[epoch].stored.sizes), _LEAST_COST)
            if cost > self._sweep_credit:
                return set(epochs[:count])
            self._sweep_credit -= cost
        self._sweep_credit = 0.0
        return set(epochs)

    def _list(self, epoch: EpochId) -> _ListedFolder:
        folder = epoch_folder(*epoch)
        stamp = folder_stamp(self._store, folder)  # first, so that a change in between shows later
        return self._examine(epoch, self._store.children(folder)[1], stamp)

    def _examine(self, epoch: EpochId, entries: list[Entry], stamp: int | None) -> _ListedFolder:
        now, before = time.monotonic(), self._folders.get(epoch)
        fingerprint = hash(frozenset((entry.key, entry.stamp) for entry in entries))
        if before and before.fingerprint == fingerprint:
            return replace(before, stamp=stamp, listed_at=now)
        stored = epoch_from_files(self.manifest, epoch, entries)
        # The first listing finds everything new, which says nothing of where a run is.
        active_until = now + _ACTIVE_SECONDS if self._folders else now
        return _ListedFolder(stored, fingerprint, stamp, now, active_until, bool(entries))
