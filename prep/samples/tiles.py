"""Cuts tiles' pixels out of their frames."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import simplejpeg

from prep.catalog import SourceImage, frame_of
from prep.images import Pixels, decode_windows
from prep.locations import ImageLocation
from prep.render import picture


class TileEncoding(NamedTuple):
    quality: int | None  # of JPEG; None for PNG
    chroma: str = "420"


# For tiles that will be encoded once more, as part of a sample: this first loss is the far smaller.
INTERMEDIATE = TileEncoding(95)


def cut_tiles(
    tiles: Sequence[SourceImage], read: Callable[[SourceImage], bytes], encoding: TileEncoding
) -> Iterator[tuple[int, bytes]]:
    """Each tile's place in `tiles`, and its encoded pixels. One frame is held at a time."""
    by_frame: dict[ImageLocation, list[int]] = defaultdict(list)
    for place, tile in enumerate(tiles):
        by_frame[frame_of(tile)[0].location].append(place)
    for places in by_frame.values():
        encoded = _of_one_frame([tiles[place] for place in places], read, encoding)
        yield from zip(places, encoded, strict=True)


def _of_one_frame(
    tiles: Sequence[SourceImage], read: Callable[[SourceImage], bytes], encoding: TileEncoding
) -> Iterator[bytes]:
    frame, windows = frame_of(tiles[0])[0], [frame_of(tile)[1] for tile in tiles]
    for rgb in decode_windows(
        read(frame), windows, orientation=frame.orientation, pixel_range=frame.pixel_range
    ):
        yield encode_pixels(rgb, encoding)


def encode_pixels(rgb: Pixels, encoding: TileEncoding) -> bytes:
    if encoding.quality is None:
        return picture.encode((rgb,), None)
    quality, chroma = encoding
    return bytes(simplejpeg.encode_jpeg(rgb, quality, colorsubsampling=chroma, fastdct=False))
