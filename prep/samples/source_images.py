"""Reads source images, cuts tiles from their frames, and keeps images decoded for painting."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import simplejpeg
from cachetools import LRUCache

from prep.catalog import SourceImage, content_digest, frame_of, is_tile
from prep.errors import NotFoundError
from prep.images import PixelRange, Pixels, ResizeMethod, decode_windows
from prep.locations import ImageChangedError, ImageLocation, read_image
from prep.render import picture
from prep.render.paint import DecodedImage
from prep.samples.spec import SampleSpec
from prep.store import is_remote, open_readable

_KEPT_BYTES = 450_000_000
_READS_IN_FLIGHT = 24

_Key = tuple[str, int, tuple[int, int], bool, PixelRange | None, ResizeMethod]


class TileEncoding(NamedTuple):
    quality: int | None  # of JPEG; None for PNG
    chroma: str = "420"


# For tiles that will be encoded once more, as part of a sample: this first loss is the far smaller.
INTERMEDIATE = TileEncoding(95)


class ImageCache:
    """Keeps decoded images between a worker's tasks, up to a limit of memory."""

    def __init__(self) -> None:
        self._kept = LRUCache[_Key, DecodedImage](_KEPT_BYTES, _weight)

    def load(
        self, spec: SampleSpec, roots: Sequence[str], pool: Mapping[int, SourceImage]
    ) -> dict[int, DecodedImage]:
        """Decodes the given images at their working size, and returns them by the same keys."""
        planar = spec.is_planar
        keys = {
            place: (
                image.digest,
                image.orientation,
                spec.working_size(image),
                planar,
                image.pixel_range,
                spec.train_method,
            )
            for place, image in pool.items()
        }
        found = {key: self._kept[key] for key in keys.values() if key in self._kept}
        missing = {key: pool[place] for place, key in keys.items() if key not in found}
        for key, data in zip(missing, read_images(roots, missing.values()), strict=True):
            image = missing[key]
            rgb = image.decode(data, size=key[2], method=spec.train_method)
            found[key] = DecodedImage(picture.from_rgb(rgb, planar), image.width, image.height)
            self._kept[key] = found[key]
        return {place: found[key] for place, key in keys.items()}


def _weight(image: DecodedImage) -> int:
    return min(sum(plane.nbytes for plane in image.planes), _KEPT_BYTES)


def image_reader(roots: Sequence[str]) -> Callable[[SourceImage], bytes]:
    """Returns a function that reads an image's bytes, and checks them by the scan's digest."""
    stores = [open_readable(root) for root in roots]

    def read(image: SourceImage) -> bytes:
        store = stores[image.location.root]
        try:
            data, fault = read_image(store, image.location), "changed"
            if content_digest(data) == image.digest:
                return data
        except NotFoundError:
            fault = "gone"
        error = ImageChangedError(
            f"{store.locate(image.location.key)} has {fault} since the scan.",
            "Put it back as it was and run again, or start afresh with --overwrite.",
        )
        error.location = image.location
        raise error

    return read


def read_images(roots: Sequence[str], wanted: Iterable[SourceImage]) -> Iterator[bytes]:
    """Yields each image's checked bytes, in order.

    A run stages its tiles first. Any that are not staged, as in a preview, are cut here.
    """
    read_file, images = image_reader(roots), list(wanted)
    tiles = [image for image in images if is_tile(image.location.member)]
    cut = {tiles[place].digest: data for place, data in cut_tiles(tiles, read_file, INTERMEDIATE)}

    def read(image: SourceImage) -> bytes:
        return cut.get(image.digest) or read_file(image)

    if not any(map(is_remote, roots)):
        yield from map(read, images)
        return
    with ThreadPoolExecutor(_READS_IN_FLIGHT) as threads:
        reads: deque[Future[bytes]] = deque()
        for image in images:
            reads.append(threads.submit(read, image))
            if len(reads) > _READS_IN_FLIGHT:
                yield reads.popleft().result()
        yield from (future.result() for future in reads)


def cut_tiles(
    tiles: Sequence[SourceImage], read: Callable[[SourceImage], bytes], encoding: TileEncoding
) -> Iterator[tuple[int, bytes]]:
    """Yields each tile's index in `tiles` and its encoded pixels, decoding one frame at a time."""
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
