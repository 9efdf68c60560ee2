"""Bilinear resampling where nothing turns, which is every tile under the default settings.

OpenCV's warp looks up four bytes for each pixel, and waits for memory as it goes. This works on
four rows at once, with one row in each byte of a word, and asks for the source's rows in advance.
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

# Along one axis, in the target's pixels: where the tile's window begins and ends, and where the
# whole source begins and how far it reaches, which is negative in a mirror.
Span = tuple[float, float, float, float]


@compiled
def stretch(source: Pixels, target: Pixels, across: Span, down: Span, shrink: int) -> int:
    """Paints a window of `target`, a plane in which one sample spans `shrink` pixels.

    The result means nothing: returning it keeps the reads in advance from being optimised out.
    Indices are unsigned, since a check for negative ones would stop the loops from vectorising.
    """
    left, lefts, rights, shares = _taps(across, shrink, source.shape[1], target.shape[1])
    top, uppers, lowers, lower_shares = _taps(down, shrink, source.shape[0], target.shape[0])
    width, height, fetched = len(lefts), len(uppers), 0
    if not (width and height):
        return fetched
    first, end = u64(lefts.min()), u64(rights.max() + 1)
    right_shares = shares.repeat(4)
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
            upper, lower, share = uppers[y], lowers[y], lower_shares[y]
            for x in range(first, end):
                columns[x] = columns[x] >> 8 | _mix(source[upper, x], source[lower, x], share) << 24
        for i in range(len(words)):
            words[i], others[i] = columns[lefts[i]], columns[rights[i]]
        for i in range(len(word_bytes)):
            word_bytes[i] = _mix(word_bytes[i], other_bytes[i], right_shares[i])
        for y in range(top + row, top + min(row + 4, height)):
            for i in range(len(words)):
                target[u64(y), u64(left) + u64(i)] = words[i]
                words[i] >>= 8
    return fetched


@inlined
def _taps(
    span: Span, shrink: int, size: int, target_size: int
) -> tuple[int, NDArray[u32], NDArray[u32], NDArray[u16]]:
    """The window's first sample; then each one's two neighbours in the source, and the second's
    share in 256ths.
    """
    begin, end, origin, reach = span
    first = int(np.ceil(min(max(begin / shrink - 0.5, 0.0), target_size)))
    count = max(int(np.ceil(min(max(end / shrink - 0.5, 0.0), target_size))) - first, 0)
    step = shrink * size / reach
    start = (first + 0.5 - origin / shrink) * step - 0.5
    firsts, seconds, shares = np.empty(count, u32), np.empty(count, u32), np.empty(count, u16)
    for i in range(count):
        place = min(max(start + step * i, 0.0), size - 1.0)
        firsts[i], seconds[i] = int(place), min(int(place) + 1, size - 1)
        shares[i] = int((place - int(place)) * 256 + 0.5)
    return first, firsts, seconds, shares


@inlined
def _mix(first: Any, second: Any, share: Any) -> Any:
    return u16(u16(first * u16(256 - share)) + u16(second * share) + u16(128)) >> 8
