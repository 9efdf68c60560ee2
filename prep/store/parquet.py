"""Reads Parquet files through a store, within limits, and caches their row groups of images."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from cachetools import LRUCache, cached

from prep.errors import NotFoundError, StoreError
from prep.extras import require_extra
from prep.store.archive import MAX_RATIO, MIN_UNPACKED_LIMIT
from prep.store.base import ReadableStore, SeekableFile

MAX_ROW_GROUP_BYTES = 2_000_000_000
_VALUE_BYTES = 32  # what a number costs once it is in a Python list
_CACHE_BYTES = 256_000_000  # in each process; the last row group is kept whatever its size


class ParquetReader:
    """Reads a file's row groups, and refuses one that would unpack past the limit.

    The sizes in the footer are those of encoded values, and one encoded byte can stand for a
    million numbers or a whole image. So values are counted before they are expanded.
    """

    def __init__(self, store: ReadableStore, key: str, size: int) -> None:
        from pyarrow.parquet import ParquetFile

        self._place = store, key, size
        # Its own reading ahead would call the store from threads that outlive the interpreter.
        self.file = ParquetFile(SeekableFile(*self._place), pre_buffer=False)
        allowed = max(MAX_RATIO * size, MIN_UNPACKED_LIMIT) // max(self.file.num_row_groups, 1)
        self._limit = min(allowed, MAX_ROW_GROUP_BYTES)

    def read_group(self, group: int, columns: list[str]) -> Any:
        """Returns some leaf columns of a row group as a table, with repeated bytes not copied."""
        size, dictionaries = 0, []
        for number, chunk in self._column_chunks(group, columns):
            width = max(self.file.schema.column(number).length, _VALUE_BYTES)
            size = self._checked(
                size + max(chunk.total_uncompressed_size, chunk.num_values * width)
            )
            if "DELTA_BYTE_ARRAY" in chunk.encodings:
                size = self._add_shared_prefixes(size, group, chunk)
            elif chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page:
                dictionaries.append(chunk.path_in_schema)
        file = self._reopened(SeekableFile, read_dictionary=dictionaries)
        table = file.read_row_group(group, columns, use_threads=False)
        self._checked(sum(_expanded_bytes(part) for column in table for part in column.chunks))
        return table

    def _column_chunks(self, group: int, columns: list[str]) -> list[tuple[int, Any]]:
        # pyarrow aborts the process if asked for a damaged chunk's description, but raises an
        # error if asked to read it. So a read is begun first, and stopped at its first byte.
        with contextlib.suppress(_FirstByteError):
            file = self._reopened(_UnreadFile, buffer_size=1)
            file.read_row_group(group, columns, use_threads=False)
        described, schema = self.file.metadata.row_group(group), self.file.schema
        wanted = (n for n in range(len(schema)) if schema.column(n).path in columns)
        return [(number, described.column(number)) for number in wanted]

    def _add_shared_prefixes(self, size: int, group: int, chunk: Any) -> int:
        """Measures values that are stored as differences, a safe number of rows at a time."""
        longest_row = chunk.num_values - self.file.metadata.row_group(group).num_rows + 1
        rows = self._limit // self._checked(max(longest_row * chunk.total_uncompressed_size, 1))
        for batch in self.file.iter_batches(rows, [group], [chunk.path_in_schema], False):
            size = self._checked(size + batch.nbytes)
        return size

    def _reopened(self, kind: type[SeekableFile], **options: Any) -> Any:
        file, metadata = kind(*self._place), self.file.metadata
        return type(self.file)(file, metadata=metadata, pre_buffer=False, **options)

    def _checked(self, size: int) -> int:
        if size <= self._limit:
            return size
        store, key, _ = self._place
        cause = (
            f"A row group of {store.locate(key)} unpacks past the limit of {self._limit:,} bytes"
        )
        if self._limit == MAX_ROW_GROUP_BYTES:
            raise StoreError(
                f"{cause}.", "Write it again with row_group_size=100, as the Hub does."
            )
        raise StoreError(
            f"{cause}, since a file may unpack to {MAX_RATIO} times its own size.",
            "If you trust it, write it again with compression='none' and use_dictionary=False.",
        )


class _FirstByteError(Exception):
    """A read has reached the data."""


class _UnreadFile(SeekableFile):
    def read(self, size: int = -1, /) -> bytes:
        raise _FirstByteError


def _expanded_bytes(array: Any) -> int:
    """Returns an array's size with each entry of a dictionary counted wherever it is used."""
    import pyarrow.compute

    if isinstance(array, pyarrow.StructArray):
        return sum(map(_expanded_bytes, array.flatten()))
    if isinstance(array, pyarrow.DictionaryArray):
        lengths = pyarrow.compute.binary_length(array.dictionary).take(array.indices)
        return int(pyarrow.compute.sum(lengths).as_py() or 0)
    inner = getattr(array, "values", getattr(array, "storage", None))  # of a list or an extension
    return int(array.nbytes) if inner is None else _expanded_bytes(inner)


@contextlib.contextmanager
def open_parquet(store: ReadableStore, key: str) -> Iterator[ParquetReader]:
    """Opens a Parquet file. Any fault in reading it becomes a `StoreError`."""
    place = store.locate(key)
    require_extra("parquet", f"Reading {place}")
    import pyarrow

    if not (entry := store.stat(key)):
        raise NotFoundError(f"{place} does not exist.", "Check the path.")
    try:
        yield ParquetReader(store, key, entry.size)
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        is_pointer = bytes(store.read_range(key, 0, 64)).startswith(b"version https://git-lfs")
        raise StoreError(
            f"{place} is not a whole Parquet file: {str(error).strip().rstrip('.')}.",
            "Fetch it with `git lfs pull`." if is_pointer else "Download it again.",
        ) from None


def read_cell(
    store: ReadableStore, key: str, column: str, row_group: int, version: int, row: int
) -> bytes:
    """Returns the bytes in one row of a row group, or none for a null.

    `column` is a column of bytes or a struct's field of them, as in `image.bytes`. `version`
    changes with the file. The whole group is read, so rows should be asked for in order.
    """
    cells = _read_column(store, key, column, row_group, version)
    return (cells[row].as_py() if row < len(cells) else None) or b""


@cached(
    LRUCache(_CACHE_BYTES, getsizeof=lambda cells: min(cells.nbytes, _CACHE_BYTES)),
    key=lambda store, key, *place: (store.locate(key), *place),
    condition=threading.Condition(),
)
def _read_column(store: ReadableStore, key: str, column: str, row_group: int, version: int) -> Any:
    with open_parquet(store, key) as reader:
        return reader.read_group(row_group, [column]).flatten().column(column)
