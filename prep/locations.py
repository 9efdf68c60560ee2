"""Where an image's bytes are kept, as opposed to its path, which is only its name in samples."""

from collections.abc import Callable
from typing import NamedTuple

from prep.store import ReadableStore

# Which piece of a file holds an image: a key of `_MEMBER_READERS`, then that reader's arguments.
Member = tuple[str | int, ...]


class ImageLocation(NamedTuple):
    """The file that holds an image. Moving an image changes this, and not a catalog's id."""

    root: int  # which of the catalog's roots
    key: str  # the file under that root, spelt as the store spells it
    member: Member = ()  # empty where the image is the whole file


def read_image(root: ReadableStore, location: ImageLocation) -> bytes:
    """The encoded image at a location, given the store of its root."""
    if not location.member:
        return root.read(location.key)
    kind, *arguments = location.member
    return _MEMBER_READERS[kind](root, location.key, *arguments)


def _read_bytes(root: ReadableStore, key: str, start: int, length: int) -> bytes:
    return bytes(root.read_range(key, start, length))


_MEMBER_READERS: dict[str | int, Callable[..., bytes]] = {"bytes": _read_bytes}
