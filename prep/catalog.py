"""The scan's result: every usable source image with its labels, whatever format it came in."""

import io
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from prep.labels import Labels

_ROW = np.dtype(
    [
        ("root", "<u2"),
        ("width", "<i4"),
        ("height", "<i4"),
        ("orientation", "u1"),
        ("digest", "S32"),
        ("objects", "<i4"),
    ]
)


def content_digest(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


@dataclass(frozen=True, slots=True)
class SourceImage:
    path: str  # its name in samples: relative, `/`-separated, NFC, and unique in its split
    root: int  # which of the catalog's roots holds the file
    key: str  # the file under that root, spelt as the store spells it
    width: int  # after `orientation` is applied, as are the labels
    height: int
    orientation: int  # the EXIF orientation to apply; 1 where it is absent or ignored
    digest: str  # `content_digest` of the file
    labels: Labels
    image_id: int | str | None = None


@dataclass(frozen=True, eq=False)
class ImageTable:
    """Source images by column, so that a million of them stay small and pickle fast."""

    paths: list[str]
    keys: list[str]
    image_ids: list[int | str | None]
    rows: NDArray[Any]  # one `_ROW` for each image
    labels: Labels  # every image's objects, in order

    @cached_property
    def ends(self) -> NDArray[np.int64]:
        """For each image, where its objects end in `labels`."""
        return np.cumsum(self.rows["objects"], dtype=np.int64)

    @staticmethod
    def of(images: Iterable[SourceImage]) -> "ImageTable":
        images = list(images)
        rows = [
            (
                image.root,
                image.width,
                image.height,
                image.orientation,
                image.digest,
                len(image.labels),
            )
            for image in images
        ]
        return ImageTable(
            [image.path for image in images],
            [image.path if image.key == image.path else image.key for image in images],
            [image.image_id for image in images],
            np.array(rows, _ROW),
            # As stored, so that a stored catalog renders the same bytes as a fresh scan.
            Labels.from_arrays(Labels.join([image.labels for image in images]).to_arrays()),
        )

    @staticmethod
    def join(tables: Sequence["ImageTable"]) -> "ImageTable":
        return ImageTable(
            [path for table in tables for path in table.paths],
            [key for table in tables for key in table.keys],
            [image_id for table in tables for image_id in table.image_ids],
            np.concatenate([np.zeros(0, _ROW), *(table.rows for table in tables)]),
            Labels.join([table.labels for table in tables]),
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> SourceImage:
        root, width, height, orientation, digest, objects = self.rows[index].tolist()
        end = int(self.ends[index])
        return SourceImage(
            self.paths[index],
            root,
            self.keys[index],
            width,
            height,
            orientation,
            digest.decode(),
            self.labels.take(slice(end - objects, end)),
            self.image_ids[index],
        )

    def __iter__(self) -> Iterator[SourceImage]:
        return (self[index] for index in range(len(self)))

    def take(self, indices: Sequence[int] | NDArray[np.integer[Any]]) -> "ImageTable":
        picked = np.asarray(indices, np.int64)
        rows = self.rows[picked]
        counts = rows["objects"].astype(np.int64)
        objects = np.repeat(self.ends[picked] - np.cumsum(counts), counts) + np.arange(counts.sum())
        order = picked.tolist()
        return ImageTable(
            [self.paths[index] for index in order],
            [self.keys[index] for index in order],
            [self.image_ids[index] for index in order],
            rows,
            self.labels.take(objects),
        )

    def sorted(self) -> "ImageTable":
        """In the byte order of the UTF-8 paths, which is also their code-point order."""
        return self.take(sorted(range(len(self)), key=self.paths.__getitem__))

    def class_counts(self, classes: int) -> list[int]:
        counts: list[int] = np.bincount(
            self.labels.classes[~self.labels.ignore], minlength=classes
        ).tolist()
        return counts

    def digest(self) -> str:
        """Hashes names, contents and labels, but not where or how the files are kept."""
        hasher = xxhash.xxh3_128(json.dumps([self.paths, self.image_ids]).encode())
        columns = {name: self.rows[name] for name in _ROW.names or () if name != "root"}
        for name, array in (columns | self.labels.to_arrays()).items():
            hasher.update(f"{name}{array.shape}".encode())
            hasher.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return hasher.hexdigest()

    def to_bytes(self) -> bytes:
        """An `.npz` archive, without pickles."""
        keys = [
            None if key == path else key for key, path in zip(self.keys, self.paths, strict=True)
        ]
        text = json.dumps({"paths": self.paths, "keys": keys, "image_ids": self.image_ids}).encode()
        arrays: dict[str, Any] = {"text": np.frombuffer(text, np.uint8), "rows": self.rows}
        archive = io.BytesIO()
        arrays |= self.labels.to_arrays()
        np.savez(archive, **arrays)
        return archive.getvalue()

    @staticmethod
    def from_bytes(data: bytes) -> "ImageTable":
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            text = json.loads(arrays["text"].tobytes())
            labels = Labels.from_arrays(arrays)
            paths = text["paths"]
            keys = [key or path for key, path in zip(text["keys"], paths, strict=True)]
            return ImageTable(paths, keys, text["image_ids"], arrays["rows"], labels)


@dataclass(frozen=True, eq=False, kw_only=True)
class Catalog:
    names: tuple[str, ...]
    roots: tuple[str, ...]  # absolute paths or URLs, for `open_store`; no part of the digest
    train: ImageTable  # sorted
    val: ImageTable  # sorted; may be empty
    kpt_shape: tuple[int, int] | None = None  # as the source gives it; labels always hold K×3
    flip_idx: tuple[int, ...] | None = None
    category_ids: tuple[int | str, ...] | None = None  # each class's id in a COCO file

    def digest(self) -> str:
        description = [self.names, self.kpt_shape, self.flip_idx, self.category_ids]
        tables = [self.train.digest(), self.val.digest()]
        return content_digest(json.dumps(description + tables).encode())
