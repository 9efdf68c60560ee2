"""All that a loader and its workers do differently on Linux, macOS and Windows.

A handle is the number by which a child process knows a file that it has inherited.
"""

import contextlib
import errno
import glob
import mmap
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

_LOCK_TRIES = 250
_PIPE_BYTES = 256 << 10  # all of a user's pipes share 64 MB, and 64 workers have 128 pipes

if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import wintypes

    _kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    _FSCTL_SET_SPARSE = 0x900C4

    def _transfer(call: Any, handle: int, buffer: Any, offset: int) -> int:
        """Calls ReadFile or WriteFile at an offset, which Python has no function for."""
        done, overlapped = wintypes.DWORD(), (ctypes.c_uint64 * 4)(0, 0, offset, 0)
        if not call(wintypes.HANDLE(handle), buffer, len(buffer), ctypes.byref(done), overlapped):
            raise ctypes.WinError(ctypes.get_last_error())
        return done.value
else:
    import fcntl


def usable_cores() -> int:
    """Counts the cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def handle_of(descriptor: int) -> int:
    if sys.platform == "win32":
        return msvcrt.get_osfhandle(descriptor)
    return descriptor


def open_handle(handle: int, mode: str) -> IO[bytes]:
    if sys.platform == "win32":
        handle = msvcrt.open_osfhandle(handle, 0)
    return os.fdopen(handle, mode)


def wide_pipe() -> tuple[int, int]:
    """Opens a pipe that, on Linux, takes several images or masks before its writer must wait."""
    ends = os.pipe()
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # the user's pipes have had their share
            fcntl.fcntl(ends[0], fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return ends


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


def open_sparse(path: str, flags: int = 0) -> IO[bytes]:
    """Opens or creates a file in which only the written parts take room."""
    if sys.platform == "win32":
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_BINARY | flags)
        handle, unused = wintypes.HANDLE(handle_of(descriptor)), ctypes.byref(wintypes.DWORD())
        _kernel32.DeviceIoControl(handle, _FSCTL_SET_SPARSE, None, 0, None, 0, unused, None)
    else:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | flags, 0o666)
    return os.fdopen(descriptor, "r+b", 0)


def open_scratch(folder: str, name: str, *, shared: bool) -> IO[bytes]:
    """Opens a sparse file that ends with its last user, however that ends.

    If it is `shared`, this user's processes get the same file for the same name, except on macOS.
    """
    if sys.platform == "win32":
        own = "" if shared else f"-{secrets.token_hex(8)}"
        return open_sparse(os.path.join(folder, name + own), os.O_TEMPORARY | os.O_SHORT_LIVED)
    stem = os.path.join(os.path.realpath(folder), name + ("-shared-" if shared else "-own-"))
    with _locked(folder) if shared else contextlib.nullcontext():
        # It has no name once it is open, but Linux lists it among its users' descriptors.
        for link in glob.iglob("/proc/[0-9]*/fd/*") if shared else ():
            with contextlib.suppress(OSError):
                if os.readlink(link).startswith(stem) and os.stat(link).st_uid == os.geteuid():
                    return open(link, "r+b", 0)
        descriptor, path = tempfile.mkstemp(prefix=os.path.basename(stem), dir=folder)
        os.remove(path)
        return os.fdopen(descriptor, "r+b", 0)


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    """Lets ranks take turns, with no lock file to leave behind. It gives up on a stuck holder."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        for _ in range(_LOCK_TRIES):
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.02)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a fork may hold the descriptor too
        os.close(descriptor)


def read_at(handle: int, buffer: memoryview, offset: int) -> None:
    """Reads into `buffer`, as far as the file goes, whatever others do with the same handle."""
    if sys.platform == "win32":
        target = (ctypes.c_char * len(buffer)).from_buffer(buffer)
        _transfer(_kernel32.ReadFile, handle, target, offset)
    else:
        os.preadv(handle, [buffer], offset)


def write_at(handle: int, data: bytes, offset: int) -> None:
    if sys.platform == "win32":
        written = _transfer(_kernel32.WriteFile, handle, data, offset)
    else:
        written = os.pwrite(handle, data, offset)
    if written < len(data):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def size_of(handle: int) -> int:
    if sys.platform == "win32":
        size = ctypes.c_int64()
        _kernel32.GetFileSizeEx(wintypes.HANDLE(handle), ctypes.byref(size))
        return size.value
    return os.fstat(handle).st_size
