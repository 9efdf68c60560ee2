"""A zip archive as a store, read in place: each member is one ranged read of the archive."""

import contextlib
import posixpath
import struct
import threading
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cachetools import LRUCache, cached

from prep.errors import NotFoundError, StoreError
from prep.store.base import Entry, ReadableStore, SeekableFile

MAX_MEMBERS = 2_000_000
MAX_DIRECTORY_BYTES = 500_000_000
MAX_MEMBER_BYTES = 2_000_000_000
MAX_UNPACKED_BYTES = 2_000_000_000_000
MAX_DEPTH = 100
MAX_RATIO = 100  # of the whole archive, unpacked to packed
MIN_UNPACKED_LIMIT = 250_000_000  # bytes that are allowed at any ratio

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # its signature, and the lengths of its name and extras
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_UNICODE_PATH = b"up"  # the id of Info-ZIP's extra field, 0x7075
_UNPACK = "Unpack the archive, and give the folder."
_LZMA_MEMORY = 1 << 30  # bytes; a member names its own dictionary's size
_SLACK = 1 << 18  # bytes read past a partial read's end, for the header and for deflate's own


class ZipMember(NamedTuple):
    """One file in an archive."""

    start: int  # of its local header
    end: int  # no byte of it lies past this
    packed_size: int
    size: int
    crc: int
    method: int  # one of `_METHODS`


@dataclass
class ZipIndex:
    """Members by their paths, which never lead out of the archive."""

    files: dict[str, dict[str, ZipMember]] = field(default_factory=lambda: defaultdict(dict))
    folders: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    passed_over: dict[str, str] = field(default_factory=dict)  # each path's reason
    has_code_page: bool = False  # some names are not marked as UTF-8, and so may be misread

    def member(self, path: str) -> ZipMember | None:
        folder, _, name = path.rpartition("/")
        return self.files[folder].get(name) if folder in self.files else None


# An index is too large to travel with each task, so each process reads it once.
@cached(
    LRUCache(8), key=lambda store, archive: (store.url, archive), condition=threading.Condition()
)
def _read_index(store: ReadableStore, archive: Entry) -> ZipIndex:
    place = store.locate(archive.key)
    try:
        with zipfile.ZipFile(_LimitedFile(store, archive)) as opened:
            infos = sorted(opened.infolist(), key=lambda info: info.header_offset)
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError, struct.error) as error:
        raise StoreError(
            f"{place} is not a whole zip archive: {error}.",
            "Download it again. An archive in several parts must be unpacked.",
        ) from None
    _check_sizes(infos, archive.size, place)
    index, known_folders = ZipIndex(), {""}
    ends = [*(info.header_offset for info in infos[1:]), archive.size]
    for info, end in zip(infos, ends, strict=False):
        written, has_code_page = _name(info)
        index.has_code_page |= has_code_page
        path = posixpath.normpath(f"/{written}").lstrip("/")
        if path.count("/") > MAX_DEPTH:
            raise StoreError(f"{place} nests folders past the limit of {MAX_DEPTH}.", _UNPACK)
        is_folder = written.endswith("/") or not path
        folder, _, name = (f"{path}/" if is_folder else path).rpartition("/")
        _add_folder(index, folder, known_folders)
        if is_folder:
            continue
        if info.external_attr >> 28 == 0o12:
            index.passed_over[path] = "it is a link, and links in an archive are not followed"
            continue
        member = _member(info, end, f"{path} in {place}")
        if (earlier := index.files[folder].get(name)) and earlier.crc != member.crc:
            index.passed_over[path] = "the archive holds it twice, and only the last is read"
        index.files[folder][name] = member
    return index


class _LimitedFile(SeekableFile):
    """Refuses a directory that is too large before `zipfile` spends time and memory on it."""

    def __init__(self, store: ReadableStore, archive: Entry) -> None:
        super().__init__(store, archive.key, archive.size)
        self._place = store.locate(archive.key)

    def read(self, size: int = -1, /) -> bytes:
        if size > MAX_DIRECTORY_BYTES:
            limit = f"{MAX_DIRECTORY_BYTES:,} bytes"
            raise StoreError(
                f"The directory of {self._place} is past the limit of {limit}.", _UNPACK
            )
        data = super().read(size)
        if data.count(b"PK\1\2") > MAX_MEMBERS:
            limit = f"{MAX_MEMBERS:,} members"
            raise StoreError(f"{self._place} holds more than the limit of {limit}.", _UNPACK)
        return data


def _check_sizes(infos: list[zipfile.ZipInfo], packed: int, place: str) -> None:
    total = sum(info.file_size for info in infos)
    if total > MAX_UNPACKED_BYTES:
        limit = f"{MAX_UNPACKED_BYTES:,} bytes"
    elif total > max(MAX_RATIO * packed, MIN_UNPACKED_LIMIT):
        limit = f"{MAX_RATIO} times its own size"
    else:
        return
    raise StoreError(
        f"{place} unpacks to {total:,} bytes, past the limit of {limit}.",
        "If you trust it, unpack it and give the folder.",
    )


def _name(info: zipfile.ZipInfo) -> tuple[str, bool]:
    """Decodes a member's name, and says whether the zip leaves its code page unstated."""
    name, has_code_page = info.orig_filename, False  # `filename` depends on Python's version
    if not info.flag_bits & 0x800:
        given = _UNICODE_PATH in info.extra and _unicode_path(info.extra, name)
        written = given or name.encode("cp437")
        has_code_page = not (given or written.isascii())
        try:
            name = written.decode()  # many tools write UTF-8 without its flag
        except UnicodeError:
            if info.create_system != 0:  # only DOS and Windows mean their code page by it
                name = written.decode(errors="surrogateescape")
    return name.partition("\0")[0].replace("\\", "/"), has_code_page  # PowerShell's backslashes


def _unicode_path(extra: bytes, name: str) -> bytes:
    """The UTF-8 name that WinRAR and WinZip add to one in a code page, after that one's CRC."""
    start, position = b"\1" + zlib.crc32(name.encode("cp437")).to_bytes(4, "little"), 0
    while position < len(extra):
        end = position + 4 + int.from_bytes(extra[position + 2 : position + 4], "little")
        if extra.startswith(_UNICODE_PATH, position) and extra.startswith(start, position + 4):
            return extra[position + 4 + len(start) : end]
        position = end
    return b""


def _add_folder(index: ZipIndex, folder: str, known: set[str]) -> None:
    while folder not in known:
        known.add(folder)
        above = folder.rpartition("/")[0]
        index.folders[above].append(folder)
        folder = above


def _member(info: zipfile.ZipInfo, end: int, place: str) -> ZipMember:
    if info.flag_bits & 1:
        raise StoreError(f"{place} is encrypted.", _UNPACK)
    if info.compress_type not in _METHODS:
        raise StoreError(
            f"{place} is packed by zip's method {info.compress_type}, and prep reads only "
            "deflate, bzip2 and LZMA.",
            _UNPACK,
        )
    least_end = info.header_offset + _LOCAL_HEADER.size + info.compress_size
    if info.header_offset < 0 or least_end > end:  # overlaps let a small file unpack without end
        raise StoreError(f"{place} overlaps another member, or is cut short.", "Download it again.")
    return ZipMember(
        info.header_offset,
        min(end, least_end + 2 * 0xFFFF),
        info.compress_size,
        info.file_size,
        info.CRC,
        info.compress_type,
    )


class ArchiveStore(ReadableStore):
    """The members under one folder of an archive, which is a file of another store."""

    def __init__(self, outer: ReadableStore, archive: Entry, folder: str = "") -> None:
        self.outer, self.archive, self.folder = outer, archive, folder.strip("/")
        self.url = f"{outer.locate(archive.key)}/{self.folder}".rstrip("/")

    @property
    def index(self) -> ZipIndex:
        return _read_index(self.outer, self.archive)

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
        header = self.outer.read_range(self.archive.key, member.start, _LOCAL_HEADER.size)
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
        """Unpacks a member's first `length` bytes, and never more, whatever its data holds."""
        if length > MAX_MEMBER_BYTES:
            raise StoreError(
                f"{self.locate(key)} is past the limit of {MAX_MEMBER_BYTES:,} bytes for a member.",
                _UNPACK,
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
        if len(raw) < _LOCAL_HEADER.size or bytes(raw[:4]) != b"PK\3\4":
            raise self._damaged(key)
        return _LOCAL_HEADER.size + int(sum(_LOCAL_HEADER.unpack_from(raw)[1:]))

    def _damaged(self, key: str) -> StoreError:
        return StoreError(
            f"{self.locate(key)} is damaged, or the archive has changed while it was read.",
            "Download or pack it again.",
        )


def _decompressed(packed: memoryview, method: int, length: int) -> bytes:
    """Decompresses at most `length` bytes, and none if the data is damaged."""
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
