"""Finds and deletes the files that prep wrote, and no others."""

import contextlib
import os

from prep.errors import DamagedError, NotFoundError
from prep.shards import layout
from prep.shards.finding import holds_dataset
from prep.shards.listing import list_shard_files
from prep.shards.manifest import read_manifest
from prep.store import Entry, Store, is_remote

_FOLDERS = ("train", "val", "status", "catalog", layout.INNER_PACK)


def removable_files(store: Store) -> list[Entry]:
    """Lists a dataset's files, or those that an interrupted removal left. Refuses anything else."""
    if holds_dataset(store):
        with contextlib.suppress(DamagedError):
            read_manifest(store)  # refuses a later format, which may have files unknown here
    elif store.stat(layout.MANIFEST) or not own_files(store, "catalog"):
        raise NotFoundError(
            f"There is no dataset at {store.url}, so nothing was removed.",
            "Give the --out of one `prep run`; `prep status` lists those below a folder.",
        )
    entries = [*store.children()[1], *(e for folder in _FOLDERS for e in store.walk(folder))]
    return [entry for entry in entries if layout.is_own_file(entry.key)]


def remove_dataset(store: Store) -> None:
    """Deletes every file that prep wrote in a store.

    Indexes go first and the manifest last, so that an interruption leaves nothing to mistake.
    """
    shard_files = own_files(store, "train", "val", layout.INNER_PACK)
    store.delete(key for key in shard_files if key.endswith(".json"))
    store.delete(key for key in shard_files if not key.endswith(".json"))
    beside = [entry.key for entry in store.children()[1] if layout.is_own_file(entry.key)]
    beside.sort(key=lambda key: key == layout.MANIFEST)
    store.delete([*own_files(store, "status"), *beside])
    store.delete(own_files(store, "catalog"))


def remove_empty_folders(store: Store) -> None:
    """Removes a dataset's folders where they are empty, and its own unless the user is in it."""
    if is_remote(store.url):
        return
    inside = [f for top in _FOLDERS for f, _, _ in os.walk(store.locate(top), topdown=False)]
    is_current = os.path.realpath(store.url) == os.path.realpath(os.curdir)
    for folder in inside if is_current else [*inside, store.url]:
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def own_files(store: Store, *folders: str) -> list[str]:
    """Lists the keys in these folders that prep wrote."""
    keys = (entry.key for folder in folders for entry in store.walk(folder))
    return [key for key in keys if layout.is_own_file(key)]


def shard_bytes(store: Store) -> int:
    """Adds up the size of the stored shards and their indexes."""
    return sum(entry.size for entry in list_shard_files(store) if layout.is_own_file(entry.key))
