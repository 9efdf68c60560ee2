"""Runs work elsewhere: tasks on an executor, and single calls on a background thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

R = TypeVar("R")


def in_background(work: Callable[[], R]) -> Future[R]:
    """Starts `work` on a daemon thread, which Ctrl-C does not wait for as it does for a pool's."""
    future: Future[R] = Future()

    def work_and_report() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work_and_report, daemon=True).start()
    return future
