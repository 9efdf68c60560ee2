"""Colour kernels: HSV gains, and conversions between RGB and planes.

They are free of branches and keep to narrow types, so that the compiler can vectorise them.
"""

from typing import Any

import numpy as np
from numpy import float32 as f32
from numpy import int16 as i16
from numpy import int32 as i32
from numpy import uint16 as u16
from numpy.typing import NDArray

from prep.images import Pixels
from prep.render import picture
from prep.render.compiler import compiled, inlined
from prep.render.picture import Planes
from prep.scene import Colour

# Hue gain, hue shift in turns, saturation gain, value gain, and 1 to work in bytes or 0 not to.
Gains = tuple[f32, f32, f32, f32, f32]


def recolour(planes: Planes, colour: Colour) -> None:
    """Changes a picture's hue, saturation and value in place."""
    values = colour.hue_gain, colour.hue_shift, colour.saturation, colour.value, colour.in_bytes
    gains: Any = tuple(np.array(values, np.float32))
    if picture.is_planar(planes):
        _recolour_planes(planes[0].view("<u2"), planes[1], planes[2], gains)
    else:
        _recolour_rgb(planes[0].reshape(-1), gains)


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
def _recolour_planes(
    luma_pairs: NDArray[np.uint16], blues: Pixels, reds: Pixels, gains: Gains
) -> None:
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


def write_rgb(planes: Planes, target: Pixels) -> None:
    """Writes what `picture.to_rgb` gives, to within rounding, into H×W×3 `target`.

    `target` may be a view of channels-first memory.
    """
    if not picture.is_planar(planes):
        target[...] = planes[0]
        return
    lumas, by_channel = np.ascontiguousarray(planes[0]), target.transpose(2, 0, 1)
    if by_channel.flags.c_contiguous:
        _convert(lumas, planes[1], planes[2], by_channel)
    elif target.flags.c_contiguous:
        _convert(lumas, planes[1], planes[2], target.reshape(1, len(target), -1))
    else:  # part of a padded image, in either layout
        whole = np.empty_like(target)
        write_rgb(planes, whole)
        target[...] = whole


@compiled
def _convert(lumas: Pixels, blues: Pixels, reds: Pixels, target: Pixels) -> None:
    """Writes RGB to `target`, which is 3×H×W, or 1×H×3W for interleaved channels."""
    height, width = lumas.shape
    count = blues.shape[1]
    padded = np.empty(count + 2, i16)
    cbs, crs = np.empty(2 * count, i16), np.empty(2 * count, i16)
    rs, gs, bs = np.empty(width, np.uint8), np.empty(width, np.uint8), np.empty(width, np.uint8)
    for y in range(height):
        near, far = y // 2, min(max(y // 2 + y % 2 * 2 - 1, 0), len(blues) - 1)
        _upsample_chroma(blues[near], blues[far], padded, cbs)
        _upsample_chroma(reds[near], reds[far], padded, crs)
        row = lumas[y]
        # A loop for each channel: with terms in common, the compiler would add in 64 bits.
        for x in range(width):
            rs[x] = _to_byte(row[x], crs[x] + _times(crs[x], 0.402))
        for x in range(width):
            gs[x] = _to_byte(row[x], _times(crs[x], 0.285864) - crs[x] - _times(cbs[x], 0.344136))
        for x in range(width):
            bs[x] = _to_byte(row[x], 2 * cbs[x] - _times(cbs[x], 0.228))
        if len(target) == 1:
            out = target[0, y]
            for x in range(width):
                out[3 * x], out[3 * x + 1], out[3 * x + 2] = rs[x], gs[x], bs[x]
        else:
            for x in range(width):
                target[0, y, x], target[1, y, x], target[2, y, x] = rs[x], gs[x], bs[x]


@inlined
def _upsample_chroma(near: Pixels, far: Pixels, padded: Any, doubled: Any) -> None:
    """Doubles a row of chroma bilinearly. The result is in sixteenths of a level from neutral."""
    for i in range(len(near)):
        padded[i + 1] = 3 * near[i] + far[i] - 512
    padded[0], padded[-1] = padded[1], padded[-2]
    for i in range(len(near)):
        doubled[2 * i] = 3 * padded[i + 1] + padded[i]
        doubled[2 * i + 1] = 3 * padded[i + 1] + padded[i + 2]


@inlined
def _times(value: Any, factor: float) -> Any:
    """Multiplies in 16 bits by a factor under a half."""
    return i16(i32(i32(value) * i32(factor * 65536)) >> 16)


@inlined
def _to_byte(luma: Any, sixteenths: Any) -> Any:
    """Adds a chroma term to luma, as a byte. Clamping before the shift keeps it in 16 bits."""
    return min(max(i16(i16(luma) * 16 + 8 + sixteenths), i16(0)), i16(255 * 16)) >> 4
