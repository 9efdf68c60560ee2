"""Runs tasks: in this process, in plain worker processes, or on Ray."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

from prep.errors import PrepError
from prep.events import Listener

T = TypeVar("T")
R = TypeVar("R")


class Executor:
    """Runs tasks one by one in this process. Its subclasses run them elsewhere."""

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Yields `function(item)` in any order, taking items only as there is room for them."""
        return map(function, items)

    def workers(self) -> int:
        return 1

    def require_shared(self, paths: Iterable[str]) -> None:
        """Raises unless every worker sees these paths of this machine. URLs are passed over."""

    def start_compiling(self) -> None:
        """Compiles the renderer in the background, if every worker would otherwise do so."""

    def await_compiling(self) -> None:
        """Waits for the work that `start_compiling` began."""


@contextlib.contextmanager
def open_executor(
    workers: int | None, ray_address: str | None, listener: Listener
) -> Iterator[Executor]:
    """Opens the executor that the flags ask for.

    Ray starts with the first task, so a run with nothing to do never waits for it.
    """
    if workers == 0:
        if ray_address:
            raise PrepError(
                "--workers 0 runs without Ray, but --ray-address is given.", "Drop one."
            )
        yield Executor()
        return
    from prep.engine.executors.ray_executor import RayExecutor

    with contextlib.ExitStack() as cleanup:
        yield RayExecutor(workers, ray_address, listener, cleanup)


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
