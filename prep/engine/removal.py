"""Finds and deletes the files that prep wrote, and no others."""

from prep.shards import layout
from prep.shards.listing import list_shard_files
from prep.store import Store


def remove_dataset(store: Store) -> None:
    """Deletes every file that prep wrote in a store.

    Indexes go first and the manifest last, so that an interruption leaves nothing to mistake.
    """
    shard_files = own_files(store, "train", "val")
    store.delete(key for key in shard_files if key.endswith(".json"))
    store.delete(key for key in shard_files if not key.endswith(".json"))
    store.delete([*own_files(store, "status"), layout.PREVIEW, layout.MANIFEST])
    store.delete(own_files(store, "catalog"))


def own_files(store: Store, *folders: str) -> list[str]:
    """Lists the keys in these folders that prep wrote."""
    keys = (entry.key for folder in folders for entry in store.walk(folder))
    return [key for key in keys if layout.is_own_file(key)]


def shard_bytes(store: Store) -> int:
    """Adds up the size of the stored shards and their indexes."""
    return sum(entry.size for entry in list_shard_files(store) if layout.is_own_file(entry.key))
