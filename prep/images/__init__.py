"""Decodes image files to RGB pixels. The scan and the renderer share this, so they agree."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from prep.images import depth, fingerprint, jpeg
from prep.images.depth import PixelRange, ValueSpan
from prep.images.pillow import (
    MAX_PIXELS,
    Pixels,
    UnreadableImageError,
    exif_orientation,
    load_rgb,
    open_image,
)

__all__ = [
    "MAX_PIXELS",
    "ImageInfo",
    "PixelRange",
    "Pixels",
    "ResizeMethod",
    "UnreadableImageError",
    "ValueSpan",
    "decode",
    "decode_windows",
    "probe",
    "resize",
]

# "bilinear" samples the whole image, as Ultralytics and `cv2.resize` do. The other two serve
# datasets made before 0.3.0. Both first decode a large JPEG at a half, a quarter or an eighth of
# its size; "reduced" then samples that bilinearly, and "area" averages it.
ResizeMethod = Literal["bilinear", "reduced", "area"]


@dataclass(frozen=True, slots=True)
class ImageInfo:
    """What the scan learns from an image file."""

    width: int  # as stored, before any orientation is applied
    height: int
    orientation: int  # EXIF, 1 to 8
    lacks_end_marker: bool = False  # a JPEG whose pixels are all there nonetheless
    lost_fraction: float = 0  # of the picture of a JPEG that ends early
    span: ValueSpan | None = None  # of an image deeper than 8 bits
    fingerprint: bytes = b""  # its `fingerprint.thumbnail`, upright

    def size(self, orientation: int) -> tuple[int, int]:
        """Returns the width and height once `orientation` is applied."""
        return (self.height, self.width) if orientation > 4 else (self.width, self.height)


def probe(data: bytes) -> ImageInfo:
    """Proves that a file decodes, and describes it; or raises `UnreadableImageError`."""
    if data.startswith(jpeg.START):
        return _probe_jpeg(data)
    values = depth.deep_values(data)
    if values is None:
        image = open_image(data)
        pixels = load_rgb(image)  # first: Pillow turns a TIFF as it loads it, and drops the tag
        orientation = exif_orientation(image)
        return ImageInfo(*image.size, orientation, fingerprint=_fingerprint(pixels, orientation))
    orientation = exif_orientation(open_image(data)) if data.startswith(b"\x89PNG") else 1
    span, (height, width) = depth.value_span(values, data), values.shape[:2]
    few = values[:: height // 512 + 1, :: width // 512 + 1]
    pixels = depth.to_rgb(few, (span.low, span.high if span.high > span.low else span.low + 1))
    return ImageInfo(
        width, height, orientation, span=span, fingerprint=_fingerprint(pixels, orientation)
    )


def _probe_jpeg(data: bytes) -> ImageInfo:
    image = open_image(data)
    (width, height), reduction = image.size, 8
    while reduction > 1 and min(width, height) < reduction * fingerprint.MIN_DECODED_SIDE:
        reduction //= 2
    reduced, lost = (-(-width // reduction), -(-height // reduction)), 0.0
    try:
        pixels, lacks_end_marker = jpeg.decode_whole(data, *reduced, grey=image.mode == "RGB")
    except jpeg.EndsEarlyError:
        if not (lost := jpeg.lost_fraction(data) or 0):
            raise
        if lost >= jpeg.MAX_LOST_FRACTION:
            raise UnreadableImageError(
                f"is truncated, and has lost {jpeg.MAX_LOST_FRACTION:.0%} of its picture or more"
            ) from None
        pixels, lacks_end_marker = jpeg.decode_partial(data, *reduced), False
    extent = (width / reduction, height / reduction) if pixels.shape[1::-1] == reduced else None
    orientation = exif_orientation(image)
    thumbnail = _fingerprint(pixels, orientation, extent)
    return ImageInfo(width, height, orientation, lacks_end_marker, lost, fingerprint=thumbnail)


def _fingerprint(
    pixels: Pixels, orientation: int, extent: tuple[float, float] | None = None
) -> bytes:
    return _turn(fingerprint.thumbnail(pixels, extent), orientation).tobytes()


def decode(
    data: bytes,
    *,
    orientation: int = 1,
    size: tuple[int, int] | None = None,
    method: ResizeMethod = "bilinear",
    pixel_range: PixelRange | None = None,
    smooth_chroma: bool = True,
) -> Pixels:
    """Decodes to H×W×3 RGB, turned by `orientation` and then resized to `size` (width, height).

    `pixel_range` maps an image deeper than 8 bits; without it, the upper 8 of 16 bits are kept.
    Without `smooth_chroma`, a JPEG's subsampled colour is repeated, and not interpolated.
    """
    if size and method == "bilinear":
        whole = decode(
            data, orientation=orientation, pixel_range=pixel_range, smooth_chroma=smooth_chroma
        )
        return resize(whole, size)
    if size and orientation > 4:
        size = size[1], size[0]
    reduction = 1
    if data.startswith(jpeg.START):
        width, height = jpeg.jpeg_size(data)
        while size and reduction < 8 and min(width / size[0], height / size[1]) >= 2 * reduction:
            reduction *= 2
        reduced = -(-width // reduction), -(-height // reduction)
        try:
            pixels, _ = jpeg.decode_whole(data, *reduced, smooth_chroma=smooth_chroma)
        except jpeg.EndsEarlyError:  # `probe` has judged whether enough is left
            pixels = jpeg.decode_partial(data, *reduced)
        if pixels.shape[:2] == (height, width):
            reduction = 1
    else:
        pixels = _decode_other(data, pixel_range)
        height, width = pixels.shape[:2]
    if size and size != pixels.shape[1::-1]:
        # A reduced size is rounded up, so the factors come from the true one.
        fx, fy = size[0] * reduction / width, size[1] * reduction / height
        flag = cv2.INTER_AREA if method == "area" and fx < 1 else cv2.INTER_LINEAR
        resized = cv2.resize(pixels, None, fx=fx, fy=fy, interpolation=flag)
        if resized.shape == pixels.shape:  # OpenCV has only copied it, whatever the factors
            matrix = np.array([[fx, 0, (fx - 1) / 2], [0, fy, (fy - 1) / 2]])
            resized = cv2.warpAffine(pixels, matrix, size, borderMode=cv2.BORDER_REPLICATE)
        pixels = np.asarray(resized[: size[1], : size[0]], np.uint8)
    return _turn(pixels, orientation)


def resize(pixels: Pixels, size: tuple[int, int], method: ResizeMethod = "bilinear") -> Pixels:
    """Resizes an image, or one plane of it, to `size` (width, height)."""
    if size == pixels.shape[1::-1]:
        return pixels
    flag = cv2.INTER_AREA if method == "area" and size[0] < pixels.shape[1] else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(pixels, size, interpolation=flag), np.uint8)


def decode_windows(
    data: bytes,
    windows: Iterable[tuple[int, int, int, int]],
    *,
    orientation: int = 1,
    pixel_range: PixelRange | None = None,
) -> Iterator[Pixels]:
    """Decodes an image once, and yields its crops x1, y1, x2, y2.

    A high-bit-depth image is brought to 8 bits part by part, which spares a whole copy of it.
    """
    parts = (np.s_[y1:y2, x1:x2] for x1, y1, x2, y2 in windows)
    is_deep = pixel_range or depth.is_colour_tiff(data)
    if is_deep and orientation == 1 and (values := depth.deep_values(data)) is not None:
        return (depth.to_rgb(values[part], pixel_range) for part in parts)
    rgb = decode(data, orientation=orientation, pixel_range=pixel_range)
    return (rgb[part] for part in parts)


def _decode_other(data: bytes, pixel_range: PixelRange | None) -> Pixels:
    if not (pixel_range or depth.is_colour_tiff(data)):
        with contextlib.suppress(UnreadableImageError):  # Pillow refuses some such TIFFs
            return load_rgb(open_image(data))
    values = depth.deep_values(data)
    return load_rgb(open_image(data)) if values is None else depth.to_rgb(values, pixel_range)


def _turn(pixels: Pixels, orientation: int) -> Pixels:
    if orientation > 4:
        pixels = np.asarray(cv2.transpose(pixels), np.uint8)
    flip_code = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    return pixels if flip_code is None else np.asarray(cv2.flip(pixels, flip_code), np.uint8)
