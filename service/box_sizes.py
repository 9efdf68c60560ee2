"""Counts the train source's boxes by width and height, from the dataset's stored catalog."""

import io
import zipfile
from typing import Any

import numpy as np

from prep.errors import DamagedError, NotFoundError
from prep.shards.manifest import Manifest
from prep.store import Store
from service import schema

_BINS_PER_DOUBLING = 2
_READ_BYTES = 4 << 20


def read_box_sizes(store: Store, manifest: Manifest) -> schema.BoxSizes:
    """Sizes are those of `prep check`: in pixels, once an image's long side is the samples'."""
    imgsz = max(manifest.width, manifest.height)
    key = f"catalog/{manifest.catalog_id}/train.npz"
    try:
        # Only three of its arrays are read: the polygons of a large source would fill the memory.
        with np.load(io.BufferedReader(_RangedFile(store, key), _READ_BYTES)) as arrays:
            images, boxes, ignored = arrays["rows"], arrays["boxes"], arrays["ignore"]
        scales = np.repeat(imgsz / np.maximum(images["width"], images["height"]), images["objects"])
        sides = ((boxes[:, 2:] - boxes[:, :2]) * scales[:, None])[~ignored]
    except (NotFoundError, ValueError, LookupError, EOFError, zipfile.BadZipFile) as error:
        raise DamagedError(
            f"{store.locate(key)} is damaged ({error}).", "Run the same `prep run` command again."
        ) from error
    bins = max(int(np.ceil(np.log2(imgsz) * _BINS_PER_DOUBLING)), 1)
    edges = 2 ** (np.arange(bins + 1) / _BINS_PER_DOUBLING)
    widths, heights = sides.clip(edges[0], edges[-1]).T
    counts = np.histogram2d(widths, heights, (edges, edges))[0]
    small, medium, large = np.histogram(np.sqrt(sides.prod(axis=1)), (0, 32, 96, np.inf))[0]
    return schema.BoxSizes(
        imgsz=imgsz,
        small=small,
        medium=medium,
        large=large,
        edges=edges.tolist(),
        counts=counts.astype(int).tolist(),
    )


class _RangedFile(io.RawIOBase):
    """A stored file that is read by ranges, for `zipfile` to seek in."""

    def __init__(self, store: Store, key: str) -> None:
        if (entry := store.stat(key)) is None:
            raise NotFoundError("it does not exist")
        self._store, self._key, self._size, self._position = store, key, entry.size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max((0, self._position, self._size)[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._size - self._position)
        data = self._store.read_range(self._key, self._position, length) if length > 0 else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
