"""The scan's result: every usable source image with its labels, whatever format it came in."""

from __future__ import annotations

import io
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from prep.caching import cached_property
from prep.labels import Labels
from prep.labels.points import run_indices
from prep.locations import ImageLocation, Member
from prep.tiling import TileBounds, Tiling, tile_path

if TYPE_CHECKING:
    from prep.images import PixelRange, Pixels, ResizeMethod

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
_LISTS = ("paths", "keys", "members", "image_ids", "pixel_ranges")  # `ImageTable`'s other columns
# A tile is an image whose location leads to its frame. Its member is this word and its bounds,
# and then the frame's digest, orientation, pixel range and own member.
_TILE, _FIELDS = "tile", 9


def content_digest(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


@dataclass(frozen=True, slots=True)
class SourceImage:
    """One image of a source: its name, where its bytes are, and its labels."""

    path: str  # its name in samples: relative, `/`-separated, NFC, and unique in its split
    location: ImageLocation
    width: int  # after `orientation` is applied, as are the labels
    height: int
    orientation: int  # the EXIF orientation to apply; 1 where it is absent or ignored
    digest: str  # `content_digest` of the file
    labels: Labels
    image_id: int | str | None = None
    pixel_range: PixelRange | None = None  # maps a file of more than 8 bits to 8
    weight: float = 1.0  # how many samples it leads in an epoch

    def decode(
        self, data: bytes, *, size: tuple[int, int] | None = None, method: ResizeMethod = "bilinear"
    ) -> Pixels:
        """Decodes this image's bytes to upright 8-bit RGB, resized as `prep.images.decode` does."""
        from prep.images import decode  # here, so that reading a status loads no OpenCV

        return decode(
            data,
            orientation=self.orientation,
            size=size,
            method=method,
            pixel_range=self.pixel_range,
        )


def tile_of(frame: SourceImage, bounds: TileBounds, labels: Labels) -> SourceImage:
    """Describes part of a frame as an image, which is upright and 8-bit whatever the frame is."""
    x1, y1, x2, y2 = bounds
    low, high = map(repr, map(float, frame.pixel_range)) if frame.pixel_range else ("", "")
    pixels = (*bounds, frame.digest, frame.orientation, low, high)
    return SourceImage(
        path=tile_path(frame.path, bounds),
        location=frame.location._replace(member=(_TILE, *pixels, *frame.location.member)),
        width=x2 - x1,
        height=y2 - y1,
        orientation=1,
        digest=content_digest(repr(pixels).encode()),
        labels=labels,
        weight=frame.weight,
    )


def is_tile(member: Member) -> bool:
    """True if a location's member is a tile that is still to be cut from its frame."""
    return member[:1] == (_TILE,)


def frame_member(member: Member) -> Member:
    """Returns the part of a member that locates the whole image, or a tile's frame, in its file."""
    return member[_FIELDS:] if is_tile(member) else member


def frame_of(tile: SourceImage) -> tuple[SourceImage, TileBounds]:
    """Returns a tile's frame, which can only be read and decoded, and the tile's bounds in it."""
    member: tuple[Any, ...] = tile.location.member
    _, x1, y1, x2, y2, digest, orientation, low, high = member[:_FIELDS]
    frame = replace(
        tile,
        location=tile.location._replace(member=frame_member(member)),
        digest=digest,
        orientation=orientation,
        pixel_range=(float(low), float(high)) if low else None,
    )
    return frame, (x1, y1, x2, y2)


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageTable:
    """Source images by column, so that a million of them stay small and pickle fast.

    `table[row]` is a `SourceImage`, and `table.take(rows)` is a smaller table.
    """

    paths: list[str]
    keys: list[str]
    members: list[Member]
    image_ids: list[int | str | None]
    pixel_ranges: list[PixelRange | None]
    rows: NDArray[Any]  # one `_ROW` for each image
    labels: Labels  # every image's objects, in order
    weights: NDArray[np.float64] | None = None  # None where every image's weight is 1

    def __post_init__(self) -> None:
        if self.weights is not None and (self.weights == 1).all():
            object.__setattr__(self, "weights", None)  # so that its digest and bytes hold none

    @property
    def each_weight(self) -> NDArray[np.float64]:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def epoch_samples(self) -> int:
        """The length of an epoch of these images: the sum of their weights, rounded."""
        return len(self) if self.weights is None else max(int(self.weights.sum().round(6) + 0.5), 1)

    @property
    def owners(self) -> NDArray[np.int64]:
        """For each object in `labels`, its image's row."""
        return np.repeat(np.arange(len(self)), self.rows["objects"])

    @cached_property
    def ends(self) -> NDArray[np.int64]:
        """For each image, where its objects end in `labels`."""
        return np.cumsum(self.rows["objects"], dtype=np.int64)

    @staticmethod
    def of(images: Iterable[SourceImage]) -> ImageTable:
        images = list(images)
        rows = [
            (
                image.location.root,
                image.width,
                image.height,
                image.orientation,
                image.digest,
                len(image.labels),
            )
            for image in images
        ]
        return ImageTable(
            paths=[image.path for image in images],
            # One string for both, where they are equal.
            keys=[i.path if i.location.key == i.path else i.location.key for i in images],
            members=[image.location.member for image in images],
            image_ids=[image.image_id for image in images],
            pixel_ranges=[image.pixel_range for image in images],
            rows=np.array(rows, _ROW),
            weights=np.array([image.weight for image in images], np.float64),
            # As stored, so that a stored catalog renders the same bytes as a fresh scan.
            labels=Labels.from_arrays(Labels.join([image.labels for image in images]).to_arrays()),
        )

    @staticmethod
    def join(tables: Sequence[ImageTable]) -> ImageTable:
        return ImageTable(
            rows=np.concatenate([np.zeros(0, _ROW), *(table.rows for table in tables)]),
            labels=Labels.join([table.labels for table in tables]),
            weights=np.concatenate([np.zeros(0), *(table.each_weight for table in tables)]),
            **{name: [v for table in tables for v in getattr(table, name)] for name in _LISTS},
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> SourceImage:
        root, width, height, orientation, digest, objects = self.rows[index].tolist()
        end = int(self.ends[index])
        return SourceImage(
            self.paths[index],
            ImageLocation(root, self.keys[index], self.members[index]),
            width,
            height,
            orientation,
            digest.decode(),
            self.labels.take(slice(end - objects, end)),
            self.image_ids[index],
            self.pixel_ranges[index],
            1.0 if self.weights is None else float(self.weights[index]),
        )

    def __iter__(self) -> Iterator[SourceImage]:
        return (self[index] for index in range(len(self)))

    def take(self, indices: Sequence[int] | NDArray[np.integer[Any]]) -> ImageTable:
        picked = np.asarray(indices, np.int64)
        rows = self.rows[picked]
        counts = rows["objects"].astype(np.int64)
        objects = run_indices(self.ends[picked] - counts, counts)
        order = picked.tolist()
        return ImageTable(
            rows=rows,
            labels=self.labels.take(objects),
            weights=None if self.weights is None else self.weights[picked],
            **{name: list(map(getattr(self, name).__getitem__, order)) for name in _LISTS},
        )

    def sorted(self) -> ImageTable:
        """Sorts the images by path, in UTF-8 byte order, which is also code-point order."""
        return self.take(sorted(range(len(self)), key=self.paths.__getitem__))

    def class_counts(self, classes: int) -> list[int]:
        counts: list[int] = np.bincount(
            self.labels.classes[~self.labels.ignore], minlength=classes
        ).tolist()
        return counts

    def digest(self) -> str:
        """Hashes names, contents, labels and weights, but not where or how the files are kept."""
        hasher = xxhash.xxh3_128(json.dumps([self.paths, self.image_ids]).encode())
        if any(self.pixel_ranges):
            hasher.update(json.dumps(self.pixel_ranges).encode())
        columns = {name: self.rows[name] for name in _ROW.names or () if name != "root"}
        columns |= self._arrays()
        columns.pop("difficult", None)  # so that sources keep the ids that they had before 0.3.0
        for name, array in columns.items():
            hasher.update(f"{name}{array.shape}".encode())
            hasher.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return hasher.hexdigest()

    def to_bytes(self) -> bytes:
        """Encodes the table as an `.npz` archive, without pickles."""
        keys = [
            None if key == path else key for key, path in zip(self.keys, self.paths, strict=True)
        ]
        rare: dict[str, list[Any]] = {"members": self.members, "pixel_ranges": self.pixel_ranges}
        lists = {"paths": self.paths, "keys": keys, "image_ids": self.image_ids}
        text = json.dumps(lists | {name: rare[name] for name in rare if any(rare[name])}).encode()
        arrays: dict[str, Any] = {"text": np.frombuffer(text, np.uint8), "rows": self.rows}
        archive = io.BytesIO()
        arrays |= self._arrays()
        np.savez(archive, **arrays)
        return archive.getvalue()

    @staticmethod
    def from_bytes(data: bytes) -> ImageTable:
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            text = json.loads(arrays["text"].tobytes())
            labels = Labels.from_arrays(arrays)
            paths = text["paths"]
            keys = [key or path for key, path in zip(text["keys"], paths, strict=True)]
            absent = [None] * len(paths)
            return ImageTable(
                paths=paths,
                keys=keys,
                members=[tuple(member or ()) for member in text.get("members", absent)],
                image_ids=text["image_ids"],
                pixel_ranges=[ends and tuple(ends) for ends in text.get("pixel_ranges", absent)],
                rows=arrays["rows"],
                labels=labels,
                weights=arrays.get("weights"),
            )

    def _arrays(self) -> dict[str, NDArray[Any]]:
        weights = {} if self.weights is None else {"weights": self.weights.astype("<f8")}
        return self.labels.to_arrays() | weights


@dataclass(frozen=True, eq=False, kw_only=True)
class Catalog:
    """A source's classes, and its train and val images."""

    names: tuple[str, ...]
    roots: tuple[str, ...]  # absolute paths or URLs, for `open_store`; no part of the digest
    train: ImageTable  # sorted
    val: ImageTable  # sorted; may be empty
    kpt_shape: tuple[int, int] | None = None  # as the source gives it; labels always hold K×3
    flip_idx: tuple[int, ...] | None = None
    category_ids: tuple[int | str, ...] | None = None  # each class's id in a COCO file
    tiling: Tiling | None = None  # how the images were cut from larger frames
    val_frames: ImageTable | None = None  # with `tiling`: val before it was cut, to score on

    def schema(self) -> dict[str, Any]:
        """Returns what the labels mean: the classes, and the keypoints' layout."""
        names = "names", "kpt_shape", "flip_idx", "category_ids"
        return {name: getattr(self, name) for name in names}

    def digest(self) -> str:
        tables = [self.train.digest(), self.val.digest()]
        tiles = []
        if self.tiling and self.val_frames is not None:
            tiles = [self.tiling.to_json(), self.val_frames.digest()]
        return content_digest(json.dumps([*self.schema().values(), *tables, *tiles]).encode())
