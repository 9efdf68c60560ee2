"""Chooses the images of a pack that make the sample at each position of a training.

Think of the training's positions as a table, epoch after epoch, with one global batch in each row.
A sample's partners are the primary images of the rows just above it, in its own column. A column
always falls to the same worker of the same rank, which has therefore decoded them already.
"""

import functools
from dataclasses import replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from prep.catalog import ImageTable
from prep.events import log
from prep.labels import Labels
from prep.recipes.samplers import Indices, Sampler, describe_balance
from prep.samples.order import Order, fractions_for_each, shuffled_order
from prep.samples.plan import SamplePlan
from prep.samples.spec import SampleSpec, packed_size
from prep.shards.layout import Partition
from prep.shards.manifest import Manifest
from prep.shards.stored_catalog import read_catalog
from prep.store import Store

PARTNER_ROWS = 16
# Neighbours in the pack are read together, in blocks. A small pack can afford shorter ones.
_FEWEST_BLOCKS = 256
_BAND = 32  # columns are planned together, which holds the training's interpreter lock less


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
        self._band = functools.lru_cache(1)(self._plan_band)
        bands = 2 * PARTNER_ROWS * -(-global_batch // _BAND)
        self._drawn = functools.lru_cache(bands)(self._draw)
        self._last_uses = functools.lru_cache(bands)(self._find_last_uses)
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
        band, column = divmod(position % self._batch, _BAND)
        return self._band(epoch, order, self.row_of(epoch, position), band)[column]

    def size(self, epoch: int, order: Order, position: int) -> tuple[int, int]:
        """Returns the width and height of a sample."""
        spec = self._spec
        if self._table is None or not spec.batching.rect:
            return spec.settings.width, spec.settings.height
        assert self._manifest.pack
        image = self._table[self.primary(epoch, order, position)]
        width, height = packed_size(image, self._manifest.pack.side)
        return spec.working_size(replace(image, width=width, height=height))

    def _plan_band(self, epoch: int, order: Order, row: int, band: int) -> list[dict[int, int]]:
        """Finds the images of the samples in some neighbouring columns of a row."""
        primaries, first = self._row(epoch, order, row % self._rows_in_epoch), band * _BAND
        if not (wanted := self._spec.most_partners(epoch)):
            return [{image: row} for image in primaries[first : first + _BAND]]
        above = []
        for other in range(row - 1, row - 1 - PARTNER_ROWS, -1):
            earlier, number = divmod(other, self._rows_in_epoch)
            images = self._row(earlier, order if earlier == epoch else self._order(earlier), number)
            above.append((images[first : first + _BAND], self._last_uses(other, band)))
        lags, own_uses, samples = self._drawn(row, band)[0], self._last_uses(row, band), []
        for column, primary in enumerate(primaries[first : first + _BAND]):
            samples.append(found := {primary: own_uses[column]})
            for lag in lags[column]:
                if len(found) > wanted:
                    break
                images, last_uses = above[lag]
                if column < len(images):  # an epoch's last row is short
                    found.setdefault(images[column], last_uses[column])
        return samples

    def _draw(self, row: int, band: int) -> tuple[list[list[int]], NDArray[np.bool_]]:
        """Shuffles the rows above each sample into the order in which it takes partners from them.

        Returns that order as lags, and which lags each sample will probably come to.
        """
        epoch, number = divmod(row, self._rows_in_epoch)
        positions = range(number * self._batch, (number + 1) * self._batch)
        positions = positions[band * _BAND : (band + 1) * _BAND]
        purposes = (f"{self._seed} partners {epoch} {position}" for position in positions)
        draws = fractions_for_each(PARTNER_ROWS, purposes).reshape(-1, PARTNER_ROWS)
        lags = draws.argsort(kind="stable")
        return lags.tolist(), lags.argsort() < (self._spec.most_partners(epoch) if row >= 0 else 0)

    def _find_last_uses(self, row: int, band: int) -> list[int]:
        """Predicts the last rows to take partners from this one. A miss costs a second read."""
        lags = range(PARTNER_ROWS)
        is_taken = np.array([self._drawn(row + 1 + lag, band)[1][:, lag] for lag in lags])
        return list((row + (is_taken.T * np.arange(1, PARTNER_ROWS + 1)).max(axis=1)).tolist())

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
