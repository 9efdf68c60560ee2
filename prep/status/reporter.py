"""Writes a training's report from a thread, so that no step waits for the store."""

import contextlib
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

from prep.errors import StoppedError, StoreError, describe_error
from prep.shards.layout import epoch_index
from prep.shards.manifest import Manifest
from prep.status.records import BEAT_SECONDS, RecentRate
from prep.status.trainers import TrainerReport, write_trainer_report
from prep.store import Store

_NOTICEABLE_WAIT = 1.0  # seconds
_SECONDS_AFTER_REFUSAL = 60.0
_LAST_REPORT_SECONDS = 10.0


class Reporter:
    """One training's report, kept fresh between `start` and `stop`, or while it is entered.

    A rolling window deletes the epochs behind the last checkpoint that is reported. So start
    before reading any shard, and call `saved` only once a checkpoint is safely stored.
    Epochs are the training's own; `Manifest.stored_epoch` says which stored ones serve them.

    Args:
        store: The dataset's. With None, as on all ranks but the first, nothing is written.
        name: The same after a resume, and no other training's.
        epochs: The training's length.
        resumed_at: The epoch and samples of the checkpoint that it goes on from, if any.
        warn: Told, once, if reports cannot be written.
    """

    def __init__(
        self,
        store: Store | None,
        manifest: Manifest,
        *,
        name: str,
        epochs: int,
        world_size: int,
        resumed_at: tuple[int, int] | None = None,
        warn: Callable[[str], None],
    ) -> None:
        self._store, self._manifest, self._warn = store, manifest, warn
        self._report = TrainerReport(
            name=name,
            state="training",
            epoch=0,
            epochs=epochs,
            samples=0,
            world_size=world_size,
            samples_per_second=0.0,
            waiting_share=0.0,
        )
        self._consumed = 0
        # The seconds of past waits, and when this one began: one value, as two threads read it.
        self._waits: tuple[float, float | None] = 0.0, None
        self._first_wait: float | None = None  # when it began
        self._speed, self._waiting_share = RecentRate(), RecentRate()
        self._has_warned = self._has_ended = False
        self._news = threading.Event()
        self._thread: threading.Thread | None = None
        if resumed_at:
            self.saved(*resumed_at)

    def start(self) -> None:
        """Stores the first report and starts the thread. A rolling window insists on the report."""
        store = self._store
        if store is None:
            return
        try:
            write_trainer_report(store, replace(self._report, time=time.time()))
        except StoreError as error:
            if self._is_awaited(store):
                raise StoreError(
                    f"{store.url} is a rolling window, which follows the trainers that report, and "
                    f"this one cannot report. {error.cause}",
                    "Train from the folder or bucket itself, with the right to write to status/.",
                ) from error
            self._warn_once(error)
        self._news.clear()
        self._thread = threading.Thread(target=self._beat, name="trainer-report", daemon=True)
        self._thread.start()

    def stop(self, *, finished: bool) -> None:
        """Sends the last report. An unfinished training keeps the epochs that a resume needs.

        If an error is being handled, as in a `finally` block, it is reported as the cause.
        """
        error = sys.exception()
        if not finished and isinstance(error, Exception) and not isinstance(error, StoppedError):
            self._change(cause=describe_error(error))
        thread, self._thread, self._has_ended = self._thread, None, True
        if thread:
            self._news.set()
            thread.join()
            self._send("finished" if finished else "stopped", self._patience_at_the_end(finished))

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.stop(finished=failure is None)

    def moved(self, epoch: int, samples: int) -> None:
        """Records that all ranks together have consumed `samples` of `epoch`."""
        if epoch >= self._report.epochs:  # a finished training stays at its last epoch's end
            epoch, samples = self._report.epochs - 1, self._manifest.epoch_samples
        self._change(epoch=epoch, samples=samples)

    def consumed(self, samples: int) -> None:
        """Counts one step's samples, of all ranks together, towards the training's speed."""
        self._consumed += samples

    def saved(self, epoch: int, samples: int = 0) -> None:
        """Records where a stored checkpoint resumes: after the whole of epoch 3, at epoch 4."""
        self.moved(epoch, samples)
        if epoch != self._report.checkpoint_epoch:
            self._change(checkpoint_epoch=epoch)
            self._news.set()  # a run may be holding back its next epoch for this

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Wraps the wait for a batch. A long one asks the run to write this epoch first."""
        waited, since = self._waits
        if since is not None:  # an outer wait already counts this time
            yield
            return
        self._waits = waited, (since := time.monotonic())
        if self._first_wait is None:
            self._first_wait = since
        try:
            yield
        finally:
            self._waits = waited + time.monotonic() - since, None

    def overall_waiting_share(self) -> float:
        """Returns the fraction of the time since the first wait that was spent in waits."""
        elapsed = 0 if self._first_wait is None else time.monotonic() - self._first_wait
        return self._waits[0] / elapsed if elapsed else 0.0

    def _is_awaited(self, store: Store) -> bool:
        """True for a rolling window that still makes or evicts epochs as trainers report."""
        manifest = self._manifest
        indexes = (epoch_index("train", epoch) for epoch in reversed(range(manifest.epochs)))
        return manifest.evicting or (
            manifest.ahead is not None and any(store.stat(key) is None for key in indexes)
        )

    def _patience_at_the_end(self, finished: bool) -> float:
        """Returns how long to retry the last report, which GCS and R2 may throttle."""
        return math.inf if finished and self._manifest.ahead is not None else _LAST_REPORT_SECONDS

    def _change(self, **fields: Any) -> None:
        self._report = replace(self._report, **fields)

    def _beat(self) -> None:
        pause = BEAT_SECONDS
        while True:
            self._news.wait(pause)
            self._news.clear()
            if self._has_ended:
                return
            since = self._waits[1]
            waiting = since is not None and time.monotonic() - since > _NOTICEABLE_WAIT
            sent = self._send("waiting" if waiting else "training")
            insist = sent or self._manifest.evicting or self._manifest.ahead is not None
            pause = BEAT_SECONDS if insist else _SECONDS_AFTER_REFUSAL

    def _send(self, state: str, patience: float = 0) -> bool:
        """Stores the report. If it is lost, the one before holds at least the same epochs."""
        assert self._store is not None
        try:
            write_trainer_report(self._store.impatient(patience), self._report_now(state))
        except StoreError as error:
            self._warn_once(error)
            return False
        return True

    def _report_now(self, state: str) -> TrainerReport:
        """Measures the pace here and not at a step, so that it stays true while no step comes."""
        waited, since = self._waits
        waited += 0 if since is None else time.monotonic() - since
        return replace(
            self._report,
            state=state,
            samples_per_second=self._speed.update(self._consumed),
            waiting_share=min(max(self._waiting_share.update(waited), 0.0), 1.0),
            time=time.time(),
        )

    def _warn_once(self, error: StoreError) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._warn(
                f"{error.cause} Training goes on, but the dataset's status will not show it."
            )
