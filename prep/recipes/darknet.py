"""Darknet's augmentation as of YOLOv2, and the steps that YOLOv4 kept from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from prep.errors import PrepError
from prep.labels import Labels, boxes
from prep.recipes import geometry
from prep.recipes.settings import Settings, number
from prep.recipes.turn import Turn
from prep.scene import Colour, Scene, Step

FILL = 128
_LEAST_SIDE = 0.001  # of the output's


@dataclass(frozen=True, kw_only=True)
class DarknetFamilySettings(Settings):
    hue: float = number(0.1, 0, 0.5)
    saturation: float = number(1.5, 0.01, 100)
    exposure: float = number(1.5, 0.01, 100)
    flip: bool = True


@dataclass(frozen=True, kw_only=True)
class DarknetSettings(DarknetFamilySettings):
    jitter: float = number(0.3, 0, 0.99)
    zoom_min: float = number(0.25, 0.01, 10)
    zoom_max: float = number(2.0, 0.01, 10)
    max: int = number(30, 1, 1_000_000)
    random: bool = True


def settle(given: Mapping[str, Any], warn: Callable[[str], None]) -> DarknetSettings:
    settings = DarknetSettings(**given)
    if settings.zoom_min > settings.zoom_max:
        raise PrepError(
            f"zoom_min ({settings.zoom_min}) is above zoom_max ({settings.zoom_max}).",
            "Set both; 1 and 1 give Darknet since August 2018.",
        )
    return settings


def compose(settings: DarknetSettings, turn: Turn) -> tuple[Scene, Labels]:
    image, width, height = turn.pool[turn.image], settings.width, settings.height
    aspect = image.width * (1 + turn.spread("jitter x", settings.jitter))
    aspect /= image.height * (1 + turn.spread("jitter y", settings.jitter))
    zoom = turn.uniform("zoom", settings.zoom_min, settings.zoom_max)
    size = (
        (aspect * zoom * height, zoom * height)
        if aspect < 1
        else (zoom * width, zoom * width / aspect)
    )
    w, h = (max(int(side), 1) for side in size)
    x, y = int(turn.uniform("x", 0, width - w)), int(turn.uniform("y", 0, height - h))
    matrix = geometry.placement(image, x, y, w, h)
    view = geometry.mirror(width, height, across=settings.flip and turn.chance("flip", 0.5))
    tiles = geometry.tiles_of(turn.image, matrix, (x, y, x + w, y + h), view)

    # The limit comes before the size test, so an object outside the picture still takes a place.
    labels = limited(turn, shuffled(turn, image.labels), settings.max)
    labels = labels.mapped(view @ matrix, turn.flip_idx).clipped((0, 0, width, height))
    labels = large_enough(turn, labels, _LEAST_SIDE * width, _LEAST_SIDE * height)
    return Scene(width, height, FILL, tiles, distortion(settings, turn)), labels


def distortion(settings: DarknetFamilySettings, turn: Turn) -> tuple[Step, ...]:
    if (settings.hue, settings.saturation, settings.exposure) == (0, 1, 1):
        return ()
    colour = Colour(
        hue_shift=turn.spread("hue", settings.hue),
        saturation=turn.gain("saturation", settings.saturation),
        value=turn.gain("exposure", settings.exposure),
        in_bytes=False,
    )
    return (colour,)


def shuffled(turn: Turn, labels: Labels) -> Labels:
    """Ignore regions go last, so that they do not change which objects come first."""
    objects = turn.shuffled(np.flatnonzero(~labels.ignore).tolist())
    return labels.take(np.array(objects + np.flatnonzero(labels.ignore).tolist(), np.int64))


def limited(turn: Turn, labels: Labels, limit: int) -> Labels:
    if len(labels) <= limit:
        return labels
    return turn.keep(labels, over_limit=labels.ignore | (np.cumsum(~labels.ignore) <= limit))


def large_enough(turn: Turn, labels: Labels, least_width: float, least_height: float) -> Labels:
    width, height = boxes.sides(labels.boxes)
    return turn.keep(
        labels,
        outside=(width > 0) & (height > 0),
        too_small=(width >= least_width) & (height >= least_height),
    )
