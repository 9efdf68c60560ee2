"""`manifest.json`: what a dataset will hold once it is whole."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Literal

import xxhash
from pydantic import Field

from prep.errors import DamagedError, NotFoundError, PrepError
from prep.shards.layout import MANIFEST, Partition, ShardId, Split
from prep.store import Store
from prep.validation import Count, PositiveCount, validated

FORMAT_VERSION = 3  # the newest. A dataset gets the oldest whose readers would read it rightly.
# How a dataset's images were made smaller. "bilinear" is `cv2.resize` of the whole image. "area" is
# the method of datasets made before 0.3.0, which is kept so that they resume with the same bytes.
Shrink = Literal["bilinear", "area"]
# Left out when they are empty, so that other datasets' manifests stay as they were.
_OPTIONAL = (
    "pack",
    "has_corners",
    "tiling",
    "pixel_range",
    "kpt_oks_sigmas",
    "kpt_names",
    "weighted_samples",
    "partial_labels",
)
_MEND = "Run the `prep run` command that made it again, which keeps the shards."


@dataclass(frozen=True, kw_only=True)
class PackInfo:
    """What is particular to a pack, whose one stored epoch holds the source's images themselves."""

    epochs: PositiveCount  # a training's default length
    side: PositiveCount  # the longer side that images were shrunk to; with `stretch`, the shorter
    shrunk: bool  # whether any had to be made smaller for that


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """A dataset's classes, sizes and settings, as `dataset.manifest` and `loader.manifest` give.

    Example:
        >>> manifest = prep.open("shards/coco128").manifest
        >>> len(manifest.names), manifest.width, manifest.epochs
        (80, 640, 10)
    """

    dataset_id: str
    catalog_id: Annotated[str, Field(pattern=r"^[0-9A-Za-z]+$")]  # it names a folder
    prep_version: str
    sources: list[str]  # the catalog's roots in the latest run
    settings: dict[str, Any]  # all that shapes the samples: `recipe`, `seed`, the recipe's keys...
    names: list[str]
    class_counts: list[int]  # objects in the train split's source images
    width: PositiveCount
    height: PositiveCount
    epochs: PositiveCount
    train_samples: PositiveCount  # in each stored epoch; in a pack, its images
    val_samples: Count
    shard_size: PositiveCount
    image_format: Literal["jpg", "png"] = "jpg"
    fit: Literal["pad", "stretch"] = "pad"  # how a loader brings val samples to one size
    rect: bool = False  # train samples too are unpadded, and in aspect order
    random_size: bool = False  # Darknet's `random=1`
    mosaic_until: int | None = None  # the first epoch without mosaic
    kpt_shape: list[int] | None = None  # [K, D] as in the source; samples always hold K×3
    flip_idx: list[int] | None = None
    has_polygons: bool = False
    has_ignore: bool = False
    category_ids: list[int | str] | None = None
    # Steps left to the loader: fliplr and flipud; hsv_h, hsv_s, hsv_v and hue_shift.
    deferred: dict[str, float] | None = None
    ahead: int | None = None  # epochs are made only this far ahead of the trainers that report
    evicting: bool = False  # and are deleted behind their checkpoints
    format_version: int = 1
    pack: PackInfo | None = None
    has_corners: bool = False  # the boxes are oriented
    tiling: dict[str, Any] | None = None  # `Tiling.to_json`, where the images are tiles of frames
    pixel_range: list[float] | None = None  # black and white in the source's high-bit-depth images
    kpt_oks_sigmas: list[float] | None = None  # each keypoint's tolerance in scoring
    kpt_names: dict[str, list[str]] | None = None  # the keypoints' names, by class name
    partial_labels: list[str] | None = None  # classes that some source of a mix does not label
    weighted_samples: int | None = None  # an epoch's length, in a pack whose images have weights

    @property
    def epoch_samples(self) -> int:
        """The number of samples in an epoch of training."""
        return self.weighted_samples or self.train_samples

    @property
    def shrink(self) -> Shrink:
        return "bilinear" if self.settings.get("shrink") == "bilinear" else "area"

    @property
    def val_shrink(self) -> Shrink:
        return val_shrink(self.shrink, self.settings.get("recipe"), oriented=self.has_corners)

    @property
    def training_epochs(self) -> int:
        """A training's default length."""
        return self.pack.epochs if self.pack else self.epochs

    @property
    def total_samples(self) -> int:
        return self.epochs * self.train_samples + self.val_samples

    def epoch_length(self, split: Split) -> int:
        return self.epoch_samples if split == "train" else self.val_samples

    def partition(self, split: Split) -> Partition:
        samples = self.train_samples if split == "train" else self.val_samples
        return Partition(samples, self.shard_size)

    def epoch_shards(self, split: Split, epoch: int = 0) -> list[ShardId]:
        return [ShardId(split, epoch, number) for number in range(self.partition(split).shards)]

    def shards(self) -> Iterator[ShardId]:
        """Yields every planned shard: train by epoch, then val."""
        for epoch in range(self.epochs):
            yield from self.epoch_shards("train", epoch)
        yield from self.epoch_shards("val")

    def plans(self, shard: ShardId) -> bool:
        epochs = self.epochs if shard.split == "train" else 1
        return 0 <= shard.epoch < epochs and 0 <= shard.number < self.partition(shard.split).shards

    def samples_in(self, shard: ShardId) -> int:
        return len(self.partition(shard.split).positions(shard.number))

    def stored_epoch(self, epoch: int, epochs: int) -> int:
        """Returns the stored epoch that serves `epoch` of a training of `epochs`.

        A longer training goes round the mosaic epochs again, and a shorter one skips some, so
        that both end on those without mosaic.
        """
        with_mosaic = self.mosaic_until or self.epochs
        from_end = epochs - epoch
        if 0 < from_end <= self.epochs - with_mosaic:
            return self.epochs - from_end
        return epoch % with_mosaic

    def as_one_class(self) -> "Manifest":
        """Returns the manifest with its classes merged, as `single_cls` asks."""
        if len(self.names) <= 1:
            return self
        if self.partial_labels:
            raise PrepError(
                "single_cls makes one class of all, and some sources of this mix do not label all "
                "of it, so none of their pixels could be taught as background.",
                "Keep the classes apart, or mark those sources `complete: true` in the mix.",
            )
        return replace(
            self, names=["item"], class_counts=[sum(self.class_counts)], category_ids=None
        )

    def to_bytes(self) -> bytes:
        body = {"format_version": self.format_version} | asdict(self)
        for name in _OPTIONAL:
            if not body[name]:
                del body[name]
        return json.dumps(body | {"checksum": _checksum(body)}, indent=1).encode() + b"\n"


def val_shrink(shrink: Shrink, recipe: str | None, *, oriented: bool) -> Shrink:
    """How a dataset's val images are shrunk, which is how a model trained on it should be fed."""
    # Even before 0.3.0, val that was meant for Ultralytics was shrunk as its own is.
    return "bilinear" if oriented or recipe == "ultralytics" else shrink


def _checksum(body: dict[str, Any]) -> str:
    rest = {name: value for name, value in body.items() if name != "checksum"}
    return xxhash.xxh3_64_hexdigest(json.dumps(rest, sort_keys=True).encode())


def read_manifest(store: Store, *, checked: bool = False) -> Manifest:
    """Reads manifest.json. Pass `checked=True` to verify its checksum before writing shards."""
    try:
        data = store.read(MANIFEST)
    except NotFoundError as error:
        raise NotFoundError(
            f"There is no dataset at {store.url}: it holds no {MANIFEST}.",
            "Check the path: it must be the output of a `prep run`, and not its source.",
        ) from error
    manifest = parse_manifest(data, store.locate(MANIFEST))
    if checked and (body := json.loads(data)).get("checksum") != _checksum(body):
        raise DamagedError(f"{store.locate(MANIFEST)} fails its checksum.", _MEND)
    return manifest


def parse_manifest(data: bytes, place: str) -> Manifest:
    try:
        body = json.loads(data)
        version = body["format_version"]
        if version > FORMAT_VERSION:
            raise PrepError(
                f"{place} has format_version {version}; this prep reads up to {FORMAT_VERSION}.",
                "Upgrade mosaic-prep.",
            )
        return validated(Manifest, body)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamagedError(
            f"{place} is damaged, or is not prep's ({type(error).__name__}: {error}).",
            f"{_MEND} If it is not prep's, choose another folder.",
        ) from error
