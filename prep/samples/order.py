"""Decides which stored samples an epoch of training reads, and in what order.

A stored epoch is already shuffled, so its first pass reads it from end to end. A later pass
shuffles the shards, takes them a few at a time, cuts those into blocks and shuffles the blocks.
A block is one read, and only those few shards' indexes are needed at once.
"""

import functools
import hashlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from prep.shards.layout import Partition
from prep.validation import Count, PositiveCount

SHARDS_MIXED = 8
MEAN_BLOCK = 8  # samples: near a megabyte at 640 px
_FEWEST_BLOCKS = 16  # in an epoch: a tiny dataset gets shorter ones


@dataclass(frozen=True, slots=True)
class Order:
    """How one epoch of a training reads the stored samples."""

    stored_epoch: Count
    shuffle: int | None  # its seed; None for the stored order
    batch: PositiveCount | None  # `rect` is shuffled by whole batches of this size, of like aspect

    def runs(
        self, partition: Partition, positions: range, fewest_blocks: int = _FEWEST_BLOCKS
    ) -> list[range]:
        """Maps positions of the training's epoch to runs of stored positions."""
        if self.shuffle is None:
            return [positions]
        runs = []
        for group, inside in _covering(_groups(self, partition)[1], positions):
            blocks, starts = _blocks(self, partition, group, fewest_blocks)
            for block, part in _covering(starts, inside):
                runs.append(blocks[block][part.start : part.stop])
        return runs


def shuffled_order(stored_epoch: int, seed: int, epoch: int, batch: int | None) -> Order:
    """Returns the fresh order in which a training's `epoch` reads a stored one."""
    return Order(stored_epoch, int(fractions(1, seed, "order", epoch)[0] * 2**53), batch)


def fractions(count: int, *purpose: str | int) -> NDArray[np.float64]:
    """Draws numbers in [0, 1) without state, so that every rank, resume and release agrees."""
    return fractions_for_each(count, [" ".join(map(str, purpose))])


def fractions_for_each(count: int, purposes: Iterable[str]) -> NDArray[np.float64]:
    """Draws `count` such numbers for one purpose after another."""
    stream = b"".join(hashlib.shake_128(each.encode()).digest(8 * count) for each in purposes)
    return np.asarray((np.frombuffer(stream, "<u8") >> 11) * 2.0**-53, np.float64)


def _shuffled(items: list[range], *purpose: str | int) -> list[range]:
    return [items[at] for at in np.argsort(fractions(len(items), *purpose), kind="stable")]


@functools.lru_cache(maxsize=4)
def _groups(order: Order, partition: Partition) -> tuple[list[list[range]], list[int]]:
    """Groups the ranges that are shuffled together, and returns where each group starts."""
    samples, batch, tail = partition.samples, order.batch, range(0)
    if batch is None:
        stretches = [partition.positions(number) for number in range(partition.shards)]
    else:
        # A short last batch stays last, behind the neighbour that it may have to join.
        whole = max(0, samples - samples % batch - batch) if samples % batch else samples
        stretches = _cut(range(whole), max(1, partition.shard_size // batch) * batch)
        tail = range(whole, samples)
    stretches = _shuffled(stretches, f"{order.shuffle} shards")
    count = -(-len(stretches) // SHARDS_MIXED)
    groups = [stretches[first::count] for first in range(count)] + [[tail]]
    return groups, [0, *accumulate(sum(map(len, group)) for group in groups)]


@functools.lru_cache(maxsize=4)
def _blocks(
    order: Order, partition: Partition, number: int, fewest: int
) -> tuple[list[range], list[int]]:
    """Cuts a group into shuffled blocks, and returns each one's offset in the group."""
    groups, _ = _groups(order, partition)
    if number == len(groups) - 1:
        return groups[number], [0, len(groups[number][0])]
    mean = max(1, min(MEAN_BLOCK, partition.samples // fewest))
    blocks: list[range] = []
    for stretch in groups[number]:
        if order.batch:
            blocks += _cut(stretch, order.batch)
        else:
            blocks += _cut_unevenly(stretch, mean, f"{order.shuffle} cuts {stretch.start}")
    blocks = _shuffled(blocks, f"{order.shuffle} blocks {number}")
    return blocks, [0, *accumulate(map(len, blocks))]


def _cut(stretch: range, length: int) -> list[range]:
    return [stretch[first : first + length] for first in range(0, len(stretch), length)]


def _cut_unevenly(stretch: range, mean: int, purpose: str) -> list[range]:
    """Cuts a stretch at random into blocks of about `mean`, so neighbours differ each pass."""
    marks = range(0, len(stretch), mean)
    shifts = (fractions(len(marks), purpose) * mean).astype(int).tolist()
    cuts = [0, *(mark + shift for mark, shift in zip(marks, shifts, strict=True)), len(stretch)]
    return [block for first, stop in pairwise(cuts) if (block := stretch[first:stop])]


def _covering(starts: list[int], span: range) -> Iterator[tuple[int, range]]:
    """Yields the index and the local range of each consecutive segment that `span` overlaps."""
    position = span.start
    while position < span.stop:
        number = bisect_right(starts, position) - 1
        stop = min(starts[number + 1], span.stop)
        yield number, range(position - starts[number], stop - starts[number])
        position = stop
