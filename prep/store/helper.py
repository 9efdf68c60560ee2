"""Makes a forked child's requests to remote stores in a helper process.

obstore's threads do not survive a fork. Once a process has used it, a request from a forked child
would hang, and its parent with it. Notebooks fork their ranks, and a `DataLoader` its workers.
"""

import contextlib
import itertools
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

import cloudpickle

from prep.errors import StoreError
from prep.subprocesses import child_environment

T = TypeVar("T")

_first_user: int | None = None
_starting: dict[int, threading.Lock] = {}  # by process, since a fork may inherit one that is held
_helpers: dict[int, "_Helper"] = {}


def must_delegate() -> bool:
    """Notes that this process uses obstore, and returns True if its parent already had."""
    global _first_user
    _first_user = _first_user or os.getpid()
    return _first_user != os.getpid()


def delegate(request: Callable[[], T]) -> T:
    """Runs `request` in this process's helper. Any number of threads may do so at once."""
    with _starting.setdefault(os.getpid(), threading.Lock()):
        helper = _helpers.get(os.getpid())
        if helper is None or helper.has_ended():
            helper = _helpers[os.getpid()] = _Helper()
    result: T = helper.submit(request).result()
    return result


class _Helper:
    """A program that lives until this process closes its end of the pipe."""

    def __init__(self) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                env=child_environment(),
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # a Ctrl-C is for the caller to handle
            )
        self._waiting: dict[int, Future[Any]] = {}
        self._numbers, self._sending = itertools.count(), threading.Lock()
        threading.Thread(target=self._receive, daemon=True).start()

    def has_ended(self) -> bool:
        """True, at the latest, once a request has failed for that reason."""
        return self._process.poll() is not None

    def submit(self, request: Callable[[], Any]) -> Future[Any]:
        reply, number = Future[Any](), next(self._numbers)
        message = cloudpickle.dumps((number, request))
        with self._sending:
            self._waiting[number] = reply
            try:
                self._pipe.send_bytes(message)
            except OSError:
                raise self._lost() from None
        return reply

    def _receive(self) -> None:
        with contextlib.suppress(Exception):  # however it ends, nobody may be left waiting
            while True:
                number, result, error = pickle.loads(self._pipe.recv_bytes())
                reply = self._waiting.pop(number)
                if error:
                    reply.set_exception(error)
                else:
                    reply.set_result(result)
        with self._sending:
            self._pipe.close()
            for reply in self._waiting.values():
                reply.set_exception(self._lost())

    def _lost(self) -> StoreError:
        return StoreError(
            f"The process that reads remote stores for this fork ended ({self._process.wait()}).",
            "Try again, or start processes with 'spawn' or 'forkserver'.",
        )


def _serve(pipe: Connection) -> None:
    sending = threading.Lock()

    def answer(number: int, request: Callable[[], Any]) -> None:
        try:
            reply = cloudpickle.dumps((number, request(), None))
        except Exception as error:
            reply = cloudpickle.dumps((number, None, error))
        with sending, contextlib.suppress(OSError):
            pipe.send_bytes(reply)

    with contextlib.suppress(EOFError, OSError):
        while True:
            message = pickle.loads(pipe.recv_bytes())
            threading.Thread(target=answer, args=message, daemon=True).start()
    os._exit(0)  # requests under way are of no more use


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
