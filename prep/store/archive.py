"""A zip archive as a store, read in place: each member is one ranged read of the archive."""

import contextlib
import threading
import zipfile
import zlib
from collections.abc import Iterator

from prep.errors import NotFoundError, StoreError
from prep.store.base import Entry, ReadableStore
from prep.store.zip_index import LOCAL_HEADER, MAX_MEMBER_BYTES, ZipIndex, ZipMember, read_index

_INDEXES_KEPT = 8
_LZMA_MEMORY = 1 << 30  # bytes; a member names its own dictionary's size
_SLACK = 1 << 18  # bytes read past a partial read's end, for the header and for deflate's own

# An index is too large to travel with each task, so each process reads it once.
_indexes: dict[tuple[str, Entry], ZipIndex] = {}
_lock = threading.Lock()


class ArchiveStore(ReadableStore):
    """The members under one folder of an archive, which is a file of another store."""

    def __init__(self, outer: ReadableStore, archive: Entry, folder: str = "") -> None:
        self.outer, self.archive, self.folder = outer, archive, folder.strip("/")
        self.url = f"{outer.locate(archive.key)}/{self.folder}".rstrip("/")

    @property
    def index(self) -> ZipIndex:
        key = self.outer.url, self.archive
        with _lock:
            if key not in _indexes:
                _indexes[key] = read_index(self.outer, self.archive)
                if len(_indexes) > _INDEXES_KEPT:
                    del _indexes[next(iter(_indexes))]
            return _indexes[key]

    def child(self, folder: str) -> "ArchiveStore":
        return ArchiveStore(self.outer, self.archive, self._path(folder))

    def read(self, key: str) -> bytes:
        member = self._member(key)
        return self._unpacked(key, member, member.size)

    def read_range(self, key: str, start: int, length: int) -> memoryview:
        member = self._member(key)
        end = min(start + length, member.size)
        if member.method != zipfile.ZIP_STORED or not start:
            return memoryview(self._unpacked(key, member, end))[start:]
        header = self.outer.read_range(self.archive.key, member.start, LOCAL_HEADER.size)
        offset = member.start + self._header_size(key, header) + start
        return (
            self.outer.read_range(self.archive.key, offset, end - start)
            if end > start
            else header[:0]
        )

    def stat(self, key: str) -> Entry | None:
        member = self.index.member(self._path(key))
        return member and self._entry(key, member)

    def walk(self, folder: str = "") -> Iterator[Entry]:
        pending = [folder]
        while pending:
            folders, files = self.children(pending.pop())
            pending += folders
            yield from files

    def children(self, folder: str = "") -> tuple[list[str], list[Entry]]:
        index, path = self.index, self._path(folder)
        prefix = f"{folder.strip('/')}/" if folder.strip("/") else ""
        return (
            [prefix + below.rpartition("/")[2] for below in index.folders.get(path, ())],
            [self._entry(prefix + name, one) for name, one in index.files.get(path, {}).items()],
        )

    def _path(self, key: str) -> str:
        return f"{self.folder}/{key}".strip("/")

    def _entry(self, key: str, member: ZipMember) -> Entry:
        return Entry(key, member.size, self.archive.modified, str(member.crc))

    def _member(self, key: str) -> ZipMember:
        if member := self.index.member(self._path(key)):
            return member
        raise NotFoundError(f"{self.locate(key)} does not exist.", "Check the path.")

    def _unpacked(self, key: str, member: ZipMember, length: int) -> bytes:
        """A member's first `length` bytes. No more are ever unpacked, whatever its data holds."""
        if length > MAX_MEMBER_BYTES:
            raise StoreError(
                f"{self.locate(key)} is past the limit of {MAX_MEMBER_BYTES:,} bytes for a member.",
                "Unpack the archive, and give the folder.",
            )
        if not length:
            return b""
        wanted = member.end - member.start
        if length < member.size and member.method != zipfile.ZIP_BZIP2:  # which needs whole blocks
            wanted = min(wanted, length + length // 8 + _SLACK)
        raw = self.outer.read_range(self.archive.key, member.start, wanted)
        packed = raw[self._header_size(key, raw) :][: member.packed_size]
        data = _decompressed(packed, member.method, length)
        if len(data) < length or (length == member.size and zlib.crc32(data) != member.crc):
            raise self._damaged(key)
        return data

    def _header_size(self, key: str, raw: memoryview) -> int:
        if len(raw) < LOCAL_HEADER.size or bytes(raw[:4]) != b"PK\3\4":
            raise self._damaged(key)
        return LOCAL_HEADER.size + int(sum(LOCAL_HEADER.unpack_from(raw)[1:]))

    def _damaged(self, key: str) -> StoreError:
        return StoreError(
            f"{self.locate(key)} is damaged, or the archive has changed while it was read.",
            "Download or pack it again.",
        )


def _decompressed(packed: memoryview, method: int, length: int) -> bytes:
    """At most `length` bytes, and none if the data is damaged."""
    # Python may be built without the rarer two, so they are imported only when they are met.
    if method == zipfile.ZIP_DEFLATED:
        with contextlib.suppress(zlib.error):
            return zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, length)
    elif method == zipfile.ZIP_BZIP2:
        import bz2

        with contextlib.suppress(OSError):
            return bz2.BZ2Decompressor().decompress(packed, length)
    elif method == zipfile.ZIP_LZMA:
        import lzma

        # As a .lzma file: without zip's first four bytes, and with a size that says "unknown".
        stream = b"".join((packed[4:9], b"\xff" * 8, packed[9:]))
        with contextlib.suppress(lzma.LZMAError):
            return lzma.LZMADecompressor(lzma.FORMAT_ALONE, _LZMA_MEMORY).decompress(stream, length)
    else:
        return bytes(packed[:length])
    return b""
