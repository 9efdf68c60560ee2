"""Reduces a picture to its fingerprint: a blurred grey thumbnail, for finding near-duplicates."""

import functools

import cv2
import numpy as np
from numpy.typing import NDArray

from prep.images.pillow import Pixels

SIDE = 16
MIN_DECODED_SIDE = 2 * SIDE  # pixels that a reduced JPEG must keep, or its thumbnail would alias
_BLUR = 0.65  # a Gaussian's sigma, in cells: enough that a small shift changes each cell linearly
_MAX_SAMPLES = 256  # along a side


def thumbnail(pixels: Pixels, extent: tuple[float, float] | None = None) -> Pixels:
    """Returns SIDE×SIDE grey levels from H×W×1 or H×W×3 pixels.

    `extent` is the picture's width and height where its last pixels are only partly inside it,
    as in a JPEG that was decoded at a reduced size.
    """
    if max(pixels.shape[:2]) > _MAX_SAMPLES:
        size, extent = (_MAX_SAMPLES, _MAX_SAMPLES), None
        pixels = np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_NEAREST_EXACT))
    height, width = pixels.shape[:2]
    is_grey = pixels.size == height * width
    grey = pixels.reshape(height, width) if is_grey else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    across, down = extent or (width, height)
    levels = _weights(height, down) @ grey.astype(np.float64) @ _weights(width, across).T
    return np.asarray(levels + 0.5, np.uint8)


@functools.lru_cache(maxsize=1024)
def _weights(length: int, extent: float) -> NDArray[np.float64]:
    """Returns the SIDE×length Gaussian weights by which a row's pixels add to each cell."""
    offsets = (np.arange(length) + 0.5) * (SIDE / extent) - (np.arange(SIDE) + 0.5)[:, None]
    weights = np.exp(-0.5 * (offsets / _BLUR) ** 2)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
