"""Reads what lies inside a dataset's files: shards' checksums, samples and box sizes."""

import io
import zipfile
from dataclasses import dataclass

import numpy as np

from prep.errors import DamagedError, NotFoundError, PrepError, StoreError
from prep.shards.index import REPAIR, read_index
from prep.shards.layout import DUPLICATES, ShardId
from prep.shards.manifest import Manifest
from prep.shards.reader import locate_sample, read_sample
from prep.shards.sample import Sample
from prep.status.epochs import ShardState
from prep.store import Store
from prep.store.base import SeekableFile
from service import schema
from service.cache import SharedReads
from service.datasets import Snapshot

_INDEXES_KEPT = 20_000
_BOX_SIZES_KEPT = 200
_SHEETS_KEPT = 8
_SAMPLE_BYTES_KEPT = 48_000_000
_BINS_PER_DOUBLING = 2
_READ_BYTES = 4 << 20


@dataclass(frozen=True, slots=True)
class _IndexCheck:
    sha256: str | None = None
    problem: str | None = None


class ContentCache:
    """Reads shards' indexes and samples, and caches them until their files change."""

    def __init__(self) -> None:
        self._indexes = SharedReads[_IndexCheck](_INDEXES_KEPT)
        self._box_sizes = SharedReads[schema.BoxSizes](_BOX_SIZES_KEPT)
        self._sheets = SharedReads[bytes](_SHEETS_KEPT)
        self._samples = SharedReads[Sample](
            _SAMPLE_BYTES_KEPT, lambda s: len(s.image) + len(s.json)
        )

    async def shard(self, snapshot: Snapshot, shard: ShardId, state: ShardState) -> schema.Shard:
        checked, size = _IndexCheck(), None
        if state == "done":
            size = snapshot.epochs[shard.split, shard.epoch].sizes[shard.number]
            checked = await self._indexes.get(
                _cache_key(snapshot, shard), lambda: _check_index(snapshot, shard, size)
            )
        positions = snapshot.manifest.partition(shard.split).positions(shard.number)
        return schema.Shard(
            split=shard.split,
            epoch=shard.epoch,
            number=shard.number,
            state=state,
            first_position=positions.start,
            samples=len(positions),
            url=f"{snapshot.store.url}/{shard.tar}",
            bytes=size,
            sha256=checked.sha256,
            problem=checked.problem,
        )

    async def sample(self, snapshot: Snapshot, key: str) -> Sample:
        store, manifest = snapshot.store, snapshot.manifest
        split, epoch, position = locate_sample(manifest, key)
        shard = ShardId(split, epoch, manifest.partition(split).shard_of(position))
        return await self._samples.get(
            (_cache_key(snapshot, shard), position), lambda: read_sample(store, manifest, key)
        )

    async def box_sizes(self, snapshot: Snapshot) -> schema.BoxSizes:
        store, manifest = snapshot.store, snapshot.manifest
        key = store.url, manifest.catalog_id, manifest.width, manifest.height
        return await self._box_sizes.get(key, lambda: read_box_sizes(store, manifest))

    async def near_duplicates(self, snapshot: Snapshot) -> bytes:
        store = snapshot.store
        key = store.url, snapshot.manifest.catalog_id
        return await self._sheets.get(key, lambda: store.read(DUPLICATES))

    async def labels(self, snapshot: Snapshot, key: str) -> schema.Sample:
        sample = await self.sample(snapshot, key)
        return schema.Sample.model_validate(sample.annotation() | {"key": sample.key})


def evicted_error(epoch: int) -> NotFoundError:
    return NotFoundError(
        f"Epoch {epoch} was evicted.", "Add --restore to the `prep run` command to make it again."
    )


def _cache_key(snapshot: Snapshot, shard: ShardId) -> tuple[object, ...]:
    """Returns a key that changes with a shard's files. Raises `NotFoundError` unless it is done."""
    stored = snapshot.epochs.get((shard.split, shard.epoch))
    if stored and stored.state == "evicted":
        raise evicted_error(shard.epoch)
    if not stored or shard.number not in stored.versions:
        raise NotFoundError(
            f"{snapshot.store.url}/{shard.tar} is not there.",
            "Wait for the run, or start the same `prep run` command again.",
        )
    return snapshot.store.url, snapshot.manifest.dataset_id, shard, stored.versions[shard.number]


def _check_index(snapshot: Snapshot, shard: ShardId, size: int) -> _IndexCheck:
    """Checks a shard's index against its tar. Damage is returned, so as to spoil only one row."""
    try:
        index = read_index(snapshot.store, snapshot.manifest, shard)
    except PrepError as error:
        if isinstance(error, StoreError) and not isinstance(error, NotFoundError):
            raise
        return _IndexCheck(problem=str(error))
    if index.size != size:
        cause = f"The tar has {size:,} bytes, and its index records {index.size:,}."
        return _IndexCheck(index.sha256, str(DamagedError(cause, REPAIR)))
    return _IndexCheck(index.sha256)


def read_box_sizes(store: Store, manifest: Manifest) -> schema.BoxSizes:
    """Counts train's boxes by size, in pixels once each image's long side is the samples'."""
    imgsz = max(manifest.width, manifest.height)
    key = f"catalog/{manifest.catalog_id}/train.npz"
    try:
        file = SeekableFile(store, key, entry.size if (entry := store.stat(key)) else 0)
        # Only four of its arrays are read: the polygons of a large source would fill the memory.
        with np.load(io.BufferedReader(file, _READ_BYTES)) as arrays:
            images, boxes, ignored = arrays["rows"], arrays["boxes"], arrays["ignore"]
            by_class = np.bincount(arrays["classes"][ignored])
        scales = np.repeat(imgsz / np.maximum(images["width"], images["height"]), images["objects"])
        sides = ((boxes[:, 2:] - boxes[:, :2]) * scales[:, None])[~ignored]
    except (NotFoundError, ValueError, LookupError, EOFError, zipfile.BadZipFile) as error:
        raise DamagedError(
            f"{store.locate(key)} is damaged ({error}).", "Run the same `prep run` command again."
        ) from error
    bins = max(int(np.ceil(np.log2(imgsz) * _BINS_PER_DOUBLING)), 1)
    edges = 2 ** (np.arange(bins + 1) / _BINS_PER_DOUBLING)
    widths, heights = sides.clip(edges[0], edges[-1]).T
    counts = np.histogram2d(widths, heights, (edges, edges))[0]
    small, medium, large = np.histogram(np.sqrt(sides.prod(axis=1)), (0, 32, 96, np.inf))[0]
    return schema.BoxSizes(
        imgsz=imgsz,
        small=small,
        medium=medium,
        large=large,
        edges=edges.tolist(),
        counts=counts.astype(int).tolist(),
        ignored=by_class.tolist() if len(manifest.names) != 1 else [ignored.sum()],
    )
