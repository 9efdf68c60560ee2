"""Reads runs of samples from the store, checked, waiting for shards still to come."""

import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from cachetools import LRUCache

from prep.errors import DamagedError, NotFoundError, PrepError
from prep.samples.order import SHARDS_MIXED
from prep.shards.index import REPAIR, ShardIndex, read_index
from prep.shards.layout import ShardId, Split, eviction_key, sample_key
from prep.shards.manifest import Manifest
from prep.shards.sample import Sample
from prep.store import Store

_READS_OF_DAMAGED_BYTES = 3
_INDEXES_KEPT = 4 * SHARDS_MIXED  # two groups, in which a stretch may lie across two shards
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0


@dataclass(eq=False)
class Request:
    """One ranged read, shared between the thread that does it and the caller who awaits it."""

    shard: ShardId
    positions: range  # in the stored epoch
    abandoned: threading.Event
    is_missing: bool = False


@dataclass(eq=False)
class _Slot:
    """A shard's index, or when to poll for it again. Threads that want it share each poll."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    index: ShardIndex | None = None
    next_poll: float = 0.0
    pause: float = _SHORTEST_PAUSE


class Reader:
    """Reads one split's samples, on any number of threads.

    Args:
        tar_grace: A tar that is absent this many seconds after its index appeared is lost.
        scattered: Whether reads jump between all the shards, so that every index is kept.
    """

    def __init__(
        self,
        store: Store,
        manifest: Manifest,
        split: Split,
        tar_grace: float,
        *,
        scattered: bool = False,
    ) -> None:
        self._store, self._manifest, self._split = store, manifest, split
        self._partition = manifest.partition(split)
        self._tar_grace = tar_grace
        self._slots = LRUCache[ShardId, _Slot](
            self._partition.shards if scattered else _INDEXES_KEPT
        )
        self._lock = threading.Lock()

    def requests(
        self, epoch: int, runs: Iterable[range], abandoned: threading.Event
    ) -> Iterator[Request]:
        """Splits runs of a stored epoch's positions into reads, one for each shard touched."""
        for run in runs:
            while run:
                number = self._partition.shard_of(run.start)
                inside = self._partition.positions(number).stop - run.start
                shard = ShardId(self._split, epoch, number)
                yield Request(shard, run[:inside], abandoned)
                run = run[inside:]

    def read(self, request: Request) -> list[Sample]:
        """Returns a request's samples once they are there, or none if it is abandoned first."""
        shard, positions = request.shard, request.positions
        origin = self._partition.positions(shard.number).start
        first, last = positions.start - origin, positions.stop - origin
        place = self._store.locate(shard.tar)
        pause, damaged_reads, tarless_since = _SHORTEST_PAUSE, 0, None
        while not request.abandoned.is_set():
            slot = self._slot(shard)
            try:
                index = self._index(shard, slot)
                request.is_missing = index is None
                if index is None:
                    tarless_since = None
                    request.abandoned.wait(slot.next_poll - time.monotonic())
                    continue
                data = self._store.read_range(shard.tar, *index.span(first, last))
                return list(index.checked(data, first, last, place))
            except DamagedError:
                # The bytes may have been spoilt on their way, or the shard repaired meanwhile.
                damaged_reads += 1
                if damaged_reads == _READS_OF_DAMAGED_BYTES:
                    raise
            except NotFoundError as error:
                self._require_kept(shard)
                if tarless_since is None:
                    # prep writes the tar first, but a tool that copies a dataset may not.
                    tarless_since = time.monotonic()
                elif time.monotonic() - tarless_since >= self._tar_grace:
                    key = sample_key(shard.split, shard.epoch, positions.start)
                    cause = f"{place} is gone, and with it sample {key}."
                    raise DamagedError(cause, REPAIR) from error
            with slot.lock:
                slot.index = None
            request.abandoned.wait(pause)
            pause = min(1.5 * pause, _LONGEST_PAUSE)
        return []

    def _slot(self, shard: ShardId) -> _Slot:
        with self._lock:
            return self._slots.setdefault(shard, _Slot())

    def _index(self, shard: ShardId, slot: _Slot) -> ShardIndex | None:
        """Returns a shard's index, or None while the shard is still to come."""
        with slot.lock:
            if slot.index is None and time.monotonic() >= slot.next_poll:
                try:
                    slot.index = read_index(self._store, self._manifest, shard)
                except NotFoundError:
                    self._require_kept(shard)
                    slot.next_poll = time.monotonic() + slot.pause
                    slot.pause = min(1.5 * slot.pause, _LONGEST_PAUSE)
            return slot.index

    def _require_kept(self, shard: ShardId) -> None:
        if shard.split == "train" and self._store.read_if_present(eviction_key(shard.epoch)):
            raise PrepError(
                f"Stored epoch {shard.epoch} of {self._store.url} was evicted by a rolling window.",
                "Make it again with `prep run --restore` and that run's other arguments, "
                "or resume from a later checkpoint.",
            )
