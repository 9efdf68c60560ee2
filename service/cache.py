"""Caches that share each read of the store among clients, so that more of them add no load."""

import asyncio
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from cachetools import LRUCache

T = TypeVar("T")
_Read = tuple[Callable[[], Any], asyncio.Future[Any]]

REFRESH_SECONDS = 1.0  # an older answer is given, and renewed in the background
EXPIRY_SECONDS = 3.0  # an older answer is not given


class BatchingPool:
    """A thread pool that runs reads which were started together in batches of `batch_size`.

    Waking the event loop costs a third as much as reading a small dataset's status from a disk.
    """

    def __init__(self, threads: int, batch_size: int) -> None:
        self._threads = ThreadPoolExecutor(threads, "batch")
        self._batch_size = batch_size
        self._started: list[_Read] = []

    def start(self, read: Callable[[], T]) -> asyncio.Future[T]:
        loop = asyncio.get_running_loop()
        if not self._started:
            loop.call_soon(self._submit)
        result: asyncio.Future[T] = loop.create_future()
        self._started.append((read, result))
        return result

    def _submit(self) -> None:
        started, self._started = self._started, []
        for first in range(0, len(started), self._batch_size):
            batch = started[first : first + self._batch_size]
            self._threads.submit(_run, batch, asyncio.get_running_loop())


def _run(batch: list[_Read], loop: asyncio.AbstractEventLoop) -> None:
    outcomes: list[tuple[Callable[[Any], None], Any]] = []
    for read, result in batch:
        try:
            outcomes.append((result.set_result, read()))
        except Exception as error:
            outcomes.append((result.set_exception, error))
    loop.call_soon_threadsafe(lambda: [settle(value) for settle, value in outcomes])


class TimedCache(Generic[T]):
    """Caches the result or error of `load` for a few seconds. It loads only when it is asked."""

    _threads = ThreadPoolExecutor(16, "refresh")

    def __init__(self, load: Callable[[], T]) -> None:
        self._load = load
        self._last: asyncio.Future[T] | None = None
        self._next: asyncio.Future[T] | None = None
        self._loaded_at = 0.0

    async def get(self, pool: BatchingPool | None = None, *, lifetimes: float = 1) -> T:
        """Gives a result up to `lifetimes` times as old as usual. Any load runs in `pool`."""
        age = (time.monotonic() - self._loaded_at) / lifetimes
        if self._last and age < EXPIRY_SECONDS:
            if age >= REFRESH_SECONDS:
                self._renew(pool)
            return self._last.result()
        return await asyncio.shield(self._renew(pool))

    def _renew(self, pool: BatchingPool | None) -> asyncio.Future[T]:
        if not self._next:
            self._next = (
                pool.start(self._load)
                if pool
                else asyncio.get_running_loop().run_in_executor(self._threads, self._load)
            )
            self._next.add_done_callback(self._keep)
        return self._next

    def _keep(self, finished: asyncio.Future[T]) -> None:
        finished.exception()  # marks it as seen; whoever asks next gets it
        self._last, self._next, self._loaded_at = finished, None, time.monotonic()


class SharedReads(Generic[T]):
    """Caches the most recently used results, but no errors. A key must change with its file."""

    _threads = ThreadPoolExecutor(8, "read")

    def __init__(self, capacity: int, weigh: Callable[[T], int] = lambda _: 1) -> None:
        self._kept = LRUCache[Hashable, T](capacity, lambda value: min(weigh(value), capacity))
        self._loading: dict[Hashable, asyncio.Future[T]] = {}

    async def get(self, key: Hashable, load: Callable[[], T]) -> T:
        if key in self._kept:
            return self._kept[key]
        if key not in self._loading:
            self._loading[key] = asyncio.get_running_loop().run_in_executor(self._threads, load)
            self._loading[key].add_done_callback(lambda _: self._keep(key))
        return await asyncio.shield(self._loading[key])

    def _keep(self, key: Hashable) -> None:
        finished = self._loading.pop(key)
        if not finished.exception():
            self._kept[key] = finished.result()
