"""Finds this process's rank, and the samples that it takes at each step."""

import operator
import os
from collections.abc import Iterator
from dataclasses import dataclass

import torch.distributed

from prep.errors import PrepError
from prep.samples.pack.system import usable_cores


@dataclass(frozen=True, slots=True)
class Step:
    """One training step: the positions in an epoch that make its global batch."""

    epoch: int
    positions: range  # over all ranks
    own: range  # this rank's slice of them


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Divides an epoch into steps, and each step among the ranks."""

    samples: int  # in an epoch
    global_batch: int
    rank: int
    world_size: int
    whole_batches_only: bool = False

    def count(self, offset: int) -> int:
        """Counts the steps left in an epoch of which `offset` samples are already consumed."""
        whole, rest = divmod(self.samples - offset, self.global_batch)
        if self.whole_batches_only or not rest:
            return whole
        # A rest too small to give every rank a sample joins the step before, if there is one.
        return whole + 1 if rest >= self.world_size else max(whole, 1)

    def steps(self, epoch: int, offset: int) -> Iterator[Step]:
        count = self.count(offset)
        for number in range(count):
            start = offset + number * self.global_batch
            takes_rest = number == count - 1 and not self.whole_batches_only
            positions = range(start, self.samples if takes_rest else start + self.global_batch)
            yield Step(epoch, positions, self._share(positions))

    def _share(self, positions: range) -> range:
        each, extra = divmod(len(positions), self.world_size)
        first = self.rank * each + min(self.rank, extra)
        return positions[first : first + each + (self.rank < extra)]


def whole_number(name: str, value: int, least: int = 1) -> int:
    if not hasattr(value, "__index__") or value < least:
        raise PrepError(f"{name} is {value!r}.", f"Give a whole number, {least} or more.")
    return operator.index(value)


def cache_budget(given: int | None) -> int | None:
    """Returns `cache_bytes`. The environment sets it for trainers that make their own loader."""
    if given is None and (text := os.environ.get("PREP_CACHE_BYTES")):
        if not text.isdecimal():
            raise PrepError(f"PREP_CACHE_BYTES is {text!r}.", "Give a whole number, 0 or more.")
        return int(text)
    return given and whole_number("cache_bytes", given, 0)


def find_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        found = torch.distributed.get_rank(), torch.distributed.get_world_size()
    elif "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        # Under torchrun but before `init_process_group`, every rank would read every sample.
        found = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    else:
        found = 0, 1
    world_size = found[1] if world_size is None else whole_number("world_size", world_size)
    if rank is None and world_size not in (1, found[1]):
        raise PrepError(f"world_size is {world_size}, but there is no rank.", "Give rank too.")
    if rank is None:
        rank = found[0] if world_size > 1 else 0
    if whole_number("rank", rank, 0) >= world_size:
        raise PrepError(
            f"There is no rank {rank} in a world of {world_size}.",
            "Give world_size too, and count ranks from 0.",
        )
    return rank, world_size


def require_same_rank(taken: tuple[int, int], rank: int | None, world_size: int | None) -> None:
    """Stops a loader that took its rank before a process group existed, and took the wrong one."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return
    if (found := find_rank(rank, world_size)) != taken:
        raise PrepError(
            f"The loader was made as rank {taken[0]} of {taken[1]}, before the process group in "
            f"which this is rank {found[0]} of {found[1]}. Ranks would read the same samples.",
            "Make it after `init_process_group`, or give it rank and world_size.",
        )


def global_batch(batch_size: int | None, global_batch_size: int | None, world_size: int) -> int:
    if batch_size is not None and global_batch_size is None:
        return whole_number("batch_size", batch_size) * world_size
    if global_batch_size is not None and batch_size is None:
        return whole_number("global_batch_size", global_batch_size)
    raise PrepError(
        "A loader needs one batch size.",
        "Give either batch_size, for each rank, or global_batch_size, for all ranks together.",
    )


def require_trainable(schedule: Schedule, *, quad: bool) -> None:
    """Refuses a schedule that would leave a rank with no sample at some step."""
    samples, batch, ranks = schedule.samples, schedule.global_batch, schedule.world_size
    if samples < ranks:
        raise PrepError(
            f"An epoch has {samples} samples, too few for {ranks} ranks.",
            f"Train on at most {samples} ranks.",
        )
    if batch < ranks:
        raise PrepError(
            f"A global batch of {batch} is too small for {ranks} ranks.",
            f"Raise it to {ranks} or more, or use fewer ranks.",
        )
    if quad and (batch % (4 * ranks) or batch > samples):
        raise PrepError(
            f"quad cannot make whole batches of {batch} from {samples} samples on {ranks} ranks.",
            "Give each rank a multiple of 4 samples, and all together no more than an epoch.",
        )


def default_threads() -> int:
    """Returns this rank's share of the cores, up to what one GPU can use."""
    return max(1, min(16, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))
