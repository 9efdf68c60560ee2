"""Runs a rolling window: follows the trainers' reports, evicting and releasing epochs to make."""

import time
from collections.abc import Callable, Iterator, Mapping, MutableSet, Sequence

from prep.events import Listener
from prep.shards.listing import read_evictions
from prep.shards.manifest import Manifest
from prep.shards.writer import require_same_dataset
from prep.status.records import SILENT_SECONDS
from prep.status.trainers import TrainerReport, list_trainer_files, read_trainer_files
from prep.status.window import evict, first_held_epoch, next_readable_epoch, wanted_epochs
from prep.store import Entry, Store

_POLL_SECONDS = 0.5


def follow_trainers(
    store: Store,
    manifest: Manifest,
    missing: MutableSet[int],
    listener: Listener,
    on_wait: Callable[[str | None], None],
) -> Iterator[set[int]]:
    """Takes epochs out of `missing` as they are wanted, and yields them to be made.

    It evicts first, so that the store never holds more than the window. `on_wait` is told what it
    is waiting for, and None when there is work again.
    """
    at_start, evicted = set(list_trainer_files(store)), read_evictions(store)
    silent: set[str] = set()
    unreadable: set[str] = set()
    last_note = ""
    while True:
        require_same_dataset(store, manifest.dataset_id)  # or it would evict another's epochs
        files = read_trainer_files(store)
        reports = [report for report in files.values() if report]
        trainers = [r for r in reports if next_readable_epoch(manifest, r, evicted) is not None]
        if manifest.evicting and (damaged := {key for key in files if files[key] is None}):
            for key in damaged - unreadable:
                listener.warn(
                    f"{store.locate(key)} is damaged, and nothing is evicted while it is. "
                    "Delete it if its trainer will not resume."
                )
            unreadable = damaged
        elif manifest.evicting:
            held = (first_held_epoch(manifest, trainer, evicted) or 0 for trainer in trainers)
            for epoch in range(min(held, default=0)):
                if epoch not in evicted and epoch not in missing:
                    evict(store, epoch)
                    evicted.add(epoch)
            silent = _warn_of_silent(store, manifest, trainers, evicted, silent, listener)
        if not missing:
            return
        if not trainers and _has_one_finished(store, files, at_start):
            listener.note(f"Every trainer has finished; {len(missing):,} epochs were not needed.")
            return
        if due := {epoch for epoch in wanted_epochs(manifest, trainers) if epoch in missing}:
            missing -= due
            on_wait(None)
            yield due
            continue
        on_wait(awaited := "a trainer to " + ("move on" if trainers else "report"))
        note = f"Waiting for {awaited}."
        if note != last_note:
            listener.note(last_note := note)
        time.sleep(_POLL_SECONDS)


def _has_one_finished(
    store: Store, files: Mapping[str, TrainerReport | None], at_start: set[Entry]
) -> bool:
    """True if a trainer has reported its finish since this run began."""
    finished = {key for key, report in files.items() if report and report.state == "finished"}
    if not finished:
        return False
    changed = {entry.key for entry in set(list_trainer_files(store)) - at_start}
    # Read again: a change since `files` was read may be the same trainer starting anew.
    return bool(finished & changed) and all(
        report and report.state == "finished"
        for key, report in read_trainer_files(store).items()
        if key in finished
    )


def _warn_of_silent(
    store: Store,
    manifest: Manifest,
    trainers: Sequence[TrainerReport],
    evicted: set[int],
    named: set[str],
    listener: Listener,
) -> set[str]:
    silent = [trainer for trainer in trainers if time.time() - trainer.time > SILENT_SECONDS]
    for trainer in silent:
        if trainer.name not in named:
            state = "has stopped" if trainer.state == "stopped" else "is silent"
            listener.warn(
                f"The trainer {trainer.name!r} {state}, and holds the epochs from "
                f"{first_held_epoch(manifest, trainer, evicted)} on. If it will not resume, run "
                f"`prep release {store.url} NAME` with its name."
            )
    return {trainer.name for trainer in silent}
