"""Bytes in a folder, a bucket, a zip archive or behind plain HTTP."""

import os
import posixpath
import re
from pathlib import Path

from prep.errors import StoreError
from prep.store.archive import ArchiveStore
from prep.store.base import Entry, ReadableStore, Store
from prep.store.folder import FolderStore

__all__ = [
    "Entry",
    "ReadableStore",
    "Store",
    "is_remote",
    "open_file",
    "open_readable",
    "open_store",
]

_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+]+)://")
_REMOTE_SCHEMES = ("s3", "gs", "az", "http", "https")
_BUCKET = re.compile(r"[\w.:-]+", re.ASCII)  # Ceph writes tenant:bucket
# Only Azure's own domains: credentials are sent to the host that this names.
_AZURE_ACCOUNT = re.compile(
    r"([a-z0-9$-]+)@[a-z0-9]+"
    r"(\.(blob|dfs)\.core\.(windows\.net|chinacloudapi\.cn|usgovcloudapi\.net))?"
)
_SIGNED = re.compile(r"\?[\w.%-]+=")
_ZIP_ENDING = re.compile(r"\.zip(?=[/\\]|$)", re.IGNORECASE)
_LOST_SLASH = re.compile(rf"({'|'.join(_REMOTE_SCHEMES)}):[/\\](?!/)")


def is_remote(url: str) -> bool:
    return bool(_SCHEME.match(url)) and not url.startswith("file://")


def open_store(url: str | os.PathLike[str], *, patience: float = 90.0) -> Store:
    """Opens the store at a path or URL. Nothing is contacted or created until it is used.

    Once a remote store has answered, a fault is retried for `patience` seconds from its start.
    """
    url = os.fspath(url)
    if lost := _LOST_SLASH.match(url):  # as a folder, it would quietly fill the local disk
        raise StoreError(
            f"{url} is not a whole URL.",
            f"Begin it with {lost[1]}://. In Python, give it as a str: a Path drops one slash.",
        )
    if not is_remote(url):
        return FolderStore(os.path.abspath(Path(url.removeprefix("file://")).expanduser()))
    scheme = url.partition("://")[0]
    if scheme not in _REMOTE_SCHEMES:
        raise StoreError(
            f"{scheme}:// is not a kind of store that prep knows.",
            "Give a folder, or an s3://, gs://, az:// or https:// URL.",
        )
    host = url.split("/")[2]
    if scheme == "az" and (named := _AZURE_ACCOUNT.fullmatch(host)):
        host = named[1]
    if "@" in host:
        raise StoreError(
            f"The {scheme}:// URL holds a user name or password.",
            "Give credentials through the environment, so that they are never stored or shown.",
        )
    is_http = scheme.startswith("http")
    if "?" in url and (is_http or _SIGNED.search(url)):  # a bucket's key may hold a question mark
        raise StoreError(
            f"{url} has a query, as a signed URL does, and prep would have to store it.",
            "Give an s3://, gs:// or az:// URL, with credentials in the environment; "
            "Azure's SAS goes in AZURE_STORAGE_SAS_TOKEN.",
        )
    if not (host if is_http else _BUCKET.fullmatch(host)):
        kind = "host" if is_http else "bucket"
        raise StoreError(f"{url} names no {kind}.", f"Write it as {scheme}://{kind}/folder.")
    from prep.store.remote import RemoteStore

    return RemoteStore(url.rstrip("/") if is_http else _normalised(url), patience=patience)


def open_readable(url: str) -> ReadableStore:
    """Like `open_store`, but the path may be that of a zip archive, or lead into one."""
    store = open_store(url)
    for match in _ZIP_ENDING.finditer(store.url):
        path = store.url[: match.end()]
        if is_remote(path) and path.count("/") < 3:  # a bucket or a host
            continue
        outer, key = open_file(path)
        if archive := outer.stat(key):
            return ArchiveStore(outer, archive, store.url[match.end() :].replace(os.sep, "/"))
    return store


def _normalised(url: str) -> str:
    """Reads a bucket URL's path as a folder's is read, since its client cannot use `//` or `..`."""
    scheme, _, rest = url.partition("://")
    host, _, path = rest.partition("/")
    return f"{scheme}://{host}{posixpath.normpath('/' + path.lstrip('/'))}".rstrip("/")


def open_file(url: str) -> tuple[Store, str]:
    """Returns the store that holds a single file, and the file's key."""
    if is_remote(url):
        folder, _, name = url.rpartition("/")
    else:
        folder, name = os.path.split(url.removeprefix("file://"))
    return open_store(folder), name
