"""Pixels as the renderer holds them: planes that each cover the whole picture.

For JPEG output they are Y, and Cb and Cr at half size, which is half the data of RGB and just
what the encoder wants. Lossless output has one plane of RGB. Painting treats both alike.
"""

import math
from typing import Any

import cv2
import numpy as np
import simplejpeg

from prep.images import Pixels

Planes = tuple[Pixels, ...]

NEUTRAL_CHROMA = 128


def is_planar(planes: Planes) -> bool:
    return len(planes) == 3


def shrinks(planar: bool) -> tuple[int, ...]:
    """Returns each plane's subsampling factor."""
    return (1, 2, 2) if planar else (1,)


def plane_shapes(width: int, height: int, planar: bool) -> tuple[tuple[int, ...], ...]:
    half = -(-height // 2), -(-width // 2)
    return ((height, width), half, half) if planar else ((height, width, 3),)


def grey(level: int, planar: bool) -> tuple[Any, ...]:
    return (level, NEUTRAL_CHROMA, NEUTRAL_CHROMA) if planar else (level,)


def filled(width: int, height: int, values: tuple[Any, ...], planar: bool) -> Planes:
    """Returns a picture of one colour. `width` and `height` must be even."""
    if not planar:
        return (np.full((height, width, 3), values[0], np.uint8),)
    sizes = ((height // shrink, width // shrink) for shrink in shrinks(planar))
    return tuple(np.full(size, value, np.uint8) for size, value in zip(sizes, values, strict=True))


def covered(
    plane: Pixels, bounds: tuple[float, ...], left: int, top: int, shrink: int
) -> tuple[slice, slice]:
    """Returns the rows and columns of a plane whose centres lie in `bounds`, a box of the scene."""
    x1, y1, x2, y2 = bounds
    height, width = plane.shape[:2]
    return (
        slice(_index(y1 - top, shrink, height), _index(y2 - top, shrink, height)),
        slice(_index(x1 - left, shrink, width), _index(x2 - left, shrink, width)),
    )


def _index(edge: float, shrink: int, size: int) -> int:
    return min(max(math.ceil(edge / shrink - 0.5), 0), size)


def from_rgb(rgb: Pixels, planar: bool) -> Planes:
    if not planar:
        return (np.ascontiguousarray(rgb),)
    height, width = rgb.shape[:2]
    # At an odd size, bilinear is close to an area average, and many times faster.
    half = cv2.resize(rgb, (-(-width // 2), -(-height // 2)), interpolation=cv2.INTER_LINEAR)
    _, red, blue = cv2.split(cv2.cvtColor(half, cv2.COLOR_RGB2YCrCb))
    planes: Any = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), blue, red
    return tuple(planes)


def to_rgb(planes: Planes) -> Pixels:
    if not is_planar(planes):
        return planes[0]
    luma, blue, red = planes
    height, width = luma.shape
    chroma = (cv2.resize(plane, None, fx=2, fy=2)[:height, :width] for plane in (red, blue))
    return np.asarray(cv2.cvtColor(cv2.merge([luma, *chroma]), cv2.COLOR_YCrCb2RGB), np.uint8)


def encode(planes: Planes, quality: int | None, rgb_chroma: str = "444") -> bytes:
    """Encodes a JPEG, or a PNG where `quality` is None.

    The encoder reads whole 2×2 blocks, so a luma plane of odd size must be a view of an even one.
    """
    if quality is None:
        _, png = cv2.imencode(".png", cv2.cvtColor(to_rgb(planes), cv2.COLOR_RGB2BGR))
        return png.tobytes()
    if is_planar(planes):
        return bytes(simplejpeg.encode_jpeg_yuv_planes(*planes, quality=quality))
    rgb = np.ascontiguousarray(planes[0])
    return bytes(simplejpeg.encode_jpeg(rgb, quality, colorsubsampling=rgb_chroma, fastdct=False))
