"""Finds the datasets below a folder or prefix."""

from collections.abc import Iterator

from prep.errors import DamagedError, PrepError, StoreError
from prep.shards.layout import MANIFEST, is_own_file
from prep.shards.manifest import parse_manifest
from prep.store import Store

_DEEPEST = 4  # folders below the root; it also ends a loop of links


def holds_dataset(store: Store) -> bool:
    """Whether a store has prep's manifest, sound or not. Other tools use that file name too."""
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
