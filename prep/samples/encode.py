"""Paints and encodes the samples of one shard."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from prep.catalog import SourceImage
from prep.images import Pixels, jpeg
from prep.render import picture
from prep.render.paint import DecodedImage, paint_sample
from prep.samples.earlier import EncodedImage, encoded_images
from prep.samples.image_cache import ImageCache
from prep.samples.pack.encode import packed_samples
from prep.samples.plan import Pool, resized_labels
from prep.samples.spec import SampleSpec
from prep.shards.layout import ShardId, sample_key
from prep.shards.manifest import Manifest
from prep.shards.sample import Sample, encode_annotation

# With full-resolution chroma this is about 50 dB from the resized source: far finer than mAP sees.
VAL_QUALITY = 98
_COMPOSED_TOGETHER = 32


def shard_samples(
    pool: Pool,
    manifest: Manifest,
    roots: Sequence[str],
    shard: ShardId,
    cache: ImageCache,
    dropped: Counter[str],
) -> Iterator[Sample]:
    """The samples that a pool gives one shard. Adds the objects that they lose to `dropped`."""
    if shard.split == "val":
        return _val_samples(pool, manifest, roots)
    if manifest.pack:
        return packed_samples(pool, manifest, roots)
    decoded = cache.load(pool.spec, roots, dict(enumerate(pool.images)))
    return _train_samples(pool, manifest, decoded, shard.epoch, dropped)


def val_pixels(spec: SampleSpec, image: SourceImage, data: bytes) -> Pixels:
    """A val image at the size at which it is stored."""
    method = spec.val_method(oriented=image.labels.corners is not None)
    return image.decode(data, size=spec.val_size(image), method=method)


def _train_samples(
    pool: Pool,
    manifest: Manifest,
    decoded: Mapping[int, DecodedImage],
    epoch: int,
    dropped: Counter[str],
) -> Iterator[Sample]:
    spec, compositions = pool.spec, pool.compose(epoch)
    # Work on small arrays runs faster in one go than between passes over pixels, which evict it.
    while some := list(itertools.islice(compositions, _COMPOSED_TOGETHER)):
        images = []
        for each in some:
            planes, labels = paint_sample(each.scene, each.labels, decoded, planar=spec.is_planar)
            images.append((picture.encode(planes, spec.quality), labels))
        for composition, (image, labels) in zip(some, images, strict=True):
            scene, context = composition.scene, composition.context
            dropped.update(context.dropped)
            paths = [context.pool[place].path for place in context.sources]
            annotation = encode_annotation(
                scene.width, scene.height, labels, paths, with_ignore=manifest.has_ignore
            )
            key = sample_key("train", epoch, composition.position)
            yield Sample(key, manifest.image_format, image, annotation)


def _val_samples(pool: Pool, manifest: Manifest, roots: Sequence[str]) -> Iterator[Sample]:
    """A pool's images, only resized. A JPEG that needs no resizing is stored byte for byte."""
    spec = pool.spec
    keeps_files = spec.shrink == "bilinear" and manifest.image_format == "jpg"

    def encode(image: SourceImage, data: bytes) -> EncodedImage:
        is_ready = image.orientation == 1 and jpeg.is_upright_at(data, spec.val_size(image))
        if keeps_files and is_ready and jpeg.is_plain(data):
            return EncodedImage("jpg", data)
        rgb = val_pixels(spec, image, data)
        quality = spec.quality and max(spec.quality, VAL_QUALITY)
        return EncodedImage(manifest.image_format, picture.encode((rgb,), quality))

    files = encoded_images(pool, roots, encode)
    for position, image, (extension, data) in zip(pool.positions, pool.images, files, strict=True):
        size = spec.val_size(image)
        extra: dict[str, object] = {"source_size": [image.width, image.height]}
        if image.image_id is not None:
            extra["image_id"] = image.image_id
        labels = resized_labels(image, *size)
        yield Sample(
            sample_key("val", 0, position),
            extension,
            data,
            encode_annotation(
                *size, labels, [image.path], with_ignore=manifest.has_ignore, extra=extra
            ),
        )
