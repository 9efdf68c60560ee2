"""Writes and reads the small JSON files under `status/`, and measures the rates in them.

None of them is a lock, and a damaged one reads as absent. A record's `time` is stored by the
store's clock, and is by this machine's in memory, so no two machines' clocks are ever compared.
"""

import time
from collections import deque
from dataclasses import asdict
from typing import Any, TypeVar

import orjson

from prep.store import Entry, Store
from prep.validation import validated

BEAT_SECONDS = 3.0
FRESH_SECONDS = 20.0
SILENT_SECONDS = 120.0

T = TypeVar("T")
RATE_SECONDS = 60.0


def write_record(store: Store, key: str, record: Any) -> None:
    """Stores a dataclass that has a `time`."""
    store.write(key, orjson.dumps(asdict(record) | {"time": record.time + store.clock_offset()}))


def read_record(kind: type[T], store: Store, key: str) -> T | None:
    """Reads a status file as the dataclass `kind`; None if it is absent or damaged."""
    data = store.read_if_present(key)
    entry = None if data is None else store.stat(key)
    return parse_record(kind, store, entry, data) if entry and data else None


def parse_record(kind: type[T], store: Store, entry: Entry, data: bytes) -> T | None:
    """Parses the bytes of the status file `entry`; None if they are damaged."""
    try:
        body = {"time": entry.modified} | orjson.loads(data)
        return validated(kind, body | {"time": body["time"] - store.clock_offset()})
    except (ValueError, TypeError):
        return None


class RecentRate:
    """How fast a running total has grown lately."""

    def __init__(self, total: float = 0) -> None:
        self._history = deque([(time.monotonic(), total)])

    def update(self, total: float) -> float:
        """Notes the total as it is now, and returns its growth in a second."""
        now = time.monotonic()
        self._history.append((now, total))
        while now - self._history[1][0] > RATE_SECONDS:
            self._history.popleft()
        then, before = self._history[0]
        return (total - before) / max(now - then, 1e-3)
