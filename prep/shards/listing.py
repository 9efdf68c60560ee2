"""Finds out from a listing which shards are stored, and which epochs were evicted."""

import re
from collections.abc import Iterable

from prep.shards.layout import EVICTED, ShardId, parse_shard_file
from prep.store import Entry, Store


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
