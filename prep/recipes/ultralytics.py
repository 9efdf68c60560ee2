"""Ultralytics' training augmentation, with the defaults and meanings of its arguments.

It has YOLOv5's steps. Here mixup and copy-paste also apply without a mosaic, hue is shifted, and
copy-paste takes a share of the objects that fit, where YOLOv5 tries a share of all.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.labels import Floats, Labels, boxes
from prep.labels.points import project
from prep.recipes import canvas as canvases
from prep.recipes import geometry, yolov5, yolov5_settings
from prep.recipes.box_filter import BoxLimits
from prep.recipes.canvas import MOST_COVERED_BY_A_PASTE, Canvas, Size
from prep.recipes.context import SampleContext
from prep.recipes.recipe import Batching, Recipe, Warn
from prep.recipes.settings import ANY, setting
from prep.recipes.yolov5 import Flips
from prep.recipes.yolov5_settings import Yolov5Settings
from prep.scene import Blend, Operation, Patch, Scene


@dataclass(frozen=True, kw_only=True)
class UltralyticsSettings(Yolov5Settings):
    close_mosaic: int = setting(10, "How many of the last epochs mix nothing.", *ANY)
    copy_paste: float = setting(0.0, "The share pasted, of the outlined objects that hide little.")
    copy_paste_mode: str = setting(
        "flip", "Paste mirror images (flip), or another sample's (mixup)."
    )
    mixup: float = setting(0.0, "Probability of blending a sample with a second one.")
    hue_shift: bool = setting(True, "Add to the hue; YOLOv5 multiplies it.")
    stretch: bool = setting(False, "Stretch every image to the sample's shape, as for RT-DETR.")

    def box_limits(self) -> BoxLimits:
        return replace(super().box_limits(), stretches=self.stretch)


def build_settings(given: Mapping[str, Any], warn: Warn) -> UltralyticsSettings:
    settings = UltralyticsSettings(**given)
    if settings.copy_paste_mode not in ("flip", "mixup"):
        raise PrepError(
            f"copy_paste_mode cannot be {settings.copy_paste_mode!r}.", "Give flip or mixup."
        )
    if settings.rect and settings.stretch:
        raise PrepError("rect keeps each image's aspect, and stretch does not.", "Drop one.")
    off = ("mosaic", "mixup", "cutmix", *["copy_paste"] * (settings.copy_paste_mode == "mixup"))
    return yolov5_settings.reconciled(settings, given, warn, off_under_rect=off)


def most_partners(settings: UltralyticsSettings, stage: int) -> int:
    images = (9 if settings.mosaic9 else 4) if settings.mosaic else 1
    pictures = 1 + bool(settings.mixup) + bool(settings.cutmix)
    with_donors = 2 if settings.copy_paste and settings.copy_paste_mode == "mixup" else 1
    return 0 if stage > 0 else images * pictures * with_donors - 1


def compose(settings: UltralyticsSettings, context: SampleContext) -> tuple[Scene, Labels]:
    flips = context.chance("flipud", settings.flipud), context.chance("fliplr", settings.fliplr)
    scene, labels = _picture(settings, context, context.primary, flips)
    operations: list[Operation] = []
    if context.stage == 0 and context.chance("mixup", settings.mixup):
        other, others = _picture(settings, context, context.partner(), flips)
        operations.append(Blend(other, context.beta("mixup weight", 32)))
        labels = Labels.join([labels, others])
    if context.stage == 0 and context.chance("cutmix", settings.cutmix):
        inset, labels = yolov5.cutmix(
            settings, context, labels, lambda: _picture(settings, context, context.partner(), flips)
        )
        operations += inset
    operations += yolov5.pixel_operations(settings, context, flips)
    return scene.with_operations(operations), labels


def _picture(
    settings: UltralyticsSettings, context: SampleContext, image: int, flips: Flips
) -> tuple[Scene, Labels]:
    """Composes a mosaic or a single image, warped, with its pasted objects."""
    canvas, size = _laid_out(settings, context, image)
    fraction = settings.copy_paste if context.stage == 0 else 0
    if fraction and settings.copy_paste_mode == "flip":
        canvas = _with_mirror_images(context, canvas, fraction)
    scene, labels = yolov5.warp(settings, context, canvas, size, flips)
    is_pasted_on = settings.copy_paste_mode == "mixup" and labels.has_polygon().any()
    if is_pasted_on and context.chance("copy_paste", fraction):
        canvas, size = _laid_out(settings, context, context.partner())
        donor, offered = yolov5.warp(settings, context, canvas, size, flips)
        pasted = offered.take(_least_covering(context, offered, labels, fraction))
        scene = replace(scene, patches=scene.patches + _cut_outs(context, donor, pasted))
        labels = Labels.join([labels, pasted])
    return scene, labels


def _laid_out(
    settings: UltralyticsSettings, context: SampleContext, image: int
) -> tuple[Canvas, Size]:
    is_mosaic = context.stage == 0 and context.chance("mosaic", settings.mosaic)
    return canvases.lay_out(settings, context, image, is_mosaic, stretch=settings.stretch)


def _with_mirror_images(context: SampleContext, canvas: Canvas, fraction: float) -> Canvas:
    if not canvas.labels.polygons:
        return canvas
    originals = canvas.labels.clipped((0, 0, canvas.width, canvas.height))
    copies = originals.mapped(canvas.mirror, context.flip_idx)
    rows = _least_covering(context, copies, originals, fraction)
    return canvases.with_copies(canvas, originals, copies.take(rows), rows.tolist())


def _least_covering(
    context: SampleContext, offered: Labels, present: Labels, fraction: float
) -> NDArray[np.intp]:
    """Chooses the rows to paste: a fraction of those that hide little, least hiding first."""
    under = present.boxes[~present.ignore & (boxes.areas(present.boxes) > 0)]
    rows = np.flatnonzero(offered.has_polygon() & ~offered.ignore)
    near = np.maximum(offered.boxes[rows, None, :2], under[:, :2])
    far = np.minimum(offered.boxes[rows, None, 2:], under[:, 2:])
    covered = ((far - near).clip(0).prod(axis=2) / boxes.areas(under)).max(axis=1, initial=0)
    fitting = np.count_nonzero(covered < MOST_COVERED_BY_A_PASTE)
    chosen = rows[np.argsort(covered, kind="stable")[: round(fraction * fitting)]]
    context.draws.append(("objects pasted", len(chosen)))
    return chosen


def _cut_outs(context: SampleContext, donor: Scene, objects: Labels) -> tuple[Patch, ...]:
    """Cuts each object's pixels from the patch of `donor` that it lies in."""
    patches: tuple[Patch, ...] = ()
    for polygon in objects.polygons or ():
        middle = np.concatenate(polygon).mean(axis=0)
        owner = min(donor.patches, key=lambda patch: _distance_outside(context, patch, middle))
        patches += geometry.cut_out(owner.image, owner.matrix, polygon, np.eye(3))
    return patches


def _distance_outside(context: SampleContext, patch: Patch, point: Floats) -> float:
    """Measures how far a point lies outside a patch's source image. It is negative inside."""
    image = context.pool[patch.image]
    x, y = project(point[None], np.linalg.inv(patch.matrix))[0][0]
    return float(max(abs(x / image.width - 0.5), abs(y / image.height - 0.5)) - 0.5)


RECIPE = Recipe(
    settings=UltralyticsSettings,
    build_settings=build_settings,
    compose=compose,
    reflections=yolov5.RECIPE.reflections,
    most_partners=most_partners,
    adapt_to_source=yolov5_settings.adapt_to_source,
    batching=lambda settings: Batching(rect=settings.rect, stretch=settings.stretch),
    mixing=("mosaic", "mixup", "cutmix", "copy_paste"),
    deferrable=yolov5_settings.DEFERRABLE,
    presets=yolov5_settings.PRESETS,
)
