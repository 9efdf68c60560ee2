"""Long-lived threads that run queued calls in order."""

import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class ThreadPool:
    """Like `ThreadPoolExecutor`, but a stuck read does not keep the program alive."""

    def __init__(self, name: str, count: int) -> None:
        self._calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]
        self._calls = queue.SimpleQueue()
        self._threads = [
            threading.Thread(target=self._work, name=f"prep-{name}-{number}", daemon=True)
            for number in range(count)
        ]
        for thread in self._threads:
            thread.start()

    def __len__(self) -> int:
        return len(self._threads)

    def submit(self, call: Callable[[], T], after: Sequence[Future[Any]] = ()) -> Future[T]:
        """Queues `call` once all of `after` are done, so that no thread sits waiting for them."""
        future: Future[T] = Future()
        # The last to arrive pops the call, which also ends the cycle from a future through its
        # callback to a call that holds that future.
        tickets = [(future, call), *[None] * len(after)]

        def arrive(_: object = None) -> None:
            if item := tickets.pop():
                self._calls.put(item)

        for earlier in after:
            earlier.add_done_callback(arrive)
        arrive()
        return future

    def stop(self, *, wait: bool) -> None:
        for _ in self._threads:
            self._calls.put(None)
        for thread in self._threads:
            if wait and thread is not threading.current_thread():
                thread.join()

    def _work(self) -> None:
        while item := self._calls.get():
            _run(*item)
            del item  # an idle thread must not hold on to a batch


def _run(future: Future[T], call: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)
