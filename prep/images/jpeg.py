"""Decodes JPEG files, and measures how much of the picture a file that ends early has lost."""

import re

import numpy as np
import simplejpeg

from prep.images.pillow import Pixels, UnreadableImageError, exif_orientation, load_rgb, open_image

START, _END = b"\xff\xd8", b"\xff\xd9"
MAX_LOST_FRACTION = 0.01
# In libjpeg's messages.
_ENDS_EARLY = ("premature end", "0xd9 instead of rst")
_LOST_PIXELS = (*_ENDS_EARLY, "bad huffman", "bad arithmetic", "instead of rst")
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_APP1 = re.compile(b"\xff\xe1")
_SCAN, _RESTART_INTERVAL, _IMAGE_END = 0xDA, 0xDD, 0xD9


class EndsEarlyError(UnreadableImageError):
    """A JPEG's data stops before its last blocks."""


def jpeg_size(data: bytes) -> tuple[int, int]:
    """Reads the width and height from the header."""
    try:
        height, width, *_ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        return open_image(data).size
    return width, height


def is_upright_at(data: bytes, size: tuple[int, int]) -> bool:
    """True for a JPEG of this width and height that no reader would turn by its EXIF tag."""
    if not data.startswith(START) or jpeg_size(data) != size:
        return False
    # The tag would stand in an APP1 segment, without which Pillow's slow header parser is spared.
    return not _APP1.search(data) or exif_orientation(open_image(data)) == 1


def is_plain(data: bytes) -> bool:
    """True for a flawless colour or grey JPEG, which strict decoders and a GPU's can read."""
    try:
        simplejpeg.decode_jpeg(data, min_width=1, min_height=1)
        return simplejpeg.decode_jpeg_header(data)[2] in ("YCbCr", "Gray")
    except (ValueError, KeyError):
        return False


def decode_whole(
    data: bytes, width: int, height: int, *, smooth_chroma: bool = True, grey: bool = False
) -> tuple[Pixels, bool]:
    """Returns the pixels at the given size or in full, and whether the end marker had to be added.

    `grey` skips the colour where it can, and still reads all of the data.
    """
    for ending in (b"", _END):
        try:
            pixels = simplejpeg.decode_jpeg(
                data + ending,
                "GRAY" if grey else "RGB",
                min_width=width,
                min_height=height,
                fastupsample=not smooth_chroma,
            )
        except (ValueError, KeyError) as error:
            message = str(error)
            if not _says(message, _LOST_PIXELS):
                # Stray bytes or rare sampling: Pillow reads these, and still refuses a cut file.
                return load_rgb(open_image(data + ending)), bool(ending)
        else:
            return pixels, bool(ending)
    kind = EndsEarlyError if _says(message, _ENDS_EARLY) else UnreadableImageError
    raise kind(f"is truncated or damaged ({message})")


def decode_partial(data: bytes, width: int = 0, height: int = 0) -> Pixels:
    """Returns the pixels of a file that ends early, grey where its blocks are missing."""
    try:
        pixels: Pixels = simplejpeg.decode_jpeg(
            data + _END, min_width=width, min_height=height, strict=False
        )
    except (ValueError, KeyError) as error:
        raise UnreadableImageError(f"is truncated or damaged ({error})") from error
    return pixels


def lost_fraction(data: bytes) -> float | None:
    """Measures the fraction of its picture that a truncated file has lost; None if unknown.

    The lost pixels are those that change when made-up data is put after the file's own.
    """
    body, has_every_scan, has_restarts = _structure(data)
    if not has_every_scan:
        return None
    pixels = decode_partial(body)
    filler = pixels.size // 16 + 4096  # bytes: enough for well over the fraction that is allowed
    try:
        simplejpeg.decode_jpeg(body + bytes(filler) + _END, min_width=1, min_height=1)
    except (ValueError, KeyError) as error:
        if not has_restarts and _says(str(error), _LOST_PIXELS):  # the loss is not only at the end
            return None
    noise = np.random.default_rng(0).integers(0, 255, filler, np.uint8).tobytes()
    lost = (decode_partial(body + noise) != pixels).any(axis=2)
    if has_restarts:  # the decoder skips from marker to marker, and never reaches the filler
        lost |= (pixels == 128).all(axis=2)
    return max(float(lost.mean()), 1 / lost.size)


def _structure(data: bytes) -> tuple[bytes, bool, bool]:
    """Returns the data up to the end marker, whether every scan began, and whether it restarts."""
    position, components, has_restarts = 2, 0, False
    finished: set[tuple[int, int]] = set()  # components' coefficients, down to their lowest bit
    while (match := _SEGMENT.search(data, position)) and (marker := match[0][1]) != _IMAGE_END:
        position = match.end() + max(int.from_bytes(data[match.end() : match.end() + 2]), 2)
        fields = data[match.end() + 2 : position]
        if marker in (0xC0, 0xC1, 0xC2) and len(fields) > 5:
            components = fields[5]
        elif marker == _RESTART_INTERVAL:
            has_restarts = any(fields)
        elif marker == _SCAN and len(fields) > 5 and not fields[-1] & 0x0F:
            coefficients = range(fields[-3], fields[-2] + 1)
            finished.update((id_, k) for id_ in fields[1:-3:2] for k in coefficients)
    body = data[: match.start()] if match else data
    return body.rstrip(b"\xff"), 0 < 64 * components <= len(finished), has_restarts


def _says(message: str, signs: tuple[str, ...]) -> bool:
    return any(sign in message.lower() for sign in signs)
