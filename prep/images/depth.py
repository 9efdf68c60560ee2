"""Reads images of more than 8 bits a channel, and maps a range of their values to 8 bits.

Pillow refuses many such TIFFs, and both it and OpenCV garble some without a word: those with one
plane for each colour, big-endian floats, and unsigned values of 32 bits.
"""

import contextlib
import io
import logging
import re
import warnings
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from prep.images.pillow import (
    MAX_PIXELS,
    Pixels,
    UnreadableImageError,
    open_image,
    strips,
    too_large,
)

PixelRange = tuple[float, float]  # the values that become black and white

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_GREY_OR_RGB = (0, 1, 2)  # TIFF's photometric interpretations
_MAX_BANDS = 4
_DEEP_PPM = re.compile(rb"P6\s+\d+\s+\d+\s+65535\s")
# Rasters mark missing pixels with one of these, or with the largest number that there is.
_NO_DATA, _LARGEST = -9999, 1e30
_OUTLIERS = 1e-4  # the fraction of values at each end that may be hot or dead pixels

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # the report names damaged files


class ValueSpan(NamedTuple):
    """The lowest and highest values in a high-bit-depth image, outliers aside."""

    low: float
    high: float
    is_float: bool


def deep_values(data: bytes) -> NDArray[Any] | None:
    """Decodes an image of over 8 bits to H×W or H×W×3 RGB values. Returns None for 8 bits."""
    if (page := _deep_tiff_page(data)) is not None:
        return _tiff_values(data, page)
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
    """True for a high-bit-depth TIFF of three bands or several planes, which Pillow may garble."""
    page = _deep_tiff_page(data)
    return page is not None and bool(page.samplesperpixel == 3 or page.shaped[0] > 1)


def value_span(values: NDArray[Any], data: bytes) -> ValueSpan:
    """Measures the lowest and highest values, leaving out outliers and missing pixels."""
    is_float, no_data = values.dtype.kind == "f", None
    if (page := _deep_tiff_page(data)) is not None:
        with contextlib.suppress(TypeError, ValueError):
            no_data = float(page.tags.valueof("GDAL_NODATA"))
    kept = _outliers(values.size) + 1
    count, ends = 0, np.empty(0, values.dtype)
    for rows in strips(*values.shape[1::-1]):
        real = _real_values(values[rows], no_data)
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


def _deep_tiff_page(data: bytes) -> Any:
    """Returns the first page's tags if the file is a grey or RGB TIFF of over 8 bits, or None."""
    if not data.startswith(_TIFF_STARTS):
        return None
    import tifffile  # slow to import, and seldom needed

    try:
        page = tifffile.TiffFile(io.BytesIO(data)).pages.first
        if np.max(page.bitspersample) <= 8 or page.photometric not in _GREY_OR_RGB:
            return None
        pixels = max(page.imagewidth * page.imagelength, page.tilewidth * page.tilelength)
    except Exception:  # Pillow will name the damage
        return None
    if pixels * page.imagedepth > MAX_PIXELS:
        raise too_large()
    if page.samplesperpixel > _MAX_BANDS:
        raise UnreadableImageError(f"has {page.samplesperpixel} bands, and prep reads grey or RGB")
    return page


def _tiff_values(data: bytes, page: Any) -> NDArray[Any]:
    """Decodes a page to H×W or H×W×3, turned upright as Pillow turns any other TIFF."""
    import imagecodecs

    try:
        if page.is_final:  # uncompressed, so a view spares a copy
            kind = page.dtype.newbyteorder(page.parent.byteorder)
            values = np.frombuffer(data, kind, page.size, page.dataoffsets[0])
        else:
            values = np.asarray(imagecodecs.tiff_decode(data, 0))
        planes, _, height, width, bands = page.shaped
        values = values.reshape(planes, height, width, bands)
        values = values[0] if planes == 1 else np.moveaxis(values[..., 0], 0, -1)
        orientation = int(page.tags.valueof("Orientation", 1))
    except Exception as error:
        raise UnreadableImageError(f"is truncated or damaged ({error})") from error
    if values.dtype.kind not in "uif":
        raise UnreadableImageError(f"holds values of the type {values.dtype}")
    values = values[..., :3] if page.samplesperpixel >= 3 else values[..., 0]
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    axes = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}.get(orientation, ())
    return np.flip(values, axes)


def _png_values(data: bytes) -> NDArray[Any] | None:
    """Decodes a 16-bit colour PNG, or returns None. OpenCV would hold the values twice."""
    import imagecodecs  # slow to import, and seldom needed

    try:
        values = np.asarray(imagecodecs.png_decode(data))
    except (imagecodecs.PngError, ValueError):
        return None
    return values[..., :3] if values.shape[2] >= 3 else values[..., 0]


def _ppm_values(data: bytes) -> NDArray[Any] | None:
    """Decodes a 16-bit PPM, or returns None if it is damaged."""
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
    """Returns whether the header is that of a PNG or PPM with several channels of 16 bits."""
    is_png = data.startswith(b"\x89PNG") and data[24:25] == b"\x10" and data[25:26] != b"\0"
    return bool((is_png or _DEEP_PPM.match(data)) and open_image(data))
