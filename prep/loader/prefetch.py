"""Keeps the coming steps in flight: many being read, and the nearest few being painted.

A Ctrl-C can land between any two lines of the training's thread. So that thread only says which
steps it wants and takes finished batches, and all the bookkeeping happens on threads of our own.
"""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

import torch

from prep.loader.batch import Batch
from prep.loader.layout import BatchPlanner
from prep.loader.reader import Reader, Request
from prep.loader.steps import Step
from prep.loader.transfer import transfer_to
from prep.samples.order import Order
from prep.shards.layout import ShardId
from prep.shards.sample import Sample

T = TypeVar("T")

_SECONDS_BETWEEN_CHECKS = 0.2

Finish = Callable[[], Batch]  # waits until a batch is whole, and returns it
Steps = Callable[[], Iterator[tuple[Step, Order]]]  # lists those from one position onward


@dataclass(frozen=True, kw_only=True)
class Resources:
    """What a loader may use to make its batches. None of it changes a sample."""

    device: torch.device
    pin_for: torch.device | None = None  # the GPU that batches are bound for
    decoder: Literal["auto", "cpu", "gpu"]
    threads: int
    workers: int
    cache_bytes: int | None
    cache_dir: str | None
    read_concurrency: int
    prefetch: int  # steps that are painted ahead
    tar_grace: float


class StepWork(NamedTuple):
    """What a painter needs for one step."""

    runs: Sequence[range]  # the stored positions to read
    start: Callable[[list[Sample]], Finish]  # begins painting, given those samples in order


class Painter(Protocol):
    """Turns stored bytes into batches. One thread plans and starts steps, and another finishes."""

    def restart(self, planner: BatchPlanner) -> None:
        """Begins a new run of steps. Some of those planned so far will never be started."""

    def plan(self, step: Step, order: Order) -> StepWork: ...

    def interrupt(self) -> None:
        """Ends any long wait in a finish, since the loader is closing."""

    def close(self) -> None:
        """Frees what it holds. No start or finish is running."""


class ThreadPool:
    """Like `ThreadPoolExecutor`, but a stuck read does not keep the program alive."""

    def __init__(self, name: str, count: int) -> None:
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self.threads = [
            threading.Thread(target=self._work, name=f"prep-{name}-{number}", daemon=True)
            for number in range(count)
        ]
        for thread in self.threads:
            thread.start()

    def submit(self, call: Callable[[], T]) -> Future[T]:
        self._calls.put((future := Future[T](), call))
        return future

    def stop(self, *, wait: bool) -> None:
        for _ in self.threads:
            self._calls.put(None)
        for thread in self.threads if wait else ():
            thread.join()

    def _work(self) -> None:
        for future, call in iter(self._calls.get, None):
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)
            del future, call  # an idle thread must not hold on to a batch


class _Stream:
    """The batches from one position onward. Any move or fault replaces it with a new one."""

    def __init__(self, planner: BatchPlanner, steps: Steps) -> None:
        self.planner, self.to_make, self.to_take = planner, steps(), steps()
        self.results: SimpleQueue[Batch | BaseException] = SimpleQueue()
        self.taken = 0
        self.failed_at: int | None = None  # how many batches come before its first error
        self.awaited: tuple[Step | None, list[Request]] = None, []


class _Reading(NamedTuple):
    step: Step
    requests: list[Request]
    reads: list[Future[list[Sample]]]
    start: Callable[[list[Sample]], Finish]


class Prefetcher:
    """Runs each step through reading, painting and the transfer to its device."""

    def __init__(
        self, reader: Reader, painter: Callable[[], Painter], resources: Resources, read_ahead: int
    ) -> None:
        """`read_ahead` is how many steps are read beyond those that are painted."""
        self.process_id = os.getpid()
        self._reader, self._new_painter = reader, painter
        self._resources, self._read_ahead = resources, read_ahead
        self._transfer = transfer_to(resources.device)
        self._painter: Painter | None = None
        self._wanted: _Stream | None = None
        self._in_step: _Stream | None = None  # the same, unless a `take` was cut short
        self._is_closed = False
        # It wakes the feeder. Unlike an `Event`, it has no lock that a Ctrl-C could leave held.
        self._news: SimpleQueue[object] = SimpleQueue()
        self._feeder = threading.Thread(target=self._feed, name="prep-feed", daemon=True)

    def start(self) -> None:
        self._feeder.start()

    def seek(self, planner: BatchPlanner, steps: Steps) -> _Stream:
        """Drops what is in flight, and starts on these steps."""
        self._wanted = stream = _Stream(planner, steps)
        self._news.put(None)
        self._in_step = stream
        return stream

    def take(
        self, planner: BatchPlanner, steps: Steps, still_missing: Callable[[ShardId, int], None]
    ) -> Batch:
        """Returns the batch of the first of `steps`, whatever was asked for before."""
        wanted = next(steps())
        stream, self._in_step = self._in_step, None
        if (
            stream is None
            or stream.planner is not planner
            or stream.failed_at == stream.taken  # what failed a while ago may work now
            or next(stream.to_take, None) != wanted
        ):
            stream = self.seek(planner, steps)
            self._in_step = None
            next(stream.to_take)
        result = None
        while result is None:
            with contextlib.suppress(Empty):
                result = stream.results.get(timeout=_SECONDS_BETWEEN_CHECKS)
            step, requests = stream.awaited
            missing = [request.shard for request in requests if request.is_missing]
            if result is None and missing and step == wanted[0]:
                still_missing(missing[0], wanted[0].epoch)
        if isinstance(result, BaseException):
            raise result
        stream.taken += 1
        self._news.put(None)
        self._in_step = stream
        return self._transfer.hand_over(result)

    def close(self) -> None:
        if self.process_id != os.getpid():
            return  # a forked child has none of the threads, and may have inherited held locks
        self._is_closed, self._wanted, self._in_step = True, None, None
        self._news.put(None)
        # The garbage collector may close a dropped loader on one of the loader's own threads.
        if self._feeder.is_alive() and not threading.current_thread().name.startswith("prep-"):
            self._feeder.join()

    def _feed(self) -> None:
        self._readers = ThreadPool("read", self._resources.read_concurrency)
        self._finisher = ThreadPool("finish", 1)
        while not self._is_closed:
            if stream := self._wanted:
                self._serve(stream)
            self._wait(stream, lambda: False)
        self._readers.stop(wait=False)  # one may be stuck on a store that is down
        if self._painter:
            self._painter.interrupt()
        # A thread that is inside torch when the interpreter exits aborts the process.
        self._finisher.stop(wait=True)
        if self._painter:
            self._painter.close()
        self._painter = None
        self._transfer.close()

    def _serve(self, stream: _Stream) -> None:
        """Starts a stream's steps in order, until it ends, fails or is no longer wanted."""
        abandoned, pending, started = threading.Event(), deque[_Reading](), 0
        try:
            painter = self._painter = self._painter or self._new_painter()
            painter.restart(stream.planner)
            self._await(stream, [self._finisher.submit(lambda: None)])  # the dropped steps' memory
            while self._wanted is stream and stream.failed_at is None:
                room = stream.taken + self._resources.prefetch - started
                count = room + self._read_ahead - len(pending)
                for step, order in islice(stream.to_make, count):
                    work = painter.plan(step, order)
                    requests = list(self._reader.requests(order.stored_epoch, work.runs, abandoned))
                    reads = [self._readers.submit(partial(self._reader.read, r)) for r in requests]
                    pending.append(_Reading(step, requests, reads, work.start))
                if not pending:
                    return
                stream.awaited = pending[0].step, pending[0].requests
                if not room:
                    self._news.get()
                elif self._await(stream, pending[0].reads):
                    finish = _started(pending.popleft())
                    self._finisher.submit(partial(self._finish, stream, started, finish))
                    started += 1
        except Exception as error:
            self._finisher.submit(partial(_fail, stream, started, error))
        finally:
            abandoned.set()

    def _finish(self, stream: _Stream, number: int, finish: Finish) -> None:
        """Runs for every step that was started, wanted or not, so that the painter keeps step."""
        try:
            stream.results.put(self._transfer.send(finish()))
        except BaseException as error:
            _fail(stream, number, error)

    def _await(self, stream: _Stream, futures: list[Future[Any]]) -> bool:
        for future in futures:
            if not future.done():
                future.add_done_callback(lambda _: self._news.put(None))
                self._wait(stream, future.done)
        return self._wanted is stream

    def _wait(self, stream: _Stream | None, is_over: Callable[[], bool]) -> None:
        while self._wanted is stream and not self._is_closed and not is_over():
            self._news.get()


def _started(reading: _Reading) -> Finish:
    return reading.start([sample for read in reading.reads for sample in read.result()])


def _fail(stream: _Stream, number: int, error: BaseException) -> None:
    if stream.failed_at is None:
        stream.failed_at = number
    stream.results.put(error)
