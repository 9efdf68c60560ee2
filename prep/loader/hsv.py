"""YOLOv5's colour change, twice: by OpenCV for the CPU, and the same sums in torch for a GPU."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from prep.images import Pixels
from prep.loader.deferred import HUES
from prep.samples.collate import Gains

_LEVELS = np.arange(256, dtype=np.float32)
_UNIT = 4096  # OpenCV divides by way of tables in this fixed point, and rounds accordingly


def recolour_array(pixels: Pixels, gains: Gains) -> None:
    """Changes H×W×3 RGB in place."""
    hue_gain, hue_shift, saturation, value = gains
    table = np.empty((256, 1, 3), np.uint8)
    table[:, 0, 0] = np.floor(_LEVELS * hue_gain + hue_shift) % HUES
    table[:, 0, 1:] = np.minimum(_LEVELS[:, None] * np.array([saturation, value], np.float32), 255)
    cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV, dst=pixels)
    cv2.LUT(pixels, table, dst=pixels)
    cv2.cvtColor(pixels, cv2.COLOR_HSV2RGB, dst=pixels)


def recoloured_tensor(images: Tensor, gains: Sequence[Gains]) -> Tensor:
    """B×3×H×W uint8 RGB, with gains for each image."""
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
