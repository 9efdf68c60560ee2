"""Works out the status of a dataset and of its trainers, from the store alone."""

import time
from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from prep.shards.listing import list_shard_files, read_evictions
from prep.shards.manifest import Manifest
from prep.status.epochs import (
    EpochId,
    StoredEpoch,
    absent_epoch,
    epoch_from_files,
    files_by_epoch,
    read_written,
)
from prep.status.heartbeat import Failure, Heartbeat, read_failure, read_heartbeat
from prep.status.records import FRESH_SECONDS
from prep.status.trainers import TrainerReport, read_trainer_reports
from prep.status.window import first_held_epoch, next_readable_epoch
from prep.store import Store

State = Literal["running", "complete", "failed", "stalled"]
Epochs = Mapping[EpochId, StoredEpoch]  # without those that no run has begun


@dataclass(frozen=True, kw_only=True)
class Status:
    """A dataset's state and progress.

    It is complete once every shard is stored or evicted, or a rolling window's trainers have all
    finished without the rest.

    Example:
        >>> status = prep.open("shards/coco128").status()
        >>> f"{status.state}: {status.epochs_done} of {status.epochs_total} epochs"
        'running: 3 of 10 epochs'
    """

    state: State
    cause: str | None  # why it failed
    epochs_done: int
    epochs_evicted: int
    epochs_total: int
    shards_done: int  # these counts include val
    shards_evicted: int
    shards_total: int
    samples_done: int
    samples_evicted: int
    samples_total: int
    bytes: int
    samples_per_second: float | None  # while a run is making shards
    seconds_left: float | None
    waiting_for: str | None = None  # what a rolling window's run is waiting for
    epochs_unneeded: int = 0  # never made, as every trainer finished without them
    shards_missing: int = 0  # they were done, and are lost


def read_status(store: Store, manifest: Manifest) -> Status:
    def list_epochs() -> Epochs:
        files = files_by_epoch(manifest, list_shard_files(store))
        return {epoch: epoch_from_files(manifest, epoch, files[epoch]) for epoch in files}

    return read_status_and_epochs(store, manifest, list_epochs)[0]


def read_status_and_epochs(
    store: Store, manifest: Manifest, list_epochs: Callable[[], Epochs]
) -> tuple[Status, Epochs]:
    """Reads the status. `list_epochs` returns the epochs that have files, and may use a cache."""
    # The heartbeat and the clock come first: a run that ends during the listing then reads as
    # complete, and one that outlasts a long listing as running. Neither reads as stalled.
    heartbeat, failure = read_heartbeat(store), read_failure(store)
    if heartbeat and not heartbeat.is_fresh(time.time()):
        heartbeat = None
    # A shard is recorded as written after its files come, and as evicted before they go. Read
    # in this order, neither is taken for a loss.
    written = read_written(store, manifest)
    epochs = dict(list_epochs())
    evicted = read_evictions(store)
    for epoch, numbers in written.items():
        stored = epochs.get(epoch) or absent_epoch(manifest, epoch[0], "pending")
        if stored.count("pending"):
            epochs[epoch] = stored.with_losses(numbers)
    gone = absent_epoch(manifest, "train", "evicted")
    epochs |= {("train", number): gone for number in evicted if number < manifest.epochs}
    is_over = manifest.ahead is not None and _have_all_finished(store, manifest, evicted)
    return summarise(manifest, epochs, heartbeat, failure, trainings_are_over=is_over), epochs


def summarise(
    manifest: Manifest,
    epochs: Epochs,
    heartbeat: Heartbeat | None,
    failure: Failure | None,
    *,
    trainings_are_over: bool = False,
) -> Status:
    """Works out the status. `heartbeat` is a live run's, or None."""
    train_states = [stored.state for (split, _), stored in epochs.items() if split == "train"]
    epochs_done, epochs_evicted = train_states.count("done"), train_states.count("evicted")
    per_epoch = manifest.partition("train").shards
    shards_total = manifest.epochs * per_epoch + manifest.partition("val").shards
    shards_done = sum(len(stored.sizes) for stored in epochs.values())
    shards_missing = sum(stored.count("missing") for stored in epochs.values())
    samples_done = sum(stored.samples for stored in epochs.values())
    samples_evicted = epochs_evicted * manifest.train_samples
    samples_left = manifest.total_samples - samples_done - samples_evicted
    state: State
    rate = waiting_for = None
    if not samples_left:
        state = "complete"
    elif heartbeat:
        state, waiting_for = "running", heartbeat.waiting_for
        rate = None if waiting_for else heartbeat.samples_per_second
    elif failure:
        state = "failed"
    else:
        state = "complete" if trainings_are_over and not shards_missing else "stalled"
    unmade = manifest.epochs - epochs_done - epochs_evicted
    return Status(
        state=state,
        cause=failure.cause if failure and state == "failed" else None,
        epochs_done=epochs_done,
        epochs_evicted=epochs_evicted,
        epochs_total=manifest.epochs,
        shards_done=shards_done,
        shards_evicted=epochs_evicted * per_epoch,
        shards_total=shards_total,
        samples_done=samples_done,
        samples_evicted=samples_evicted,
        samples_total=manifest.total_samples,
        bytes=sum(stored.bytes for stored in epochs.values()),
        samples_per_second=rate,
        seconds_left=samples_left / rate if rate else None,
        waiting_for=waiting_for,
        epochs_unneeded=unmade if state == "complete" else 0,
        shards_missing=shards_missing,
    )


def _have_all_finished(store: Store, manifest: Manifest, evicted: Collection[int]) -> bool:
    """True if a training has finished and no other can go on, which ends a rolling window."""
    reports = read_trainer_reports(store)
    return any(report.state == "finished" for report in reports) and all(
        next_readable_epoch(manifest, report, evicted) is None for report in reports
    )


@dataclass(frozen=True, kw_only=True)
class TrainerStatus(TrainerReport):
    at_work: bool  # it is training or waiting, and its report is fresh; if not, its speed is 0
    silent: bool
    stored_epoch: int  # the dataset's epoch that serves its own
    holds_from_epoch: int | None


def trainer_status(
    manifest: Manifest, report: TrainerReport, evicted: Container[int]
) -> TrainerStatus:
    now = time.time()
    at_work = report.state in ("training", "waiting") and now - report.time < FRESH_SECONDS
    if report.cause:  # it is stored as "stopped", which every version of prep knows to be an end
        report = replace(report, state="failed")
    return TrainerStatus(
        **vars(report if at_work else replace(report, samples_per_second=0.0)),
        at_work=at_work,
        silent=report.is_silent(now),
        stored_epoch=manifest.stored_epoch(report.epoch, report.epochs),
        holds_from_epoch=first_held_epoch(manifest, report, evicted),
    )
