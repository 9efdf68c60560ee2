"""Turns source images into the samples of a pack: upright, and no larger than it needs them."""

from collections.abc import Iterator, Sequence

from prep.catalog import SourceImage
from prep.images import jpeg
from prep.images.pillow import exif_orientation, open_image
from prep.render import picture
from prep.samples.image_cache import read_images
from prep.samples.plan import Pool, resized_labels
from prep.samples.spec import packed_size
from prep.shards.layout import sample_key
from prep.shards.manifest import Manifest
from prep.shards.sample import Sample, encode_annotation


def packed_samples(pool: Pool, manifest: Manifest, roots: Sequence[str]) -> Iterator[Sample]:
    files = read_images(roots, pool.images)
    for position, image, data in zip(pool.positions, pool.images, files, strict=True):
        assert manifest.pack
        size = packed_size(image, manifest.pack.side)
        extension: str = "jpg"
        if not _serves_as_it_is(image, data, size):
            rgb, extension = image.decode(data, size=size), manifest.image_format
            data = picture.encode((rgb,), pool.spec.quality, rgb_chroma="420")
        annotation = encode_annotation(
            *size, resized_labels(image, *size), [image.path], with_ignore=manifest.has_ignore
        )
        yield Sample(sample_key("train", 0, position), extension, data, annotation)


def _serves_as_it_is(image: SourceImage, data: bytes, size: tuple[int, int]) -> bool:
    if not data.startswith(jpeg.START) or image.orientation != 1:
        return False
    # An orientation that the scan ignored would still turn the picture for other readers.
    opened = open_image(data)
    return opened.size == size and exif_orientation(opened) == 1
