"""Runs very many small reads of the store on threads, for less than a hand-over each."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
_Read = tuple[Callable[[], Any], asyncio.Future[Any]]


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
