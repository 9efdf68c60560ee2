"""Finds and deletes the files that prep wrote, and no others. It never follows a link."""

import contextlib
import os
from collections.abc import Iterator

from prep.errors import DamagedError, NotFoundError, PrepError
from prep.shards import layout
from prep.shards.layout import delete_shard_files, own_files
from prep.shards.listing import holds_dataset
from prep.shards.manifest import read_manifest
from prep.status.trainers import foreign_trainer_files
from prep.store import Entry, Store, is_remote

_SHARD_FOLDERS = ("train", "val", layout.STAGED)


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
    if not is_remote(store.url) and os.path.islink(store.url):
        raise PrepError(
            f"{store.url} is a link to {os.path.realpath(store.url)}, so nothing was removed.",
            "Delete the link yourself, or give that path to remove the dataset.",
        )
    return [*own_files(store, *_SHARD_FOLDERS, "catalog"), *_status_and_top_files(store)]


def remove_dataset(store: Store) -> None:
    """Deletes every file that prep wrote in a store.

    Indexes go first and the manifest last, so that an interruption leaves nothing to mistake.
    """
    delete_shard_files(store, *_SHARD_FOLDERS)
    keys = (entry.key for entry in _status_and_top_files(store))
    store.delete(sorted(keys, key=lambda key: key == layout.MANIFEST))
    store.delete(entry.key for entry in own_files(store, "catalog"))


def remove_empty_folders(store: Store) -> None:
    """Removes a dataset's folders where they are empty, and its own unless the user is in it."""
    if is_remote(store.url):
        return
    inside = [store.locate(folder) for folder in _own_folders(store)]
    is_current = os.path.realpath(store.url) == os.path.realpath(os.curdir)
    for folder in inside if is_current else [*inside, store.url]:
        if not os.path.islink(folder):
            with contextlib.suppress(OSError):
                os.rmdir(folder)


def require_no_links(store: Store) -> None:
    """Raises if any of the folders that a run writes to is a link."""
    if not is_remote(store.url):
        for folder in _own_folders(store):
            store.require_no_link(f"{folder}/")


def shard_bytes(store: Store) -> int:
    """Adds up the size of the stored shards and their indexes."""
    return sum(entry.size for entry in own_files(store, "train", "val"))


def _status_and_top_files(store: Store) -> list[Entry]:
    foreign = foreign_trainer_files(store)
    status = [entry for entry in own_files(store, "status") if entry.key not in foreign]
    return status + [entry for entry in store.children()[1] if layout.is_own_file(entry.key)]


def _own_folders(store: Store, above: str = "") -> Iterator[str]:
    """Yields the folders and links that have prep's names, each after those inside it."""
    for folder in filter(layout.is_own_folder, store.children(above)[0]):
        if not store.link_above(f"{folder}/"):
            yield from _own_folders(store, folder)
        yield folder
