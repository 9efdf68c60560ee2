"""A loader's worker process: `python -m prep.samples.pack.worker REQUESTS REPLIES`.

It is a program of its own, and no fork of the training's, so it needs no `__main__` guard there.
"""

import contextlib
import gc
import os
import pickle
import sys
import threading
import time
import traceback
from queue import SimpleQueue
from typing import IO, TYPE_CHECKING, Any

from prep.errors import PrepError
from prep.samples.pack.system import open_handle

if TYPE_CHECKING:
    from prep.samples.pack.renderer import PackRenderer

_SECONDS_BETWEEN_CHECKS = 0.5
_BUSY_SECONDS = 0.002  # of CPU between two checks, which is more than the checks take
_sending = threading.Lock()


def main(requests: IO[bytes], replies: IO[bytes]) -> None:
    threading.Thread(target=_watch, args=(replies, os.getppid()), daemon=True).start()
    renderer, inbox = _start_renderer(), SimpleQueue[Any]()
    threading.Thread(target=_receive, args=(requests, inbox), daemon=True).start()
    while True:
        reply = renderer.reply_to(request := inbox.get())
        if isinstance(reply.outcome, ImportError) and sys.modules.get("torch", sys) is None:
            del sys.modules["torch"]  # the user's own code may need it
            reply = renderer.reply_to(request)
        try:
            if isinstance(reply.outcome, Exception) and not isinstance(reply.outcome, PrepError):
                raise reply.outcome
            message = pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)
        except Exception:
            failure = RuntimeError(f"A loader's worker failed.\n{traceback.format_exc()}")
            message = pickle.dumps(reply._replace(outcome=failure))
        _send(replies, message)


def _start_renderer() -> "PackRenderer":
    """Imports the renderer, without the libraries that others would load only to look at."""
    gc.disable()  # nothing that an import makes is garbage
    # Albumentations would take seconds and 300 MB over torch, and Numba 0.4 s over SciPy.
    sys.modules.update(torch=None, scipy=None)  # type: ignore[call-overload]
    import cv2
    import numba.np.arraymath  # noqa: F401

    del sys.modules["scipy"]
    from prep.samples.pack.renderer import PackRenderer

    cv2.setNumThreads(1)
    gc.freeze()
    gc.enable()
    return PackRenderer()


def _send(replies: IO[bytes], message: bytes) -> None:
    try:
        with _sending:
            replies.write(message)
            replies.flush()
    except OSError:  # the loader has gone
        os._exit(0)


def _receive(requests: IO[bytes], inbox: SimpleQueue[Any]) -> None:
    """Takes requests while earlier ones are painted, and ends the process with the loader."""
    with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            inbox.put(pickle.load(requests))
    os._exit(0)


def _watch(replies: IO[bytes], parent: int) -> None:
    """Sends signs of life while this process is busy, so that only a stalled one is silent."""
    # A fork of the training may keep the pipes open after the training has died.
    while os.getppid() == parent:
        before = time.process_time()
        time.sleep(_SECONDS_BETWEEN_CHECKS)
        if time.process_time() - before > _BUSY_SECONDS:
            _send(replies, pickle.dumps(None))
    os._exit(0)


if __name__ == "__main__":
    main(open_handle(int(sys.argv[1]), "rb"), open_handle(int(sys.argv[2]), "wb"))
