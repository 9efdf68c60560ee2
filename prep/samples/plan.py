"""Which images make the sample at each position, and its scene. No pixel is read here."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from prep.catalog import Catalog, ImageTable, SourceImage
from prep.labels import Labels
from prep.recipes import geometry
from prep.recipes.samplers import ByAspect, Indices, Shuffled, permutation
from prep.samples.spec import Composition, SampleSpec
from prep.shards.layout import Partition, Split
from prep.store import Store

EPOCHS_PER_POOL = 4

# These are hashed into seeds: any other text would change every dataset's samples.
_POOL_SEED, _PRIMARY_SEED = "deal", "turns"


class EarlierSample(NamedTuple):
    """Where an earlier version of a dataset holds an image, encoded as it is wanted."""

    store: Store
    tar: str
    offset: int
    length: int
    checksum: str


@dataclass(frozen=True)
class Pool:
    """The images of one shard. Each is the primary of one sample, and partners come from them."""

    spec: SampleSpec
    table: ImageTable
    positions: range  # of the shard's samples in their epoch
    earlier: Mapping[int, EarlierSample] = field(default_factory=dict)  # by place in `table`

    @cached_property
    def images(self) -> list[SourceImage]:
        return list(replace(self.table, labels=self.spec.relabelled(self.table.labels)))

    def compose(self, epoch: int, only: range | None = None) -> Iterator[Composition]:
        """The shard's train samples in an epoch, or `only` those at some positions."""
        spec, count = self.spec, len(self.positions)
        primaries = list(range(count))
        if not spec.batching.rect:
            seed = spec.seed, _PRIMARY_SEED, epoch, self.positions.start
            primaries = permutation(count, *seed).tolist()
        for position, primary in zip(self.positions, primaries, strict=True):
            if only is None or position in only:
                yield spec.compose(self.images, primary, epoch, position)


class SamplePlan:
    """Divides a catalog's images into pools, afresh every `EPOCHS_PER_POOL` epochs."""

    def __init__(self, spec: SampleSpec, catalog: Catalog) -> None:
        self.spec, self.catalog = spec, catalog
        self._latest: dict[Split, tuple[int, Indices]] = {}  # sorting a million rows takes a while

    def table(self, split: Split) -> ImageTable:
        return self.catalog.train if split == "train" else self.catalog.val

    def partition(self, split: Split) -> Partition:
        return Partition(len(self.table(split)), self.spec.shard_size)

    def pool(self, split: Split, epoch: int, shard: int) -> Pool:
        positions = self.partition(split).positions(shard)
        rows = self.order(split, epoch)[positions.start : positions.stop]
        return Pool(self.spec, self.table(split).take(rows), positions)

    def order(self, split: Split, epoch: int) -> Indices:
        """The catalog's rows, pool after pool."""
        period = epoch // EPOCHS_PER_POOL
        if split not in self._latest or self._latest[split][0] != period:
            train = Shuffled() if self.spec.is_pack else self.spec.sampler
            sampler = train if split == "train" else ByAspect()
            order = sampler.order(self.table(split), self.spec.seed, _POOL_SEED, period)
            self._latest[split] = period, order
        return self._latest[split][1]

    def compose(self, epoch: int, positions: range) -> Iterator[Composition]:
        """The train samples at some positions of an epoch."""
        partition = self.partition("train")
        for shard in range(partition.shard_of(positions[0]), partition.shard_of(positions[-1]) + 1):
            yield from self.pool("train", epoch, shard).compose(epoch, positions)


def resized_labels(image: SourceImage, width: int, height: int) -> Labels:
    """An image's labels once it is resized."""
    return image.labels.mapped(geometry.placement(image, 0, 0, width, height))
