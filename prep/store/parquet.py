"""Reads Parquet files through a store, and keeps their last row groups of images."""

import contextlib
import threading
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from prep.errors import NotFoundError, PrepError, StoreError
from prep.store.base import ReadableStore
from prep.store.seekable import SeekableFile

_KEPT_BYTES = 256_000_000  # in each process; the last row group is kept whatever its size

_groups: OrderedDict[tuple[str, str, int, int], Any] = OrderedDict()
_lock = threading.Lock()


@contextlib.contextmanager
def open_parquet(store: ReadableStore, key: str) -> Iterator[Any]:
    """A `pyarrow.parquet.ParquetFile`. Any fault in reading it becomes a `StoreError`."""
    place = store.locate(key)
    try:
        import pyarrow.parquet
    except ImportError:
        fix = "Install the `parquet` extra, or run `pip install pyarrow`."
        raise PrepError(f"Reading {place} needs pyarrow.", fix) from None
    if not (entry := store.stat(key)):
        raise NotFoundError(f"{place} does not exist.", "Check the path.")
    try:
        # Its own reading ahead would call the store from threads that outlive the interpreter.
        yield pyarrow.parquet.ParquetFile(SeekableFile(store, key, entry.size), pre_buffer=False)
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        is_pointer = bytes(store.read_range(key, 0, 64)).startswith(b"version https://git-lfs")
        raise StoreError(
            f"{place} is not a whole Parquet file: {str(error).strip().rstrip('.')}.",
            "Fetch it with `git lfs pull`." if is_pointer else "Download it again.",
        ) from None


def read_cell(
    store: ReadableStore, key: str, column: str, row_group: int, version: int, row: int
) -> bytes:
    """The bytes in one row of a row group; empty for a null.

    `column` is a column of bytes or a struct's field of them, as in `image.bytes`. `version`
    changes with the file. The whole group is read, so rows should be asked for in order.
    """
    name = store.locate(key), column, row_group, version
    with _lock:
        if name not in _groups:
            _groups[name] = _read_group(store, key, column, row_group)
            while len(_groups) > 1 and sum(kept.nbytes for kept in _groups.values()) > _KEPT_BYTES:
                _groups.popitem(last=False)
        _groups.move_to_end(name)
        cells = _groups[name]
    return (cells[row].as_py() if row < len(cells) else None) or b""


def _read_group(store: ReadableStore, key: str, column: str, row_group: int) -> Any:
    with open_parquet(store, key) as file:
        table = file.read_row_group(row_group, [column], use_threads=False)
        return table.flatten().column(column)
