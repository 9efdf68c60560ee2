"""Takes encoded images from an earlier version of a dataset, in place of encoding them again."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from prep.catalog import SourceImage
from prep.errors import StoreError
from prep.samples.image_cache import read_images
from prep.samples.plan import EarlierSample, Pool
from prep.shards.index import checksum
from prep.shards.sample import sample_from_tar
from prep.store import is_remote
from prep.store.base import Data

_READS_IN_FLIGHT = 24


class EncodedImage(NamedTuple):
    extension: str
    data: Data


def encoded_images(
    pool: Pool, roots: Sequence[str], encode: Callable[[SourceImage, bytes], EncodedImage]
) -> Iterator[EncodedImage]:
    """Yields each of a pool's images, from the earlier version or else by `encode` of its file."""
    kept = _read_all(pool.earlier)
    files = read_images(roots, [image for n, image in enumerate(pool.images) if not kept.get(n)])
    for place, image in enumerate(pool.images):
        yield kept.pop(place, None) or encode(image, next(files))


def _read_all(samples: Mapping[int, EarlierSample]) -> dict[int, EncodedImage | None]:
    if not any(is_remote(sample.store.url) for sample in samples.values()):
        return {place: _read(sample) for place, sample in samples.items()}
    with ThreadPoolExecutor(_READS_IN_FLIGHT) as threads:
        return dict(zip(samples, threads.map(_read, samples.values()), strict=True))


def _read(earlier: EarlierSample) -> EncodedImage | None:
    """Reads an earlier sample's image; None if it is gone or damaged, as the source has it."""
    try:
        stored = earlier.store.read_range(earlier.tar, earlier.offset, earlier.length)
    except StoreError:
        return None
    if checksum(stored) != earlier.checksum:
        return None
    sample, _ = sample_from_tar(stored)
    return EncodedImage(sample.extension, sample.image)
