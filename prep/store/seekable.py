"""One file of a store as a file object, for libraries that seek."""

import io
import os
from typing import Any

from prep.store.base import ReadableStore


class SeekableFile(io.RawIOBase):
    """Each read is one ranged read of the store; nothing is buffered."""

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
