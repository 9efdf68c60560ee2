"""Where an image's bytes are kept, as opposed to its path, which is only its name in samples."""

import base64
import json
from collections.abc import Callable
from typing import NamedTuple

from prep.errors import PrepError
from prep.store import ReadableStore
from prep.store.parquet import read_cell
from prep.text import decode_text

# Which piece of a file holds an image: a key of `_MEMBER_READERS`, then that reader's arguments.
Member = tuple[str | int, ...]


class ImageLocation(NamedTuple):
    """The file that holds an image. Moving an image changes this, and not a catalog's id."""

    root: int  # which of the catalog's roots
    key: str  # the file under that root, spelt as the store spells it
    member: Member = ()  # empty where the image is the whole file


class ImageChangedError(PrepError):
    """An image's bytes are gone, or are not the ones that were scanned."""

    location: ImageLocation


def read_image(root: ReadableStore, location: ImageLocation) -> bytes:
    """Reads the encoded image at a location, from the store of its root."""
    if not location.member:
        return root.read(location.key)
    kind, *arguments = location.member
    return _MEMBER_READERS[kind](root, location.key, *arguments)


def shared_read(member: Member) -> Member:
    """Returns a key for the Parquet row group that holds a member; empty for any other member."""
    return member[:-1] if member[:1] == ("parquet",) else ()


def _read_bytes(root: ReadableStore, key: str, start: int, length: int) -> bytes:
    return bytes(root.read_range(key, start, length))


def _read_base64(root: ReadableStore, key: str, field: str) -> bytes:
    """Reads an image that a JSON file holds as base64; empty if it holds none."""
    try:
        return base64.b64decode(json.loads(decode_text(root.read(key)))[field])
    except (ValueError, LookupError, TypeError):
        return b""


_MEMBER_READERS: dict[str | int, Callable[..., bytes]] = {
    "bytes": _read_bytes,
    "base64": _read_base64,
    "parquet": read_cell,
}
