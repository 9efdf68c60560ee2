"""YOLOv5's flips and HSV, where `prep run --defer` left them to the loader.

The colour change is here twice: by OpenCV for the CPU, and as the same sums in torch for a GPU.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from prep.errors import PrepError
from prep.images import Pixels
from prep.recipes import RECIPES
from prep.recipes.settings import checked
from prep.recipes.yolov5_settings import DEFERRED_STEP_OF
from prep.samples.collate import Gains, Placement
from prep.samples.order import fractions
from prep.shards.manifest import Manifest

HUES = 180  # to the turn, in 8-bit HSV
_LEVELS = np.arange(256, dtype=np.float32)
_UNIT = 4096  # OpenCV divides by way of tables in this fixed point, and rounds accordingly


def deferred_strengths(manifest: Manifest, overrides: Mapping[str, Any]) -> dict[str, float]:
    """Returns the settings of the dataset's deferred steps, with the user's on top."""
    deferred = manifest.deferred or {}
    if unknown := sorted(deferred.keys() - DEFERRED_STEP_OF.keys()):
        raise PrepError(
            f"The dataset leaves {', '.join(unknown)} to the loader, and this one cannot apply it.",
            "Upgrade mosaic-prep.",
        )
    for key in overrides:
        if key not in DEFERRED_STEP_OF:
            raise PrepError(
                f"augment cannot set {key!r}: the loader applies only "
                f"{', '.join(DEFERRED_STEP_OF)}.",
                "Set any other key with `prep run --set`.",
            )
        if key not in deferred:
            raise PrepError(
                f"augment cannot set {key}: that step is already in the dataset's pixels.",
                f"Make it with `prep run --defer {DEFERRED_STEP_OF[key]}`, or leave {key} out.",
            )
    given = checked(RECIPES["yolov5"].settings, overrides, "augment")
    for key, value in given.items():
        if (
            value
            and DEFERRED_STEP_OF[key] == "flip"
            and manifest.kpt_shape
            and not manifest.flip_idx
        ):
            raise PrepError(
                f"augment cannot turn {key} on: the keypoints have no flip_idx.",
                "Make the dataset with --flip-idx, to say which points swap in a mirror.",
            )
    return {key: float(value) for key, value in (deferred | given).items()}


def with_draws(placement: Placement, strengths: Mapping[str, float], *seed: int) -> Placement:
    """Adds a sample's flips and gains. Each has its own draw, so a sweep varies only one."""
    across, down, *draws = fractions(5, *seed).tolist()
    limits, gains = [strengths.get(key, 0.0) for key in ("hsv_h", "hsv_s", "hsv_v")], None
    if any(limits):
        hue, saturation, value = ((2 * d - 1) * most for d, most in zip(draws, limits, strict=True))
        hue_gain, hue_shift = (1.0, hue * HUES) if strengths.get("hue_shift") else (1 + hue, 0.0)
        gains = hue_gain, hue_shift, 1 + saturation, 1 + value
    fliplr, flipud = across < strengths.get("fliplr", 0), down < strengths.get("flipud", 0)
    return placement._replace(fliplr=fliplr, flipud=flipud, gains=gains)


def recolour_array(pixels: Pixels, gains: Gains) -> None:
    """Applies HSV gains to H×W×3 RGB, in place."""
    hue_gain, hue_shift, saturation, value = gains
    table = np.empty((256, 1, 3), np.uint8)
    table[:, 0, 0] = np.floor(_LEVELS * hue_gain + hue_shift) % HUES
    table[:, 0, 1:] = np.minimum(_LEVELS[:, None] * np.array([saturation, value], np.float32), 255)
    cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV, dst=pixels)
    cv2.LUT(pixels, table, dst=pixels)
    cv2.cvtColor(pixels, cv2.COLOR_HSV2RGB, dst=pixels)


def recoloured_tensor(images: Tensor, gains: Sequence[Gains]) -> Tensor:
    """Applies each image's HSV gains to B×3×H×W uint8 RGB, and returns the result."""
    table = torch.tensor(gains, dtype=torch.float32).to(images.device, non_blocking=True)
    hue_gain, hue_shift, saturation_gain, value_gain = table.T[..., None, None]
    hue, saturation, value = _to_hsv(images)
    hue = hue.mul_(hue_gain).add_(hue_shift).floor_().remainder_(HUES)
    saturation = saturation.mul_(saturation_gain).clamp_(max=255).floor_()
    value = value.mul_(value_gain).clamp_(max=255).floor_()

    sixths, chroma = hue.mul_(6 / HUES), saturation.mul_(value).div_(255)
    result = torch.empty_like(images)
    for channel, (centre, slope, reach) in enumerate([(3, -1, 2), (2, 1, -1), (4, 1, -1)]):
        absence = (sixths - centre).abs_().mul_(slope).add_(reach).clamp_(0, 1)
        result[:, channel] = torch.addcmul(value, chroma, absence, value=-1).round_()
    return result


def _to_hsv(images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    red, green, blue = (plane.float() for plane in images.unbind(1))
    value = red.maximum(green).maximum(blue)
    span = value - red.minimum(green).minimum(blue)
    sixths = torch.where(value == green, blue - red + 2 * span, red - green + 4 * span)
    hue = _quotient(torch.where(value == red, green - blue, sixths), span, HUES // 6)
    return hue.remainder_(HUES), _quotient(span, value, 255), value


def _quotient(above: Tensor, below: Tensor, scale: int) -> Tensor:
    factor = (scale * _UNIT / below.clamp(min=1)).round_()
    return factor.mul_(above).div_(_UNIT).add_(0.5).floor_()
