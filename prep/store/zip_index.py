"""A zip archive's directory: where each member lies, checked against the limits."""

import posixpath
import struct
import zipfile
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from prep.errors import StoreError
from prep.store.base import Entry, ReadableStore
from prep.store.seekable import SeekableFile

MAX_MEMBERS = 2_000_000
MAX_DIRECTORY_BYTES = 500_000_000
MAX_MEMBER_BYTES = 2_000_000_000
MAX_UNPACKED_BYTES = 2_000_000_000_000
MAX_DEPTH = 100
MAX_RATIO = 100  # of the whole archive, unpacked to packed
MIN_UNPACKED_LIMIT = 250_000_000  # bytes that are allowed at any ratio

LOCAL_HEADER = struct.Struct("<4s22xHH")  # its signature, and the lengths of its name and extras
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_UNICODE_PATH = b"up"  # the id of Info-ZIP's extra field, 0x7075
_UNPACK = "Unpack it, and give the folder."


class ZipMember(NamedTuple):
    """One file in an archive."""

    start: int  # of its local header
    end: int  # no byte of it lies past this
    packed_size: int
    size: int
    crc: int
    method: int  # one of `_METHODS`


@dataclass(frozen=True)
class ZipIndex:
    """Members by their paths, which never lead out of the archive."""

    files: dict[str, dict[str, ZipMember]] = field(default_factory=lambda: defaultdict(dict))
    folders: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    passed_over: dict[str, str] = field(default_factory=dict)  # each path's reason

    def member(self, path: str) -> ZipMember | None:
        folder, _, name = path.rpartition("/")
        return self.files[folder].get(name) if folder in self.files else None


def read_index(store: ReadableStore, archive: Entry) -> ZipIndex:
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
        written = _name(info)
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


def _name(info: zipfile.ZipInfo) -> str:
    """The name that `unzip` would give. PowerShell writes backslashes."""
    name = info.orig_filename  # what `filename` holds depends on Python's version
    if not info.flag_bits & 0x800:
        if _UNICODE_PATH in info.extra and (given := _unicode_path(info.extra, name)):
            name = given.decode(errors="surrogateescape")
        # Only DOS and Windows mean their code page by an unflagged name. Others store its bytes.
        elif not name.isascii() and info.create_system != 0:
            name = name.encode("cp437").decode(errors="surrogateescape")
    return name.partition("\0")[0].replace("\\", "/")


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
        raise StoreError(f"{place} is encrypted.", "Unpack the archive, and give the folder.")
    if info.compress_type not in _METHODS:
        raise StoreError(
            f"{place} is packed by zip's method {info.compress_type}, and prep reads only "
            "deflate, bzip2 and LZMA.",
            "Unpack the archive, and give the folder.",
        )
    least_end = info.header_offset + LOCAL_HEADER.size + info.compress_size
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
