"""Turns source images into the samples of a pack: upright, and no larger than it needs them."""

import re
from collections.abc import Iterator, Sequence

from prep.catalog import SourceImage
from prep.images import jpeg
from prep.images.pillow import exif_orientation, open_image
from prep.render import picture
from prep.samples.earlier import EncodedImage, encoded_images
from prep.samples.plan import Pool, resized_labels
from prep.samples.spec import packed_size
from prep.shards.layout import sample_key
from prep.shards.manifest import Manifest
from prep.shards.sample import Sample, encode_annotation

_APP1 = re.compile(b"\xff\xe1")


def packed_samples(pool: Pool, manifest: Manifest, roots: Sequence[str]) -> Iterator[Sample]:
    assert manifest.pack
    side = manifest.pack.side

    def encode(image: SourceImage, data: bytes) -> EncodedImage:
        size = packed_size(image, side)
        if _serves_as_it_is(image, data, size):
            return EncodedImage("jpg", data)
        rgb = image.decode(data, size=size)
        data = picture.encode((rgb,), pool.spec.quality, rgb_chroma="420")
        return EncodedImage(manifest.image_format, data)

    files = encoded_images(pool, roots, encode)
    for position, image, (extension, data) in zip(pool.positions, pool.images, files, strict=True):
        size = packed_size(image, side)
        annotation = encode_annotation(
            *size, resized_labels(image, *size), [image.path], with_ignore=manifest.has_ignore
        )
        yield Sample(sample_key("train", 0, position), extension, data, annotation)


def _serves_as_it_is(image: SourceImage, data: bytes, size: tuple[int, int]) -> bool:
    if not data.startswith(jpeg.START) or image.orientation != 1:
        return False
    if jpeg.jpeg_size(data) != size:
        return False
    # An orientation that the scan ignored would still turn the picture for other readers.
    # It would stand in an APP1 segment, without which Pillow's slow header parser is spared.
    return not _APP1.search(data) or exif_orientation(open_image(data)) == 1
