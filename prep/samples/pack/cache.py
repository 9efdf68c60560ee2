"""Keeps a pack's images decoded, in one file for all the workers and ranks of a training.

The file is on a local disk, so its pages are memory that the kernel can take back, and it is only
read and written, never mapped, so a full disk is an error and no signal. Each image has a record at
a fixed offset, with a checksum. Writers of one record write the same bytes, so nothing is locked.
"""

import contextlib
import os
import shutil
import struct
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

import cv2
import numpy as np
import psutil
import simplejpeg
import xxhash

from prep.errors import PrepError
from prep.events import log
from prep.images import Pixels
from prep.render.picture import Planes
from prep.samples.pack import system
from prep.samples.spec import SampleSpec, working_side
from prep.shards.manifest import Manifest
from prep.version import __version__

_HEADER = struct.Struct("<QII")  # the checksum, and the bytes of pixels and of JSON in a record
_PAGE = 4096
_LONGEST_JSON = 256 << 10  # beside the largest picture. The file is sparse, so room is free.
_MEMORY_FRACTION = 0.5
_DISK_FRACTION_LEFT, _MOST_DISK_LEFT = 0.1, 10_000_000_000
_NOT_LOCAL_DISKS = ("tmpfs", "ramfs", "nfs", "cifs", "smb", "lustre", "gpfs", "ceph", "beegfs")
_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_CGROUP_FILES = (  # for versions 2 and 1: the limit, the usage, and the prefix in memory.stat
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


class DamagedRecordError(PrepError):
    """A kept image failed its checksum, and the worker was not sent the stored one."""


@dataclass(frozen=True)
class DecodedCache:
    """The open file: a header for each image, and then the records. Workers inherit its handle."""

    handle: int
    folder: str
    images: int
    stride: int  # of the records
    budget: int  # in bytes, as is `reserve`
    reserve: float  # of the disk, which stays free

    def missing(self, run: range) -> list[int]:
        """Returns the numbers in `run` of the images that are not kept."""
        return [n for n, header in zip(run, self._headers(run), strict=True) if not any(header)]

    def read(self, number: int) -> tuple[Pixels, bytes] | None:
        """Returns an image's planes, end to end, and its JSON; None if they are not kept whole."""
        [(checksum, pixels, text)] = self._headers(range(number, number + 1))
        with contextlib.suppress(OSError):
            if 0 < pixels + text <= self.stride:
                record = np.empty(pixels + text, np.uint8)
                system.read_at(self.handle, record.data, self._offset(number))
                if xxhash.xxh3_64_intdigest(record.data, seed=pixels) == checksum:
                    return record[:pixels], record[pixels:].tobytes()
        return None

    def offer(self, number: int, planes: Planes, json: bytes) -> None:
        """Keeps an image if it is in the part that fits, and if the disk has room."""
        pixels, offset = sum(plane.nbytes for plane in planes), self._offset(number)
        size = pixels + len(json)
        # A pack is shuffled, so this keeps its first images up to the budget, with no shared count.
        if size > self.stride or (number + 1) * _whole_pages(size) > self.budget:
            return
        with contextlib.suppress(OSError):
            # Where files cannot be sparse, a write beyond the end takes all the room up to it.
            growth = max(size, offset + size - system.size_of(self.handle))
            if shutil.disk_usage(self.folder).free - growth > self.reserve:
                record = b"".join([*(np.ascontiguousarray(plane).data for plane in planes), json])
                header = xxhash.xxh3_64_intdigest(record, seed=pixels), pixels, len(json)
                system.write_at(self.handle, record, offset)
                system.write_at(self.handle, _HEADER.pack(*header), number * _HEADER.size)

    def _headers(self, run: range) -> Iterator[tuple[int, ...]]:
        headers = bytearray(len(run) * _HEADER.size)
        with contextlib.suppress(OSError):
            system.read_at(self.handle, memoryview(headers), run.start * _HEADER.size)
        return _HEADER.iter_unpack(headers)

    def _offset(self, number: int) -> int:
        return _whole_pages(self.images * _HEADER.size) + number * self.stride


def decoding_key(spec: SampleSpec) -> tuple[object, ...]:
    """Returns the settings that decide the size of a decoded image."""
    sizes = spec.settings.width, spec.settings.height, working_side(spec.recipe, spec.settings)
    return spec.recipe, sizes, spec.batching.stretch, spec.batching.rect


def open_cache(
    url: str,
    manifest: Manifest,
    spec: SampleSpec,
    budget: int | None,
    kept_in: str | None,
    *,
    has_peers: bool,
) -> tuple[IO[bytes], DecodedCache] | None:
    """Opens the file, which the caller closes. Returns None if no image is to be kept.

    Args:
        budget: The most bytes to keep. By default, a share of free memory, or all for `kept_in`.
        kept_in: A folder in which the file outlives the training.
        has_peers: Whether other ranks may have opened it.
    """
    if budget == 0:
        return None
    if not (folder := kept_in or _local_folder() or (budget and tempfile.gettempdir())):
        log.warning("No image is kept decoded, which is slower: TMPDIR is not on a local disk.")
        return None
    if budget is None:
        budget = 1 << 62 if kept_in else int(_MEMORY_FRACTION * free_memory())
    side = working_side(spec.recipe, spec.settings) + 1
    stride = _whole_pages(side * side * 3 // (2 if spec.is_planar else 1) + _LONGEST_JSON)
    codecs = __version__, cv2.__version__, simplejpeg.__version__
    key = repr((manifest.dataset_id, decoding_key(spec), stride, codecs, None if kept_in else url))
    name = f"decoded-{xxhash.xxh3_64_hexdigest(key.encode())}"
    try:
        if kept_in:
            os.makedirs(folder, exist_ok=True)
            file = system.open_sparse(os.path.join(folder, f"{name}.bin"))
        else:
            file = system.open_scratch(folder, f"prep-{name}", shared=has_peers)
        disk = shutil.disk_usage(folder).total
    except OSError as error:
        log.warning(
            f"Decoded images cannot be kept in {folder} ({error.strerror}), which is slower."
        )
        return None
    reserve = min(_DISK_FRACTION_LEFT * disk, _MOST_DISK_LEFT)
    if "KUBERNETES_SERVICE_HOST" in os.environ:  # it evicts pods once a disk has under 15% free
        reserve = 2 * _DISK_FRACTION_LEFT * disk
    handle = system.handle_of(file.fileno())
    return file, DecodedCache(handle, folder, manifest.train_samples, stride, budget, reserve)


def free_memory() -> int:
    """Returns the bytes that this process could still use, within any container's limit."""
    free = psutil.virtual_memory().available
    for folder in _memory_cgroups():
        for limit, usage, prefix in _CGROUP_FILES:
            with contextlib.suppress(OSError, ValueError):  # the other version's, or "max"
                room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                stat = dict(
                    line.split() for line in (folder / "memory.stat").read_text().splitlines()
                )
                cached = int(stat[f"{prefix}active_file"]) + int(stat[f"{prefix}inactive_file"])
                free = min(free, room + cached)
    return max(free, 0)


def _memory_cgroups() -> Iterator[Path]:
    """Yields this process's cgroup and its ancestors. A container may show only the root."""
    with contextlib.suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers in ("", "memory"):
                group = PurePosixPath(path.lstrip("/"))
                yield from (_CGROUPS / controllers / each for each in (group, *group.parents))


def _local_folder() -> str | None:
    """Finds a temporary folder on a local disk. The kernel could not reclaim a tmpfs's pages."""
    if os.name == "nt":  # listing its drives may wait for a network's
        return tempfile.gettempdir()
    kinds = {each.mountpoint: each.fstype for each in psutil.disk_partitions(all=True)}
    for folder in tempfile.gettempdir(), "/var/tmp":
        path = Path(folder).resolve()
        kind = next((kinds[str(p)] for p in (path, *path.parents) if str(p) in kinds), "")
        if os.access(folder, os.W_OK) and not kind.startswith(_NOT_LOCAL_DISKS):
            return folder
    return None


def _whole_pages(size: int) -> int:
    return size + -size % _PAGE
