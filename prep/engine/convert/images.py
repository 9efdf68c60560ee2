"""Writes a conversion's image files: exact copies, unless another reader would see them wrongly."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from prep.catalog import ImageTable, SourceImage, is_tile
from prep.images import UnreadableImageError, jpeg
from prep.images.pillow import exif_orientation, load_rgb, open_image
from prep.samples.source_images import TileEncoding, cut_tiles, encode_pixels
from prep.sources.paths import folded, is_image, stem_of
from prep.tiling import parse_tile_path

# The formats that both OpenCV and Pillow read, by Pillow's names, with their suffixes.
_SUFFIXES = {
    "JPEG": (".jpg", ".jpeg"),
    "MPO": (".jpg", ".jpeg"),
    "PNG": (".png",),
    "WEBP": (".webp",),
    "BMP": (".bmp",),
    "TIFF": (".tif", ".tiff"),
    "AVIF": (".avif",),
    "JPEG2000": (".jp2",),
}
_JPEG, _PNG = TileEncoding(95, "444"), TileEncoding(None)
_UNSAFE = re.compile(r'^[.\s]|[\x00-\x1f<>:"/\\|?*\x85\u2028\u2029]')  # on some file system or list
_MAX_STEM_BYTES = 200


def file_stems(paths: Sequence[str]) -> list[str]:
    """Names a split's images for one flat folder, with their folders only where names collide.

    >>> file_stems(["a/1.jpg", "b/1.png", "b/2.jpg#xywh=0,64,9,9"])
    ['a_1', 'b_1', '2_0_64']
    """
    whole = [_without_suffix(path) for path in paths]
    uses = Counter(folded(posixpath.basename(path)) for path in whole)
    stems, taken = [], Counter[str]()
    for path in whole:
        name = posixpath.basename(path)
        wanted = _UNSAFE.sub("_", name if uses[folded(name)] == 1 else path)
        stem = wanted = wanted.encode()[-_MAX_STEM_BYTES:].decode(errors="ignore")
        while taken[folded(stem)]:  # a label file goes by the stem alone
            taken[folded(wanted)] += 1
            stem = f"{wanted}_{taken[folded(wanted)]}"
        taken[folded(stem)] += 1
        stems.append(stem)
    return stems


def write_images(
    table: ImageTable,
    stems: Sequence[str],
    read: Callable[[SourceImage], bytes],
    folder: Path,
    applies_exif: bool,
    rows: Sequence[int],
) -> tuple[list[SourceImage], list[str]]:
    """Writes some rows' images. Returns them as written, and why any were encoded again.

    `applies_exif` says whether the format's readers turn a JPEG by its EXIF tag.
    """
    images, written, reasons = [table[row] for row in rows], [], []
    files = _files(images, read, applies_exif)
    for row, image, (data, reason) in zip(rows, images, files, strict=True):
        header = open_image(data)
        suffixes, own = _SUFFIXES[str(header.format)], posixpath.splitext(image.path)[1]
        name = stems[row] + (own if own.lower() in suffixes else suffixes[0])
        (folder / name).write_bytes(data)
        if image.location.member[:1] == ("bytes",):  # a pack may hold it smaller
            image = _resized(image, header.size)
        written.append(replace(image, path=name))
        reasons += [reason] if reason else []
    return written, reasons


def _files(
    images: list[SourceImage], read: Callable[[SourceImage], bytes], applies_exif: bool
) -> Iterator[tuple[bytes, str | None]]:
    if is_tile(images[0].location.member):
        is_jpeg = re.search(r"\.jpe?g#", images[0].path, re.IGNORECASE)
        for _, data in cut_tiles(images, read, _JPEG if is_jpeg else _PNG):
            yield data, "a tile is cut from its frame"
        return
    for image in images:
        if reason := _reason_to_encode(image, data := read(image), applies_exif):
            data = encode_pixels(image.decode(data), _JPEG if data.startswith(jpeg.START) else _PNG)
        yield data, reason


def _reason_to_encode(image: SourceImage, data: bytes, applies_exif: bool) -> str | None:
    """Says why a trainer that reads these bytes would not get the picture that was labelled."""
    if image.pixel_range:
        return "its values are mapped to 8 bits"
    try:
        header = open_image(data)
    except UnreadableImageError:  # as are some TIFFs of more than 8 bits
        return "trainers cannot read its format"
    if header.format not in _SUFFIXES:
        return "trainers cannot read its format"
    if header.mode.startswith(("I", "F")) and not applies_exif:  # Pillow would clip it to white
        return "its values are mapped to 8 bits"
    if _is_turned_otherwise(image, header, applies_exif):
        return "its EXIF orientation would not match its labels"
    if data.startswith(jpeg.START) and data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda"):
        try:  # no end marker follows its last scan
            load_rgb(header)
        except UnreadableImageError:
            return "its JPEG ends early"
    return None


def _is_turned_otherwise(image: SourceImage, header: Image.Image, applies_exif: bool) -> bool:
    tag = exif_orientation(header)
    return tag != 1 and not (applies_exif and header.format == "JPEG" and image.orientation == tag)


def _resized(image: SourceImage, size: tuple[int, int]) -> SourceImage:
    matrix = np.diag([size[0] / image.width, size[1] / image.height, 1.0])
    return replace(image, width=size[0], height=size[1], labels=image.labels.mapped(matrix))


def _without_suffix(path: str) -> str:
    frame, window = parse_tile_path(path) or (path, ())
    return "_".join([stem_of(frame) if is_image(frame) else frame, *map(str, window[:2])])
