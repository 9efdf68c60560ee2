"""A run's heartbeat: the files by which it says that it is alive, or why it failed."""

import contextlib
import os
import socket
import threading
import time
from dataclasses import dataclass, field

from prep.errors import PrepError, StoreError, describe_error
from prep.shards.layout import FAILURE, HEARTBEAT
from prep.shards.manifest import Manifest
from prep.shards.writer import require_same_dataset
from prep.status.records import BEAT_SECONDS, FRESH_SECONDS, RecentRate, read_record, write_record
from prep.status.trainers import read_trainer_reports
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


class HeartbeatThread:
    """Background thread that writes the heartbeat and notes which epoch trainers wait for.

    It runs while it is entered, and stores the cause if the work inside fails.
    """

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self._store, self._manifest = store, manifest
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._keep_beating, daemon=True)
        self._speed = RecentRate()
        self._waiting_for: str | None = None
        self._process = f"process {os.getpid()} on {socket.gethostname()}"
        self.samples = 0
        self._awaited: int | None = None

    def set_waiting_for(self, awaited: str | None) -> None:
        """Says in the heartbeat what the run is waiting for; None once it is at work again."""
        self._waiting_for = awaited

    def awaited(self) -> int | None:
        """Returns the latest stored epoch that a trainer is waiting for."""
        return self._awaited

    def __enter__(self) -> "HeartbeatThread":
        self._beat()
        self._store.delete([FAILURE])
        self._thread.start()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._stop.set()
        self._thread.join(timeout=2)
        # The store may be what failed, and that error is the one to show, without more waiting.
        store = self._store.impatient() if error else self._store
        with contextlib.suppress(PrepError):
            if isinstance(error, Exception):
                require_same_dataset(store, self._manifest.dataset_id)  # or it is not its failure
                write_failure(store, Failure(cause=describe_error(error)))
        with contextlib.suppress(StoreError):
            store.delete([HEARTBEAT])

    def _keep_beating(self) -> None:
        while not self._stop.wait(BEAT_SECONDS):
            with contextlib.suppress(StoreError):  # if it lasts, the tasks will say so
                self._beat()
                if self._stop.is_set():  # this beat may have outlasted the wait for it
                    self._store.delete([HEARTBEAT])

    def _beat(self) -> None:
        heartbeat = Heartbeat(
            samples_per_second=self._speed.update(self.samples),
            waiting_for=self._waiting_for,
            process=self._process,
        )
        write_heartbeat(self._store, heartbeat)
        awaited = [
            self._manifest.stored_epoch(report.epoch, report.epochs)
            for report in read_trainer_reports(self._store)
            if report.state == "waiting" and time.time() - report.time < FRESH_SECONDS
        ]
        self._awaited = max(awaited, default=None)
