"""The dataset that a run reads, in the terms of Ultralytics' dataset YAML and its `Dataset`."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from ultralytics.data.utils import get_split_fraction
from ultralytics.utils.checks import check_imgsz

from prep.catalog import Catalog
from prep.errors import NotFoundError, PrepError
from prep.integrations.pack_cache import CachedPack
from prep.integrations.ultralytics.packing import pack_of
from prep.integrations.ultralytics.source import (
    LocatedSource,
    is_source,
    locate_source,
    require_val_split,
)
from prep.loader.layout import STRIDE
from prep.loader.waiting import await_manifest
from prep.shards.layout import Split
from prep.shards.manifest import Manifest
from prep.shards.reader import require_planned
from prep.shards.stored_catalog import read_catalog
from prep.store import Store, open_store

TIMEOUT = 600.0


@dataclass(frozen=True)
class LabelsDataset:
    """A split's source images, from which Ultralytics counts classes and plots labels."""

    im_files: list[str]
    labels: list[dict[str, Any]]  # `cls`, N×1, and `bboxes`, N×4: centre and size in 0..1

    def __len__(self) -> int:
        return len(self.im_files)


@dataclass(frozen=True)
class Origin:
    """Where a run's shards are. The ranks that Ultralytics starts get it, and search no more."""

    url: str
    source: LocatedSource | None = None  # if they are its pack in the cache


class ShardData:
    """The dataset that Ultralytics' arguments name, checked against their task.

    A source is packed first; `for_training=False` spares packing its train split.
    """

    def __init__(
        self, args: Any, timeout: float, origin: Origin | None = None, *, for_training: bool = True
    ) -> None:
        self.timeout, self._args, self._for_training = timeout, args, for_training
        self._cached: CachedPack | None = None
        self._open(origin or self._find(args))
        self._require_labels(args.task)
        self._is_merged = not self.manifest.pack and self.manifest.settings.get("single_cls")
        self.merges_classes = bool(args.single_cls or self._is_merged)
        self.names = ["item"] if args.single_cls else self._own_names()
        self.classes = None if args.classes is None else np.ravel(args.classes).tolist()
        if self.classes is not None and len(self.manifest.names) == 1 and not self.origin.source:
            self._require_only_class()

    @property
    def url(self) -> str:
        return self.store.url

    @property
    def name(self) -> str:
        """What a run's arguments keep as `data`: a source, and not its pack, which may go."""
        return self.origin.source.name if self.origin.source else self.url

    @property
    def side(self) -> int:
        return max(self.manifest.width, self.manifest.height)

    @property
    def described(self) -> dict[str, Any]:
        """The source's dataset YAML as Ultralytics reads it; empty if there is none."""
        return (self.origin.source and self.origin.source.described) or {}

    def image_files(self, paths: list[str]) -> list[str]:
        """A source's images by their whole paths, which loggers and callbacks open."""
        if not self.origin.source:
            return paths
        root = self.manifest.sources[0].rstrip("/")
        return [f"{root}/{path}" for path in paths]

    def require_val(self) -> None:
        try:
            require_planned(self.store, self.manifest, "val", 0)
        except PrepError as error:
            raise PrepError(
                f"{self.name} has no val split.",
                "Add one, or make one with `prep run --val-fraction`. "
                "To train without scores, pass val=False.",
            ) from error

    def require_size(self, imgsz: Any) -> int:
        """The side that `imgsz` asks for. A source is packed again if it needs more pixels."""
        side = _side(imgsz)
        if side > self.side and self.origin.source:
            self._open(self._packed(self.origin.source, side))
        if side > self.side or (side < self.side and not self.manifest.pack):
            raise PrepError(
                f"imgsz is {imgsz}, but {self.url} was made at {self.side}.",
                f"Pass imgsz={self.side} (a .pt model brings the size that it was trained at), "
                f"or make other shards with `prep run --imgsz {side}`.",
            )
        return side

    def release(self) -> None:
        """Lets the cache delete the pack once its source changes."""
        if self._cached:
            self._cached.release()

    def description(self) -> dict[str, Any]:
        """What a dataset YAML would give."""
        own = {
            "names": dict(enumerate(self.names)),
            "nc": len(self.names),
            "channels": 3,
            "kpt_shape": self.manifest.kpt_shape,
            "flip_idx": self.manifest.flip_idx,
        }
        described = self.described or dict.fromkeys(("train", "val", self._args.split), self.url)
        return described | {key: value for key, value in own.items() if value is not None}

    def labels_dataset(self, split: Split) -> LabelsDataset:
        images = self._catalog.train if split == "train" else self._catalog.val
        labels = images.labels
        owners = np.repeat(np.arange(len(images)), images.rows["objects"])
        sizes = np.stack([images.rows["width"], images.rows["height"]], axis=1)[owners]
        near, far = labels.boxes[:, :2] / sizes, labels.boxes[:, 2:] / sizes
        boxes = np.hstack([(near + far) / 2, far - near]).astype(np.float32)
        kept = ~labels.ignore
        if self.classes is not None and not self._is_merged:
            kept &= np.isin(labels.classes, self.classes)
        classes = labels.classes[kept, None].astype(np.float32) * (not self.merges_classes)
        cuts = np.searchsorted(owners[kept], np.arange(1, len(images)))
        by_image = zip(np.split(classes, cuts), np.split(boxes[kept], cuts), strict=True)
        listed = [{"cls": cls, "bboxes": bboxes} for cls, bboxes in by_image]
        return LabelsDataset(self.image_files(images.paths), listed)

    def objects_without_polygons(self) -> int:
        return sum(
            int((~labels.ignore).sum())
            if labels.polygons is None
            else sum(not labels.polygons[row] for row in np.flatnonzero(~labels.ignore))
            for labels in (self._catalog.train.labels, self._catalog.val.labels)
        )

    @cached_property
    def _catalog(self) -> Catalog:
        return read_catalog(self.store, self.manifest)

    def _find(self, args: Any) -> Origin:
        if not (data := os.fspath(args.data or "")):
            raise PrepError("data is missing.", "Give a source, or what `prep run` wrote.")
        if is_source(data):
            return self._packed(locate_source(data, args.split), _side(args.imgsz))
        require_val_split(args.split)
        if any(get_split_fraction(args.fraction, split) != 1 for split in ("train", "val")):
            raise PrepError(
                f"fraction={args.fraction} cannot take effect: {data} is read whole.",
                "Leave it out, or give the source as data.",
            )
        return Origin(data)

    def _packed(self, source: LocatedSource, side: int) -> Origin:
        self.release()
        self._cached = pack_of(source, self._args, side, for_training=self._for_training)
        return Origin(self._cached.url, source)

    def _open(self, origin: Origin) -> None:
        self.origin, self.store = origin, open_store(origin.url)
        self.manifest = await_dataset(self.store, self.timeout)

    def _own_names(self) -> list[str]:
        return list(self.described["names"].values()) if self.described else self.manifest.names

    def _require_labels(self, task: str) -> None:
        if task == "segment" and not self.manifest.has_polygons:
            lacking = "polygons"
        elif task == "pose" and not self.manifest.kpt_shape:
            lacking = "keypoints"
        elif task == "obb" and not self.manifest.has_corners:
            raise PrepError(
                f"An obb model needs oriented boxes, and {self.name} has none.",
                "Use a detection model, or make the shards with `prep run --oriented`, which fits "
                "a rectangle to each polygon.",
            )
        elif task == "obb" and self.origin.source and not self.manifest.has_polygons:
            raise PrepError(  # its pack has corners, but only because they were asked for
                f"An obb model needs oriented boxes, and all those of {self.name} are upright.",
                "Use a detection model.",
            )
        else:
            return
        raise PrepError(
            f"A {task} model needs {lacking}, and {self.name} has none.",
            "Use a detection model, or make the shards from a source that has them.",
        )

    def _require_only_class(self) -> None:
        if self.classes != [0]:
            raise PrepError(
                f"classes is {self.classes}, but {self.name} has only class 0.",
                "Leave classes out, or make the shards without single_cls.",
            )


def await_dataset(store: Store, timeout: float) -> Manifest:
    try:
        return await_manifest(store, timeout)
    except NotFoundError:
        raise NotFoundError(
            f"{store.url} holds neither a source nor a dataset that `prep run` wrote.",
            "Check `data`. To wait longer for a run that is starting, create its empty folder.",
        ) from None


def _side(imgsz: Any) -> int:
    """The longer side, rounded up to the stride as Ultralytics does."""
    sides = check_imgsz(imgsz, stride=1, min_dim=2)
    return int(-(-max(sides) // STRIDE) * STRIDE)
