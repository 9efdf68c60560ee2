"""The loops over pixels that OpenCV lacks.

They are free of branches and use only float32, so that the compiler can vectorise them.
"""

from typing import Any

import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from prep.images import Pixels
from prep.render.compiler import compiled, inlined

# Hue gain, hue shift in turns, saturation gain, value gain, and 1 to work in bytes or 0 not to.
Gains = tuple[f32, f32, f32, f32, f32]


@inlined
def _clamp(value: Any, top: Any) -> Any:
    value = value if value > f32(0) else f32(0)
    return value if value < top else top


@inlined
def _byte(value: Any) -> Any:
    return np.int32(_clamp(value, f32(255)) + f32(0.5))


@inlined
def _to_hsv(red: Any, green: Any, blue: Any) -> tuple[Any, Any, Any]:
    """Hue, saturation and value, on OpenCV's scales: up to 180, 255 and 255."""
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
def recolour_rgb(pixels: Pixels, gains: Gains) -> None:
    """Applies HSV gains in place to a flat array of RGB bytes."""
    for i in range(len(pixels) // 3):
        h, s, v = _to_hsv(f32(pixels[3 * i]), f32(pixels[3 * i + 1]), f32(pixels[3 * i + 2]))
        h, s, v = _adjusted(h, s, v, gains)
        red, green, blue = _to_rgb(h, s, v)
        pixels[3 * i], pixels[3 * i + 1], pixels[3 * i + 2] = _byte(red), _byte(green), _byte(blue)


@compiled
def recolour_planes(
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
