"""Colour kernels: HSV gains, and conversions between RGB and planes.

They are free of branches and keep to narrow types, so that the compiler can vectorise them.
Numba's operators widen integers to 64 bits, so where that would stick, NumPy's functions are used.
"""

from typing import Any

import numpy as np
from numpy import float32 as f32
from numpy import int16 as i16
from numpy import int32 as i32
from numpy import uint16 as u16
from numpy import uint64 as u64
from numpy.typing import NDArray

from prep.images import Pixels
from prep.kernels import compiled, inlined
from prep.render import picture
from prep.render.intrinsics import prefetch_row
from prep.render.picture import Planes
from prep.scene import Colour

# Hue gain, hue shift in turns, saturation gain, value gain, and 1 to work in bytes or 0 not to.
Gains = tuple[f32, f32, f32, f32, f32]
Pairs = NDArray[u16]  # two neighbouring bytes in each
Shorts = NDArray[i16]

# Full saturation, on the scale that gives a channel's slope: 64ths of a level for a step of hue.
_SATURATED = 65536 / 128 * 64 / 30 + 1


def recolour(planes: Planes, colour: Colour) -> None:
    """Changes a picture's hue, saturation and value in place."""
    gains = _gains(colour)
    if picture.is_planar(planes):
        _recolour_planes(planes[0].view("<u2"), planes[1], planes[2], gains)
    else:
        _recolour_rgb(planes[0].reshape(-1), gains)


def _gains(colour: Colour) -> Any:
    values = colour.hue_gain, colour.hue_shift, colour.saturation, colour.value, colour.in_bytes
    return tuple(np.array(values, np.float32))


@inlined
def _clamp(value: Any, top: Any) -> Any:
    value = value if value > f32(0) else f32(0)
    return value if value < top else top


@inlined
def _byte(value: Any) -> Any:
    return np.int32(_clamp(value, f32(255)) + f32(0.5))


@inlined
def _to_hsv(red: Any, green: Any, blue: Any) -> tuple[Any, Any, Any]:
    """Returns hue, saturation and value on OpenCV's scales: up to 180, 255 and 255."""
    high, low = (red, green) if red > green else (green, red)
    high, low = high if high > blue else blue, low if low < blue else blue
    span = high - low
    lead = green - blue if high == red else blue - red if high == green else red - green
    sector = f32(0) if high == red else f32(60) if high == green else f32(120)
    return sector + f32(30) * lead / (span + f32(1e-6)), span * f32(255) / (high + f32(1e-6)), high


@inlined
def _adjusted(hue: Any, saturation: Any, value: Any, gains: Gains) -> tuple[Any, Any, Any]:
    hue_gain, hue_shift, saturation_gain, value_gain, in_bytes = gains
    if not in_bytes:
        return hue + hue_shift * f32(180), saturation * saturation_gain, value * value_gain
    hue = np.rint(hue)
    return (
        np.floor((hue + f32(180) if hue < f32(0) else hue) * hue_gain + hue_shift * f32(180)),
        np.floor(_clamp(np.rint(saturation) * saturation_gain, f32(255))),
        np.floor(_clamp(np.rint(value) * value_gain, f32(255))),
    )


@inlined
def _to_rgb(hue: Any, saturation: Any, value: Any) -> tuple[Any, Any, Any]:
    sixths = hue * f32(1 / 30) - f32(6) * np.floor(hue * f32(1 / 180))
    chroma = value * saturation * f32(1 / 255)
    return (
        _clamp(value - chroma * _clamp(f32(2) - abs(sixths - f32(3)), f32(1)), f32(255)),
        _clamp(value - chroma * _clamp(abs(sixths - f32(2)) - f32(1), f32(1)), f32(255)),
        _clamp(value - chroma * _clamp(abs(sixths - f32(4)) - f32(1), f32(1)), f32(255)),
    )


@compiled
def _recolour_rgb(pixels: Pixels, gains: Gains) -> None:
    """Applies HSV gains in place to a flat array of RGB bytes."""
    for i in range(len(pixels) // 3):
        h, s, v = _to_hsv(f32(pixels[3 * i]), f32(pixels[3 * i + 1]), f32(pixels[3 * i + 2]))
        h, s, v = _adjusted(h, s, v, gains)
        red, green, blue = _to_rgb(h, s, v)
        pixels[3 * i], pixels[3 * i + 1], pixels[3 * i + 2] = _byte(red), _byte(green), _byte(blue)


@compiled
def _recolour_planes(luma_pairs: Pairs, blues: Pixels, reds: Pixels, gains: Gains) -> None:
    """Applies HSV gains in place to YCbCr planes.

    Each 2×2 block's mean colour is converted once, and its four lumas are carried along: a luma
    step within a block moves all three channels alike, so it is a step in HSV value.
    A row takes several short passes, which the processor overlaps better than one long one.
    """
    gain, ceiling = gains[3], f32(255) if gains[4] else f32(1e9)
    count = blues.shape[1]
    hues, saturations, values = np.empty(count, f32), np.empty(count, f32), np.empty(count, f32)
    lifts, bases = np.empty(count, f32), np.empty(count, f32)
    for row in range(blues.shape[0]):
        upper, lower, cbs, crs = luma_pairs[2 * row], luma_pairs[2 * row + 1], blues[row], reds[row]
        for i in range(count):
            (a, b), (c, d) = _pair(upper[i]), _pair(lower[i])
            luma, cb, cr = (
                (a + b + c + d) * f32(0.25),
                f32(cbs[i]) - f32(128),
                f32(crs[i]) - f32(128),
            )
            hues[i], saturations[i], values[i] = _to_hsv(
                _clamp(luma + f32(1.402) * cr, f32(255)),
                _clamp(luma - f32(0.344136) * cb - f32(0.714136) * cr, f32(255)),
                _clamp(luma + f32(1.772) * cb, f32(255)),
            )
            lifts[i] = (values[i] - luma) * gain
        for i in range(count):
            bases[i] = -_clamp(values[i] * gain, ceiling)
            hues[i], saturations[i], values[i] = _adjusted(
                hues[i], saturations[i], values[i], gains
            )
        for i in range(count):
            red, green, blue = _to_rgb(hues[i], saturations[i], values[i])
            luma = f32(0.299) * red + f32(0.587) * green + f32(0.114) * blue
            cbs[i] = _byte((blue - luma) * f32(1 / 1.772) + f32(128))
            crs[i] = _byte((red - luma) * f32(1 / 1.402) + f32(128))
            bases[i] += luma
        for line in range(2 * row, 2 * row + 2):
            pairs = luma_pairs[line]
            for i in range(count):
                a, b = _pair(pairs[i])
                a, b = a * gain + lifts[i], b * gain + lifts[i]
                a, b = a if a < ceiling else ceiling, b if b < ceiling else ceiling
                pairs[i] = _byte(a + bases[i]) | _byte(b + bases[i]) << 8


@inlined
def _pair(two_bytes: Any) -> tuple[Any, Any]:
    return f32(np.int32(two_bytes & 255)), f32(np.int32(two_bytes >> 8))


def to_planes(rgb: Pixels) -> Planes:
    """Returns the planes that `picture.from_rgb` gives, to within rounding, in one pass."""
    height, width = rgb.shape[:2]
    if height % 2 or width % 2:  # its chroma samples are not whole 2×2 blocks
        return picture.from_rgb(rgb, planar=True)
    planes = [np.empty(shape, np.uint8) for shape in picture.plane_shapes(width, height, True)]
    _subsample(np.require(rgb, requirements=["C", "W"]).reshape(height, -1), *planes)
    return tuple(planes)


@compiled
def _subsample(rgb: Pixels, lumas: Pixels, blues: Pixels, reds: Pixels) -> None:
    """Fills the planes from H×3W bytes, two rows at a time."""
    width, count = lumas.shape[1], blues.shape[1]
    channels, sums = np.empty((2, 3, width), np.uint8), np.empty((3, count), i16)
    pairs = channels.view(u16)
    for y in range(len(blues)):
        for line in range(2):
            row, out = rgb[2 * y + line], lumas[2 * y + line]
            rs, gs, bs = channels[line, 0], channels[line, 1], channels[line, 2]
            for x in range(width):
                rs[x], gs[x], bs[x] = row[3 * x], row[3 * x + 1], row[3 * x + 2]
            for x in range(width):
                out[x] = u16(u16(77 * rs[x]) + u16(150 * gs[x]) + u16(29 * bs[x]) + 128) >> 8
        for channel in range(3):
            upper, lower, total = pairs[0, channel], pairs[1, channel], sums[channel]
            for i in range(count):
                total[i] = (upper[i] & 255) + (upper[i] >> 8) + (lower[i] & 255) + (lower[i] >> 8)
        red, green, blue, cbs, crs = sums[0], sums[1], sums[2], blues[y], reds[y]
        for i in range(count):
            cbs[i] = _chroma(blue[i] - red[i], 0.168736, blue[i] - green[i])
        for i in range(count):
            crs[i] = _chroma(red[i] - green[i], 0.418688, red[i] - blue[i])


@inlined
def _chroma(first: Any, weight: float, second: Any) -> Any:
    """Returns Cb or Cr from two differences of a block's sums, whose weights add up to a half."""
    in_64ths = _times(i16(16 * first), weight) + _times(i16(16 * second), 0.5 - weight)
    return min(i16(in_64ths + i16(128 * 64 + 33)) >> 6, 255)


def can_write(colour: Colour) -> bool:
    """True if `write_rgb` can apply this change to YCbCr planes, for which it has 16 bits."""
    return colour.in_bytes and 0 <= colour.value < 2 and 0 <= colour.hue_gain < 2


def write_rgb(planes: Planes, target: Pixels, colour: Colour | None = None) -> None:
    """Writes what `recolour` and `picture.to_rgb` give, to within rounding, into H×W×3 `target`.

    `target` may be a view of channels-first memory. `colour` must be one that `can_write` accepts.
    """
    (height, width), by_channel = target.shape[:2], target.transpose(2, 0, 1)
    is_contiguous = by_channel.flags.c_contiguous or target.flags.c_contiguous
    if not picture.is_planar(planes):
        target[...] = planes[0]
    elif height % 2 or width % 2 or not is_contiguous:  # as is part of a padded image
        rows, columns = 2 * len(planes[1]), 2 * planes[1].shape[1]
        lumas = np.pad(planes[0], ((0, rows - height), (0, columns - width)), "edge")
        whole = np.empty_like(target, shape=(rows, columns, 3))
        write_rgb((lumas, *planes[1:]), whole, colour)
        target[...] = whole[:height, :width]
    else:
        lines = by_channel if by_channel.flags.c_contiguous else target.reshape(1, height, -1)
        gains = _gains(colour or Colour(saturation=1, value=1, in_bytes=False))
        _convert(planes[0].view("<u2"), planes[1], planes[2], gains, lines.view("<u2"))


@compiled
def _convert(luma_pairs: Pairs, blues: Pixels, reds: Pixels, gains: Gains, target: Pairs) -> None:
    """Writes RGB to `target`, which is 3×H×W, or 1×H×3W for interleaved channels, in pairs.

    Gains in bytes are applied on the way, as `_recolour_planes` does. A channel is the pixel's
    luma, in sixteenths, plus an offset that is interpolated between 2×2 blocks.
    """
    count, quarter_gain = blues.shape[1], i16(gains[3] * (65536 / 4))
    # For the two rows of blocks in use: the offsets, and what takes a luma to the new one.
    offsets, lifts = np.empty((2, 3, count), i16), np.zeros((2, 2, count), i16)
    evens, odds, padded = np.empty(count, i16), np.empty(count, i16), np.empty(count + 2, i16)
    hsv, line = np.empty((3, count), i16), np.empty((3, count), u16)
    line_bytes, interleaved = line.view(np.uint8), target.view(np.uint8)
    for y in range(len(luma_pairs)):
        near, far = y // 2, min(max(y // 2 + y % 2 * 2 - 1, 0), len(blues) - 1)
        own, other = u64(near % 2), u64(far % 2)
        if y == 0 or far > near:
            _offsets_of(blues[far], reds[far], offsets[other])
            if gains[4]:
                upper, lower = luma_pairs[2 * far], luma_pairs[2 * far + 1]
                _recolour_blocks(upper, lower, gains, hsv, offsets[other], lifts[other])
        for i in range(count):
            pair, lift, base = luma_pairs[y, i], lifts[own, 0, i], lifts[own, 1, i]
            evens[i] = max(i16(_gained(64 * (pair & 255) + lift, quarter_gain) + base), i16(0))
            odds[i] = max(i16(_gained(64 * (pair >> 8) + lift, quarter_gain) + base), i16(0))
        for channel in range(3):
            if channel < len(target):  # a batch is far larger than the processor's caches
                prefetch_row(target[channel], y + 2, u64(0), u64(target.strides[1]))
            for i in range(count):
                padded[i + 1] = 3 * offsets[own, channel, i] + offsets[other, channel, i]
            padded[0], padded[-1] = padded[1], padded[-2]
            if len(target) == 3:
                for i in range(count):
                    target[channel, y, i] = _two_pixels(evens, odds, padded, i)
            else:
                for i in range(count):
                    line[channel, i] = _two_pixels(evens, odds, padded, i)
        if len(target) == 1:
            for x in range(2 * count):
                for channel in range(3):
                    interleaved[0, y, 3 * x + channel] = line_bytes[channel, x]


@inlined
def _offsets_of(blues: Pixels, reds: Pixels, offsets: Shorts) -> None:
    """Finds by how many levels red, green and blue lie above luma, in a row of blocks."""
    for i in range(len(blues)):
        cb, cr = i16(64 * (blues[i] - 128)), i16(64 * (reds[i] - 128))
        offsets[0, i] = _whole(cr + _times(cr, 0.402))
        offsets[1, i] = _whole(i16(_times(cr, 0.285864) - cr) - _times(cb, 0.344136))
        offsets[2, i] = _whole(2 * cb - _times(cb, 0.228))


@inlined
def _recolour_blocks(
    upper: Pairs, lower: Pairs, gains: Gains, hsv: Shorts, offsets: Shorts, lifts: Shorts
) -> None:
    """Applies HSV gains to a row of blocks: changes their `offsets`, and fills `lifts`.

    The first lift takes a luma to its HSV value, in 64ths, and the second takes the gained value
    to the new luma, in sixteenths. Only the middle loop, which divides, needs floats.
    """
    hue_gain, hue_shift = gains[0], f32(180) * (gains[1] - np.floor(gains[1]))
    saturation_gain, quarter_gain = gains[2] * f32(_SATURATED), i16(gains[3] * (65536 / 4))
    for i in range(len(upper)):
        total = (upper[i] & 255) + (upper[i] >> 8) + (lower[i] & 255) + (lower[i] >> 8)
        luma = np.right_shift(i16(total + 2), i16(2))
        red = _within(np.add(luma, offsets[0, i]), 255)
        green = _within(np.add(luma, offsets[1, i]), 255)
        blue = _within(np.add(luma, offsets[2, i]), 255)
        high = max(red, green, blue)
        span = i16(high - min(red, green, blue))
        others = i16(2 * span + blue - red) if high == green else i16(4 * span + red - green)
        hsv[0, i], hsv[1, i], hsv[2, i] = i16(green - blue) if high == red else others, span, high
        lifts[0, i] = 64 * np.subtract(high, luma)
    for i in range(len(upper)):
        lead, chroma, top = f32(hsv[0, i]), f32(hsv[1, i]), f32(hsv[2, i])
        hue = np.rint(f32(30) * lead / (chroma + f32(1e-6)))
        hsv[0, i] = i32((hue + f32(180) if hue < f32(0) else hue) * hue_gain + hue_shift)
        hsv[1, i] = i32(_clamp(saturation_gain * chroma / (top + f32(1e-6)), f32(_SATURATED)))
    for i in range(len(upper)):  # how far each channel lies below the value, in 64ths
        hue, gained = _wrapped(_wrapped(hsv[0, i])), _gained(64 * hsv[2, i], quarter_gain)
        value = np.bitwise_and(gained, i16(~15))  # a whole level, as in a byte
        slope = _high_half(8 * value, hsv[1, i])
        red = i16(slope * _within(60 - _distance(hue, 90), 30))
        green = i16(slope * _within(_distance(hue, 60) - 30, 30))
        blue = i16(slope * _within(_distance(hue, 120) - 30, 30))
        luma = i16(green + _times(i16(red - green), 0.299) + _times(i16(blue - green), 0.114))
        offsets[0, i] = _whole(np.subtract(luma, red))
        offsets[1, i] = _whole(np.subtract(luma, green))
        offsets[2, i] = _whole(np.subtract(luma, blue))
        lifts[1, i] = value - np.right_shift(luma, i16(2)) - gained


@inlined
def _two_pixels(evens: Shorts, odds: Shorts, padded: Shorts, i: int) -> Any:
    """Returns one channel of a block's two pixels in a row, as a pair of bytes."""
    middle = 3 * padded[i + 1] + 8
    even = _within(evens[i] + middle + padded[i], 16 * 255)
    odd = _within(odds[i] + middle + padded[i + 2], 16 * 255)
    return u16(even >> 4) | u16(odd >> 4 << 8)


@inlined
def _gained(in_64ths: Any, quarter_gain: Any) -> Any:
    """Applies the value's gain, and returns sixteenths of a level."""
    return min(_high_half(in_64ths, quarter_gain), i16(16 * 255))


@inlined
def _wrapped(hue: Any) -> Any:
    """Takes a turn off a hue that has one. Unsigned, any other would become larger."""
    return min(u16(hue), u16(hue - 180))


@inlined
def _within(value: Any, top: int) -> Any:
    return min(max(i16(value), i16(0)), i16(top))


@inlined
def _distance(first: Any, second: int) -> Any:
    return max(i16(first - second), i16(second - first))


@inlined
def _whole(in_64ths: Any) -> Any:
    return np.right_shift(i16(in_64ths + 32), i16(6))


@inlined
def _times(value: Any, factor: float) -> Any:
    """Multiplies in 16 bits by a factor under a half."""
    return _high_half(value, i32(factor * 65536))


@inlined
def _high_half(first: Any, second: Any) -> Any:
    return i16(i32(i32(i16(first)) * i32(second)) >> 16)
