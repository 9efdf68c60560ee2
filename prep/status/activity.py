"""Tells whether a run or a trainer is at work on a dataset, before its files are deleted."""

import time

from prep.errors import PrepError
from prep.events import Listener
from prep.shards.layout import HEARTBEAT
from prep.status.heartbeat import read_heartbeat
from prep.status.records import BEAT_SECONDS
from prep.status.trainers import list_trainer_files, read_trainer_files
from prep.store import Entry, Store

_QUIET_SECONDS = 4 * BEAT_SECONDS  # after so many missed beats, the writer is taken for dead
_POLL_SECONDS = 0.25


def require_unused(store: Store, listener: Listener) -> None:
    """Raises if a run or a trainer is alive.

    A recent status file may be a dead process's last, so it is watched until it changes or is old.
    """
    first = _working(store)
    now = time.time() + store.clock_offset() if first else 0
    age = min((now - entry.modified for entry, _ in first.values()), default=_QUIET_SECONDS)
    deadline = time.monotonic() + _QUIET_SECONDS - max(age, 0)
    if age < _QUIET_SECONDS:
        listener.note(f"Checking whether {store.url} is still in use.")
    while time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        latest = _working(store)
        if alive := [found[1] for key, found in latest.items() if found != first.get(key)]:
            raise PrepError(
                f"{store.url} is in use by {' and '.join(alive)}.",
                "Wait for that to end, or stop it; or add --force to go ahead regardless.",
            )
        if not latest:
            return


def _working(store: Store) -> dict[str, tuple[Entry, str]]:
    """Lists the status files of runs and trainers that have not ended, with their names."""
    reports = read_trainer_files(store)
    working = {
        entry.key: (entry, f"the trainer {report.name!r}")
        for entry in list_trainer_files(store)
        if (report := reports.get(entry.key)) and report.state not in ("stopped", "finished")
    }
    if (entry := store.stat(HEARTBEAT)) and (heartbeat := read_heartbeat(store)):
        process = f" ({heartbeat.process})" if heartbeat.process else ""
        working[HEARTBEAT] = entry, f"a `prep run`{process}"
    return working
