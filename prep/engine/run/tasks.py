"""Cuts a dataset's missing shards into tasks, and does one: rendering a pool's shards."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Container, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2

from prep.engine.executors import in_background
from prep.samples.plan import Pool, SamplePlan
from prep.shards.index import ShardIndex
from prep.shards.layout import ShardId
from prep.shards.manifest import Manifest
from prep.shards.writer import build_shard, require_same_dataset, store_shard
from prep.store import Store

if TYPE_CHECKING:
    from prep.samples.source_images import ImageCache

_LARGEST_OVERLAPPED_TAR = 150_000_000


def schedule(
    plan: SamplePlan,
    manifest: Manifest,
    epochs: Container[int],
    done: Container[ShardId],
    workers: Callable[[], int],
    awaited_epoch: Callable[[], int | None],
) -> Iterator[tuple[Pool, tuple[ShardId, ...]]]:
    """Lazily yields each task's pool and shards: all that is missing of `epochs` and of val."""
    val_shards = (shard for shard in manifest.epoch_shards("val") if shard not in done)
    val = ((plan.pool("val", 0, shard.number), (shard,)) for shard in val_shards)
    for first in range(0, manifest.epochs, plan.epochs_per_pool):
        due = [epoch for epoch in range(first, first + plan.epochs_per_pool) if epoch in epochs]
        missing = {
            number: left
            for number in range(manifest.partition("train").shards if due else 0)
            if (left := [e for e in due if ShardId("train", e, number) not in done])
        }
        while missing:
            number, taken = _next_piece(missing, workers(), awaited_epoch())
            if taken[0] > 0:  # a trainer wants val as soon as it has had one epoch
                yield from val
            missing[number] = [epoch for epoch in missing[number] if epoch not in taken]
            if not missing[number]:
                del missing[number]
            shards = tuple(ShardId("train", epoch, number) for epoch in taken)
            yield plan.pool("train", first, number), shards
    yield from val


def _next_piece(
    missing: dict[int, list[int]], workers: int, awaited: int | None
) -> tuple[int, list[int]]:
    """Picks the next task's shard number and epochs.

    A pool's epochs go together, so that it is decoded once, unless a worker or a trainer would
    wait.
    """
    if awaited is not None:
        for number, epochs in missing.items():
            if epochs[0] <= awaited:
                return number, epochs[:1]
    if len(missing) < workers:
        number = min(missing, key=lambda number: missing[number][0])
        return number, missing[number][:1]
    return next(iter(missing.items()))


@dataclass(frozen=True)
class Task:
    store: Store
    manifest: Manifest
    roots: tuple[str, ...]
    pool: Pool
    shards: tuple[ShardId, ...]  # the same shard number, in epochs that share the pool
    is_repair: bool = False


@dataclass(frozen=True)
class TaskResult:
    sizes: dict[ShardId, int]
    dropped: Counter[str]


def render(task: Task) -> TaskResult:
    """Renders and stores a task's shards.

    Each is stored while the next is painted, unless two would take too much memory.
    """
    stored: list[Future[ShardIndex]] = []
    with one_thread():
        for shard, tar, index in _built_shards(task):
            if stored:
                stored[-1].result()
            stored.append(in_background(functools.partial(_store, task, shard, tar, index)))
            if len(tar) > _LARGEST_OVERLAPPED_TAR:
                stored[-1].result()
            del tar
    indexes = [future.result() for future in stored]
    sizes = {shard: index.size for shard, index in zip(task.shards, indexes, strict=True)}
    return TaskResult(sizes, sum((Counter(index.dropped) for index in indexes), Counter()))


def _built_shards(task: Task) -> Iterator[tuple[ShardId, bytes, ShardIndex]]:
    from prep.samples.encode import shard_samples

    pool, manifest = task.pool, task.manifest
    for shard in task.shards:
        dropped: Counter[str] = Counter()
        made = shard_samples(pool, manifest, task.roots, shard, process_cache(), dropped)
        yield shard, *build_shard(manifest.dataset_id, made, dropped)


def new_cache() -> "ImageCache":
    # Imported here, so that a driver that only hands out tasks does not load the compiler.
    from prep.samples.source_images import ImageCache

    return ImageCache()


process_cache = functools.cache(new_cache)  # the decoded images that this process's tasks share


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(threads)


def _store(task: Task, shard: ShardId, tar: bytes, index: ShardIndex) -> ShardIndex:
    """Stores a shard, after checking that no other run has overwritten the output."""
    require_same_dataset(task.store, task.manifest.dataset_id)
    return store_shard(task.store, shard, tar, index, is_repair=task.is_repair)
