"""Finds the images that an earlier version of a dataset has already encoded."""

from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.catalog import Catalog, ImageTable
from prep.engine.versions.comparison import contents
from prep.errors import PrepError
from prep.samples.plan import EarlierSample, Pool, SamplePlan
from prep.samples.spec import SampleSpec, working_side
from prep.shards.index import read_index
from prep.shards.layout import ShardId, Split
from prep.shards.manifest import Manifest
from prep.shards.stored_catalog import read_catalog
from prep.store import Store
from prep.version import __version__

_INDEXES_READ_TOGETHER = 8
_SPAN = np.dtype([("offset", "<i8"), ("length", "<i8"), ("checksum", "S16")])


class EarlierVersion:
    """A dataset whose pack and val samples, which each hold one whole image, can be copied."""

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self._store, self._manifest = store, manifest
        self._spec = SampleSpec.stored_in(manifest)
        self._splits: dict[Split, tuple[dict[Hashable, int], NDArray[Any]]] = {}

    def offered_to(self, pool: Pool, split: Split) -> Pool:
        """Adds to a pool the location of each of its images that can be copied unchanged."""
        encoding = _encoding(pool.spec, split, oriented=pool.table.labels.corners is not None)
        earlier_encoding = _encoding(self._spec, split, oriented=self._manifest.has_corners)
        if encoding is None or encoding != earlier_encoding or self._catalog is None:
            return pool
        if split not in self._splits:
            self._splits[split] = self._positions(self._catalog, split), self._spans(split)
        (positions, spans), partition = self._splits[split], self._manifest.partition(split)
        earlier = {}
        for place, identity in enumerate(_identities(pool.table)):
            if (position := positions.get(identity)) is not None and spans[position]["length"]:
                offset, length, checksum = spans[position].tolist()
                tar = ShardId(split, 0, partition.shard_of(position)).tar
                earlier[place] = EarlierSample(self._store, tar, offset, length, checksum.decode())
        return replace(pool, earlier=earlier)

    @cached_property
    def _catalog(self) -> Catalog | None:
        try:
            return read_catalog(self._store, self._manifest)
        except PrepError:
            return None

    def _positions(self, catalog: Catalog, split: Split) -> dict[Hashable, int]:
        plan = SamplePlan(self._spec, catalog)
        identities = _identities(plan.table(split))
        return {identities[row]: n for n, row in enumerate(plan.order(split, 0).tolist())}

    def _spans(self, split: Split) -> NDArray[Any]:
        """Reads each position's byte range from the indexes. An unusable shard's are empty."""
        partition = self._manifest.partition(split)
        spans = np.zeros(partition.samples, _SPAN)

        def read(shard: ShardId) -> None:
            try:
                index = read_index(self._store, self._manifest, shard)
            except PrepError:
                return
            if index.prep_version == __version__:  # another may resize or encode otherwise
                held = partition.positions(shard.number)
                rows = [(entry.offset, entry.length, entry.checksum) for entry in index.samples]
                spans[held.start : held.stop] = rows

        with ThreadPoolExecutor(_INDEXES_READ_TOGETHER) as threads:
            list(threads.map(read, self._manifest.epoch_shards(split)))
        return spans


def _identities(table: ImageTable) -> list[Hashable]:
    # The path tells apart the tiles of one frame.
    return list(zip(table.paths, contents(table), strict=True))


def _encoding(spec: SampleSpec, split: Split, *, oriented: bool) -> Hashable:
    """Returns the settings that decide a stored image's bytes; None for augmented samples."""
    if split == "val":
        val_size = spec.settings.width, spec.settings.height, spec.batching.stretch
        is_stretched = spec.batching.stretch and not spec.is_pack
        return spec.quality, val_size, is_stretched, spec.shrink, spec.val_method(oriented=oriented)
    size = working_side(spec.recipe, spec.settings), spec.stretches_whole_images
    return (spec.quality, size, spec.shrink) if spec.is_pack else None
