"""Predicts which classes a recipe's box filter would mostly drop, and warns of them.

Only an object's own size and shape count here. One that a crop leaves out of a sample is no
loss, since other samples show it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prep.catalog import ImageTable
from prep.labels import boxes

_ZOOMS_TRIED = 8
_CLASSES_NAMED = 5
_MOST = 0.5


@dataclass(frozen=True, kw_only=True)
class BoxLimits:
    """The limits beyond which a recipe drops a box, and the settings that change them."""

    width: int
    height: int
    stretches: bool = False  # images lose their aspect to fill the sample
    zoom: tuple[float, float] = (1, 1)  # the least and the most
    degrees: float = 0
    least_side: float = 0  # pixels of the sample
    side_setting: str | None = None
    most_aspect: float = math.inf
    aspect_setting: str | None = None
    most_objects: int | None = None  # in one sample
    objects_setting: str | None = None


def loss_warnings(limits: BoxLimits, train: ImageTable, names: Sequence[str]) -> Iterator[str]:
    """Yields a warning, with its remedy, for each test that would drop most of a class."""
    classes = train.labels.classes[~train.labels.ignore]
    totals = np.maximum(np.bincount(classes, minlength=len(names)), 1)
    fractions = {
        reason: np.bincount(classes, chances, len(names)) / totals
        for reason, chances in _chances_of_loss(limits, train).items()
    }
    kept = np.prod([1 - lost for lost in fractions.values()], axis=0)
    chief_reason = np.argmax(list(fractions.values()), axis=0)
    for number, reason in enumerate(fractions):
        lost = np.flatnonzero((kept < 1 - _MOST) & (chief_reason == number)).tolist()
        if lost:
            named = [f"{1 - kept[n]:.0%} of {names[n]}" for n in lost[:_CLASSES_NAMED]]
            if more := len(lost) - len(named):
                named.append(f"most of {more:,} more")
            explanation = _explanation(reason, limits, train)
            yield f"The box filter would drop {', '.join(named)}: {explanation}"


def _chances_of_loss(limits: BoxLimits, train: ImageTable) -> dict[str, NDArray[np.float64]]:
    """Returns, by reason, each object's chance of being dropped though it is shown whole."""
    rows, is_object = train.rows, ~train.labels.ignore
    owners = train.owners[is_object]
    scale_x, scale_y = limits.width / rows["width"], limits.height / rows["height"]
    if not limits.stretches:
        longer = np.maximum(rows["width"], rows["height"])
        scale_x = scale_y = max(limits.width, limits.height) / longer
    width, height = boxes.sides(train.labels.boxes[is_object])
    width, height = width * scale_x[owners], height * scale_y[owners]
    angle = math.radians(min(limits.degrees / 2, 45))  # a typical turn, which widens a thin box
    cos, sin = math.cos(angle), math.sin(angle)
    width, height = width * cos + height * sin, width * sin + height * cos
    short, long = np.minimum(width, height), np.maximum(width, height)
    low, high = limits.zoom
    zooms = np.sort(abs(low + (high - low) * (np.arange(_ZOOMS_TRIED) + 0.5) / _ZOOMS_TRIED))
    too_small = np.searchsorted(zooms, limits.least_side / short, "right") / _ZOOMS_TRIED
    crowding = np.bincount(owners, minlength=len(train))[owners]
    return {
        "small": too_small,
        "thin": (long >= limits.most_aspect * short).astype(np.float64),
        "many": 1 - np.minimum((limits.most_objects or math.inf) / crowding, 1),
    }


def _explanation(reason: str, limits: BoxLimits, train: ImageTable) -> str:
    if reason == "thin":
        return (
            f"their boxes are over {limits.most_aspect:g} times as long as wide. "
            f"Raise the limit with --set {limits.aspect_setting}=N."
        )
    if reason == "many":
        return (
            f"their images hold more than the {limits.most_objects:,} objects of one sample. "
            f"Raise the limit with --set {limits.objects_setting}=N."
        )
    side = max(limits.width, limits.height)
    is_shrunk = np.median(np.maximum(train.rows["width"], train.rows["height"])) > side
    remedy = "Cut the images with --tile, or raise --imgsz" if is_shrunk else "Raise --imgsz"
    if limits.side_setting:
        remedy += f", or lower the limit with --set {limits.side_setting}=N"
    return (
        f"in samples of {side} px, their boxes have a side of {limits.least_side:.2g} px or less. "
        f"{remedy}."
    )
