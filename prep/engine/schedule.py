"""The order in which a dataset's work is handed out."""

from collections.abc import Callable, Container, Iterator

from prep.catalog import Catalog, ImageTable
from prep.job import Job
from prep.recipes.deal import EPOCHS_PER_DEAL, by_aspect
from prep.shards.layout import ShardId
from prep.shards.manifest import Manifest


def schedule(
    job: Job,
    manifest: Manifest,
    catalog: Catalog,
    epochs: Container[int],
    done: Container[ShardId],
    workers: Callable[[], int],
    awaited_epoch: Callable[[], int | None],
) -> Iterator[tuple[ImageTable, tuple[ShardId, ...]]]:
    """Lazily yields each task's pool and shards: all that is missing of `epochs` and of val."""
    val = [shard for shard in manifest.epoch_shards("val") if shard not in done]
    partition = manifest.partition("train")
    for first in range(0, manifest.epochs, EPOCHS_PER_DEAL):
        dealt = [epoch for epoch in range(first, first + EPOCHS_PER_DEAL) if epoch in epochs]
        missing = {
            number: left
            for number in range(partition.shards if dealt else 0)
            if (left := [e for e in dealt if ShardId("train", e, number) not in done])
        }
        order = job.dealt(catalog.train, first) if missing else None
        while missing and order is not None:
            number, taken = _next_piece(missing, workers(), awaited_epoch())
            if val and taken[0] > 0:  # a trainer wants it as soon as it has had one epoch
                yield from _val_pieces(manifest, catalog, val)
                val = []
            missing[number] = [epoch for epoch in missing[number] if epoch not in taken]
            if not missing[number]:
                del missing[number]
            held = partition.positions(number)
            pool = catalog.train.take(order[held.start : held.stop])
            yield pool, tuple(ShardId("train", epoch, number) for epoch in taken)
    yield from _val_pieces(manifest, catalog, val)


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


def _val_pieces(
    manifest: Manifest, catalog: Catalog, shards: list[ShardId]
) -> Iterator[tuple[ImageTable, tuple[ShardId, ...]]]:
    order = by_aspect(catalog.val)
    for shard in shards:
        held = manifest.partition("val").positions(shard.number)
        yield catalog.val.take(order[held.start : held.stop]), (shard,)
