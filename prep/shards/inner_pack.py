"""The inner pack: images that are costly to reach in their source, kept inside a dataset.

It is a set of parts, each a WebDataset tar and then its index, and both named by the tar's digest.
So parts need no order, and rival runs cannot spoil each other's.
"""

import contextlib
import io
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import orjson

from prep.catalog import content_digest
from prep.errors import NotFoundError
from prep.shards.layout import INNER_PACK, Split, delete_shard_files, is_own_file
from prep.shards.sample import BLOCK, END_OF_TAR, Sample, sample_to_tar
from prep.store import Store

_PART_BYTES = 64_000_000  # bounds a worker's memory, however many tiles a frame has
_READS_AT_ONCE = 16
_EXTENSIONS = {b"\xff\xd8": "jpg", b"\x89P": "png"}


class PackedImage(NamedTuple):
    """Where an image's bytes lie in the inner pack."""

    tar: str  # its key in the dataset
    offset: int
    length: int
    digest: str


def write_parts(
    store: Store, dataset_id: str, split: Split, images: Iterable[tuple[str, bytes]]
) -> dict[str, PackedImage]:
    """Stores encoded images, each given with its path, and returns where they lie."""
    packed: dict[str, PackedImage] = {}
    waiting = iter(images)
    while True:
        archive, entries = io.BytesIO(), {}
        for path, data in waiting:
            entries[path] = archive.tell() + BLOCK, len(data), content_digest(data)
            extension, names = _EXTENSIONS.get(data[:2], "bin"), orjson.dumps({"sources": [path]})
            archive.write(sample_to_tar(Sample(f"{len(entries):08d}", extension, data, names)))
            if archive.tell() >= _PART_BYTES:
                break
        if not entries:
            return packed
        archive.write(END_OF_TAR)
        tar = archive.getvalue()
        stem = f"{INNER_PACK}/{split}/{content_digest(tar)}"
        store.write(f"{stem}.tar", tar)
        index = {"dataset_id": dataset_id, "size": len(tar), "images": entries}
        store.write(f"{stem}.json", orjson.dumps(index))
        packed |= {path: PackedImage(f"{stem}.tar", *entry) for path, entry in entries.items()}


def read_parts(store: Store, dataset_id: str, split: Split) -> dict[str, PackedImage]:
    """A split's stored images by path, from those parts that are whole and this dataset's."""
    sizes = {entry.key: entry.size for entry in store.walk(f"{INNER_PACK}/{split}")}

    def images(tar: str) -> dict[str, PackedImage]:
        with contextlib.suppress(NotFoundError, ValueError, LookupError, TypeError, AttributeError):
            index = orjson.loads(store.read(f"{tar.removesuffix('.tar')}.json"))
            if (index["dataset_id"], index["size"]) == (dataset_id, sizes[tar]):
                return {path: PackedImage(tar, *entry) for path, entry in index["images"].items()}
        return {}

    tars = sorted(key for key in sizes if key.endswith(".tar") and is_own_file(key))
    with ThreadPoolExecutor(_READS_AT_ONCE) as threads:
        return {path: at for part in threads.map(images, tars) for path, at in part.items()}


def discard_part(store: Store, tar: str) -> None:
    store.delete([f"{tar.removesuffix('.tar')}.json"])
    store.delete([tar])


def remove_parts(store: Store, split: Split) -> None:
    delete_shard_files(store, f"{INNER_PACK}/{split}")
