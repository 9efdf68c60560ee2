"""Finds out from listings which datasets and shards are stored, and which epochs were evicted."""

import re
from collections.abc import Iterable, Iterator

from prep.errors import DamagedError, PrepError, StoreError
from prep.shards.layout import EVICTED, MANIFEST, ShardId, is_own_file, parse_shard_file
from prep.shards.manifest import parse_manifest
from prep.store import Entry, Store

_DEEPEST = 4  # folders below the root; it also ends a loop of links


def list_shard_files(store: Store) -> list[Entry]:
    return [*store.walk("train"), *store.walk("val")]


def done_shards(entries: Iterable[Entry]) -> dict[ShardId, int]:
    """Returns the tar size of each shard that has both its tar and its index among `entries`."""
    sizes, indexed = {}, set()
    for entry in entries:
        if parsed := parse_shard_file(entry.key):
            shard, is_tar = parsed
            if is_tar:
                sizes[shard] = entry.size
            else:
                indexed.add(shard)
    return {shard: size for shard, size in sizes.items() if shard in indexed}


def read_evictions(store: Store) -> set[int]:
    """Lists the stored epochs that a rolling window has deleted."""
    matches = (re.search(r"/epoch-([0-9]{4,9})\.json$", entry.key) for entry in store.walk(EVICTED))
    return {int(match[1]) for match in matches if match}


def holds_dataset(store: Store) -> bool:
    """True if a store has prep's manifest, even a damaged one, and not another tool's."""
    if not store.stat(MANIFEST):
        return False
    try:
        parse_manifest(store.read(MANIFEST), store.locate(MANIFEST))
    except DamagedError:
        return any(is_own_file(entry.key) for entry in store.walk("catalog"))
    except PrepError as error:  # a later version's
        if isinstance(error, StoreError):
            raise
    return True


def find_datasets(root: Store, folder: str = "") -> Iterator[str]:
    """Yields the key of each folder below `root` that holds a dataset, in order."""
    for below in sorted(root.children(folder)[0]):
        if below.rpartition("/")[2].startswith("."):
            continue
        try:
            if holds_dataset(root.child(below)):
                yield below
            elif below.count("/") + 1 < _DEEPEST:
                yield from find_datasets(root, below)
        except StoreError as error:
            if not isinstance(error.__cause__, PermissionError):  # such as lost+found
                raise
