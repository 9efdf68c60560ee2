"""The record of the shards that were written, which tells a lost one from one not yet made."""

from collections.abc import Collection, Mapping

import orjson

from prep.shards.layout import WRITTEN, ShardId
from prep.shards.manifest import Manifest
from prep.status.epochs import EpochId
from prep.store import Store


def write_written(
    store: Store, manifest: Manifest, written: Mapping[EpochId, Collection[int]]
) -> None:
    """Stores the numbers of each epoch's written shards. A whole epoch is only named."""
    whole = {e for e in written if len(written[e]) == manifest.partition(e[0]).shards}
    unfinished = [(*epoch, sorted(written[epoch])) for epoch in sorted(written.keys() - whole)]
    body = {"dataset_id": manifest.dataset_id, "epochs": sorted(whole), "unfinished": unfinished}
    store.write(WRITTEN, orjson.dumps(body))


def read_written(store: Store, manifest: Manifest) -> dict[EpochId, Collection[int]]:
    """Reads the record. One that is absent, damaged or another dataset's names no shard."""
    written: dict[EpochId, Collection[int]] = {}
    try:
        body = orjson.loads(store.read_if_present(WRITTEN) or b"")
        for split, epoch in body["epochs"]:
            written[split, int(epoch)] = range(manifest.partition(split).shards)
        for split, epoch, numbers in body.get("unfinished", ()):
            written[split, int(epoch)] = set(numbers) & set(range(manifest.partition(split).shards))
        if body["dataset_id"] != manifest.dataset_id:
            return {}
    except (ValueError, TypeError, KeyError):
        return {}
    return {epoch: written[epoch] for epoch in written if manifest.plans(ShardId(*epoch, 0))}
