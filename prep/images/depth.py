"""Images of more than 8 bits a channel: reads their values, and maps a range of them to 8 bits."""

import re
import warnings
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from prep.images import tiff
from prep.images.pillow import Pixels, UnreadableImageError, open_image

PixelRange = tuple[float, float]  # the values that become black and white

_DEEP_PPM = re.compile(rb"P6\s+\d+\s+\d+\s+65535\s")
# Rasters mark missing pixels with one of these, or with the largest number that there is.
_NO_DATA, _LARGEST = -9999, 1e30
_OUTLIERS = 1e-4  # the share of values at each end that may be hot or dead pixels


class ValueSpan(NamedTuple):
    """The lowest and highest values in a deep image, outliers aside."""

    low: float
    high: float
    is_float: bool


def deep_values(data: bytes) -> NDArray[Any] | None:
    """A deep image's values, H×W or H×W×3 RGB. None for an image of 8 bits."""
    if header := tiff.deep_header(data):
        return tiff.deep_values(data, header)
    if _is_deep_colour(data):  # Pillow drops the lower bits of these
        try:
            values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        except cv2.error:
            values = None
        if values is not None and values.dtype != np.uint8:
            return values[..., 2::-1] if values.ndim == 3 else values
    image = open_image(data)
    if not image.mode.startswith(("I", "F")):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return np.asarray(image)
    except Exception as error:
        raise UnreadableImageError(f"is truncated or damaged ({error})") from error


def value_span(values: NDArray[Any], data: bytes) -> ValueSpan:
    """The span of the values that were read from a file, without those that mark missing pixels."""
    is_float, header = values.dtype.kind == "f", tiff.deep_header(data)
    is_real = values != _NO_DATA
    with np.errstate(all="ignore"):
        if is_float:
            is_real &= np.abs(values) < _LARGEST
        if header and header.no_data is not None:
            is_real &= values != header.no_data
    flat = values[is_real]
    if not flat.size:
        return ValueSpan(0, 0, is_float)
    skipped = min(max(int(flat.size * _OUTLIERS), 6), (flat.size - 1) // 2)
    flat.partition((skipped, flat.size - 1 - skipped))
    return ValueSpan(float(flat[skipped]), float(flat[-1 - skipped]), is_float)


def to_rgb(values: NDArray[Any], pixel_range: PixelRange) -> Pixels:
    """Maps the range linearly to 0..255. Values outside it are clipped, and NaN is black."""
    low, high = pixel_range
    with np.errstate(all="ignore"):
        levels = np.subtract(values, low, dtype=np.result_type(values, np.float32))
        levels *= 255 / (high - low)
        pixels: Pixels = np.fmin(np.fmax(levels, 0), 255).round().astype(np.uint8, order="C")
    return pixels if pixels.ndim == 3 else np.repeat(pixels[..., None], 3, axis=2)


def _is_deep_colour(data: bytes) -> bool:
    """Whether the header is that of a PNG or PPM with several channels of 16 bits."""
    is_png = data.startswith(b"\x89PNG") and data[24:25] == b"\x10" and data[25:26] != b"\0"
    return bool((is_png or _DEEP_PPM.match(data)) and open_image(data))
