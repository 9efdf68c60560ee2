"""The order in which a dataset's work is handed out."""

from collections.abc import Callable, Container, Iterator

from prep.samples.plan import Pool, SamplePlan
from prep.shards.layout import ShardId
from prep.shards.manifest import Manifest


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
