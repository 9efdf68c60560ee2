"""Packs a source into the user's cache folder, for trainers that are given a source.

packs/NAME-HASH/             one source
    VERSION-VARIANT/         a pack of its files as they then were
    users/PACK.RANDOM        locked by each process that reads that pack
"""

import contextlib
import secrets
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import xxhash
from filelock import FileLock, Timeout

from prep import sources
from prep.catalog import Catalog, ImageTable
from prep.dataset import open_dataset
from prep.errors import DamagedError, NotFoundError, PrepError
from prep.events import Listener
from prep.sources.builtin.folders import cache_folder

_USERS = "users"
_IDLE_SECONDS = 30 * 24 * 3600  # after which a source's packs are deleted
_FEWEST_IMAGES_FOR_RAY = 500  # fewer are packed before Ray would have started


@dataclass(frozen=True, kw_only=True)
class PackRequest:
    """A source, and how much of it to pack. A float is a share of a split, and an int a count."""

    source: str
    side: int
    train: float | int = 1.0
    val: float | int = 1.0
    oriented: bool = False  # whatever the labels are; otherwise they decide

    @property
    def variant(self) -> str:
        is_whole = (repr(self.train), repr(self.val)) == ("1.0", "1.0")
        amounts = "" if is_whole else f"-{self.train}-{self.val}"
        return f"{self.side}px{amounts}" + "-oriented" * self.oriented

    def subset(self, catalog: Catalog) -> Catalog:
        return replace(
            catalog, train=_first(catalog.train, self.train), val=_first(catalog.val, self.val)
        )


@dataclass(frozen=True)
class CachedPack:
    """A complete pack, which is not deleted before `release` or the end of this process."""

    url: str
    _in_use: FileLock

    def release(self) -> None:
        self._in_use.release()


def packs_folder() -> Path:
    return cache_folder() / "packs"


def cached_pack(request: PackRequest, listener: Listener, *alternatives: PackRequest) -> CachedPack:
    """The pack of a source as it now is. One of `alternatives` is taken if it is already there."""
    options = sources.SourceOptions(sources=(request.source,))
    discovery = sources.discover_sources(options, Listener())
    version = _short_hash(discovery.fingerprint)
    home = packs_folder() / f"{sources.source_name(options)[:60]}-{_short_hash(request.source)}"
    with _locked(home, listener):
        _remove_packs(home, but=version)
        _remove_idle_sources(but=home)
        folders = [home / f"{version}-{each.variant}" for each in (*alternatives, request)]
        if folder := next(filter(_is_complete, folders), None):
            listener.note(f"{request.source} is unchanged, and its pack is in {folder}")
        else:
            folder = folders[-1]
            listener.note(f"Packing {request.source} into {folder}")
            _pack(request, folder, sum(len(part.versions) for part in discovery.packed), listener)
        in_use = _lock(home / _USERS / f"{folder.name}.{secrets.token_hex(6)}")
        in_use.acquire()
        (home / _USERS).touch()
    return CachedPack(str(folder), in_use)


def _pack(request: PackRequest, folder: Path, images: int, listener: Listener) -> None:
    from prep.engine.run import run

    run(
        request.source,
        folder,
        recipe="ultralytics",
        imgsz=request.side,
        defer="all",
        oriented=request.oriented or None,
        workers=None if images >= _FEWEST_IMAGES_FOR_RAY else 0,
        _listener=listener,
        _subset=request.subset,
    )


def _is_complete(folder: Path) -> bool:
    try:
        return open_dataset(folder).status().state == "complete"
    except (NotFoundError, DamagedError):
        return False


@contextlib.contextmanager
def _locked(home: Path, listener: Listener) -> Iterator[None]:
    """Only one process at a time makes, takes or deletes a source's packs."""
    lock = _source_lock(home)
    try:
        packs_folder().mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=2)
    except Timeout:
        listener.note(f"Waiting for another process, which is packing into {home}")
        lock.acquire()
    except OSError as error:
        raise PrepError(
            f"Sources are packed into {packs_folder()}, which cannot be written: {error.strerror}.",
            "Set XDG_CACHE_HOME to another folder, or make a pack with `prep run --defer all`.",
        ) from error
    try:
        (home / _USERS).mkdir(parents=True, exist_ok=True)
        yield
    finally:
        lock.release()


def _remove_packs(home: Path, *, but: str | None) -> bool:
    """Deletes the packs of other versions that nobody reads. Returns whether none is being read."""
    in_use = set()
    for marker in (home / _USERS).iterdir():
        try:
            with _lock(marker).acquire(blocking=False):
                pass
            marker.unlink(missing_ok=True)
        except Timeout:
            in_use.add(marker.stem)
    for folder in home.glob("*-*px*"):
        if folder.name not in in_use and folder.name.partition("-")[0] != but:
            shutil.rmtree(folder, ignore_errors=True)
    return not in_use


def _remove_idle_sources(*, but: Path) -> None:
    for users in packs_folder().glob(f"*/{_USERS}"):
        with contextlib.suppress(OSError):  # another process has it, or has just deleted it
            if users.parent != but and time.time() - users.stat().st_mtime > _IDLE_SECONDS:
                with _source_lock(users.parent).acquire(blocking=False):
                    if _remove_packs(users.parent, but=None):
                        shutil.rmtree(users.parent)


def _source_lock(home: Path) -> FileLock:
    return _lock(home.with_name(f"{home.name}.lock"))


def _lock(path: Path) -> FileLock:
    """The system frees such a lock when its process ends, however it ends."""
    return FileLock(path, thread_local=False)


def _first(images: ImageTable, amount: float | int) -> ImageTable:
    count = amount if isinstance(amount, int) else max(round(len(images) * amount), 1)
    return images if count >= len(images) else images.take(range(count))


def _short_hash(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode(errors="surrogateescape"))[:12]
