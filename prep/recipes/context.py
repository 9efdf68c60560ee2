"""The inputs from which a recipe composes one sample: its images and its random numbers."""

import hashlib
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from prep.catalog import SourceImage
from prep.labels import Labels

T = TypeVar("T")


def hashed_seed(*parts: int | str) -> int:
    """Hashes several parts to one seed. A sum would confuse seed 1 of epoch 0 with 0 of epoch 1."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=16).digest())


class SampleContext:
    """One sample's pool and generator, with a record of its draws and its dropped objects."""

    def __init__(
        self,
        pool: Sequence[SourceImage],
        primary: int,
        seed: int,
        *,
        flip_idx: tuple[int, ...] | None = None,
        stage: int = 0,
        partners: Iterator[int] | None = None,
    ) -> None:
        self.pool = pool
        self.primary = primary  # its index in the pool
        self.flip_idx = flip_idx
        self.stage = stage  # 1 once `close_mosaic` has ended the mixing
        self._partners = partners  # indices that were drawn beforehand; by default, any
        self.sources = [primary]  # indices in the pool, in the order drawn
        self.draws: list[tuple[str, object]] = []
        self.dropped: Counter[str] = Counter()
        self.unknown: dict[int, list[int]] = {}  # by image, the classes that it does not label
        # Python promises this stream for a seed in every version; NumPy's generators do not.
        self._generator = random.Random(seed)

    def uniform(self, name: str, low: float, high: float) -> float:
        value = low + (high - low) * self._generator.random()
        return self._recorded(name, value) if low != high else value

    def spread(self, name: str, limit: float) -> float:
        """Draws uniformly within ± `limit`."""
        return self.uniform(name, -limit, limit)

    def integer(self, name: str, low: int, high: int) -> int:
        """Draws a whole number from `low` to `high`, both included."""
        return self._recorded(name, low + self._below(high - low + 1))

    def chance(self, name: str, probability: float) -> bool:
        happens = self._generator.random() < probability
        return self._recorded(name, happens) if happens or probability >= 0.1 else happens

    def gain(self, name: str, most: float) -> float:
        """Draws Darknet's two-sided gain: from 1 to `most`, inverted on a coin."""
        gain = 1 + (most - 1) * self._generator.random()
        return self._recorded(name, gain if self._below(2) else 1 / gain)

    def beta(self, name: str, shape: float) -> float:
        return self._recorded(name, self._generator.betavariate(shape, shape))

    def seed(self) -> int:
        """Draws a seed for an operation that has its own generator."""
        return self._below(1 << 52)

    def partner(self) -> int:
        """Draws another image to mix in, and returns its index in the pool."""
        self.sources.append(next(self._partners) if self._partners else self._below(len(self.pool)))
        return self.sources[-1]

    def labels(self, index: int) -> Labels:
        """Returns an image's labels. Ignore regions that cover all of it go to `unknown`."""
        image = self.pool[index]
        labels = image.labels
        if not np.count_nonzero(labels.ignore):
            return labels
        whole = 0, 0, image.width, image.height
        is_whole = labels.is_area() & (np.abs(labels.boxes - whole) < 0.5).all(axis=1)
        if not is_whole.any():
            return labels
        self.unknown[index] = labels.classes[is_whole].tolist()
        return labels.take(~is_whole)

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return sorted(items, key=lambda _: self._generator.random())

    def keep(self, labels: Labels, **tests: NDArray[np.bool_]) -> Labels:
        """Keeps the objects that pass every test, and counts others under the first they fail."""
        kept, left = np.ones(len(labels), np.bool_), len(labels)
        for reason, passed in tests.items():
            kept = kept & passed
            if lost := left - int(np.count_nonzero(kept)):
                self.dropped[reason] += lost
                left -= lost
        return labels if left == len(labels) else labels.take(kept)

    def _below(self, count: int) -> int:
        return int(self._generator.random() * count)

    def _recorded(self, name: str, value: T) -> T:
        self.draws.append((name, value))
        return value
