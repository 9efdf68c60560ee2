"""The files of a disk, bucket or archive, each folder listed at most once."""

import os
import posixpath
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import xxhash

from prep.errors import AccessDeniedError, PrepError, StoreError
from prep.images.pillow import can_read_heif
from prep.sources.limits import MAX_LABEL_BYTES
from prep.sources.paths import IMAGE_FOLDERS, child, folded, is_image, split_named
from prep.store import ReadableStore, is_remote, open_readable, open_store
from prep.store.archive import ArchiveStore
from prep.store.folder import FolderStore
from prep.text import NOT_UTF8, decode_text

_CLUTTER = ("__MACOSX", "__pycache__", "node_modules", "@eaDir", "$RECYCLE.BIN", "lost+found")
_HEAD_BYTES = 1 << 18


@dataclass(frozen=True)
class FolderListing:
    """The folders and files directly inside one folder."""

    folders: list[str] = field(default_factory=list)  # names, sorted
    files: dict[str, int] = field(default_factory=dict)  # each name's version, sorted
    broken_links: frozenset[str] = frozenset()

    @cached_property
    def has_images(self) -> bool:
        return any(map(is_image, self.files))

    @property
    def is_output(self) -> bool:
        return "manifest.json" in self.files and "catalog" in self.folders

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {plain: name for name in self.files if (plain := folded(name)) != name}

    def file_like(self, name: str) -> str | None:
        """Returns the file of this name, or else one that differs in case or Unicode form alone."""
        if name in self.files:
            return name
        plain = folded(name)
        return plain if plain in self.files else self._spellings.get(plain)

    def folder_like(self, name: str) -> str | None:
        alike = (other for other in self.folders if folded(other) == folded(name))
        return name if name in self.folders else next(alike, None)


def open_tree(location: str) -> tuple["FileTree", str]:
    """Returns the tree that holds a path or URL, and its path there. Links are not resolved."""
    store = open_readable(location)
    if isinstance(store, ArchiveStore):
        tree = FileTree(ArchiveStore(store.outer, store.archive))
        path = f"/{store.folder}"
        if store.folder and (tree.file_at(path) or tree.is_folder(path)):
            return tree, path
        return tree, posixpath.normpath(child(_packed_folder(tree), store.folder))
    url = store.url
    if is_remote(url):
        scheme, _, rest = url.partition("://")
        host, _, path = rest.partition("/")
        return FileTree(open_store(f"{scheme}://{host}")), posixpath.normpath(
            f"/{path.lstrip('/')}"
        )
    local = Path(url)
    return FileTree(open_store(local.anchor)), posixpath.normpath("/" + "/".join(local.parts[1:]))


def _packed_folder(tree: "FileTree") -> str:
    """Finds the folder that was zipped, so that the archive reads as that folder would."""
    top = "/"
    while len((listing := tree.listing(top)).folders) == 1 and not listing.files:
        (name,) = listing.folders
        if name.lower() in IMAGE_FOLDERS or split_named(name):
            break
        top = child(top, name)
    return top


class FileTree:
    """A store's files by absolute path, with a record of those that the catalog depends on."""

    def __init__(self, store: ReadableStore) -> None:
        self.store = store
        self.checksum = 0  # of the versions of all the files that were read or depended on
        self.oversized: dict[str, int] = {}  # sizes of files too large to be one image's labels
        self.used: set[int] = set()  # the versions of the listed files that were used
        self.texts_read: set[str] = set()
        self.broken_links: set[str] = set()  # in the folders listed so far
        self.unlistable: set[str] = set()  # folders that `try_listing` could not list
        self._listings: dict[str, FolderListing] = {}

    @property
    def folders_listed(self) -> int:
        return len(self._listings)

    def locate(self, path: str) -> str:
        return self.store.locate(path[1:])

    def own_path(self, written: str) -> str | None:
        """Converts an absolute path or URL to a path in this tree, or None if it lies outside."""
        top = child(self.store.url.replace(os.sep, "/"), "")
        if written[: len(top)].lower() != top.lower():
            # On Windows, a path on another drive keeps its letter, from which `locate` starts anew.
            drive, rest = os.path.splitdrive(written)
            if drive[1:] == ":" and isinstance(self.store, FolderStore) and os.path.isdir(drive):
                return posixpath.normpath(f"/{drive.upper()}{rest}")
            return None
        return posixpath.normpath("/" + written[len(top) :].lstrip("/"))

    def listing(self, folder: str) -> FolderListing:
        """Lists a folder, without hidden files and clutter. A missing folder is empty."""
        if folder not in self._listings:
            self._listings[folder] = self._list(folder)
        return self._listings[folder]

    def drop_listings(self) -> None:
        """Frees the listings, which are the larger half of a discovery's memory."""
        self._listings.clear()

    def try_listing(self, folder: str) -> FolderListing:
        """Lists a folder that is only a guess, which is empty if the user may not read it."""
        try:
            return self.listing(folder)
        except ValueError:  # not a name that a file system can hold
            return FolderListing()
        except StoreError as error:
            if is_remote(self.store.url) and not isinstance(error, AccessDeniedError):
                raise
            self.unlistable.add(folder)
            return FolderListing()

    def file_at(self, path: str) -> str | None:
        """Returns the path as the store spells it, if it is a file."""
        folder, name = posixpath.split(path)
        found = self.try_listing(folder).file_like(name)
        return found and child(folder, found)

    def is_folder(self, path: str) -> bool:
        listing = self.try_listing(path)
        return bool(listing.files or listing.folders)

    def walk(
        self, top: str, depth: int | None = None, *, lenient: bool = False
    ) -> Iterator[tuple[str, FolderListing]]:
        """Yields folders breadth first, skipping prep's own output and Python environments."""
        pending: deque[tuple[str, tuple[str, ...]]] = deque([(top, ())])
        while pending:
            folder, ancestors = pending.popleft()
            real = folder if is_remote(self.store.url) else os.path.realpath(self.locate(folder))
            if real in ancestors:  # links are followed, but not round a loop
                continue
            listing = self.try_listing(folder) if lenient else self.listing(folder)
            if ancestors and _is_foreign(listing):
                continue
            yield folder, listing
            if depth is None or len(ancestors) < depth:
                pending.extend(
                    (child(folder, name), (*ancestors, real)) for name in listing.folders
                )

    def use(self, path: str) -> int:
        """Marks a listed file as used, so that a rerun notices its edits. Returns its version."""
        version = self.version(path)
        self.checksum += version
        self.used.add(version)
        return version

    def version(self, path: str) -> int:
        """Returns a number that changes whenever a listed file does."""
        folder, _, name = path.rpartition("/")
        return self.listing(folder or "/").files[name]

    def head(self, path: str) -> str:
        """Reads the start of a file, to recognise its format. This does not mark it as used."""
        data = bytes(self.store.read_range(path[1:], 0, _HEAD_BYTES))
        return decode_text(data, errors="ignore").replace("\0", "")

    def text(self, path: str, limit: int) -> str:
        """Reads a whole text file of at most `limit` bytes, and marks it as used."""
        entry = self.store.stat(path[1:])
        if entry and entry.size > limit:
            raise PrepError(
                f"{self.locate(path)} is larger than the limit of {limit:,} bytes for its kind.",
                "Check that it is the right file, or divide it and give --src for each piece.",
            )
        data = self.store.read(path[1:])
        self.texts_read.add(path)
        self.checksum += xxhash.xxh3_64_intdigest(data, seed=_hash(path))
        try:
            return decode_text(data)
        except UnicodeError:
            raise PrepError(f"{self.locate(path)} {NOT_UTF8}.", "Save it as UTF-8.") from None

    def _list(self, folder: str) -> FolderListing:
        folders, entries = self.store.children(folder[1:])
        entries.sort(key=lambda entry: entry.key, reverse=True)
        files = {}
        while entries:  # freed one by one, as there may be millions
            entry = entries.pop()
            name = entry.key.rpartition("/")[2]
            if name and not name.startswith("."):
                files[name] = _hash(f"{self.store.url}/{entry.key} {entry.size} {entry.stamp}")
                if name.lower().endswith((".heic", ".heif")):  # scan it again once it can be read
                    files[name] ^= can_read_heif()
                if entry.size > MAX_LABEL_BYTES:
                    self.oversized[f"/{entry.key}"] = entry.size
        names = (key.rstrip("/").rpartition("/")[2] for key in folders)
        kept = sorted(name for name in names if name[:1] != "." and name not in _CLUTTER)
        broken = _broken_links(self.locate(folder)) if isinstance(self.store, FolderStore) else []
        self.broken_links.update(child(folder, name) for name in broken)
        return FolderListing(kept, files, frozenset(broken))


def _broken_links(folder: str) -> list[str]:
    """Returns the names of links to nothing, which a store does not list."""
    try:
        with os.scandir(folder) as found:
            links = [link for link in found if link.is_symlink() and link.name[0] != "."]
    except OSError:
        return []
    return [link.name for link in links if not os.path.exists(link.path)]


def _hash(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode(errors="surrogatepass"))


def _is_foreign(listing: FolderListing) -> bool:
    return listing.is_output or "pyvenv.cfg" in listing.files or "conda-meta" in listing.folders
