"""Turns source images into the samples of a pack: upright, and no larger than it needs them."""

from collections.abc import Iterator, Sequence

from prep.catalog import SourceImage
from prep.images import jpeg
from prep.render import picture
from prep.samples.earlier import EncodedImage, encoded_images
from prep.samples.plan import Pool, resized_labels
from prep.shards.layout import sample_key
from prep.shards.manifest import Manifest
from prep.shards.sample import Sample, encode_annotation


def packed_samples(pool: Pool, manifest: Manifest, roots: Sequence[str]) -> Iterator[Sample]:
    spec = pool.spec

    def encode(image: SourceImage, data: bytes) -> EncodedImage:
        size = spec.packed_size(image)
        if image.orientation == 1 and jpeg.is_upright_at(data, size):
            return EncodedImage("jpg", data)
        rgb = image.decode(data, size=size, method=spec.train_method)
        data = picture.encode((rgb,), spec.quality, rgb_chroma="420")
        return EncodedImage(manifest.image_format, data)

    files = encoded_images(pool, roots, encode)
    for position, image, (extension, data) in zip(pool.positions, pool.images, files, strict=True):
        size = spec.packed_size(image)
        annotation = encode_annotation(
            *size, resized_labels(image, *size), [image.path], with_ignore=manifest.has_ignore
        )
        yield Sample(sample_key("train", 0, position), extension, data, annotation)
