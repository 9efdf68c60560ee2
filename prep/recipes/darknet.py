"""Darknet's augmentation as of YOLOv2, and the steps that YOLOv4 kept from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from prep.errors import PrepError
from prep.labels import Labels, boxes, points
from prep.recipes import geometry
from prep.recipes.box_filter import BoxLimits
from prep.recipes.context import SampleContext
from prep.recipes.recipe import Batching, Recipe, Warn
from prep.recipes.settings import Settings, setting
from prep.scene import Colour, Operation, Scene

FILL = 128
_LEAST_SIDE = 0.001  # of the output's


@dataclass(frozen=True, kw_only=True)
class DarknetFamilySettings(Settings):
    hue: float = setting(0.1, "Shift the hue by ± this many turns.", 0, 0.5)
    saturation: float = setting(1.5, "Gain from 1 to this, inverted on a coin.", 0.01, 100)
    exposure: float = setting(1.5, "Gain from 1 to this, inverted on a coin.", 0.01, 100)
    flip: bool = setting(True, "Mirror half of the images.")


@dataclass(frozen=True, kw_only=True)
class DarknetSettings(DarknetFamilySettings):
    jitter: float = setting(0.3, "Each side's length changes by ± this share.", 0, 0.99)
    zoom_min: float = setting(0.25, "The least zoom.", 0.01, 10)
    zoom_max: float = setting(2.0, "The greatest zoom.", 0.01, 10)
    max: int = setting(30, "The most objects in a sample.", 1, 1_000_000)
    random: bool = setting(True, "Have the loader vary the size every ten batches.")

    def box_limits(self) -> BoxLimits:
        return BoxLimits(
            width=self.width,
            height=self.height,
            zoom=(self.zoom_min, self.zoom_max),
            least_side=_LEAST_SIDE * self.width,
            most_objects=self.max,
            objects_setting="max",
        )


def build_settings(given: Mapping[str, Any], warn: Warn) -> DarknetSettings:
    settings = DarknetSettings(**given)
    if settings.zoom_min > settings.zoom_max:
        raise PrepError(
            f"zoom_min ({settings.zoom_min}) is above zoom_max ({settings.zoom_max}).",
            "Set both; 1 and 1 give Darknet since August 2018.",
        )
    return settings


def compose(settings: DarknetSettings, context: SampleContext) -> tuple[Scene, Labels]:
    image, width, height = context.pool[context.primary], settings.width, settings.height
    aspect = image.width * (1 + context.spread("jitter x", settings.jitter))
    aspect /= image.height * (1 + context.spread("jitter y", settings.jitter))
    zoom = context.uniform("zoom", settings.zoom_min, settings.zoom_max)
    size = (
        (aspect * zoom * height, zoom * height)
        if aspect < 1
        else (zoom * width, zoom * width / aspect)
    )
    w, h = (max(int(side), 1) for side in size)
    x, y = int(context.uniform("x", 0, width - w)), int(context.uniform("y", 0, height - h))
    matrix = geometry.placement(image, x, y, w, h)
    view = points.mirror(width, height, across=settings.flip and context.chance("flip", 0.5))
    patches = geometry.patches_of(context.primary, matrix, (x, y, x + w, y + h), view)

    # The limit comes before the size test, so an object outside the picture still takes a place.
    labels = limited(context, shuffled(context, context.labels(context.primary)), settings.max)
    labels = labels.mapped(view @ matrix, context.flip_idx).clipped((0, 0, width, height))
    labels = large_enough(context, labels, _LEAST_SIDE * width, _LEAST_SIDE * height)
    return Scene(width, height, FILL, patches, distortion(settings, context)), labels


def distortion(settings: DarknetFamilySettings, context: SampleContext) -> tuple[Operation, ...]:
    """Draws the change of hue, saturation and exposure."""
    if (settings.hue, settings.saturation, settings.exposure) == (0, 1, 1):
        return ()
    colour = Colour(
        hue_shift=context.spread("hue", settings.hue),
        saturation=context.gain("saturation", settings.saturation),
        value=context.gain("exposure", settings.exposure),
        in_bytes=False,
    )
    return (colour,)


def shuffled(context: SampleContext, labels: Labels) -> Labels:
    """Shuffles the objects. Ignore regions come last, and do not affect the order."""
    objects = context.shuffled(np.flatnonzero(~labels.ignore).tolist())
    return labels.take(np.array(objects + np.flatnonzero(labels.ignore).tolist(), np.int64))


def limited(context: SampleContext, labels: Labels, limit: int) -> Labels:
    """Keeps the first `limit` objects, and all the ignore regions."""
    if len(labels) <= limit:
        return labels
    return context.keep(labels, over_limit=labels.ignore | (np.cumsum(~labels.ignore) <= limit))


def large_enough(
    context: SampleContext, labels: Labels, least_width: float, least_height: float
) -> Labels:
    width, height = boxes.sides(labels.boxes)
    return context.keep(
        labels,
        outside=(width > 0) & (height > 0),
        too_small=(width >= least_width) & (height >= least_height),
    )


RECIPE = Recipe(
    settings=DarknetSettings,
    build_settings=build_settings,
    compose=compose,
    reflections=("flip",),
    batching=lambda settings: Batching(random_size=settings.random),
    detail=lambda settings: settings.zoom_max,
    reads_cfg=True,
    aliases={"boxes": "max"},
)
