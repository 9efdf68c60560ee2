"""Opens and decodes any image file with Pillow, turning its many errors into one."""

import functools
import io
import re
import warnings

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from prep.errors import PrepError

Pixels = NDArray[np.uint8]

MAX_PIXELS = 175_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "AVIF", "GIF", "JPEG2000", "HEIF")
_HEIF_START = re.compile(rb"....ftyp(hei[cmsx]|hev[cmsx]|m[is]f1)", re.DOTALL)
_EXIF_ORIENTATION = 0x0112
_STRIP_PIXELS = 1_000_000


class UnreadableImageError(PrepError):
    """A file is not a usable image. The cause completes the sentence "The file ..."."""


def too_large() -> UnreadableImageError:
    return UnreadableImageError(f"has more than the limit of {MAX_PIXELS:,} pixels")


@functools.cache
def can_read_heif() -> bool:
    """Registers Pillow's HEIF plugin, and returns whether it is installed."""
    try:
        import pi_heif
    except ImportError:
        return False
    pi_heif.register_heif_opener()
    return True


def open_image(data: bytes) -> Image.Image:
    """Reads a file's header, and refuses one that is too large before any pixel is decoded."""
    if not data:
        raise UnreadableImageError("is empty")
    if data.startswith(b"version https://git-lfs"):
        raise UnreadableImageError("is a Git LFS pointer; fetch it with `git lfs pull`")
    Image.init()
    lacks_decoder = _HEIF_START.match(data) and not can_read_heif()
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(data), formats=[f for f in _FORMATS if f in Image.OPEN])
    except Image.DecompressionBombError as error:
        raise too_large() from error
    except UnidentifiedImageError as error:
        if lacks_decoder:
            cause = "is a HEIF image, which needs the `heif` extra: `pip install pi-heif`"
        else:
            cause = "is not a JPEG, PNG, WebP, BMP, TIFF, AVIF, HEIF or JPEG 2000 image"
        raise UnreadableImageError(cause) from error
    except Exception as error:  # Pillow's readers raise all kinds on a damaged header
        raise UnreadableImageError(f"has a damaged header ({error})") from error
    if image.width * image.height > MAX_PIXELS:
        raise too_large()
    return image


def load_rgb(image: Image.Image) -> Pixels:
    """Decodes to 8-bit RGB. Of 16 bits, the upper 8 are kept."""
    try:
        with warnings.catch_warnings(action="ignore"):
            image.load()  # which may turn a TIFF, and so change its size
            width, height = image.size
            rgb = np.empty((height, width, 3), np.uint8)
            for rows in strips(width, height):
                rgb[rows] = _rgb(image.crop((0, rows.start, width, rows.stop)))
            return rgb
    except Exception as error:
        raise UnreadableImageError(f"is truncated or damaged ({error})") from error


def strips(width: int, height: int) -> list[slice]:
    """Divides an image's rows into strips, since converting it whole would copy it many times."""
    step = max(_STRIP_PIXELS // max(width, 1), 1)
    return [slice(top, min(top + step, height)) for top in range(0, height, step)]


def _rgb(image: Image.Image) -> Pixels:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white
        return np.asarray(np.asarray(image).clip(0, 65535) >> 8, np.uint8)[..., None]
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def exif_orientation(image: Image.Image) -> int:
    if image.format == "JPEG" and "exif" not in image.info and "xmp" not in image.info:
        return 1  # the usual case, which Pillow is slow to rule out
    try:
        with warnings.catch_warnings(action="ignore"):
            value = image.getexif().get(_EXIF_ORIENTATION)
    except Exception:  # damaged metadata does not spoil the pixels
        return 1
    return int(value) if value and value in range(1, 9) else 1
