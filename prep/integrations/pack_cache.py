"""Packs a source into the user's cache folder, for trainers that are given a source.

packs/NAME-HASH/             one source
    VERSION-VARIANT/         a pack of its files as they then were
        seal                 a hash of the sizes and times that the pack's files had when whole
        declined             in place of a pack, why `PackRequest.select` would have none
    users/PACK.RANDOM        locked by each process that reads that pack
packs/scratch/HASH/          what an integration keeps that belongs to no pack of the cache
"""

import contextlib
import json
import os
import secrets
import shutil
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
import xxhash
from filelock import FileLock, Timeout

from prep import sources
from prep.catalog import Catalog
from prep.causes import CAUSES, NOTED
from prep.errors import PrepError
from prep.events import Listener, ProgressOnly
from prep.samples.pack.system import usable_cores
from prep.shards.layout import MANIFEST
from prep.shards.manifest import read_manifest
from prep.shards.verify import verify
from prep.sources.builtin import cache_folder
from prep.store import open_store
from prep.version import __version__

_USERS, _SCRATCH, _SEAL, _DECLINED = "users", "scratch", "seal", "declined"
_PACKS = "*-*px*"
_IDLE_SECONDS = 30 * 24 * 3600  # after which a source's packs are deleted
_MOST_PACKS = 3  # of one source, at different sizes or fractions
_FEWEST_IMAGES_PER_WORKER = 100  # fewer are packed before a process would have started
_WORKER_BYTES = 1_200_000_000


class DeclinedError(PrepError):
    """Raised by `PackRequest.select` to refuse a pack. It is cached until the source changes."""


@dataclass(frozen=True, kw_only=True)
class PackRequest:
    """A source, and how to pack it."""

    source: str
    side: int
    title: str = ""  # what messages call the source, if not by its place
    stretch: bool = False
    flags: Mapping[str, Any] = field(default_factory=dict)  # source flags
    select: Callable[[Catalog], Catalog] | None = None  # picks the part that is packed
    selection: str = ""  # tells the packs of one source apart, where `select` differs

    @property
    def variant(self) -> str:
        return "-".join(filter(None, [f"{self.side}px", "square" * self.stretch, self.selection]))

    @property
    def options(self) -> sources.SourceOptions:
        return sources.SourceOptions(sources=(self.source,), **self.flags)

    @property
    def home(self) -> Path:
        name = sources.source_name(self.options)[:60]
        return packs_folder() / f"{name}-{_short_hash(ascii(self.options))}"


@dataclass(frozen=True)
class CachedPack:
    """A complete pack, which is not deleted before `release` or the end of this process."""

    url: str
    _in_use: FileLock

    def release(self) -> None:
        self._in_use.release()

    def distrust(self) -> None:
        """Has the pack verified, and made again if it is damaged, before its next use."""
        Path(self.url, _SEAL).unlink(missing_ok=True)


def packs_folder() -> Path:
    return cache_folder() / "packs"


def scratch_folder(identity: str) -> Path:
    """Returns a cache folder for one purpose. Like a pack, it is deleted once long unused."""
    folder = packs_folder() / _SCRATCH / _short_hash(identity)
    with contextlib.suppress(OSError):  # whoever writes there finds out
        folder.mkdir(parents=True, exist_ok=True)
        os.utime(folder)
    return folder


@contextlib.contextmanager
def writing_cache() -> Iterator[None]:
    """Makes the folder of packs, and explains a failure to write there."""
    try:
        packs_folder().mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise PrepError(
            f"Sources are packed into {packs_folder()}, which cannot be written: {error.strerror}.",
            "Set XDG_CACHE_HOME to another folder, or make a pack with `prep pack`.",
        ) from error


def cached_pack(request: PackRequest, listener: Listener) -> CachedPack:
    """Returns the pack of a source's current files, and makes it if there is none."""
    folder, images = _current_folder(request)
    with _locked(request.home, listener):
        _remove_idle_sources(but=request.home)
        if _is_complete(folder):
            return _reused(request, folder, listener)
        if (declined := folder / _DECLINED).exists():
            raise DeclinedError(*json.loads(declined.read_bytes()))
        listener.note(f"Packing {request.title or request.source} into {folder}")
        try:
            _make_whole(request, folder, images, listener)
        except DeclinedError as error:
            folder.mkdir(exist_ok=True)
            declined.write_text(json.dumps(error.args))
            raise
        return _taken(folder)


def existing_pack(request: PackRequest, listener: Listener) -> CachedPack | None:
    """Returns the pack of a source's current files; None if it has not been made."""
    if not any(request.home.glob(f"*-{request.variant}")):
        return None
    folder, _ = _current_folder(request)
    with _locked(request.home, listener):
        return _reused(request, folder, listener) if _is_complete(folder) else None


def _current_folder(request: PackRequest) -> tuple[Path, int]:
    """Returns the folder for the pack of a source's current files, and their image count."""
    discovery = sources.discover_sources(request.options, Listener())
    # Not its fingerprint, which also follows notes of unused files, such as a training's results.
    facts = [
        (found.format, found.checksum, [p for p in found.problems if CAUSES[p.cause][1] != NOTED])
        for found in discovery.sources
    ]
    version = _short_hash(ascii((__version__, facts)))
    folder = request.home / f"{version}-{request.variant}"
    return folder, sum(len(part.versions) for part in discovery.packed)


def _reused(request: PackRequest, folder: Path, listener: Listener) -> CachedPack:
    listener.note(f"{request.title or request.source} is unchanged, and its pack is in {folder}")
    return _taken(folder)


def _taken(folder: Path) -> CachedPack:
    """Marks a pack as being read, and deletes those that it replaces."""
    in_use = _lock(folder.with_name(_USERS) / f"{folder.name}.{secrets.token_hex(6)}")
    in_use.acquire()
    os.utime(folder.with_name(_USERS))
    os.utime(folder)
    version = folder.name.partition("-")[0]
    current = [each for each in _latest_first(folder.parent) if each.name.startswith(version)]
    _remove_packs(folder.parent, but=current[:_MOST_PACKS])
    return CachedPack(str(folder), in_use)


def _make_whole(request: PackRequest, folder: Path, images: int, listener: Listener) -> None:
    """Finishes an interrupted pack, and replaces a damaged one."""
    if folder.exists():
        try:
            _pack(request, folder, images, listener)
            store = open_store(folder)
            is_damaged = bool(verify(store, read_manifest(store), listener)[1])
        except PrepError:  # if the source is to blame, the second try says so
            is_damaged = True
        if is_damaged:
            shutil.rmtree(folder)
    if not folder.exists():
        _pack(request, folder, images, listener)
    (folder / _SEAL).write_bytes(_seal_of(folder))


def _pack(request: PackRequest, folder: Path, images: int, listener: Listener) -> None:
    """Writes the pack. Images that an earlier pack holds unchanged are not read again."""
    from prep.engine.executors.processes import ProcessExecutor
    from prep.engine.run.main import run

    earlier = [each for each in _latest_first(request.home) if _is_complete(each)]
    earlier.sort(key=lambda each: not each.name.endswith(f"-{request.variant}"))
    _remove_packs(request.home, but=[folder, *earlier])  # those that were never finished
    workers = min(
        images // _FEWEST_IMAGES_PER_WORKER,
        usable_cores(),
        psutil.virtual_memory().available // _WORKER_BYTES,
    )
    with ProcessExecutor(workers) if workers > 1 else contextlib.nullcontext() as executor:
        run(
            request.source,
            folder,
            like=next(iter(earlier), None),
            recipe="ultralytics",
            imgsz=request.side,
            settings={"stretch": request.stretch},
            defer="all",
            workers=0,
            _executor=executor,
            _listener=ProgressOnly(listener),
            _subset=request.select,
            **request.flags,
        )


def _latest_first(home: Path) -> list[Path]:
    return sorted(home.glob(_PACKS), key=lambda folder: folder.stat().st_mtime_ns, reverse=True)


def _is_complete(folder: Path) -> bool:
    try:
        return (folder / _SEAL).read_bytes() == _seal_of(folder)
    except OSError:
        return False


def _seal_of(folder: Path) -> bytes:
    """Hashes the sizes and times of a pack's files, to detect damage without opening any."""
    parts = (folder.glob(f"{name}/**/*.*") for name in ("catalog", "train", "val"))
    files = sorted([folder / MANIFEST, *(file for part in parts for file in part)])
    stamps = [(file.name, (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]
    return _short_hash(ascii(stamps)).encode()


@contextlib.contextmanager
def _locked(home: Path, listener: Listener) -> Iterator[None]:
    """Locks a source's packs, so that one process at a time makes, takes or deletes them."""
    lock = _source_lock(home)
    with writing_cache():
        try:
            lock.acquire(timeout=2)
        except Timeout:
            listener.note(f"Waiting for another process, which is packing into {home}")
            lock.acquire()
    try:
        (home / _USERS).mkdir(parents=True, exist_ok=True)
        yield
    finally:
        lock.release()


def _remove_packs(home: Path, *, but: Collection[Path]) -> bool:
    """Deletes the other packs that nobody reads. Returns whether none is being read."""
    in_use = set()
    for marker in (home / _USERS).iterdir():
        try:
            with _lock(marker).acquire(blocking=False):
                pass
            marker.unlink(missing_ok=True)
        except Timeout:
            in_use.add(marker.stem)
    for folder in home.glob(_PACKS):
        if folder.name not in in_use and folder not in but:
            shutil.rmtree(folder, ignore_errors=True)
    return not in_use


def _remove_idle_sources(*, but: Path) -> None:
    for scratch in packs_folder().glob(f"{_SCRATCH}/*"):
        with contextlib.suppress(OSError):
            if time.time() - scratch.stat().st_mtime > _IDLE_SECONDS:
                shutil.rmtree(scratch)
    for users in packs_folder().glob(f"*/{_USERS}"):
        with contextlib.suppress(OSError):  # another process has it, or has just deleted it
            if users.parent != but and time.time() - users.stat().st_mtime > _IDLE_SECONDS:
                with _source_lock(users.parent).acquire(blocking=False):
                    if _remove_packs(users.parent, but=()):
                        shutil.rmtree(users.parent)


def _source_lock(home: Path) -> FileLock:
    return _lock(home.with_name(f"{home.name}.lock"))


def _lock(path: Path) -> FileLock:
    """Returns a file lock, which the system frees however its process ends."""
    return FileLock(path, thread_local=False)


def _short_hash(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode(errors="surrogateescape"))[:12]
