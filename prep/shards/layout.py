"""Where everything lies in a dataset, and how samples are divided among shards."""

import re
from dataclasses import dataclass
from typing import Literal

from prep.store import Entry, Store
from prep.store.folder import draft_target

Split = Literal["train", "val"]

MANIFEST = "manifest.json"
PREVIEW = "prep-preview.jpg"
DUPLICATES = "prep-near-duplicates.jpg"
HEARTBEAT = "status/heartbeat.json"
FAILURE = "status/failure.json"
LAST_SCAN = "status/scan.json"
SCAN_MEMORY = "status/scan-memory.bin"
ORIGIN = "status/origin.json"
WRITTEN = "status/written.json"
TRAINERS = "status/trainers"
EVICTED = "status/evicted"
STAGED = "inner-pack"  # tiles and Parquet rows, cut or copied once for a run

_FIXED = (
    MANIFEST,
    PREVIEW,
    DUPLICATES,
    HEARTBEAT,
    FAILURE,
    ORIGIN,
    WRITTEN,
    LAST_SCAN,
    SCAN_MEMORY,
)
_SHARD_FILE = re.compile(
    r"(?:train/epoch-(\d{4}|[1-9]\d{4,})|val)/shard-(\d{5}|[1-9]\d{5,})\.(tar|index\.json)"
)
_SAMPLE_KEY = re.compile(r"(?:train-([0-9]{4,9})|val)-([0-9]{8,12})")
_OTHER_OWN_FILE = re.compile(
    r"(train/epoch-\d{4,}|val)/index\.json"
    r"|catalog/[0-9a-f]{32}/(train\.npz|val(-frames)?\.npz|catalog\.json|report\.json)"
    r"|inner-pack/(train|val)/[0-9a-f]{32}\.(tar|json)"
    r"|status/evicted/epoch-\d{4,}\.json"
    r"|status/trainers/[A-Za-z0-9_-]*-[0-9a-f]{8}\.json"
)
_OWN_FOLDER = re.compile(
    r"train(/epoch-\d{4,})?|val|catalog(/[0-9a-f]{32})?|inner-pack(/train|/val)?"
    r"|status(/trainers|/evicted)?"
)


@dataclass(frozen=True, slots=True, order=True)
class ShardId:
    split: Split
    epoch: int  # 0 for val, which is written once
    number: int

    @property
    def tar(self) -> str:
        return f"{epoch_folder(self.split, self.epoch)}/shard-{self.number:05d}.tar"

    @property
    def index(self) -> str:
        return f"{epoch_folder(self.split, self.epoch)}/shard-{self.number:05d}.index.json"


@dataclass(frozen=True, slots=True)
class Partition:
    """An epoch's positions, cut into the fewest shards, whose sizes differ by at most one."""

    samples: int
    shard_size: int

    @property
    def shards(self) -> int:
        return -(-self.samples // self.shard_size)

    def positions(self, number: int) -> range:
        return range(
            number * self.samples // self.shards, (number + 1) * self.samples // self.shards
        )

    def shard_of(self, position: int) -> int:
        return ((position + 1) * self.shards - 1) // self.samples


def epoch_folder(split: Split, epoch: int) -> str:
    return f"train/epoch-{epoch:04d}" if split == "train" else "val"


def epoch_index(split: Split, epoch: int) -> str:
    return f"{epoch_folder(split, epoch)}/index.json"


def eviction_key(epoch: int) -> str:
    return f"{EVICTED}/epoch-{epoch:04d}.json"


def sample_key(split: Split, epoch: int, position: int) -> str:
    return f"train-{epoch:04d}-{position:08d}" if split == "train" else f"val-{position:08d}"


def parse_sample_key(key: str) -> tuple[Split, int, int] | None:
    """Returns the split, epoch and position that a sample's key names, or None."""
    match = _SAMPLE_KEY.fullmatch(key)
    return match and ("train" if match[1] else "val", int(match[1] or 0), int(match[2]))


def parse_shard_file(key: str) -> tuple[ShardId, bool] | None:
    """Returns the shard that a file belongs to, and whether the file is its tar."""
    match = _SHARD_FILE.fullmatch(key)
    if not match:
        return None
    shard = ShardId("train" if match[1] else "val", int(match[1] or 0), int(match[2]))
    return shard, match[3] == "tar"


def is_own_file(key: str) -> bool:
    """True if prep writes files of this name, and so may remove one."""
    key = draft_target(key) or key
    return key in _FIXED or bool(_SHARD_FILE.fullmatch(key) or _OTHER_OWN_FILE.fullmatch(key))


def is_own_folder(key: str) -> bool:
    return bool(_OWN_FOLDER.fullmatch(key))


def own_files(store: Store, *folders: str) -> list[Entry]:
    """Lists the files in these folders that have prep's names, and lie behind no link."""
    entries = (entry for folder in folders for entry in store.walk(folder))
    return [e for e in entries if is_own_file(e.key) and not store.link_above(e.key)]


def delete_shard_files(store: Store, *folders: str) -> None:
    """Deletes prep's files in these folders: indexes first, so that none outlives its tar."""
    keys = [entry.key for entry in own_files(store, *folders)]
    store.delete(key for key in keys if key.endswith(".json"))
    store.delete(key for key in keys if not key.endswith(".json"))
