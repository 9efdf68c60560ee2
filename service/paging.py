"""Pages of epochs and shards, found by arithmetic, however many are planned."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from prep.shards.layout import ShardId, Split, epoch_folder
from prep.status.epochs import Runs, ShardState, StoredEpoch, absent_epoch, with_gaps
from service import schema
from service.datasets import Snapshot


@dataclass(frozen=True, slots=True)
class EpochSpan:
    """One epoch that a run has begun, or consecutive epochs of which none is begun."""

    split: Split
    epochs: range
    stored: StoredEpoch


def next_offset(offset: int, limit: int, total: int) -> int | None:
    return offset + limit if offset + limit < total else None


def describe_epoch(
    snapshot: Snapshot, split: Split, epoch: int, stored: StoredEpoch
) -> schema.Epoch:
    partition = snapshot.manifest.partition(split)
    return schema.Epoch(
        split=split,
        epoch=epoch,
        state=stored.state,
        shards_done=len(stored.sizes),
        shards_missing=stored.count("missing"),
        shards_total=partition.shards,
        samples_done=stored.samples,
        samples_total=partition.samples,
        bytes=stored.bytes,
        updated=stored.updated,
        url=f"{snapshot.store.url}/{epoch_folder(split, epoch)}",
    )


def epoch_page(snapshot: Snapshot, query: schema.EpochQuery) -> schema.EpochPage:
    epochs, total = [], 0
    for span in _spans(snapshot, query.split):
        if query.state in (None, span.stored.state):
            for index in _on_page(query, total, len(span.epochs)):
                epochs.append(describe_epoch(snapshot, span.split, span.epochs[index], span.stored))
            total += len(span.epochs)
    following = next_offset(query.offset, query.limit, total)
    return schema.EpochPage(total=total, next_offset=following, epochs=epochs)


def shard_page(
    snapshot: Snapshot, query: schema.ShardQuery
) -> tuple[list[tuple[ShardId, ShardState]], int]:
    """Returns the page's shards, and how many match in all."""
    shards, total = [], 0
    split = query.split or (None if query.epoch is None else "train")
    for span in _spans(snapshot, split, query.epoch):
        runs = tuple(run for run in span.stored.runs if query.state in (None, run[0]))
        per_epoch = sum(len(numbers) for _, numbers in runs)
        for index in _on_page(query, total, per_epoch * len(span.epochs)):
            row, column = divmod(index, per_epoch)
            state, number = _nth(runs, column)
            shards.append((ShardId(span.split, span.epochs[row], number), state))
        total += per_epoch * len(span.epochs)
    return shards, total


def grid(snapshot: Snapshot) -> schema.Grid:
    rows: list[schema.GridRow] = []
    for span in _spans(snapshot, None):
        runs = [(state, len(numbers)) for state, numbers in span.stored.runs]
        if rows and (rows[-1].split, rows[-1].runs) == (span.split, runs):
            rows[-1].epochs += len(span.epochs)
        else:
            first, count = span.epochs.start, len(span.epochs)
            rows.append(schema.GridRow(split=span.split, epoch=first, epochs=count, runs=runs))
    return schema.Grid(rows=rows)


def _spans(
    snapshot: Snapshot, split: Split | None, epoch: int | None = None
) -> Iterator[EpochSpan]:
    for span in _all_spans(snapshot):
        if split in (None, span.split):
            if epoch is None:
                yield span
            elif epoch in span.epochs:
                yield replace(span, epochs=range(epoch, epoch + 1))


def _all_spans(snapshot: Snapshot) -> Iterator[EpochSpan]:
    """Yields spans that cover every planned epoch: train in order, then val."""
    manifest, stored = snapshot.manifest, snapshot.epochs
    planned: dict[Split, int] = {"train": manifest.epochs, "val": min(manifest.val_samples, 1)}
    for split, count in planned.items():
        untouched = absent_epoch(manifest, split, "pending")
        present = sorted(epoch for owner, epoch in stored if owner == split)
        for epochs, is_stored in with_gaps(present, count):
            yield EpochSpan(split, epochs, stored[split, epochs.start] if is_stored else untouched)


def _on_page(query: schema.PageQuery, before: int, count: int) -> range:
    """Returns which of `count` matches, that come after `before` others, are on the page."""
    return range(max(query.offset - before, 0), min(query.offset + query.limit - before, count))


def _nth(runs: Runs, index: int) -> tuple[ShardState, int]:
    for state, numbers in runs:
        if index < len(numbers):
            return state, numbers[index]
        index -= len(numbers)
    raise IndexError(index)
