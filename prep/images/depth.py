"""Images of more than 8 bits a channel: reads their values, and maps a range of them to 8 bits."""

import io
import warnings
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import TiffImagePlugin

from prep.images.pillow import MAX_PIXELS, Pixels, UnreadableImageError, open_image, too_large

PixelRange = tuple[float, float]  # the values that become black and white

_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TIFF_WIDTH, _TIFF_HEIGHT, _TIFF_BITS, _TIFF_COLOURS = 256, 257, 258, 262
_NO_DATA = 1e30  # float rasters mark missing values with the largest number that there is
_OUTLIERS = 1e-4  # the share of values at each end that may be hot or dead pixels


class ValueSpan(NamedTuple):
    """The lowest and highest values in a deep image, outliers aside."""

    low: float
    high: float
    is_float: bool


def deep_values(data: bytes) -> NDArray[Any] | None:
    """A deep image's values, H×W or H×W×3 RGB. None for an image of 8 bits."""
    if _is_deep_colour(data):  # Pillow drops the lower bits of these, or refuses them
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


def value_span(values: NDArray[Any]) -> ValueSpan:
    is_float = values.dtype.kind == "f"
    flat = values[np.abs(values) < _NO_DATA] if is_float else values.flatten()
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
    """Whether the header is that of a deep image that Pillow may not read in full."""
    if data.startswith(b"\x89PNG"):
        return data[24:25] == b"\x10" and data[25:26] != b"\0" and bool(open_image(data))
    if not data.startswith(_TIFF):
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            tags = TiffImagePlugin.ImageFileDirectory_v2(data[: 16 if b"+" in data[:4] else 8])
            file = io.BytesIO(data)
            file.seek(tags.next)
            tags.load(file)
            bits, pixels = tags[_TIFF_BITS], int(tags[_TIFF_WIDTH]) * int(tags[_TIFF_HEIGHT])
            is_rgb = tags.get(_TIFF_COLOURS) == 2
            is_deep = bool(max(bits) > 32 or (is_rgb and max(bits) > 8))
    except Exception:  # Pillow will name the damage
        return False
    if pixels > MAX_PIXELS:
        raise too_large()
    return is_deep
