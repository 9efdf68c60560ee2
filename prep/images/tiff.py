"""Reads the values of TIFF files of more than 8 bits.

Pillow refuses many of these, and both it and OpenCV garble some without a word: those with one
plane for each colour, big-endian floats, and unsigned values of 32 bits.
"""

import io
import warnings
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import TiffImagePlugin

from prep.images.pillow import MAX_PIXELS, UnreadableImageError, too_large

_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WIDTH, _HEIGHT, _BITS, _COLOURS, _ORIENTATION, _BANDS, _PLANES = 256, 257, 258, 262, 274, 277, 284
_DEPTH, _TILE_WIDTH, _TILE_HEIGHT, _GDAL_NO_DATA = 32997, 322, 323, 42113
_COMPRESSION, _BIT_ORDER, _STRIP_STARTS, _STRIP_BYTES, _NUMBER_KIND = 259, 266, 273, 279, 339
_PLAIN_TYPES: dict[tuple[int, ...], str] = {(1, 16): "u2", (2, 16): "i2", (3, 32): "f4"}
_GREY_OR_RGB = (0, 1, 2)
_MOST_BANDS = 4


class DeepTiff(NamedTuple):
    """The header of a deep TIFF's first page."""

    width: int
    height: int
    bands: int
    is_planar: bool
    orientation: int
    no_data: float | None  # the value that marks missing pixels
    plain: NDArray[Any] | None  # the file's own bytes as values, if they need no decoding


def deep_header(data: bytes) -> DeepTiff | None:
    """The header, if the file is a grey or RGB TIFF of more than 8 bits."""
    if not data.startswith(_STARTS):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            tags = TiffImagePlugin.ImageFileDirectory_v2(data[: 16 if b"+" in data[:4] else 8])
            file = io.BytesIO(data)
            file.seek(tags.next)
            tags.load(file)
            if max(tags[_BITS]) <= 8 or tags.get(_COLOURS, 1) not in _GREY_OR_RGB:
                return None
            header = DeepTiff(
                width=int(tags[_WIDTH]),
                height=int(tags[_HEIGHT]),
                bands=int(tags.get(_BANDS, 1)),
                is_planar=tags.get(_PLANES) == 2,
                orientation=int(tags.get(_ORIENTATION, 1)),
                no_data=float(tags[_GDAL_NO_DATA]) if _GDAL_NO_DATA in tags else None,
                plain=_plain_values(data, tags),
            )
            tile = int(tags.get(_TILE_WIDTH, 0)) * int(tags.get(_TILE_HEIGHT, 0))
            pixels = max(header.width * header.height, tile) * int(tags.get(_DEPTH, 1))
    except Exception:  # Pillow will name the damage
        return None
    if pixels > MAX_PIXELS:
        raise too_large()
    if header.bands > _MOST_BANDS:
        raise UnreadableImageError(f"has {header.bands} bands, and prep reads grey or RGB")
    return header


def deep_values(data: bytes, header: DeepTiff) -> NDArray[Any]:
    """The first page, H×W or H×W×3, turned upright as Pillow turns any other TIFF."""
    import imagecodecs  # slow to import, and seldom needed

    try:
        values = header.plain
        if values is None or values.size != header.width * header.height * header.bands:
            values = np.asarray(imagecodecs.tiff_decode(data, 0))
        if header.is_planar and header.bands > 1:
            values = np.moveaxis(values.reshape(header.bands, header.height, header.width), 0, -1)
        values = values.reshape(header.height, header.width, header.bands)
    except Exception as error:
        raise UnreadableImageError(f"is truncated or damaged ({error})") from error
    if values.dtype.kind not in "uif":
        raise UnreadableImageError(f"holds values of the type {values.dtype}")
    values = values[..., :3] if header.bands >= 3 else values[..., 0]
    if header.orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    axes = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}.get(header.orientation, ())
    return np.flip(values, axes)


def _plain_values(data: bytes, tags: TiffImagePlugin.ImageFileDirectory_v2) -> NDArray[Any] | None:
    """A view of uncompressed strips that follow one another. A copy would double the memory."""
    starts, lengths = tags.get(_STRIP_STARTS, ()), tags.get(_STRIP_BYTES, ())
    kind = _PLAIN_TYPES.get((*set(tags.get(_NUMBER_KIND, (1,))), *set(tags[_BITS])))
    if not (kind and starts and tags.get(_COMPRESSION, 1) == tags.get(_BIT_ORDER, 1) == 1):
        return None
    *expected, end = accumulate(lengths, initial=starts[0])
    dtype = np.dtype(("<" if data.startswith(b"II") else ">") + kind)
    if expected != list(starts) or end > len(data):
        return None
    return np.frombuffer(data, dtype, (end - starts[0]) // dtype.itemsize, starts[0])
