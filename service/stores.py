"""Opens ROOT as a store that gives up quickly, and follows no symbolic link out of itself."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from prep.errors import DamagedError, PrepError, StoreError
from prep.shards.layout import MANIFEST
from prep.store import Store, open_store
from prep.store.folder import FolderStore

_PATIENCE_SECONDS = 1.0


class ConfinedFolder(FolderStore):
    """A folder that refuses any path which resolves to a place outside `root`."""

    def __init__(self, path: str, root: str) -> None:
        super().__init__(path)
        self._root = root

    def locate(self, key: str) -> str:
        path = super().locate(key)
        if self._may_lead_outside(path) and not Path(os.path.realpath(path)).is_relative_to(
            os.path.realpath(self._root)
        ):
            raise PrepError(
                f"{path} is a link that leads outside {self._root}.",
                "Serve a folder that holds the link's target too.",
            )
        return path

    def child(self, folder: str) -> Store:
        return ConfinedFolder(super().locate(folder), self._root)

    def _may_lead_outside(self, path: str) -> bool:
        """Looks for a link below the root. Resolving every path would triple a status' cost."""
        while path != self._root:
            if len(path) <= len(self._root) or os.path.islink(path):
                return True
            path = path.rpartition(os.sep)[0]
        return False


def open_root(root: str) -> Store:
    if root.startswith(("http://", "https://")):
        raise PrepError(
            "A plain HTTP server cannot be listed, so it has no status to serve.",
            "Give the folder or bucket behind it.",
        )
    store = open_store(root, patience=_PATIENCE_SECONDS)
    return ConfinedFolder(store.url, store.url) if isinstance(store, FolderStore) else store


def list_root(root: Store) -> dict[str, Store]:
    """Lists the folders that may hold a dataset: ROOT itself, or those directly inside it."""
    if isinstance(root, FolderStore) and not os.path.isdir(root.url):
        raise StoreError(f"There is no folder {root.url}.", "Check the path, or create it.")
    folders, files = root.children()
    if any(entry.key == MANIFEST for entry in files):
        return {as_text(root.url.rpartition("/")[2]): root}
    return {as_text(folder): root.child(folder) for folder in sorted(folders)}


def folder_stamp(store: Store, folder: str) -> int | None:
    """Returns a number that changes as files enter or leave a folder; None in a bucket."""
    if not isinstance(store, FolderStore):
        return None
    try:
        return os.stat(os.path.join(store.url, folder)).st_mtime_ns
    except OSError:
        return None


@contextlib.contextmanager
def as_damage(store: Store, key: str) -> Iterator[None]:
    """Turns a failure to validate a file's contents into a `DamagedError` that names the file."""
    try:
        yield
    except ValueError as error:
        raise DamagedError(
            f"{store.locate(key)} is damaged ({error}).", "Restore it from a copy."
        ) from error


def as_text(text: str) -> str:
    """Escapes the bytes of a file's name that are not UTF-8, which JSON cannot carry."""
    return text.encode(errors="backslashreplace").decode()


def as_text_within(value: Any) -> Any:
    """Applies `as_text` to each string in nested lists and dicts."""
    if isinstance(value, dict):
        return {as_text(key): as_text_within(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_text_within(item) for item in value]
    return as_text(value) if isinstance(value, str) else value
