"""A store on a file system. Plain `os` calls are fork-safe, fast, and can sync to disk."""

import contextlib
import errno
import functools
import os
import re
import secrets
import stat
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

from prep.errors import NotFoundError, StoreError
from prep.store.base import Data, Entry, Store, offset_of

T = TypeVar("T")

_READ_PATIENCE, _WRITE_PATIENCE = 0.2, 10.0  # in seconds
_DRAFT = re.compile(r"\.([^/]+)\.[0-9a-f]{12}\.draft$")
_FORGETFUL = re.compile(r" - (vfat|msdos|exfat|fuse(\.\S+)?) ")  # a line of mountinfo
_LARGEST_CACHED = 1_000_000
_FIXES = {
    errno.ENOSPC: "Free some space or choose another folder, then run the same command again.",
    errno.EDQUOT: "Free some space or choose another folder, then run the same command again.",
    errno.EROFS: "Choose a folder that can be written to.",
}


def draft_target(key: str) -> str | None:
    """Returns the key that a killed writer's temporary file was for; None for other files."""
    match = _DRAFT.search(key)
    return key[: match.start()] + match[1] if match else None


class FolderStore(Store):
    def __init__(self, path: str, top: str | None = None) -> None:
        self.url = path
        self._top = top or path  # the folder that the user named, which may itself be a link

    def locate(self, key: str) -> str:
        return os.path.normpath(os.path.join(self.url, key and f"{key}/"))  # `D:` alone is relative

    def child(self, folder: str) -> Store:
        return FolderStore(self.locate(folder), self._top)

    def link_above(self, key: str) -> str | None:
        below = os.path.relpath(self.locate(key.rpartition("/")[0]), self._top)
        path = self._top
        for name in below.split(os.sep) if below != os.curdir else ():
            if os.path.islink(path := os.path.join(path, name)):
                return path
        return None

    def clock_offset(self) -> float:
        def read_clock() -> float | None:
            try:  # on a network mount, it is the server that dates a new file
                with tempfile.TemporaryFile(dir=self.url, prefix=".") as file:
                    return os.fstat(file.fileno()).st_mtime
            except OSError:
                return None

        return offset_of(self.url, read_clock)

    def read(self, key: str) -> bytes:
        with self._explained("read", key):
            return _when_released(Path(self.locate(key)).read_bytes, _READ_PATIENCE)

    def read_range(self, key: str, start: int, length: int) -> memoryview:
        with self._explained("read", key), open(self.locate(key), "rb") as file:
            file.seek(start)
            return memoryview(file.read(length))

    def write(self, key: str, data: Data) -> None:
        with self._explained("write", key), self._draft(key, data) as draft:
            _when_released(partial(os.replace, draft, self.locate(key)), _WRITE_PATIENCE)

    def create(self, key: str, data: Data) -> bool:
        path = self.locate(key)
        with self._explained("write", key), self._draft(key, data) as draft:
            try:
                os.link(draft, path)
            except OSError:
                if os.path.lexists(path):
                    return False
                os.rename(draft, path)  # exFAT and many network mounts have no hard links
            return True

    def delete(self, keys: Iterable[str]) -> None:
        folders = set()
        for key in keys:
            self.require_no_link(key)
            with self._explained("delete", key), contextlib.suppress(FileNotFoundError):
                _when_released(partial(os.remove, self.locate(key)), _WRITE_PATIENCE)
            folders.add(key.rpartition("/")[0])
        # As in a bucket, a folder goes with its last file.
        for folder in sorted(folders - {""}, reverse=True):
            with contextlib.suppress(OSError):
                os.rmdir(self.locate(folder))

    def stat(self, key: str) -> Entry | None:
        try:
            with self._explained("read", key):
                status = os.stat(self.locate(key))
        except NotFoundError:
            return None
        return _entry(key, status) if stat.S_ISREG(status.st_mode) else None

    def walk(self, folder: str = "") -> Iterator[Entry]:
        pending: list[tuple[str, frozenset[str]]] = [(folder.strip("/"), frozenset())]
        while pending:
            current, ancestors = pending.pop()
            folders, files = self.children(current)
            # Links are followed, but not round a loop, which a folder with none below cannot close.
            real = os.path.realpath(self.locate(current)) if folders else ""
            if real not in ancestors:
                yield from files
                pending.extend((below, ancestors | {real}) for below in folders)

    def children(self, folder: str = "") -> tuple[list[str], list[Entry]]:
        prefix = f"{folder.strip('/')}/" if folder.strip("/") else ""
        folders, files = [], []
        with (
            contextlib.suppress(NotFoundError),
            self._explained("list", folder),
            os.scandir(self.locate(folder)) as found,
        ):
            for item in found:
                try:
                    # On Windows, a listing's own status has no inode.
                    status = os.stat(item.path) if os.name == "nt" else item.stat()
                except OSError:
                    continue  # a broken link, or a file that has just gone
                if stat.S_ISDIR(status.st_mode):
                    folders.append(prefix + item.name)
                elif stat.S_ISREG(status.st_mode):
                    files.append(_entry(prefix + item.name, status))
        return folders, files

    @contextlib.contextmanager
    def _draft(self, key: str, data: Data) -> Iterator[str]:
        """Writes `data` to a hidden, synced file beside its target, and removes that afterwards."""
        self.require_no_link(key)
        folder, name = os.path.split(self.locate(key))
        os.makedirs(folder, exist_ok=True)
        draft = os.path.join(folder, f".{name}.{secrets.token_hex(6)}.draft")
        try:
            with open(draft, "xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
                # Cached, shards would push the sources out, and each would need fresh pages.
                if len(data) > _LARGEST_CACHED and hasattr(os, "posix_fadvise"):
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            yield draft
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.remove(draft)

    @contextlib.contextmanager
    def _explained(self, action: str, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            path = self.locate(key)
            if action != "write" and isinstance(error, FileNotFoundError | NotADirectoryError):
                raise NotFoundError(f"{path} does not exist.", "Check the path.") from error
            fix = _FIXES.get(error.errno or 0, "Check the path and its permissions.")
            raise StoreError(f"Cannot {action} {path}: {error.strerror}.", fix) from error


def _when_released(action: Callable[[], T], patience: float) -> T:
    """Retries on Windows, where a file's readers and its replacement lock each other out."""
    deadline = time.monotonic() + patience
    while os.name == "nt" and time.monotonic() < deadline:
        with contextlib.suppress(PermissionError):
            return action()
        time.sleep(0.02)
    return action()


def _entry(key: str, status: os.stat_result) -> Entry:
    # The change time shows an edit even where a tool has put the modification time back. The
    # inode tells apart files that were written in one tick of the clock, and then swapped.
    inode = status.st_ino if _keeps_inodes(status.st_dev) else 0
    stamp = f"{status.st_mtime_ns}-{status.st_ctime_ns}-{inode}"
    return Entry(key, status.st_size, status.st_mtime, stamp)


@functools.cache
def _keeps_inodes(device: int) -> bool:
    """False for Linux's FAT and FUSE mounts, which number their files anew as they meet them."""
    if os.name == "nt":
        return True
    with contextlib.suppress(OSError), open("/proc/self/mountinfo", errors="replace") as mounts:
        number = f"{os.major(device)}:{os.minor(device)}"
        return not any(line.split()[2] == number and _FORGETFUL.search(line) for line in mounts)
    return True
