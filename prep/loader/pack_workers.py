"""The loader's end of the workers that paint a pack's samples."""

import contextlib
import os
import queue
import socket
import subprocess
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Protocol

import cloudpickle

from prep.errors import PrepError
from prep.samples.collate import Collated
from prep.samples.pack.requests import PaintRequest, WorkerSetup

_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would give each freed picture's pages back, and fault them in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(8 << 20),
    "MALLOC_ARENA_MAX": "1",  # or the receiving thread keeps spare memory of its own
}


class WorkerDiedError(PrepError):
    """A worker process ended while the loader still needed it."""


class Worker(Protocol):
    """Answers requests in order. One thread sends, and another receives."""

    def send(self, request: PaintRequest) -> None: ...

    def receive(self) -> Collated | Exception | None:
        """The labels of the oldest request, or why it failed."""

    def interrupt(self) -> None: ...

    def close(self) -> None: ...


class WorkerProcess:
    """A worker in its own process, so composing never holds the training's interpreter lock."""

    def __init__(self, setup: WorkerSetup) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            arguments = str(theirs.fileno()), str(os.getpid())
            for end in (ours, theirs):
                end.setblocking(True)  # whatever `socket.setdefaulttimeout` says
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "prep.samples.pack.worker", *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), *setup.descriptors],
                env=os.environ | _ENVIRONMENT | {"PYTHONPATH": _search_path()},
                start_new_session=True,  # Ctrl-C is for the training, which may go on after it
            )
            self._connection = Connection(ours.detach())
        with contextlib.suppress(OSError):
            self._connection.send_bytes(cloudpickle.dumps(setup))

    def send(self, request: PaintRequest) -> None:
        with contextlib.suppress(OSError):  # `receive` reports a death
            self._connection.send(request)

    def receive(self) -> Collated | Exception | None:
        try:
            reply: Collated | Exception | None = self._connection.recv()
        except (EOFError, OSError):
            code = self._process.wait()
            how = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
            return WorkerDiedError(
                f"A worker of the loader {how}.",
                "If memory ran out, lower `workers`, `cache_bytes` or the batch size.",
            )
        return reply

    def interrupt(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self._process.wait()
        self._connection.close()


class InProcessWorker:
    """Paints on the thread that receives: for `workers=0`, and where there are no processes."""

    def __init__(self, setup: WorkerSetup) -> None:
        from prep.samples.pack.renderer import PackRenderer  # it loads the compiler

        self._renderer = PackRenderer(setup)
        self._requests: queue.SimpleQueue[PaintRequest] = queue.SimpleQueue()

    def send(self, request: PaintRequest) -> None:
        self._requests.put(request)

    def receive(self) -> Collated | Exception | None:
        try:
            return self._renderer.render(self._requests.get())
        except Exception as error:
            return error

    def interrupt(self) -> None:
        pass

    def close(self) -> None:
        pass


def _search_path() -> str:
    """Where a worker finds the modules that this process has, and the same copy of prep."""
    # Python passes over an entry that is not text, such as a `Path`.
    entries = [entry for entry in sys.path if isinstance(entry, str) and entry]
    # prep may have been found through a relative entry, or in a notebook's own folder.
    home = str(Path(__file__).parents[2])
    return os.pathsep.join(entries if home in entries else [home, *entries])


def start_workers(count: int, setup: WorkerSetup) -> list[Worker]:
    return [WorkerProcess(setup) for _ in range(count)] or [InProcessWorker(setup)]
