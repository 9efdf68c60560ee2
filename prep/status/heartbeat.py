"""The files by which a run says that it is alive, or why it failed."""

import time
from dataclasses import dataclass, field

from prep.shards.layout import FAILURE, HEARTBEAT
from prep.status.records import FRESH_SECONDS, read_record, write_record
from prep.store import Store


@dataclass(frozen=True, kw_only=True)
class Heartbeat:
    samples_per_second: float
    waiting_for: str | None = None  # why a rolling window is making nothing
    process: str = ""  # which run it is, as "process 123 on HOST"
    time: float = field(default_factory=time.time)

    def is_fresh(self, now: float) -> bool:
        return now - self.time < FRESH_SECONDS


@dataclass(frozen=True, kw_only=True)
class Failure:
    cause: str
    time: float = field(default_factory=time.time)


def write_heartbeat(store: Store, heartbeat: Heartbeat) -> None:
    write_record(store, HEARTBEAT, heartbeat)


def read_heartbeat(store: Store) -> Heartbeat | None:
    return read_record(Heartbeat, store, HEARTBEAT)


def write_failure(store: Store, failure: Failure) -> None:
    write_record(store, FAILURE, failure)


def read_failure(store: Store) -> Failure | None:
    return read_record(Failure, store, FAILURE)
