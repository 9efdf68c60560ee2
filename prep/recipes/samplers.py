"""Chooses the images of an epoch and their order, by each image's weight.

A weight is the number of samples that an image leads in an epoch. It starts as the catalog's,
which repeats and mixes set, and `balance` and `image_weights` then scale it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prep.catalog import ImageTable
from prep.errors import PrepError
from prep.recipes.context import hashed_seed

Indices = NDArray[np.intp]
Weights = NDArray[np.float64]

_CLASSES_NAMED = 20


@dataclass(frozen=True, kw_only=True)
class Sampler:
    """The settings that decide which images lead an epoch's samples."""

    by_aspect: bool = False  # from the widest image to the tallest, and not shuffled
    balance: float = 0
    image_weights: bool = False  # YOLOv5's: draw with replacement, by each image's objects
    class_weights: Sequence[float] | None = None  # by default, the inverse of each class's count

    def weights(self, images: ImageTable) -> Weights:
        """Returns how many samples each image leads in an epoch, on average."""
        weights = images.each_weight
        if self.balance:
            weights = _balanced(images, weights, self.balance)
        if self.image_weights:
            by_objects = weights * _object_weights(images, self.class_weights)
            if not by_objects.any():
                raise PrepError(
                    "image_weights gives every image a weight of zero.",
                    "Give a positive weight to a class that the train split holds.",
                )
            weights = by_objects * (weights.sum() / by_objects.sum())
        return weights.round(9)  # so that a whole weight stays whole

    def rotates(self, images: ImageTable) -> bool:
        """True if some weights are fractions, so that those images take turns over the epochs."""
        return not self.image_weights and bool((self.weights(images) % 1).any())

    def order(self, images: ImageTable, epoch: int, seed: int, *shuffle: int | str) -> Indices:
        """Returns an epoch's rows of `images`, each as often as its weight says.

        `seed` stays the same from epoch to epoch, and `shuffle` must differ.
        """
        weights, length = self.weights(images), images.epoch_samples
        if self.image_weights:
            bounds = np.cumsum(weights)
            return np.searchsorted(bounds / bounds[-1], _uniform(length, seed, *shuffle), "right")
        rows = np.repeat(np.arange(len(images)), _counts(weights, length, epoch, seed))
        if self.by_aspect:
            return rows[np.argsort(_aspects(images)[rows], kind="stable")]
        return rows[permutation(length, seed, *shuffle)]


def aspect_order(images: ImageTable) -> Indices:
    """Returns each row once, from the widest image to the tallest."""
    return np.argsort(_aspects(images), kind="stable")


def permutation(count: int, *seed: int | str) -> Indices:
    return np.argsort(_uniform(count, *seed), kind="stable")


def class_shares(images: ImageTable, sampler: Sampler, classes: int) -> Weights:
    """Returns, for each class, the fraction of an epoch's primary images that hold it."""
    rows, numbers = _image_classes(images)
    weights = sampler.weights(images)
    return np.asarray(np.bincount(numbers, weights[rows], classes) / weights.sum())


def describe_balance(images: ImageTable, sampler: Sampler, names: Sequence[str]) -> str:
    """Says in one line how the sampler changes the shares of the rarest and commonest classes."""
    before, after = (class_shares(images, each, len(names)) for each in (Sampler(), sampler))
    shown = [number for number in np.argsort(before, kind="stable") if before[number]]
    changes = [f"{names[n]} {before[n]:.1%} to {after[n]:.1%}" for n in shown]
    if len(changes) > _CLASSES_NAMED:
        changes[_CLASSES_NAMED - 2 : -2] = [f"{len(changes) - _CLASSES_NAMED:,} more"]
    return (
        f"balance={sampler.balance:g} changes the share of an epoch's images that hold each "
        f"class: {', '.join(changes) or 'there is none'}."
    )


def _counts(weights: Weights, length: int, epoch: int, seed: int) -> Indices:
    """Rounds weights to one epoch's counts, which add up to `length`.

    Each image gets the whole part of its weight. The fractions are laid end to end, and evenly
    spaced marks pick the images that get one more: systematic sampling. The marks' offset follows
    van der Corput's sequence, so an image of weight 1/4 has exactly one turn in four epochs.
    """
    counts, fractions = weights.astype(np.intp), weights % 1
    if (spare := length - int(counts.sum())) > 0:
        rows = np.argsort(fractions, kind="stable")  # equal weights together, so their sum is met
        ends = np.cumsum(fractions[rows])
        turn = int(f"{epoch % 2**32:032b}"[::-1], 2) / 2**32
        offset = (turn + _uniform(1, seed, "offset")[0]) % 1
        marks = (np.arange(spare) + offset) / spare * ends[-1]
        np.add.at(counts, rows[np.searchsorted(ends[:-1], marks, "right")], 1)
    return counts


def _balanced(images: ImageTable, weights: Weights, power: float) -> Weights:
    """Raises the weights of images with rare classes. Backgrounds and the total stay the same."""
    rows, classes = _image_classes(images)
    rows, classes = rows[weights[rows] > 0], classes[weights[rows] > 0]
    if not len(rows):
        return weights
    counts = np.bincount(classes)
    # The last bits of NumPy's power vary with the CPU, and every rank must agree.
    rarity = np.array([math.pow(ratio, power) for ratio in counts.max() / counts.clip(1)])
    factors = np.zeros(len(images))
    np.maximum.at(factors, rows, rarity[classes])
    has_object, raised = factors > 0, weights * factors
    return np.where(has_object, raised * (weights[has_object].sum() / raised.sum()), weights)


def _object_weights(images: ImageTable, class_weights: Sequence[float] | None) -> Weights:
    """Sums the class weights of each image's objects."""
    is_object = ~images.labels.ignore
    classes = images.labels.classes[is_object]
    if class_weights is None:
        per_class = 1 / np.bincount(classes).clip(1)
    else:
        per_class = np.array(class_weights)
    sums = np.bincount(images.owners[is_object], per_class[classes], len(images))
    return sums.astype(np.float64)


def _image_classes(images: ImageTable) -> tuple[Indices, Indices]:
    """Returns each distinct pair of an image and a class that it holds, as rows and classes."""
    is_object = ~images.labels.ignore
    pairs = np.unique(images.owners[is_object] << 32 | images.labels.classes[is_object])
    return pairs >> 32, pairs & 0xFFFFFFFF


def _aspects(images: ImageTable) -> NDArray[np.float64]:
    return np.asarray(images.rows["height"] / images.rows["width"])


def _uniform(count: int, *seed: int | str) -> NDArray[np.float64]:
    # NumPy keeps a bit generator's raw stream the same in every version, unlike its methods.
    return (np.random.PCG64(hashed_seed(*seed)).random_raw(count) >> 11) * 2.0**-53
