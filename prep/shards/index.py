"""A shard's index: where each sample lies in the tar, and what its bytes hash to."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import orjson
import xxhash

from prep.errors import DamagedError
from prep.shards.layout import ShardId, sample_key
from prep.shards.manifest import Manifest
from prep.shards.sample import END_OF_TAR, Sample, sample_from_tar
from prep.store import Store
from prep.store.base import Data
from prep.validation import Count, PositiveCount, validated

REPAIR = "Run `prep verify --repair` on the dataset to make it again."


def checksum(data: Data) -> str:
    return xxhash.xxh3_64_hexdigest(data)


@dataclass(frozen=True, slots=True)
class IndexEntry:
    key: str
    offset: Count
    length: PositiveCount  # both members, with their headers and padding
    checksum: str  # of those bytes


@dataclass(frozen=True, kw_only=True)
class ShardIndex:
    dataset_id: str
    prep_version: str | None  # None where version 0.1.0 indexed a tar that it had not written
    size: Count
    sha256: str
    dropped: dict[str, int] = field(default_factory=dict)  # objects lost to augmentation, by reason
    samples: list[IndexEntry]

    def to_bytes(self) -> bytes:
        return orjson.dumps(self)

    def span(self, start: int, stop: int) -> tuple[int, int]:
        """Returns the offset and length of the bytes that hold `samples[start:stop]`."""
        first, last = self.samples[start], self.samples[stop - 1]
        return first.offset, last.offset + last.length - first.offset

    def checked(self, data: memoryview, start: int, stop: int, place: str) -> Iterator[Sample]:
        """Yields the samples in the bytes of `span(start, stop)`, verifying each checksum."""
        base = self.samples[start].offset
        for entry in self.samples[start:stop]:
            stored = data[entry.offset - base : entry.offset - base + entry.length]
            if len(stored) < entry.length:
                raise DamagedError(f"{place} is cut short at sample {entry.key}.", REPAIR)
            if checksum(stored) != entry.checksum:
                raise DamagedError(f"{place}: sample {entry.key} fails its checksum.", REPAIR)
            yield sample_from_tar(stored)[0]


def read_index(store: Store, manifest: Manifest, shard: ShardId) -> ShardIndex:
    """Reads and checks a shard's index. Raises `NotFoundError` until the shard is done."""
    return parse_index(store.read(shard.index), manifest, shard, store.locate(shard.index))


def read_shard(store: Store, manifest: Manifest, shard: ShardId) -> tuple[ShardIndex, bytes]:
    """Reads a shard's index and its whole tar, and verifies every sample's checksum."""
    index, tar = read_index(store, manifest, shard), store.read(shard.tar)
    list(index.checked(memoryview(tar), 0, len(index.samples), store.locate(shard.tar)))
    return index, tar


def parse_index(data: bytes, manifest: Manifest, shard: ShardId, place: str) -> ShardIndex:
    try:
        index = validated(ShardIndex, orjson.loads(data))
        _check(index, manifest, shard)
    except ValueError as error:
        raise DamagedError(f"{place} is damaged ({error}).", REPAIR) from error
    return index


def _check(index: ShardIndex, manifest: Manifest, shard: ShardId) -> None:
    if index.dataset_id != manifest.dataset_id:
        raise ValueError("it belongs to another dataset")
    positions = manifest.partition(shard.split).positions(shard.number)
    if len(index.samples) != len(positions):
        raise ValueError(f"it lists {len(index.samples)} samples, not {len(positions)}")
    end = 0
    for entry, position in zip(index.samples, positions, strict=True):
        key = sample_key(shard.split, shard.epoch, position)
        if entry.key != key or entry.offset != end:
            raise ValueError(f"its entry for {key} is wrong")
        end += entry.length
    if index.size != end + len(END_OF_TAR):
        raise ValueError("its size disagrees with its samples")
