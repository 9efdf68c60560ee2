"""Geometric kernels: bilinear resampling of a plane, upright or turned.

OpenCV's warp looks up four bytes for each pixel, and waits for memory as it goes. These kernels
read the source in order first, and divide a row's work into short loops that vectorise. Indices
are unsigned, since a check for negative ones would stop that.
"""

from typing import Any

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32
from numpy import uint16 as u16
from numpy import uint32 as u32
from numpy import uint64 as u64
from numpy.typing import NDArray

from prep.images import Pixels
from prep.kernels import compiled, inlined
from prep.labels import Floats
from prep.render.intrinsics import VECTOR, prefetch_row, shuffle
from prep.render.picture import Planes

_ROWS_AHEAD = 6
_UNROLLED = 4
_LANES = 32  # rows are worked out in multiples of this, so that no loop has a scalar tail

# Along one axis, in the target's pixels: where the patch begins and ends, and where the
# whole source begins and its length, which is negative in a mirror.
Span = tuple[float, float, float, float]


@compiled
def stretch_planes(sources: Planes, targets: Planes, across: Span, down: Span) -> None:
    """Paints a rectangle of a picture's luma and chroma."""
    for number in range(3):
        stretch(sources[number], targets[number], across, down, 2 if number else 1)


@compiled
def stretch(source: Pixels, target: Pixels, across: Span, down: Span, shrink: int) -> None:
    """Paints a rectangle of `target`, a plane in which one sample spans `shrink` pixels.

    For each row it mixes two rows of the source, picks every sample's two taps from that line,
    and mixes those.
    """
    left, lefts, rights, weights = _taps(across, shrink, source.shape[1], target.shape[1])
    top, uppers, lowers, lower_weights = _taps(down, shrink, source.shape[0], target.shape[0])
    width, height = len(lefts), len(uppers)
    if not (width and height):
        return
    length = min(_in_lanes(i32(rights.max()) + 1 - i32(lefts.min())), source.shape[1])
    first = u64(min(i32(lefts.min()), source.shape[1] - length))
    end = first + u64(length)
    group, starts, picks = _grouped(lefts, rights)
    line = np.empty(source.shape[1] + VECTOR, np.uint8)
    taps = np.empty(width + _UNROLLED * VECTOR, u16)
    for row in range(height):
        coming = min(row + _ROWS_AHEAD, height - 1)
        prefetch_row(source, uppers[coming], first, end)
        prefetch_row(source, lowers[coming], first, end)
        upper, lower, weight = uppers[row], lowers[row], lower_weights[row]
        for x in range(first, end):
            line[x] = _mix(source[upper, x], source[lower, x], weight)
        for turn in range(len(starts) // _UNROLLED):
            for n in range(_UNROLLED * turn, _UNROLLED * (turn + 1)):
                shuffle(line, starts[u64(n)], picks, n * VECTOR, taps, n * group)
        for i in range(width):
            sample = _mix(taps[i] & 255, taps[i] >> 8, weights[i])
            target[u64(top + row), u64(left) + u64(i)] = sample


@inlined
def _in_lanes(count: Any) -> Any:
    return (count + _LANES - 1) // _LANES * _LANES


@inlined
def _grouped(lefts: NDArray[u32], rights: NDArray[u32]) -> tuple[int, NDArray[np.intp], Pixels]:
    """Divides samples into groups whose taps lie within one vector of the source.

    Returns the groups' length, where each one's vector starts, and its taps' places in that.
    """
    jump: Any = 1
    for i in range(1, len(lefts)):
        jump = max(jump, abs(i32(lefts[i]) - i32(lefts[i - 1])))
    group = min((VECTOR - 2) // jump + 1, VECTOR // 2)
    starts = np.zeros(-(-len(lefts) // (_UNROLLED * group)) * _UNROLLED, np.intp)
    picks = np.zeros((len(starts), VECTOR), np.uint8)
    for n in range(-(-len(lefts) // group)):
        first, count = n * group, min(group, len(lefts) - n * group)
        starts[n] = min(lefts[first], lefts[first + count - 1])
        for i in range(count):
            picks[n, 2 * i] = lefts[first + i] - starts[n]
            picks[n, 2 * i + 1] = rights[first + i] - starts[n]
    return group, starts, picks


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
        position = min(max(start + step * i32(i), 0.0), size - 1.0)
        whole = i32(position)
        firsts[i], seconds[i] = whole, min(i32(whole + 1), i32(size - 1))
        weights[i] = i32((position - whole) * 256 + 0.5)
    return first, firsts, seconds, weights


@inlined
def _mix(first: Any, second: Any, weight: Any) -> Any:
    """Interpolates two bytes. `weight` is the second's, in 256ths."""
    return u16(u16(first * u16(256 - weight)) + u16(second * weight) + u16(128)) >> 8


@compiled
def spans_inside(outline: Floats, width: int, height: int, shrink: int) -> NDArray[i32]:
    """Returns the runs of a plane's samples whose centres are in an outline, by the even-odd rule.

    Each is a row, its first column, and the column after its last.
    """
    outline = outline / shrink
    top = int(np.ceil(min(max(outline[:, 1].min(), 0.0), height) - 0.5))
    bottom = int(np.ceil(min(max(outline[:, 1].max(), 0.0), height) - 0.5))
    spans = np.empty(((bottom - top) * (min(len(outline), width + 1) // 2), 3), i32)
    crossings, count = np.empty(len(outline), i32), 0
    for row in range(top, bottom):
        y, found = row + 0.5, 0
        for end in range(len(outline)):
            x1, y1, x2, y2 = (
                outline[end - 1, 0],
                outline[end - 1, 1],
                outline[end, 0],
                outline[end, 1],
            )
            if (y1 <= y) != (y2 <= y):
                x = x1 + (x2 - x1) * (y - y1) / (y2 - y1)
                found = _toggle(crossings, found, int(np.ceil(min(max(x, 0.0), width) - 0.5)))
        for n in range(0, found, 2):
            spans[count, 0], spans[count, 1], spans[count, 2] = row, crossings[n], crossings[n + 1]
            count += 1
    return spans[:count]


@inlined
def _toggle(columns: NDArray[i32], count: int, column: int) -> int:
    """Adds a column to a sorted list, or removes it if it is there. Returns the new length."""
    at = 0
    while at < count and columns[at] < column:
        at += 1
    if at < count and columns[at] == column:
        for n in range(at + 1, count):
            columns[n - 1] = columns[n]
        return count - 1
    for n in range(count, at, -1):
        columns[n] = columns[n - 1]
    columns[at] = column
    return count + 1


@compiled
def warp(source: Pixels, target: Pixels, outline: Floats, to_source: Floats, shrink: int) -> None:
    """Paints the inside of an outline on `target`, in which one sample spans `shrink` pixels.

    The 3×3 `to_source` takes the target's pixels to the source, whose sides it counts as 1.
    """
    spans = spans_inside(outline, target.shape[1], target.shape[0], shrink)
    if not len(spans):
        return
    matrix = _between_indices(to_source, source, shrink)
    left, top, right, bottom = _footprint(source, spans, matrix)
    width = right - left + 2
    pairs = _row_pairs(source, left, top, right, bottom)
    size = target.shape[1] + _LANES
    offsets, across, down = np.empty(size, u32), np.empty(size, u16), np.empty(size, u32)
    squares, halves = np.empty(size, u32), np.empty(size, u16)
    square_pairs, half_bytes, down_twice = squares.view(u16), halves.view(np.uint8), down.view(u16)
    # Coordinates are in 256ths of a pixel, from the footprint's corner, plus a half to round them.
    (a, b, c), (d, e, f), (g, h, k) = matrix
    x_origin, y_origin = left - 0.5 / 256, top - 0.5 / 256
    unit = 256.0 if g or h else 256 / k
    a, b, c = unit * (a - x_origin * g), unit * (b - x_origin * h), unit * (c - x_origin * k)
    d, e, f = unit * (d - y_origin * g), unit * (e - y_origin * h), unit * (f - y_origin * k)
    xs, ys, ws = np.empty(size, f32), np.empty(size, f32), np.empty(size, f32)
    for i in range(size):
        xs[i], ys[i], ws[i] = a * i32(i), d * i32(i), g * i32(i)
    last_x, last_y = f32(256 * (right - left)), f32(256 * (bottom - top))
    for n in range(len(spans)):
        row, start, stop = spans[n, 0], spans[n, 1], spans[n, 2]
        count = _in_lanes(stop - start)
        x0, y0 = f32(a * start + b * row + c), f32(d * start + e * row + f)
        w0 = f32(g * start + h * row + k)
        if g or h:
            for i in range(count):
                scale = f32(1) / (w0 + ws[i])
                x, y = _fixed((x0 + xs[i]) * scale, last_x), _fixed((y0 + ys[i]) * scale, last_y)
                offsets[i], across[i], down[i] = _address(x, y, width)
        else:  # no division
            for i in range(count):
                x, y = _fixed(x0 + xs[i], last_x), _fixed(y0 + ys[i], last_y)
                offsets[i], across[i], down[i] = _address(x, y, width)
        for i in range(stop - start):
            offset = u64(offsets[i])
            squares[i] = u32(pairs[offset]) | u32(pairs[offset + u64(1)]) << 16
        for i in range(2 * count):
            half_bytes[i] = _mix(square_pairs[i] & 255, square_pairs[i] >> 8, down_twice[i])
        pixels = target[row, start:stop]
        for i in range(len(pixels)):
            pixels[i] = _mix(halves[i] & 255, halves[i] >> 8, across[i])


@inlined
def _between_indices(to_source: Floats, source: Pixels, shrink: int) -> Floats:
    """Returns the matrix that takes a target plane's indices to those of `source`."""
    matrix = np.empty((3, 3))
    for row in range(3):
        x, y = to_source[row, 0] * shrink, to_source[row, 1] * shrink
        matrix[row, 0], matrix[row, 1], matrix[row, 2] = x, y, to_source[row, 2] + (x + y) / 2
    for column in range(3):
        for row in range(2):
            scaled = matrix[row, column] * source.shape[1 - row]
            matrix[row, column] = scaled - matrix[2, column] / 2
    return matrix


@inlined
def _footprint(source: Pixels, spans: NDArray[i32], matrix: Floats) -> tuple[int, int, int, int]:
    """Returns the first and last column and row of `source` that the spans are painted from."""
    last_x, last_y = source.shape[1] - 1.0, source.shape[0] - 1.0
    left, top, right, bottom = last_x, last_y, 0.0, 0.0
    for n in range(len(spans)):
        for column in (spans[n, 1] + 0, spans[n, 2] - 1):
            row = spans[n, 0]
            w = matrix[2, 0] * column + matrix[2, 1] * row + matrix[2, 2]
            x = (matrix[0, 0] * column + matrix[0, 1] * row + matrix[0, 2]) / w
            y = (matrix[1, 0] * column + matrix[1, 1] * row + matrix[1, 2]) / w
            left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
    left, top = max(left, 0.0), max(top, 0.0)
    right, bottom = max(min(right + 1, last_x), left), max(min(bottom + 1, last_y), top)
    return int(left), int(top), int(right), int(bottom)


@inlined
def _row_pairs(source: Pixels, left: int, top: int, right: int, bottom: int) -> NDArray[u16]:
    """Copies a rectangle, each byte beside the one below it, so one read gets a 2×2 square.

    Each row has one spare column, whose weight is always 0.
    """
    pairs = np.empty((bottom - top + 1, right - left + 2), u16)
    for y in range(top, bottom + 1):
        prefetch_row(source, min(y + _ROWS_AHEAD, bottom), u64(left), u64(right + 1))
        upper, lower = source[y, left : right + 1], source[min(y + 1, bottom), left : right + 1]
        row = pairs[y - top]
        for x in range(len(upper)):
            row[x] = upper[x] | lower[x] << 8
    return pairs.reshape(-1)


@inlined
def _fixed(value: Any, last: Any) -> Any:
    """Cuts a coordinate to a whole number from 0 to `last`. NaN becomes 0."""
    value = value if value > f32(0) else f32(0)
    return u32(i32(value if value < last else last))


@inlined
def _address(x: Any, y: Any, width: int) -> tuple[Any, Any, Any]:
    """Returns the offset of a point's 2×2 square, its weight across, and its weight down twice."""
    return u32(u32(y >> 8) * u32(width)) + u32(x >> 8), x & 255, (y & 255) | (y & 255) << 16
