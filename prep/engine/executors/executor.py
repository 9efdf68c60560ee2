"""The interface for running tasks, on Ray or in this process."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from prep.errors import PrepError
from prep.events import Listener

T = TypeVar("T")
R = TypeVar("R")


class Executor(Protocol):
    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Yields `function(item)` in any order, taking items only as there is room for them."""

    def workers(self) -> int: ...

    def require_shared(self, paths: Sequence[str]) -> None:
        """Raises unless every worker sees these paths of this machine."""

    def start_compiling(self) -> None:
        """Compiles the renderer in the background, if every worker would otherwise do so."""

    def await_compiling(self) -> None: ...


class _InProcess:
    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return map(function, items)

    def workers(self) -> int:
        return 1

    def require_shared(self, paths: Sequence[str]) -> None:
        pass

    def start_compiling(self) -> None:
        pass

    def await_compiling(self) -> None:
        pass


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
        yield _InProcess()
        return
    from prep.engine.executors.ray_executor import RayExecutor

    with contextlib.ExitStack() as cleanup:
        yield RayExecutor(workers, ray_address, listener, cleanup)
