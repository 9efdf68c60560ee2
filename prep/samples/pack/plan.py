"""Chooses the images of a pack that make the sample at each position of a training.

Think of the training's positions as a table, epoch after epoch, with one global batch in each row.
A sample's partners are the primary images of the rows just above it, in its own column. A column
always falls to the same worker of the same rank, which has therefore decoded them already.
"""

import functools
from dataclasses import replace
from itertools import chain

import numpy as np

from prep.catalog import ImageTable
from prep.events import log
from prep.labels import Labels
from prep.recipes.samplers import Indices, Sampler, describe_balance
from prep.samples.order import Order, fractions, shuffled_order
from prep.samples.plan import SamplePlan
from prep.samples.spec import SampleSpec, packed_size
from prep.shards.layout import Partition
from prep.shards.manifest import Manifest
from prep.shards.stored_catalog import read_catalog
from prep.store import Store

PARTNER_ROWS = 16
# Neighbours in the pack are read together, in blocks. A small pack can afford shorter ones.
_FEWEST_BLOCKS = 256


class PackPlan:
    """Chooses each sample's primary image and partners, by their positions in the pack.

    Args:
        table: The pack's images in order, if the spec's sampler needs them: see `sampler_table`.
    """

    def __init__(
        self,
        spec: SampleSpec,
        manifest: Manifest,
        table: ImageTable | None,
        *,
        global_batch: int,
        seed: int,
    ) -> None:
        self._spec, self._manifest, self._table = spec, manifest, table
        self._batch, self._seed = global_batch, seed
        self._rows_in_epoch = -(-manifest.epoch_samples // global_batch)
        self._row = functools.lru_cache(2 * PARTNER_ROWS)(self._read_row)
        self._order = functools.lru_cache(2 * PARTNER_ROWS)(self.order)
        self._drawn_rows = functools.lru_cache(3 * PARTNER_ROWS * global_batch)(self._draw_rows)
        self._last_use = functools.lru_cache(3 * PARTNER_ROWS * global_batch)(self._find_last_use)
        self._most_partners = functools.lru_cache(2 * PARTNER_ROWS)(spec.most_partners)
        self._sampled = functools.lru_cache(2)(self._sample)

    def order(self, epoch: int) -> Order:
        """Returns an epoch's order. Negative epochs exist too, to give the first its partners."""
        return shuffled_order(
            0, self._seed, epoch, self._batch if self._spec.batching.rect else None
        )

    def row_of(self, epoch: int, position: int) -> int:
        return epoch * self._rows_in_epoch + position // self._batch

    def primary(self, epoch: int, order: Order, position: int) -> int:
        row, column = divmod(position, self._batch)
        return self._row(epoch, order, row)[column]

    def images(self, epoch: int, order: Order, position: int) -> dict[int, int]:
        """Returns a sample's primary image, and then the partners that it may draw, in turn.

        Each comes with the last row in which this column will need it again.
        """
        row, wanted = self.row_of(epoch, position), self._most_partners(epoch)
        column = position % self._batch
        found = {
            self.primary(epoch, order, position): self._last_use(row, column) if wanted else row
        }
        for above in self._drawn_rows(row, column) if wanted else ():
            if len(found) > wanted:
                break
            earlier, number = divmod(above, self._rows_in_epoch)
            images = self._row(earlier, order if earlier == epoch else self._order(earlier), number)
            if column < len(images):  # an epoch's last row is short
                found.setdefault(images[column], self._last_use(above, column))
        return found

    def size(self, epoch: int, order: Order, position: int) -> tuple[int, int]:
        """Returns the width and height of a sample."""
        spec = self._spec
        if self._table is None or not spec.batching.rect:
            return spec.settings.width, spec.settings.height
        assert self._manifest.pack
        image = self._table[self.primary(epoch, order, position)]
        width, height = packed_size(image, self._manifest.pack.side)
        return spec.working_size(replace(image, width=width, height=height))

    def _draw_rows(self, row: int, column: int) -> list[int]:
        """Shuffles the rows above a sample into the order in which it takes partners from them."""
        epoch, number = divmod(row, self._rows_in_epoch)
        draws = fractions(
            PARTNER_ROWS, self._seed, "partners", epoch, number * self._batch + column
        )
        return [row - 1 - lag for lag in np.argsort(draws, kind="stable").tolist()]

    def _find_last_use(self, row: int, column: int) -> int:
        """Predicts the last row to take a partner from this one. A miss costs a second read."""
        for below in range(row + PARTNER_ROWS, max(row, -1), -1):
            wanted = self._most_partners(below // self._rows_in_epoch)
            if row in self._drawn_rows(below, column)[:wanted]:
                return below
        return row

    def _read_row(self, epoch: int, order: Order, number: int) -> list[int]:
        partition = Partition(self._manifest.epoch_samples, self._manifest.shard_size)
        positions = range(partition.samples)[number * self._batch : (number + 1) * self._batch]
        places = list(chain.from_iterable(order.runs(partition, positions, _FEWEST_BLOCKS)))
        return places if self._table is None else self._sampled(epoch, order)[places].tolist()

    def _sample(self, epoch: int, order: Order) -> Indices:
        assert self._table is not None
        return self._spec.sampler.order(self._table, epoch, self._spec.seed, order.shuffle or 0)


def sampler_table(store: Store, manifest: Manifest, spec: SampleSpec) -> ImageTable | None:
    """Reads the sizes, classes and weights of a pack's images; None if a plain shuffle will do."""
    if spec.sampler == Sampler() and not manifest.weighted_samples:
        return None
    catalog = read_catalog(store, manifest)
    if spec.sampler.balance:
        log.info(describe_balance(catalog.train, spec.sampler, catalog.names))
    labels = catalog.train.labels
    light = Labels(boxes=labels.boxes, classes=labels.classes, ignore=labels.ignore)
    order = SamplePlan(SampleSpec.stored_in(manifest), catalog).order("train", 0)
    return replace(catalog.train, labels=light).take(order)
