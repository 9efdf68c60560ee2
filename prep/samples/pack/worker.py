"""A loader's worker process: `python -m prep.samples.pack.worker SOCKET PARENT`.

It is a program of its own, and no fork of the training's, so it needs no `__main__` guard there.
"""

import os
import queue
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from typing import Any

from prep.errors import PrepError

_SECONDS_BETWEEN_CHECKS = 1.0


def main(descriptor: int, parent: int) -> None:
    connection, inbox = Connection(descriptor), queue.SimpleQueue[bytes]()
    threading.Thread(target=_receive, args=(connection, inbox, parent), daemon=True).start()
    # Albumentations would otherwise import torch, at seconds and 300 MB for each worker.
    sys.modules["torch"] = None  # type: ignore[assignment]
    import pickle

    import cv2

    from prep.samples.pack.renderer import PackRenderer

    cv2.setNumThreads(1)
    renderer = PackRenderer(pickle.loads(inbox.get()))
    while True:
        reply: Any
        try:
            reply = renderer.render(pickle.loads(inbox.get()))
        except PrepError as error:
            reply = error
        except Exception:
            reply = RuntimeError(f"A loader's worker failed.\n{traceback.format_exc()}")
        try:
            connection.send(reply)
        except OSError:  # the loader has gone
            return


def _receive(connection: Connection, inbox: queue.SimpleQueue[bytes], parent: int) -> None:
    """Takes messages at once, so that the loader never waits to send; and ends with the loader."""
    try:
        # A fork of the training may keep the socket open after the training has died.
        while os.getppid() == parent:
            if connection.poll(_SECONDS_BETWEEN_CHECKS):
                inbox.put(connection.recv_bytes())
    except (EOFError, OSError):
        pass
    os._exit(0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
