"""Writes a shard so that its tar and its index agree, whoever else is writing it too."""

import hashlib
import io
import time
from collections.abc import Iterable, Mapping

import orjson

from prep.errors import DamagedError, NotFoundError, PrepError
from prep.shards.index import IndexEntry, ShardIndex, checksum, read_shard
from prep.shards.layout import ShardId, Split
from prep.shards.manifest import Manifest, read_manifest
from prep.shards.sample import END_OF_TAR, Sample, sample_to_tar
from prep.store import Store
from prep.version import __version__

_SECONDS_FOR_ANOTHER_RUNS_INDEX = 2.0


def build_shard(
    dataset_id: str, samples: Iterable[Sample], dropped: Mapping[str, int]
) -> tuple[bytes, ShardIndex]:
    """Builds a tar and its index in memory. `dropped` may fill while the samples are made."""
    archive = io.BytesIO()
    entries = []
    for sample in samples:
        members = sample_to_tar(sample)
        entries.append(IndexEntry(sample.key, archive.tell(), len(members), checksum(members)))
        archive.write(members)
    archive.write(END_OF_TAR)
    tar = archive.getvalue()
    return tar, ShardIndex(
        dataset_id=dataset_id,
        prep_version=__version__,
        size=len(tar),
        sha256=hashlib.sha256(tar).hexdigest(),
        dropped=dict(sorted(dropped.items())),
        samples=entries,
    )


def store_shard(
    store: Store, shard: ShardId, tar: bytes, index: ShardIndex, *, is_repair: bool = False
) -> ShardIndex:
    """Stores a tar and then its index, unless an equal run has. A repair replaces both.

    A tar does not name its dataset, so another's is kept only on the word of its index.
    """
    if is_repair:
        store.write(shard.tar, tar)
    elif not store.create(shard.tar, tar) and store.read_if_present(shard.tar) != tar:
        require_same_dataset(store, index.dataset_id)
        # A run with other codecs makes other bytes, and may be about to index them.
        if theirs := _valid_index(store, shard, index, _SECONDS_FOR_ANOTHER_RUNS_INDEX):
            return theirs
        store.write(shard.tar, tar)
    require_same_dataset(store, index.dataset_id)  # an upload can outlast an overwrite
    if is_repair or not store.create(shard.index, index.to_bytes()):
        if not is_repair and (theirs := _valid_index(store, shard, index, 0)):
            return theirs
        require_same_dataset(store, index.dataset_id)
        store.write(shard.index, index.to_bytes())
    return index


def require_same_dataset(store: Store, dataset_id: str) -> None:
    """Raises if the dataset that a run is writing has been overwritten or removed."""
    try:
        stored = read_manifest(store)
    except NotFoundError as error:
        raise PrepError(
            f"There is no dataset at {store.url}: it has been removed, or a worker cannot see it.",
            "Workers on other machines need a bucket or a shared mount.",
        ) from error
    if stored.dataset_id != dataset_id:
        raise PrepError(f"Another run has overwritten {store.url}.", "Give each run its own --out.")


def _valid_index(
    store: Store, shard: ShardId, ours: ShardIndex, patience: float
) -> ShardIndex | None:
    """Returns the stored index, if it is this dataset's and describes the stored tar."""
    deadline = time.monotonic() + patience
    while not store.stat(shard.index) and time.monotonic() < deadline:
        time.sleep(0.1)
    try:
        theirs, tar = read_shard(store, read_manifest(store), shard)
    except (NotFoundError, DamagedError):
        return None
    is_ours = theirs.dataset_id == ours.dataset_id
    return theirs if is_ours and hashlib.sha256(tar).hexdigest() == theirs.sha256 else None


def epoch_index_bytes(
    manifest: Manifest, split: Split, epoch: int, sizes: Mapping[ShardId, int]
) -> bytes:
    """Encodes a whole epoch's `index.json`, which is also a wids shard index."""
    shardlist = [
        {
            "url": shard.tar.rpartition("/")[2],
            "nsamples": manifest.samples_in(shard),
            "filesize": sizes[shard],
        }
        for shard in manifest.epoch_shards(split, epoch)
    ]
    header = {"__kind__": "wids-shard-index-v1", "wids_version": 1}
    return orjson.dumps(header | {"dataset_id": manifest.dataset_id, "shardlist": shardlist})
