"""The files by which a run says that it is alive, or why it failed."""

import time
from dataclasses import dataclass, field

import orjson

from prep.shards.layout import FAILURE, HEARTBEAT
from prep.status.records import FRESH_SECONDS, parse_record
from prep.store import Store


@dataclass(frozen=True, kw_only=True)
class Heartbeat:
    samples_per_second: float
    time: float = field(default_factory=time.time)

    def is_fresh(self, now: float) -> bool:
        return now - self.time < FRESH_SECONDS


@dataclass(frozen=True, kw_only=True)
class Failure:
    cause: str
    time: float = field(default_factory=time.time)


def write_heartbeat(store: Store, heartbeat: Heartbeat) -> None:
    store.write(HEARTBEAT, orjson.dumps(heartbeat))


def read_heartbeat(store: Store) -> Heartbeat | None:
    return parse_record(Heartbeat, store.read_if_present(HEARTBEAT))


def write_failure(store: Store, failure: Failure) -> None:
    store.write(FAILURE, orjson.dumps(failure))


def read_failure(store: Store) -> Failure | None:
    return parse_record(Failure, store.read_if_present(FAILURE))
