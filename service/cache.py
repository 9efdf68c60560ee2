"""Caches that share each read of the store among clients, so that more of them add no load."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from service.batching_pool import BatchingPool

T = TypeVar("T")

REFRESH_SECONDS = 1.0  # an older answer is given, and renewed in the background
EXPIRY_SECONDS = 3.0  # an older answer is not given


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


class LruCache(Generic[T]):
    """Caches the most recently used results, but no errors. A key must change with its file."""

    _threads = ThreadPoolExecutor(8, "read")

    def __init__(self, capacity: int, weigh: Callable[[T], int] = lambda _: 1) -> None:
        self._free = capacity
        self._weigh = weigh
        self._kept: OrderedDict[Hashable, T] = OrderedDict()
        self._loading: dict[Hashable, asyncio.Future[T]] = {}

    async def get(self, key: Hashable, load: Callable[[], T]) -> T:
        if key in self._kept:
            self._kept.move_to_end(key)
            return self._kept[key]
        if key not in self._loading:
            self._loading[key] = asyncio.get_running_loop().run_in_executor(self._threads, load)
            self._loading[key].add_done_callback(lambda _: self._keep(key))
        return await asyncio.shield(self._loading[key])

    def _keep(self, key: Hashable) -> None:
        finished = self._loading.pop(key)
        if not finished.exception():
            self._kept[key] = finished.result()
            self._free -= self._weigh(finished.result())
            while self._free < 0:
                self._free += self._weigh(self._kept.popitem(last=False)[1])
