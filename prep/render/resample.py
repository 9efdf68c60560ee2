"""Geometric kernels: bilinear resampling, and the filling of outlines.

OpenCV's warp looks up four bytes for each pixel, and waits for memory as it goes. `stretch` works
on four rows at once, with one row in each byte of a word, and prefetches the source's rows.
"""

from typing import Any

import numpy as np
from numpy import uint16 as u16
from numpy import uint32 as u32
from numpy import uint64 as u64
from numpy.typing import NDArray

from prep.images import Pixels
from prep.render.compiler import compiled, inlined

_ROWS_AHEAD = 32
_CACHE_LINE = 64

# Along one axis, in the target's pixels: where the patch begins and ends, and where the
# whole source begins and its length, which is negative in a mirror.
Span = tuple[float, float, float, float]


@compiled
def stretch(source: Pixels, target: Pixels, across: Span, down: Span, shrink: int) -> int:
    """Paints a rectangle of `target`, a plane in which one sample spans `shrink` pixels.

    The result means nothing: returning it keeps the reads in advance from being optimised out.
    Indices are unsigned, since a check for negative ones would stop the loops from vectorising.
    """
    left, lefts, rights, weights = _taps(across, shrink, source.shape[1], target.shape[1])
    top, uppers, lowers, lower_weights = _taps(down, shrink, source.shape[0], target.shape[0])
    width, height, fetched = len(lefts), len(uppers), 0
    if not (width and height):
        return fetched
    first, end = u64(lefts.min()), u64(rights.max() + 1)
    right_weights = weights.repeat(4)
    columns = np.empty(source.shape[1], u32)
    words, others = np.empty(width, u32), np.empty(width, u32)
    word_bytes, other_bytes = words.view(np.uint8), others.view(np.uint8)
    for row in range(0, height, 4):
        if row % _ROWS_AHEAD == 0:
            coming = uppers[row : row + _ROWS_AHEAD]
            for y in range(coming.min(), coming.max() + 1):
                for x in range(first, end, u64(_CACHE_LINE)):
                    fetched += source[u64(y), x]
        for lane in range(4):
            y = min(row + lane, height - 1)
            upper, lower, weight = uppers[y], lowers[y], lower_weights[y]
            for x in range(first, end):
                mixed = _mix(source[upper, x], source[lower, x], weight)
                columns[x] = columns[x] >> 8 | mixed << 24
        for i in range(len(words)):
            words[i], others[i] = columns[lefts[i]], columns[rights[i]]
        for i in range(len(word_bytes)):
            word_bytes[i] = _mix(word_bytes[i], other_bytes[i], right_weights[i])
        for y in range(top + row, top + min(row + 4, height)):
            for i in range(len(words)):
                target[u64(y), u64(left) + u64(i)] = words[i]
                words[i] >>= 8
    return fetched


@inlined
def _taps(
    span: Span, shrink: int, size: int, target_size: int
) -> tuple[int, NDArray[u32], NDArray[u32], NDArray[u16]]:
    """Returns the first sample to paint, each sample's two taps, and the second tap's weight."""
    begin, end, origin, length = span
    first = int(np.ceil(min(max(begin / shrink - 0.5, 0.0), target_size)))
    count = max(int(np.ceil(min(max(end / shrink - 0.5, 0.0), target_size))) - first, 0)
    step = shrink * size / length
    start = (first + 0.5 - origin / shrink) * step - 0.5
    firsts, seconds, weights = np.empty(count, u32), np.empty(count, u32), np.empty(count, u16)
    for i in range(count):
        position = min(max(start + step * i, 0.0), size - 1.0)
        firsts[i], seconds[i] = int(position), min(int(position) + 1, size - 1)
        weights[i] = int((position - int(position)) * 256 + 0.5)
    return first, firsts, seconds, weights


@inlined
def _mix(first: Any, second: Any, weight: Any) -> Any:
    """Interpolates two bytes. `weight` is the second's, in 256ths."""
    return u16(u16(first * u16(256 - weight)) + u16(second * weight) + u16(128)) >> 8


@compiled
def fill_outline(mask: Pixels, outline: NDArray[np.float64]) -> None:
    """Sets a zeroed mask to 1 where pixel centres are inside the outline (even-odd rule)."""
    height, width = mask.shape
    for end in range(len(outline)):
        (x1, y1), (x2, y2) = outline[end - 1], outline[end]
        first = int(np.ceil(min(max(min(y1, y2), 0.0), height) - 0.5))
        last = int(np.ceil(min(max(max(y1, y2), 0.0), height) - 0.5))
        for row in range(first, last):
            crossing = x1 + (x2 - x1) * (row + 0.5 - y1) / (y2 - y1)
            if crossing - 0.5 <= width - 1:
                mask[row, int(np.ceil(max(crossing, 0.0) - 0.5))] ^= 1
    for row in range(height):
        for column in range(1, width):
            mask[row, column] ^= mask[row, column - 1]
