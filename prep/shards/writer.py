"""Writes a shard so that its tar and its index agree, whoever else is writing it too."""

import hashlib
import io
from collections.abc import Iterable, Mapping
from dataclasses import replace

import orjson

from prep.shards.index import IndexEntry, ShardIndex, checksum
from prep.shards.layout import ShardId, Split, epoch_index
from prep.shards.manifest import Manifest
from prep.shards.sample import END_OF_TAR, Sample, sample_from_tar, sample_to_tar
from prep.store import Store
from prep.version import __version__


def write_shard(
    store: Store,
    dataset_id: str,
    shard: ShardId,
    samples: Iterable[Sample],
    dropped: Mapping[str, int],
) -> ShardIndex:
    return store_shard(store, shard, *build_shard(dataset_id, samples, dropped))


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
    """Creates the tar if absent, then indexes whichever tar is there. A repair replaces it."""
    if is_repair:
        store.write(shard.tar, tar)
    elif not store.create(shard.tar, tar):
        winner = store.read(shard.tar)
        if winner != tar:
            if adopted := _index_of_twin(winner, tar, index):
                index = adopted
            else:
                store.write(shard.tar, tar)
    store.write(shard.index, index.to_bytes())
    return index


def _index_of_twin(theirs: bytes, ours: bytes, index: ShardIndex) -> ShardIndex | None:
    """Indexes `theirs` if it holds the same samples from other codecs; None otherwise."""
    their_view, our_view = memoryview(theirs), memoryview(ours)
    entries, offset, sizes_differ = [], 0, False
    for entry in index.samples:
        try:
            sample, length = sample_from_tar(their_view[offset:])
        except ValueError:
            return None
        expected, _ = sample_from_tar(our_view[entry.offset :])
        if (sample.key, sample.json) != (expected.key, expected.json):
            return None
        stored = their_view[offset : offset + length]
        entries.append(IndexEntry(sample.key, offset, length, checksum(stored)))
        offset += length
        sizes_differ |= len(sample.image) != len(expected.image)
    # Other codecs give other sizes. Other bytes of just the same sizes are damage.
    if theirs[offset:] != END_OF_TAR or not sizes_differ:
        return None
    sha256 = hashlib.sha256(theirs).hexdigest()
    return replace(index, prep_version=None, size=len(theirs), sha256=sha256, samples=entries)


def epoch_index_bytes(
    manifest: Manifest, split: Split, epoch: int, sizes: Mapping[ShardId, int]
) -> bytes:
    """A whole epoch's `index.json`, which is also a wids shard index."""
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


def write_epoch_index(
    store: Store, manifest: Manifest, split: Split, epoch: int, sizes: Mapping[ShardId, int]
) -> None:
    store.write(epoch_index(split, epoch), epoch_index_bytes(manifest, split, epoch, sizes))
