"""The record of which epochs were whole, by which a deleted epoch is told from one not yet made."""

from collections.abc import Collection

import orjson

from prep.shards.layout import WRITTEN, ShardId
from prep.shards.manifest import Manifest
from prep.status.epochs import EpochId
from prep.store import Store


def write_written_epochs(store: Store, manifest: Manifest, epochs: Collection[EpochId]) -> None:
    store.write(
        WRITTEN, orjson.dumps({"dataset_id": manifest.dataset_id, "epochs": sorted(epochs)})
    )


def read_written_epochs(store: Store, manifest: Manifest) -> set[EpochId]:
    """Reads the record. One that is absent, damaged or another dataset's names no epoch."""
    try:
        body = orjson.loads(store.read_if_present(WRITTEN) or b"")
        return {
            (split, int(epoch))
            for split, epoch in (
                body["epochs"] if body["dataset_id"] == manifest.dataset_id else ()
            )
            if split in ("train", "val") and manifest.plans(ShardId(split, epoch, 0))
        }
    except (ValueError, TypeError, KeyError):
        return set()
