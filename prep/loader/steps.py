"""Which samples each rank takes at each step: arithmetic that every rank does alike."""

from collections.abc import Iterator
from dataclasses import dataclass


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
