"""Images of more than 8 bits a channel: reads their values, and maps a range of them to 8 bits."""

import re
import warnings
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from prep.images import tiff
from prep.images.pillow import Pixels, UnreadableImageError, open_image, strips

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
        values = _png_values(data) if data.startswith(b"\x89PNG") else _ppm_values(data)
        if values is not None:
            return values
    image = open_image(data)
    if not image.mode.startswith(("I", "F")):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return np.asarray(image)
    except Exception as error:
        raise UnreadableImageError(f"is truncated or damaged ({error})") from error


def is_colour_tiff(data: bytes) -> bool:
    """Whether it is a deep TIFF of three bands or several planes, which Pillow may garble."""
    header = tiff.deep_header(data)
    return bool(header and (header.bands == 3 or (header.is_planar and header.bands > 1)))


def value_span(values: NDArray[Any], data: bytes) -> ValueSpan:
    """The span of the values that were read from a file, without those that mark missing pixels."""
    is_float, header = values.dtype.kind == "f", tiff.deep_header(data)
    kept = _outliers(values.size) + 1
    count, ends = 0, np.empty(0, values.dtype)
    for rows in strips(*values.shape[1::-1]):
        real = _real_values(values[rows], header.no_data if header else None)
        count, ends = count + real.size, np.concatenate([ends, real])
        if ends.size > 2 * kept:
            ends.partition((kept, ends.size - kept))
            ends = np.concatenate([ends[:kept], ends[-kept:]])
    if not count:
        return ValueSpan(0, 0, is_float)
    skipped = min(_outliers(count), (count - 1) // 2)
    ends.sort()
    return ValueSpan(float(ends[skipped]), float(ends[-1 - skipped]), is_float)


def to_rgb(values: NDArray[Any], pixel_range: PixelRange | None) -> Pixels:
    """Maps the range linearly to 0..255. Values outside it are clipped, and NaN is black.

    With no range, the upper 8 of 16 bits are kept.
    """
    low, high = pixel_range or (0, 65535)
    height, width = values.shape[:2]
    is_shifted = not pixel_range and (values.dtype.kind, values.itemsize) == ("u", 2)
    rgb = np.empty((height, width, 3), np.uint8)
    with np.errstate(all="ignore"):
        for rows in strips(width, height):
            if is_shifted:
                rgb[rows] = np.atleast_3d(values[rows] >> 8)
                continue
            levels = np.subtract(values[rows], low, dtype=np.result_type(values, np.float32))
            levels *= 255 / (high - low)
            rgb[rows] = np.atleast_3d(np.fmin(np.fmax(levels, 0), 255).round())
    return rgb


def _png_values(data: bytes) -> NDArray[Any] | None:
    """None if it is damaged. OpenCV reads these too, but holds the values twice."""
    import imagecodecs  # slow to import, and seldom needed

    try:
        values = np.asarray(imagecodecs.png_decode(data))
    except (imagecodecs.PngError, ValueError):
        return None
    return values[..., :3] if values.shape[2] >= 3 else values[..., 0]


def _ppm_values(data: bytes) -> NDArray[Any] | None:
    """None if it is damaged."""
    try:
        values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        return None
    return None if values is None else values[..., ::-1]


def _outliers(count: int) -> int:
    return max(int(count * _OUTLIERS), 6)


def _real_values(values: NDArray[Any], no_data: float | None) -> NDArray[Any]:
    is_real = values != _NO_DATA
    with np.errstate(all="ignore"):
        if values.dtype.kind == "f":
            is_real &= np.abs(values) < _LARGEST
        if no_data is not None:
            is_real &= values != no_data
    return np.asarray(values[is_real])


def _is_deep_colour(data: bytes) -> bool:
    """Whether the header is that of a PNG or PPM with several channels of 16 bits."""
    is_png = data.startswith(b"\x89PNG") and data[24:25] == b"\x10" and data[25:26] != b"\0"
    return bool((is_png or _DEEP_PPM.match(data)) and open_image(data))
