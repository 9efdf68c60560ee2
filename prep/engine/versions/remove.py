"""Deletes a dataset that nobody is using: the files that prep wrote, and none behind a link."""

import contextlib
import os
import time
from collections.abc import Iterator

from prep.errors import DamagedError, NotFoundError, PrepError
from prep.events import Listener
from prep.shards import layout
from prep.shards.layout import delete_shard_files, own_files
from prep.shards.listing import holds_dataset
from prep.shards.manifest import read_manifest
from prep.status.heartbeat import read_heartbeat
from prep.status.records import BEAT_SECONDS
from prep.status.trainers import foreign_trainer_files, list_trainer_files, read_trainer_files
from prep.store import Entry, Store, is_remote

_SHARD_FOLDERS = ("train", "val", layout.STAGED)
_QUIET_SECONDS = 4 * BEAT_SECONDS  # after so many missed beats, the writer is taken for dead
_POLL_SECONDS = 0.25


def removable_files(store: Store) -> list[Entry]:
    """Lists a dataset's files, or those that an interrupted removal left. Refuses anything else."""
    if holds_dataset(store):
        with contextlib.suppress(DamagedError):
            read_manifest(store)  # refuses a later format, which may have files unknown here
    elif store.stat(layout.MANIFEST) or not own_files(store, "catalog"):
        raise NotFoundError(
            f"There is no dataset at {store.url}, so nothing was removed.",
            "Give the --out of one `prep run`; `prep status` lists those below a folder.",
        )
    if not is_remote(store.url) and os.path.islink(store.url):
        raise PrepError(
            f"{store.url} is a link to {os.path.realpath(store.url)}, so nothing was removed.",
            "Delete the link yourself, or give that path to remove the dataset.",
        )
    return [*own_files(store, *_SHARD_FOLDERS, "catalog"), *_status_and_top_files(store)]


def remove_dataset(store: Store) -> None:
    """Deletes every file that prep wrote in a store.

    Indexes go first and the manifest last, so that an interruption leaves nothing to mistake.
    """
    delete_shard_files(store, *_SHARD_FOLDERS)
    keys = (entry.key for entry in _status_and_top_files(store))
    store.delete(sorted(keys, key=lambda key: key == layout.MANIFEST))
    store.delete(entry.key for entry in own_files(store, "catalog"))


def remove_empty_folders(store: Store) -> None:
    """Removes a dataset's folders where they are empty, and its own unless the user is in it."""
    if is_remote(store.url):
        return
    inside = [store.locate(folder) for folder in _own_folders(store)]
    is_current = os.path.realpath(store.url) == os.path.realpath(os.curdir)
    for folder in inside if is_current else [*inside, store.url]:
        if not os.path.islink(folder):
            with contextlib.suppress(OSError):
                os.rmdir(folder)


def require_no_links(store: Store) -> None:
    """Raises if any of the folders that a run writes to is a link."""
    if not is_remote(store.url):
        for folder in _own_folders(store):
            store.require_no_link(f"{folder}/")


def _status_and_top_files(store: Store) -> list[Entry]:
    foreign = foreign_trainer_files(store)
    status = [entry for entry in own_files(store, "status") if entry.key not in foreign]
    return status + [entry for entry in store.children()[1] if layout.is_own_file(entry.key)]


def _own_folders(store: Store, above: str = "") -> Iterator[str]:
    """Yields the folders and links that have prep's names, each after those inside it."""
    for folder in filter(layout.is_own_folder, store.children(above)[0]):
        if not store.link_above(f"{folder}/"):
            yield from _own_folders(store, folder)
        yield folder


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
    if (entry := store.stat(layout.HEARTBEAT)) and (heartbeat := read_heartbeat(store)):
        process = f" ({heartbeat.process})" if heartbeat.process else ""
        working[layout.HEARTBEAT] = entry, f"a `prep run`{process}"
    return working
