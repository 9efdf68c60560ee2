"""Runs tasks in plain processes of this machine, for programs that must not start Ray."""

import contextlib
import itertools
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from prep.engine.executors import Executor
from prep.errors import PrepError
from prep.subprocesses import child_environment

T = TypeVar("T")
R = TypeVar("R")


class ProcessExecutor(Executor):
    """Runs tasks in new Python programs, so the caller needs no `__main__` guard.

    A worker starts with its first task, and ends with this context or with the caller.
    """

    def __init__(self, workers: int) -> None:
        self._workers = [_Worker() for _ in range(workers)]
        self._idle: SimpleQueue[_Worker] = SimpleQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(workers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.kill()
        self._threads.shutdown()
        for worker in self._workers:
            worker.close()

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        waiting = (self._threads.submit(self._run, function, item) for item in items)
        running: set[Future[R]] = set()
        while running := running | {*itertools.islice(waiting, 2 * self.workers() - len(running))}:
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for future in finished:
                yield future.result()

    def workers(self) -> int:
        return len(self._workers)

    def _run(self, function: Callable[[T], R], item: T) -> R:
        worker = self._idle.get()
        try:
            result: R = worker.run(function, item)
        finally:
            self._idle.put(worker)
        return result


class _Worker:
    """One process, which takes pickled tasks on its standard input and answers on its output."""

    _process: subprocess.Popen[bytes] | None = None

    def run(self, function: Callable[[Any], Any], item: Any) -> Any:
        process = self._process = self._process or subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=child_environment(OMP_NUM_THREADS="1"),
        )
        assert process.stdin
        assert process.stdout
        try:
            pickle.dump((function, item), process.stdin)
            process.stdin.flush()
            result, error = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise PrepError(
                f"A worker process ended with code {process.wait()}, as when memory runs out.",
                "Try again; what was finished is kept.",
            ) from None
        if error:
            raise error
        return result

    def kill(self) -> None:
        if self._process:
            self._process.kill()

    def close(self) -> None:
        if self._process:
            with contextlib.suppress(OSError), self._process:  # closes its pipes, and reaps it
                self._process.kill()


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the caller, who then ends this
    with open(os.dup(1), "wb") as replies, contextlib.suppress(EOFError, BrokenPipeError):
        os.dup2(2, 1)  # what a task prints must not mix with its reply
        while True:
            function, item = pickle.load(sys.stdin.buffer)
            try:
                reply = pickle.dumps((function(item), None))
            except Exception as error:
                reply = pickle.dumps((None, error))
            replies.write(reply)
            replies.flush()


if __name__ == "__main__":
    _serve()
