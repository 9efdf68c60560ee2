"""Turns a painted picture into RGB in one pass, straight into a batch."""

from typing import Any

import numpy as np
from numpy import int16 as i16
from numpy import int32 as i32

from prep.images import Pixels
from prep.render import picture
from prep.render.compiler import compiled, inlined
from prep.render.picture import Planes


def write_rgb(planes: Planes, target: Pixels) -> None:
    """Writes what `picture.to_rgb` gives, to within rounding, into H×W×3 `target`."""
    if not picture.is_planar(planes):
        target[...] = planes[0]
    elif target.flags.c_contiguous and planes[0].flags.c_contiguous:
        _convert(planes[0], planes[1], planes[2], target.reshape(len(target), -1))
    else:
        whole = np.empty(target.shape, np.uint8)
        write_rgb((np.ascontiguousarray(planes[0]), *planes[1:]), whole)
        target[...] = whole


@compiled
def _convert(lumas: Pixels, blues: Pixels, reds: Pixels, target: Pixels) -> None:
    height, width = lumas.shape
    count = blues.shape[1]
    padded = np.empty(count + 2, i16)
    cbs, crs = np.empty(2 * count, i16), np.empty(2 * count, i16)
    rs, gs, bs = np.empty(width, np.uint8), np.empty(width, np.uint8), np.empty(width, np.uint8)
    for y in range(height):
        near, far = y // 2, min(max(y // 2 + y % 2 * 2 - 1, 0), len(blues) - 1)
        _doubled(blues[near], blues[far], padded, cbs)
        _doubled(reds[near], reds[far], padded, crs)
        row, out = lumas[y], target[y]
        # A loop for each channel: with terms in common, the compiler would add in 64 bits.
        for x in range(width):
            rs[x] = _byte(row[x], crs[x] + _times(crs[x], 0.402))
        for x in range(width):
            gs[x] = _byte(row[x], _times(crs[x], 0.285864) - crs[x] - _times(cbs[x], 0.344136))
        for x in range(width):
            bs[x] = _byte(row[x], 2 * cbs[x] - _times(cbs[x], 0.228))
        for x in range(width):
            out[3 * x], out[3 * x + 1], out[3 * x + 2] = rs[x], gs[x], bs[x]


@inlined
def _doubled(near: Pixels, far: Pixels, padded: Any, doubled: Any) -> None:
    """A row of chroma at full size, bilinear, in sixteenths of a level from neutral."""
    for i in range(len(near)):
        padded[i + 1] = 3 * near[i] + far[i] - 512
    padded[0], padded[-1] = padded[1], padded[-2]
    for i in range(len(near)):
        doubled[2 * i] = 3 * padded[i + 1] + padded[i]
        doubled[2 * i + 1] = 3 * padded[i + 1] + padded[i + 2]


@inlined
def _times(value: Any, factor: float) -> Any:
    """A product in 16 bits, for a factor under a half."""
    return i16(i32(i32(value) * i32(factor * 65536)) >> 16)


@inlined
def _byte(luma: Any, sixteenths: Any) -> Any:
    """Their sum. Clamping before the shift keeps it in 16 bits."""
    return min(max(i16(i16(luma) * 16 + 8 + sixteenths), i16(0)), i16(255 * 16)) >> 4
