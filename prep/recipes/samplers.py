"""Samplers choose the images of an epoch and their order. A shard's pool is a run of that order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from prep.catalog import ImageTable
from prep.errors import PrepError
from prep.recipes.context import hashed_seed

Indices = NDArray[np.intp]


class Sampler(Protocol):
    def order(self, images: ImageTable, *seed: int | str) -> Indices:
        """As many rows of `images` as it has."""


@dataclass(frozen=True)
class Shuffled:
    """Each image once, in a random order."""

    def order(self, images: ImageTable, *seed: int | str) -> Indices:
        return permutation(len(images), *seed)


@dataclass(frozen=True)
class ByAspect:
    """Each image once, from the widest to the tallest."""

    def order(self, images: ImageTable, *seed: int | str) -> Indices:
        return np.argsort(images.rows["height"] / images.rows["width"], kind="stable")


@dataclass(frozen=True)
class Weighted:
    """Images drawn with replacement. Each weighs the sum of its objects' class weights."""

    class_weights: Sequence[float] | None  # by default, the inverse of each class's count

    def order(self, images: ImageTable, *seed: int | str) -> Indices:
        labels = images.labels
        if self.class_weights is None:
            counts = images.class_counts(int(labels.classes.max(initial=0)) + 1)
            per_class = 1 / np.maximum(counts, 1)
        else:
            per_class = np.array(self.class_weights)
        running = np.cumsum(np.where(labels.ignore, 0.0, per_class[labels.classes]))
        bounds = np.concatenate([[0.0], running])[images.ends]
        if not bounds[-1] > 0:
            raise PrepError(
                "image_weights gives every image a weight of zero.",
                "Give a positive weight to a class that the train split holds.",
            )
        return np.searchsorted(bounds / bounds[-1], _fractions(len(images), *seed), side="right")


def permutation(count: int, *seed: int | str) -> Indices:
    return np.argsort(_fractions(count, *seed), kind="stable")


def _fractions(count: int, *seed: int | str) -> NDArray[np.float64]:
    # NumPy keeps a bit generator's raw stream the same in every version, unlike its methods.
    return (np.random.PCG64(hashed_seed(*seed)).random_raw(count) >> 11) * 2.0**-53
