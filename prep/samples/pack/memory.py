"""Memory that a loader shares with its workers."""

import mmap
import os
import tempfile
from typing import IO

import numpy as np

from prep.images import Pixels


def new_shared_file(size: int) -> IO[bytes]:
    """Creates a file in memory for processes to share. Only its written pages take any.

    It has no name, so nothing outlives a killed process, and /dev/shm's size is no limit.
    """
    # Its owner closes it.
    if hasattr(os, "memfd_create"):
        file: IO[bytes] = open(os.memfd_create("prep"), "r+b")  # noqa: SIM115
    else:
        file = tempfile.TemporaryFile()  # noqa: SIM115
    file.truncate(size)
    return file


def mapped_bytes(descriptor: int) -> Pixels:
    """A whole file as a flat array, which stays valid after the file is closed."""
    return np.frombuffer(mmap.mmap(descriptor, 0), np.uint8)
