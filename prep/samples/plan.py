"""Divides a catalog into pools, and composes the sample at each position. It reads no pixels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from prep.caching import cached_property
from prep.catalog import Catalog, ImageTable, SourceImage
from prep.labels import Labels
from prep.recipes import geometry
from prep.recipes.samplers import Indices, aspect_order, permutation
from prep.samples.spec import Composition, SampleSpec
from prep.shards.layout import Partition, Split
from prep.store import Store

_EPOCHS_PER_POOL = 4

# These are hashed into seeds: any other text would change every dataset's samples.
_POOL_SEED, _PRIMARY_SEED = "deal", "turns"


class EarlierSample(NamedTuple):
    """The location of an encoded image that can be copied from a dataset's earlier version."""

    store: Store
    tar: str
    offset: int
    length: int
    checksum: str


@dataclass(frozen=True)
class Pool:
    """The images of one shard. Each row leads one sample, and partners come from the same rows.

    An image of a greater weight has more rows, here or in other pools.
    """

    spec: SampleSpec
    table: ImageTable
    positions: range  # of the shard's samples in their epoch
    earlier: Mapping[int, EarlierSample] = field(default_factory=dict)  # by place in `table`

    @cached_property
    def images(self) -> list[SourceImage]:
        return list(replace(self.table, labels=self.spec.relabelled(self.table.labels)))

    def compose(self, epoch: int, only: range | None = None) -> Iterator[Composition]:
        """Composes the shard's train samples in an epoch, or `only` those at some positions."""
        spec, count = self.spec, len(self.positions)
        primaries = list(range(count))
        if not spec.batching.rect:
            seed = spec.seed, _PRIMARY_SEED, epoch, self.positions.start
            primaries = permutation(count, *seed).tolist()
        for position, primary in zip(self.positions, primaries, strict=True):
            if only is None or position in only:
                yield spec.compose(self.images, primary, epoch, position)


class SamplePlan:
    """Divides a catalog's images into pools, afresh every `epochs_per_pool` epochs."""

    def __init__(self, spec: SampleSpec, catalog: Catalog) -> None:
        self.spec, self.catalog = spec, catalog
        self._latest: dict[Split, tuple[int, Indices]] = {}  # sorting a million rows takes a while
        rotates = not spec.is_pack and spec.sampler.rotates(catalog.train)
        self.epochs_per_pool = 1 if rotates else _EPOCHS_PER_POOL

    def table(self, split: Split) -> ImageTable:
        return self.catalog.train if split == "train" else self.catalog.val

    def partition(self, split: Split) -> Partition:
        table = self.table(split)
        samples = len(table) if self.spec.is_pack else table.epoch_samples
        return Partition(samples, self.spec.shard_size)

    def pool(self, split: Split, epoch: int, shard: int) -> Pool:
        positions = self.partition(split).positions(shard)
        rows = self.order(split, epoch)[positions.start : positions.stop]
        return Pool(self.spec, self.table(split).take(rows), positions)

    def order(self, split: Split, epoch: int) -> Indices:
        """Returns the catalog's rows, pool after pool. A pack holds each row once."""
        period, table = epoch // self.epochs_per_pool, self.table(split)
        if split not in self._latest or self._latest[split][0] != period:
            seed = self.spec.seed, _POOL_SEED, period
            if split == "val":
                order = aspect_order(table)
            elif self.spec.is_pack:
                order = permutation(len(table), *seed)
            else:
                order = self.spec.sampler.order(table, period, *seed)
            self._latest[split] = period, order
        return self._latest[split][1]

    def compose(self, epoch: int, positions: range) -> Iterator[Composition]:
        """Composes the train samples at some positions of an epoch."""
        partition = self.partition("train")
        for shard in range(partition.shard_of(positions[0]), partition.shard_of(positions[-1]) + 1):
            yield from self.pool("train", epoch, shard).compose(epoch, positions)


def resized_labels(image: SourceImage, width: int, height: int) -> Labels:
    """Scales an image's labels to the given size."""
    return image.labels.mapped(geometry.placement(image, 0, 0, width, height))
