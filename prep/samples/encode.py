"""Paints and encodes the samples of one shard."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from prep.render import picture
from prep.render.paint import DecodedImage, paint_sample
from prep.samples.plan import Pool
from prep.samples.source_images import ImageCache
from prep.samples.whole_images import whole_image_samples
from prep.shards.layout import ShardId, sample_key
from prep.shards.manifest import Manifest
from prep.shards.sample import Sample, encode_annotation

_COMPOSED_TOGETHER = 32


def shard_samples(
    pool: Pool,
    manifest: Manifest,
    roots: Sequence[str],
    shard: ShardId,
    cache: ImageCache,
    dropped: Counter[str],
) -> Iterator[Sample]:
    """Yields one shard's samples, and counts the objects that augmentation drops in `dropped`."""
    if shard.split == "val" or manifest.pack:
        return whole_image_samples(pool, manifest, roots, shard.split)
    decoded = cache.load(pool.spec, roots, dict(enumerate(pool.images)))
    return _train_samples(pool, manifest, decoded, shard.epoch, dropped)


def _train_samples(
    pool: Pool,
    manifest: Manifest,
    decoded: Mapping[int, DecodedImage],
    epoch: int,
    dropped: Counter[str],
) -> Iterator[Sample]:
    spec, compositions = pool.spec, pool.compose(epoch)
    how = {"planar": spec.is_planar, "opencv_warp": spec.shrink == "area"}  # from before 0.3.0
    # Work on small arrays runs faster in one go than between passes over pixels, which evict it.
    while some := list(itertools.islice(compositions, _COMPOSED_TOGETHER)):
        images = []
        for each in some:
            planes, labels = paint_sample(each.scene, each.labels, decoded, **how)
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
