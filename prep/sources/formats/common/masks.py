"""Turns masks into polygons, so that they follow an image through any warp."""

import base64
import io
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from prep.images import MAX_PIXELS
from prep.sources.problems import LabelError

Outlines = tuple[list[float], ...]  # each part x, y, x, y, ...

_TOLERANCE = 0.9  # pixels that an outline may stray: just enough to straighten a staircase
_SMALLEST_SMOOTHED = 6  # pixels across; a narrower piece would lose much of its area


def mask_outlines(mask: NDArray[Any], left: float = 0, top: float = 0) -> Outlines:
    """Traces one polygon for each piece of a mask, whose corner is at `left`, `top`.

    Outlines follow the pixels' edges. A hole is joined to its piece by a cut of no width.
    """
    mask = np.ascontiguousarray(mask != 0).view(np.uint8)
    if not mask.any():
        return ()
    x, y, width, height = cv2.boundingRect(mask)
    # OpenCV traces the centres of pixels. At twice the size, those round to the pixels' edges.
    doubled = mask[y : y + height, x : x + width].repeat(2, axis=0).repeat(2, axis=1)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [_smoothed((contour + 1) // 2) for contour in contours]
    parents = hierarchy[0, :, 3].tolist()
    holes: dict[int, list[NDArray[Any]]] = {n: [] for n, above in enumerate(parents) if above < 0}
    for ring, parent in zip(rings, parents, strict=True):
        if parent >= 0:
            holes[parent].append(ring)
    corner = np.array([left + x, top + y], np.float64)
    return tuple((_with_holes(rings[n], holes[n]) + corner).ravel().tolist() for n in holes)


def run_outlines(
    runs: Any, size: Any, left: float = 0, top: float = 0, *, by_column: bool = False
) -> Outlines:
    """Traces a run-length mask of `size` (height, width), whose runs go off, on, off, ..."""
    try:
        height, width = map(int, size)
        lengths = np.array(runs, np.int64)
    except (TypeError, ValueError, OverflowError):
        raise LabelError("malformed-label", "a mask's runs or size are not numbers") from None
    if not (height > 0 and width > 0 and height * width <= MAX_PIXELS):
        raise LabelError("malformed-label", f"a mask's size is not 1 to {MAX_PIXELS:,} pixels")
    is_valid = lengths.ndim == 1 and ((lengths >= 0) & (lengths <= MAX_PIXELS)).all()
    if not is_valid or lengths.sum() != height * width:
        raise LabelError("malformed-label", f"a mask's runs do not fill its {width}×{height}")
    # Only the lines that the object touches are unpacked, however large the image is.
    stride = height if by_column else width
    lengths = np.append(lengths[: len(lengths) // 2 * 2], 0)
    skipped, lengths[0] = divmod(int(lengths[0]), stride)
    lengths[-1] = -lengths.sum() % stride
    lines = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(-1, stride)
    if by_column:
        return mask_outlines(lines.T, left + skipped, top)
    return mask_outlines(lines, left, top + skipped)


def png_mask(text: Any, *, by_opacity: bool = False) -> NDArray[Any]:
    """Decodes a base64 PNG to a boolean mask, by its brightness or by its opacity."""
    try:
        with Image.open(io.BytesIO(base64.b64decode(text)), formats=["PNG"]) as picture:
            if picture.width * picture.height <= MAX_PIXELS:
                if by_opacity:
                    return np.asarray(picture.convert("RGBA").getchannel("A")) > 0
                return np.asarray(picture.convert("L")) > 0
    except Exception:  # Pillow raises all kinds for a damaged file
        pass
    raise LabelError("malformed-label", "its mask is not a PNG in base64")


def coco_runs(text: str) -> list[int]:
    """Returns the runs in COCO's compressed string.

    A character holds five bits, lowest first, and a sixth that says more follow. Each number is
    signed, and from the fourth on is the difference from the run two before it.
    """
    runs: list[int] = []
    value = shift = 0
    for character in text:
        code = ord(character) - 48
        if not 0 <= code < 64 or shift > 35:
            raise LabelError("malformed-label", "a mask's counts are not COCO's compressed runs")
        value |= (code & 31) << shift
        shift += 5
        if code < 32:
            value -= (code >> 4) << shift
            runs.append(value + runs[-2] if len(runs) > 2 else value)
            value = shift = 0
    return runs


def _smoothed(contour: NDArray[Any]) -> NDArray[Any]:
    is_small = min(cv2.boundingRect(contour)[2:]) <= _SMALLEST_SMOOTHED
    ring = cv2.approxPolyDP(contour, 0.01 if is_small else _TOLERANCE, closed=True)
    return (ring if len(ring) >= 3 else contour).reshape(-1, 2)


def _with_holes(ring: NDArray[Any], holes: list[NDArray[Any]]) -> NDArray[Any]:
    """Splices holes into an outline, each by a cut of no width from the nearest vertex."""
    pieces, done = [], 0
    nearest = [int(np.abs(ring - hole[0]).sum(axis=1).argmin()) for hole in holes]
    for start, hole in sorted(zip(nearest, holes, strict=True), key=lambda pair: pair[0]):
        pieces += [ring[done : start + 1], hole, hole[:1]]
        done = start
    return np.concatenate([*pieces, ring[done:]])
