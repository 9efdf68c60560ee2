"""The loader's end of the workers that paint a pack's samples."""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from queue import Empty, SimpleQueue

from prep.errors import PrepError
from prep.loader.prefetch import ThreadPool
from prep.samples.pack.requests import PaintRequest, Reply
from prep.samples.pack.system import handle_of, inheriting, wide_pipe
from prep.subprocesses import child_environment

_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would give each freed picture's pages back, and fault them in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(8 << 20),
    "MALLOC_ARENA_MAX": "1",  # or the receiving thread keeps spare memory of its own
}

# Workers start on a thread, while the training may fork, as for a `DataLoader`. A child that was
# forked then would keep a pipe open whose closing `Popen` waits for, so forks wait their turn.
_STARTING = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_STARTING.acquire,
        after_in_parent=_STARTING.release,
        after_in_child=_STARTING.release,
    )


class WorkerLostError(PrepError):
    """A worker process ended, or stalled, while the loader still needed it."""


class Worker(ABC):
    """Answers requests in order. One thread sends, and another receives."""

    @abstractmethod
    def send(self, request: PaintRequest) -> None: ...

    @abstractmethod
    def receive(self) -> Reply:
        """Waits for the reply to the oldest request."""

    @abstractmethod
    def interrupt(self) -> None:
        """Ends any wait in `receive`, for good."""

    def close(self) -> None:
        return


class WorkerProcess(Worker):
    """A worker in its own process, so composing never holds the training's interpreter lock."""

    stall_seconds = 30  # one that owes a reply, and uses no CPU for this long, is given up

    def __init__(self, shared: Sequence[int]) -> None:
        """Starts it. It inherits the `shared` handles, which requests may then name."""
        with _STARTING:
            (requests, ours_out), (ours_in, replies) = wide_pipe(), wide_pipe()
            self._requests, self._replies = os.fdopen(ours_out, "wb", 0), os.fdopen(ours_in, "rb")
            ends = handle_of(requests), handle_of(replies)
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "prep.samples.pack.worker", *map(str, ends)],
                    stdin=subprocess.DEVNULL,
                    env=child_environment(**_ENVIRONMENT),
                    **inheriting([*ends, *shared]),
                )
            finally:
                os.close(requests)
                os.close(replies)
        self._inbox: SimpleQueue[Reply | str | None] = SimpleQueue()
        self._fate: str | None = None
        # A stalled worker blocks whoever writes to it, so each direction has a thread.
        self._sender, self._receiver = ThreadPool("send", 1), ThreadPool("receive", 1)
        self._receiver.submit(self._receive_all)

    def send(self, request: PaintRequest) -> None:
        # If it fails, `receive` reports a death.
        self._sender.submit(lambda: pickle.dump(request, self, pickle.HIGHEST_PROTOCOL))

    def receive(self) -> Reply:
        silence = 0  # counted in waits, so that suspending the whole job adds little to it
        while self._fate is None:
            try:
                message, silence = self._inbox.get(timeout=1), 0
            except Empty:
                silence += 1
                message = f"did nothing for {silence} s" if silence >= self.stall_seconds else None
            if isinstance(message, Reply):
                return message
            self._fate = message  # None is a sign of life
        raise WorkerLostError(
            f"A worker of the loader {self._fate}.",
            "If memory ran out, lower `workers` or the batch size.",
        )

    def interrupt(self) -> None:
        self._process.kill()
        self._inbox.put("was ended")

    def close(self) -> None:
        self._process.wait()
        self._sender.submit(self._requests.close)
        self._sender.stop(wait=False)
        self._receiver.stop(wait=False)

    def write(self, data: bytes | pickle.PickleBuffer) -> None:
        """Sends part of a request. It is unbuffered, or a forked child might flush half of one."""
        rest = memoryview(data)
        while rest:
            rest = rest[self._requests.write(rest) :]

    def _receive_all(self) -> None:
        with self._replies, contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                self._inbox.put(pickle.load(self._replies))
        code = self._process.wait()
        self._inbox.put(
            f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
        )


class InProcessWorker(Worker):
    """Paints on the thread that receives, for `workers=0`."""

    def __init__(self) -> None:
        from prep.samples.pack.renderer import PackRenderer  # it loads the compiler

        self._renderer, self._is_ended = PackRenderer(), False
        self._requests: SimpleQueue[PaintRequest] = SimpleQueue()

    def send(self, request: PaintRequest) -> None:
        self._requests.put(request)

    def receive(self) -> Reply:
        if self._is_ended:
            raise WorkerLostError("The loader was closed.")
        return self._renderer.reply_to(self._requests.get())

    def interrupt(self) -> None:
        self._is_ended = True
