"""Opens the shards that a run reads, packing its source first if it has one."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from prep.catalog import Catalog, ImageTable
from prep.errors import NotFoundError, PrepError
from prep.integrations.pack_cache import CachedPack, scratch_folder
from prep.integrations.ultralytics import internals
from prep.integrations.ultralytics.packing import pack_of, require_labels
from prep.integrations.ultralytics.source import LocatedData
from prep.loader.waiting import await_manifest
from prep.recipes.settings import STRIDE
from prep.shards.manifest import Manifest
from prep.shards.stored_catalog import read_catalog
from prep.store import Store, is_remote, open_store

TIMEOUT = 600.0


class ShardData:
    """The dataset that Ultralytics' arguments name, checked against their task.

    Args:
        for_training: False spares packing a source's train split.
        stretch: Whether the model takes its images stretched to squares.
        url: The source's pack, if another process has made it and keeps it from being deleted.
    """

    def __init__(
        self,
        located: LocatedData,
        args: Any,
        timeout: float = TIMEOUT,
        *,
        for_training: bool = True,
        stretch: bool = False,
        url: str | None = None,
    ) -> None:
        self.located, self.timeout, self.stretch = located, timeout, stretch
        self._args, self._for_training = args, for_training
        self.cached: CachedPack | None = None
        self.canvas: tuple[int, int] | None = None  # height and width, unless they are equal
        if located.is_source and not url:
            self._pack(max(rounded_size(args.imgsz)))
        else:
            self._open(url or located.name)
        if args.single_cls:
            self.manifest.as_one_class()  # which refuses partial labels
        if args.task != "detect":
            require_labels(self.catalog, args.task, self.name)
        self.is_merged = not self.manifest.pack and bool(self.manifest.settings.get("single_cls"))
        self.most_classes: int | None = None  # of a model that knows fewer than the data has
        if not located.is_source and len(self.manifest.names) == 1:
            self._require_only_class()

    @property
    def url(self) -> str:
        return self.store.url

    @property
    def name(self) -> str:
        """What a run's arguments keep as `data`: a source, and not its pack, which may go."""
        return self.located.name

    @property
    def side(self) -> int:
        return max(self.manifest.width, self.manifest.height)

    @property
    def is_scored_by_ultralytics(self) -> bool:
        """True where val is read by Ultralytics' own dataset, and so is not in the pack."""
        return bool(self.located.plain_yaml) and not self.manifest.val_samples

    @property
    def merges_classes(self) -> bool:
        return bool(self._args.single_cls or self.is_merged)

    @property
    def names(self) -> list[str]:
        if self._args.single_cls:
            return ["item"]
        described = self.located.plain_yaml
        return list(described["names"].values()) if described else self.manifest.names

    @property
    def classes(self) -> list[int] | None:
        """The only classes to keep, if not all."""
        chosen = None if self._args.classes is None else np.ravel(self._args.classes).tolist()
        if self.most_classes is None:
            return chosen
        return [n for n in chosen or range(self.most_classes) if n < self.most_classes]

    @cached_property
    def catalog(self) -> Catalog:
        return read_catalog(self.store, self.manifest)

    def image_files(self, images: ImageTable) -> list[str]:
        """A source's images by their whole paths, which loggers and callbacks open."""
        if not self.located.is_source:
            return images.paths
        roots = [root.rstrip("/") for root in self.manifest.sources]
        names = images.paths if self.manifest.tiling or any(images.members) else images.keys
        pairs = zip(images.rows["root"].tolist(), names, strict=True)
        files = [f"{roots[root]}/{name}" for root, name in pairs]
        return files if os.sep == "/" or is_remote(roots[0]) else [*map(os.path.normpath, files)]

    def require_val(self) -> None:
        if not (self.manifest.val_samples or self.is_scored_by_ultralytics):
            way = "val_fraction=0.1" if self.located.is_source else "`prep run --val-fraction`"
            raise PrepError(
                f"{self.name} has no val split.",
                f"Add one, or make one with {way}. To train without scores, pass val=False.",
            )

    def require_size(self, imgsz: Any) -> int | list[int]:
        """Returns the side, or the height and width, that `imgsz` asks for, and sets `canvas`.

        A source is packed again if the longer side has changed.
        """
        size = rounded_size(imgsz)
        side = max(size)
        if side != self.side and self.located.is_source:
            self._pack(side)
        made = self.manifest.height, self.manifest.width
        if self.stretch:  # RT-DETR predicts only on squares
            size = side, side
        if size == (self.side, self.side):  # the longer side alone stands for the dataset's shape
            size = made
        if size != made and not (self.manifest.pack and np.less_equal(size, made).all()):
            own = made[0] if made[0] == made[1] else made
            raise PrepError(
                f"imgsz is {imgsz}, but {self.url} was made at {own}.",
                f"Pass imgsz={own} (a .pt model brings the size that it was trained at), or make "
                f"other shards with `prep run --imgsz {','.join(map(str, dict.fromkeys(size)))}`.",
            )
        self.canvas = size if size[0] != size[1] else None
        return list(size) if self.canvas else side

    def decoded_folder(self) -> Path:
        """Where `cache="disk"` keeps decoded images, so that they go when the pack does."""
        if self.located.is_source:
            return Path(self.url, "decoded")
        return scratch_folder(self.manifest.dataset_id)

    def release(self) -> None:
        """Lets the cache delete the pack once its source changes."""
        if self.cached:
            self.cached.release()

    def description(self) -> dict[str, Any]:
        """What Ultralytics would have read from a dataset YAML."""
        own = {"names": dict(enumerate(self.names)), "nc": len(self.names), "channels": 3}
        if described := self.located.plain_yaml:
            return described | own
        manifest, point_names = self.manifest, self.manifest.kpt_names or {}
        keypoints = {
            "kpt_shape": manifest.kpt_shape,
            "flip_idx": manifest.flip_idx,
            "kpt_oks_sigmas": manifest.kpt_oks_sigmas,
            "kpt_names": {
                n: point_names[name] for n, name in enumerate(self.names) if name in point_names
            },
        }
        splits = dict.fromkeys(("train", "val", self._args.split), self.url)
        return splits | own | {key: value for key, value in keypoints.items() if value}

    def _pack(self, side: int) -> None:
        self.release()
        self.cached = pack_of(
            self.located, self._args, side, for_training=self._for_training, stretch=self.stretch
        )
        self._open(self.cached.url)

    def _open(self, url: str) -> None:
        self.store = open_store(url)
        self.manifest = await_dataset(self.store, self.timeout)
        vars(self).pop("catalog", None)

    def _require_only_class(self) -> None:
        if self.classes not in (None, [0]):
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


def rounded_size(imgsz: Any) -> tuple[int, int]:
    """Returns the height and the width, rounded up to the stride as Ultralytics does."""
    sides = internals.check_imgsz(imgsz, stride=1, min_dim=2)
    height, width = (int(-(-side // STRIDE) * STRIDE) for side in sides)
    return height, width
