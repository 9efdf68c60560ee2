"""All that a loader and its workers do differently on Linux, macOS and Windows.

A handle is the number by which a child process knows a file that it has inherited.
"""

import mmap
import os
import secrets
import subprocess
import sys
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

if sys.platform == "win32":
    import msvcrt


def handle_of(descriptor: int) -> int:
    return msvcrt.get_osfhandle(descriptor) if sys.platform == "win32" else descriptor


def open_handle(handle: int, mode: str) -> IO[bytes]:
    return os.fdopen(msvcrt.open_osfhandle(handle, 0) if sys.platform == "win32" else handle, mode)


def inheriting(handles: Sequence[int]) -> dict[str, Any]:
    """Returns `Popen`'s options for a child that inherits these handles, and gets no Ctrl-C."""
    if sys.platform == "win32":
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": list(handles)})
        return {"startupinfo": startup, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"pass_fds": handles, "start_new_session": True}


class SharedMemory(NamedTuple):
    """Memory that workers can map. It is in no folder, so nothing outlives a killed process."""

    size: int
    handles: tuple[int, ...] = ()  # for the workers to inherit
    name: str | None = None  # on Windows, where it lasts for as long as anyone has it mapped

    @staticmethod
    def create(size: int) -> "SharedMemory":
        name = f"prep-{secrets.token_hex(8)}"
        if sys.platform == "win32":
            return SharedMemory(size, name=name)
        if hasattr(os, "memfd_create"):  # Docker's small /dev/shm is no limit to this
            descriptor = os.memfd_create(name)
        else:
            import _posixshmem  # type: ignore[import-not-found]

            descriptor = _posixshmem.shm_open(f"/{name}", os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
            _posixshmem.shm_unlink(f"/{name}")
        os.ftruncate(descriptor, size)
        return SharedMemory(size, (descriptor,))

    def map(self) -> mmap.mmap:
        """Maps all of it. The mapping stays valid after `close`."""
        if sys.platform == "win32":
            return mmap.mmap(-1, self.size, self.name)
        return mmap.mmap(self.handles[0], self.size)

    def close(self) -> None:
        for descriptor in self.handles:
            os.close(descriptor)
