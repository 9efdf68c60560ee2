"""The interface of a store: reading, writing, and the clock that dates its files."""

import io
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from prep.errors import NotFoundError, StoreError

Data = bytes | bytearray | memoryview
_TOLERANCE_SECONDS = 2.0  # HTTP dates have whole seconds, and FAT's are even
_SECONDS_BETWEEN_READINGS = 60.0

_readings: dict[str, tuple[float, float]] = {}  # by store: the monotonic time, and the store's


@dataclass(frozen=True, slots=True)
class Entry:
    key: str
    size: int
    modified: float  # seconds since 1970
    stamp: str  # changes whenever the contents do


class ReadableStore(ABC):
    """Files under one root, named by `/`-separated keys. Stores pickle, without credentials.

    Every method raises `StoreError` with cause and fix, or `NotFoundError` for a missing key.
    """

    url: str

    def locate(self, key: str) -> str:
        """Returns the full path or URL of a key, to show to a user."""
        return f"{self.url.rstrip('/')}/{key}" if key else self.url

    def read_if_present(self, key: str) -> bytes | None:
        try:
            return self.read(key)
        except NotFoundError:
            return None

    def impatient(self, seconds: float = 0) -> Self:
        """Returns the same store, retrying a fault for no more than `seconds`."""
        return self

    def clock_offset(self) -> float:
        """Returns how many seconds the store's clock is ahead of this machine's."""
        return 0.0

    @abstractmethod
    def child(self, folder: str) -> "ReadableStore":
        """Returns the store rooted at a folder of this one."""

    @abstractmethod
    def read(self, key: str) -> bytes: ...

    @abstractmethod
    def read_range(self, key: str, start: int, length: int) -> memoryview:
        """Reads `length` bytes from `start`, or fewer if the file ends first."""

    @abstractmethod
    def stat(self, key: str) -> Entry | None:
        """Returns a file's entry; None if it is missing or is a folder."""

    @abstractmethod
    def walk(self, folder: str = "") -> Iterator[Entry]:
        """Yields every file below a folder, in no set order; nothing if it is not there."""

    @abstractmethod
    def children(self, folder: str = "") -> tuple[list[str], list[Entry]]:
        """Lists the keys of the folders, and the files, directly inside a folder."""


class Store(ReadableStore):
    """A store that can also be written: a folder or a bucket."""

    def link_above(self, key: str) -> str | None:
        """Returns the path of a symbolic link among the folders between the root and `key`.

        What lies behind one may be another dataset's, so it is read but never changed.
        """
        return None

    def require_no_link(self, key: str) -> None:
        """Raises if writing or deleting `key` would go through a link."""
        if link := self.link_above(key):
            raise StoreError(
                f"{link} is a link, and prep never writes or deletes through one.",
                "Delete the link, or replace it with a copy of its folder. To keep a dataset on "
                "another disk, link the whole of it.",
            )

    @abstractmethod
    def child(self, folder: str) -> "Store": ...

    @abstractmethod
    def write(self, key: str, data: Data) -> None:
        """Writes a file atomically: readers see the old one or the new one, never a part."""

    @abstractmethod
    def create(self, key: str, data: Data) -> bool:
        """Like `write`, but leaves an existing file alone and returns False."""

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """Deletes files, passing over those that are missing."""


class SeekableFile(io.RawIOBase):
    """One file of a store, for libraries that seek. Each read is one ranged read of the store."""

    def __init__(self, store: ReadableStore, key: str, size: int) -> None:
        self._store, self._key, self._size = store, key, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("a position before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1, /) -> bytes:
        left = self._size - self._position
        length = left if size < 0 else min(size, left)
        if length <= 0:
            return b""
        data = bytes(self._store.read_range(self._key, self._position, length))
        self._position += len(data)
        return data

    def readinto(self, buffer: Any, /) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def offset_of(url: str, read_clock: Callable[[], float | None]) -> float:
    """Returns how far a store's clock is ahead of this machine's, reading it once a minute.

    It is 0 where they agree as far as can be told, or where the store's cannot be read.
    """
    last = _readings.get(url)
    if last is None or time.monotonic() - last[0] > _SECONDS_BETWEEN_READINGS:
        reading, now = read_clock(), time.monotonic()
        if reading is None:
            reading = last[1] + now - last[0] if last else time.time()
        last = _readings[url] = now, reading
    offset = last[1] + time.monotonic() - last[0] - time.time()
    return round(offset) if abs(offset) > _TOLERANCE_SECONDS else 0.0
