"""Keeps the coming steps in flight: many being read, and the nearest few being painted.

Only the caller's thread touches the queue, so it alone decides how much memory is in use.
"""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial

from prep.loader.batch import Batch
from prep.loader.layout import BatchPlanner
from prep.loader.painter import Finish, Painter
from prep.loader.reader import Reader, Request
from prep.loader.steps import Step
from prep.loader.threads import ThreadPool
from prep.loader.transfer import Transfer
from prep.samples.order import Order
from prep.shards.layout import ShardId
from prep.shards.sample import Sample

_SECONDS_BETWEEN_CHECKS = 0.2


@dataclass(frozen=True, kw_only=True)
class Limits:
    read_concurrency: int
    prefetch: int  # steps that are painted ahead
    read_ahead: int  # steps beyond those that are only read


@dataclass(eq=False)
class _PendingStep:
    step: Step
    order: Order
    abandoned: threading.Event
    requests: list[Request]
    reads: list[Future[list[Sample]]]
    start: Callable[[list[Sample]], Finish]
    batch: Future[Batch | None] | None = None

    def has_failed(self) -> bool:
        return any(read.done() and read.exception() for read in self.reads)


class Prefetcher:
    """Runs each step through reading, painting and the transfer to its device."""

    def __init__(
        self, reader: Reader, painter: Painter, transfer: Transfer, limits: Limits
    ) -> None:
        self.process_id = os.getpid()
        self._reader, self._painter, self._transfer = reader, painter, transfer
        self._limits = limits
        self._planner: BatchPlanner | None = None
        self._pending: deque[_PendingStep] = deque()
        self._coming: Iterator[tuple[Step, Order]] = iter(())
        self._last_start: list[Future[Finish | None]] = []
        self._readers = ThreadPool("read", limits.read_concurrency)
        self._starter, self._finisher = ThreadPool("start", 1), ThreadPool("finish", 1)

    def is_at(self, step: Step, order: Order, planner: BatchPlanner) -> bool:
        """Whether `take` would give this step. A failed read does not count: it may work now."""
        if not self._pending or planner != self._planner:
            return False
        first = self._pending[0]
        return (first.step, first.order) == (step, order) and not first.has_failed()

    def seek(self, steps: Iterator[tuple[Step, Order]], planner: BatchPlanner) -> None:
        self._drop()
        self._coming, self._planner = steps, planner
        self._top_up()

    def take(self, still_missing: Callable[[ShardId, int], None]) -> Batch:
        """The next step's batch. After any exception, `is_at` asks for a fresh `seek`."""
        first = self._pending[0]
        assert first.batch
        try:
            while not wait([first.batch], _SECONDS_BETWEEN_CHECKS).done:
                if missing := [request for request in first.requests if request.is_missing]:
                    still_missing(missing[0].shard, first.step.epoch)
            batch = first.batch.result()
            assert batch  # only a step behind a failed one is left out
            self._pending.popleft()
            self._top_up()
        except BaseException:
            self._drop()
            raise
        return self._transfer.hand_over(batch)

    def close(self) -> None:
        if self.process_id != os.getpid():
            return  # a forked child has none of the threads, and may have inherited held locks
        self._drop()
        self._readers.stop(wait=False)  # one may be stuck on a store that is down
        self._painter.interrupt()
        # A thread that is inside torch when the interpreter exits aborts the process.
        self._starter.stop(wait=True)
        self._finisher.stop(wait=True)
        self._painter.close()
        self._transfer.close()

    def _drop(self) -> None:
        dropped, self._pending, self._last_start = self._pending, deque(), []
        for pending in dropped:
            pending.abandoned.set()
        for read in (read for pending in dropped for read in pending.reads):
            read.cancel()
        self._painter.restart()

    def _top_up(self) -> None:
        assert self._planner
        room = self._limits.prefetch + self._limits.read_ahead - len(self._pending)
        for step, order in itertools.islice(self._coming, room):
            work, abandoned = self._painter.plan(self._planner, step, order), threading.Event()
            requests = list(self._reader.requests(order.stored_epoch, work.runs, abandoned))
            reads = [self._readers.submit(partial(self._reader.read, one)) for one in requests]
            self._pending.append(_PendingStep(step, order, abandoned, requests, reads, work.start))
        for pending in itertools.islice(self._pending, self._limits.prefetch):
            if pending.batch is None:
                start = partial(
                    _start, pending.start, pending.abandoned, self._last_start, pending.reads
                )
                started = self._starter.submit(start, after=[*self._last_start, *pending.reads])
                pending.batch = self._finisher.submit(partial(self._finish, started), [started])
                self._last_start = [started]

    def _finish(self, started: Future[Finish | None]) -> Batch | None:
        """Runs for every step that was started, wanted or not, so that the painter keeps step."""
        finish = started.result()
        return self._transfer.send(finish()) if finish else None


def _start(
    start: Callable[[list[Sample]], Finish],
    abandoned: threading.Event,
    previous: list[Future[Finish | None]],
    reads: list[Future[list[Sample]]],
) -> Finish | None:
    """Starts a step, unless the one before it was not started: a painter may count on that one."""
    if abandoned.is_set() or any(step.exception() or not step.result() for step in previous):
        return None
    samples = [sample for read in reads for sample in read.result()]
    reads.clear()  # or the step would hold these bytes until its batch is taken
    return start(samples)
