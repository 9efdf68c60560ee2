"""Times a training's steps under several feeds of batches, in turns."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import psutil

from prep.events import Listener

TrainerBatch = dict[str, Any]  # as Ultralytics' trainers take it

_PREFETCHED_BY_A_WORKER = 4
_IDLE_SHARE = 0.1  # of one core
_IDLE_POLL_SECONDS, _LONGEST_WAIT_SECONDS = 0.2, 20.0


@dataclass(frozen=True)
class Feed:
    """An endless stream of batches, and how many processes make them."""

    batches: Iterator[TrainerBatch]
    workers: int = 0


class StepTimer:
    """Yields each feed's batches to a training loop, and measures how fast they are consumed.

    The feeds take turns in one order and then in the reverse, which cancels a steady drift.

    Args:
        seconds: How long each feed is timed, over both of its turns.
        synchronize: Waits for the device to finish its work.
    """

    def __init__(
        self,
        feeds: Mapping[str, Feed],
        seconds: float,
        synchronize: Callable[[], object],
        listener: Listener,
    ) -> None:
        self._feeds, self._turn_seconds = feeds, seconds / 2
        self._synchronize, self._listener = synchronize, listener
        self._images, self._seconds = dict.fromkeys(feeds, 0), dict.fromkeys(feeds, 0.0)
        self._waited = dict.fromkeys(feeds, 0.0)

    def __iter__(self) -> Iterator[TrainerBatch]:
        self._listener.begin("Timing", 2 * len(self._feeds), "turns")
        for name in [*self._feeds, *reversed([*self._feeds])]:
            _await_idle_workers()
            yield from self._turn(name, self._feeds[name])
            self._listener.advance(1)
        self._listener.end()

    def images_per_second(self) -> dict[str, float]:
        return {name: self._images[name] / self._seconds[name] for name in self._feeds}

    def waiting_share(self, name: str) -> float:
        """Returns the share of a feed's time for which the loop was waiting for a batch."""
        return self._waited[name] / self._seconds[name]

    def _turn(self, name: str, feed: Feed) -> Iterator[TrainerBatch]:
        # What was prefetched between turns cost this turn nothing, so it is thrown away. Workers
        # deliver in rounds: one round of steps restores a steady state, and whole ones are timed.
        for _ in islice(feed.batches, (_PREFETCHED_BY_A_WORKER + 1) * max(feed.workers, 1)):
            pass
        yield from islice(feed.batches, feed.workers)
        self._synchronize()
        started, images = time.perf_counter(), 0
        while not images or time.perf_counter() - started < self._turn_seconds:
            for _ in range(max(feed.workers, 1)):
                asked = time.perf_counter()
                batch = next(feed.batches)
                self._waited[name] += time.perf_counter() - asked
                images += len(batch["img"])
                yield batch
        self._synchronize()
        self._images[name] += images
        self._seconds[name] += time.perf_counter() - started


def _await_idle_workers() -> None:
    """Waits until the other feeds have refilled their queues, and so need no more of the CPU."""
    deadline, before = time.monotonic() + _LONGEST_WAIT_SECONDS, _cpu_seconds()
    while time.monotonic() < deadline:
        time.sleep(_IDLE_POLL_SECONDS)
        used = (now := _cpu_seconds()) - before
        if used < _IDLE_SHARE * _IDLE_POLL_SECONDS:
            return
        before = now


def _cpu_seconds() -> float:
    own, total = psutil.Process(), 0.0
    for process in (own, *own.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:2])
    return total
