"""A stored dataset, in the terms of Ultralytics' dataset YAML and its `Dataset`."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from prep.catalog import Catalog
from prep.errors import PrepError
from prep.loader.waiting import await_manifest
from prep.shards.layout import Split
from prep.shards.reader import require_planned
from prep.shards.stored_catalog import read_catalog
from prep.store import open_store


@dataclass(frozen=True)
class LabelsDataset:
    """A split's source images, from which Ultralytics counts classes and plots labels."""

    im_files: list[str]
    labels: list[dict[str, Any]]  # `cls`, N×1, and `bboxes`, N×4: centre and size in 0..1

    def __len__(self) -> int:
        return len(self.im_files)


class ShardData:
    """The dataset that Ultralytics' arguments name, checked against their task."""

    def __init__(self, args: Any, timeout: float) -> None:
        url = os.fspath(args.data or "")
        if not url or url.endswith((".yaml", ".yml")):
            raise PrepError(
                f"data is {url or None!r}, which is not a dataset of shards.",
                "Give the folder or URL that `prep run --out` wrote.",
            )
        if args.split != "val":
            raise PrepError(f"Shards are scored on val, not on {args.split!r}.", "Leave split out.")
        self.store, self.timeout = open_store(url), timeout
        self.manifest = await_manifest(self.store, timeout)
        require_planned(self.store, self.manifest, "val", 0)
        self._require_labels(args.task)
        self.merges_classes = bool(args.single_cls or self.manifest.settings.get("single_cls"))
        self.names = ["item"] if args.single_cls else self.manifest.names
        self.classes = None if args.classes is None else np.ravel(args.classes).tolist()
        if self.classes is not None and len(self.manifest.names) == 1:
            self._require_only_class()

    @property
    def url(self) -> str:
        return self.store.url

    def description(self) -> dict[str, Any]:
        """What a dataset YAML would give."""
        described = {
            "train": self.url,
            "val": self.url,
            "names": dict(enumerate(self.names)),
            "nc": len(self.names),
            "channels": 3,
            "kpt_shape": self.manifest.kpt_shape,
            "flip_idx": self.manifest.flip_idx,
        }
        return {key: value for key, value in described.items() if value is not None}

    def labels_dataset(self, split: Split) -> LabelsDataset:
        images = self._catalog.train if split == "train" else self._catalog.val
        labels = images.labels
        owners = np.repeat(np.arange(len(images)), images.rows["objects"])
        sizes = np.stack([images.rows["width"], images.rows["height"]], axis=1)[owners]
        near, far = labels.boxes[:, :2] / sizes, labels.boxes[:, 2:] / sizes
        boxes = np.hstack([(near + far) / 2, far - near]).astype(np.float32)
        kept = ~labels.ignore
        if self.classes is not None and len(self.manifest.names) > 1:
            kept &= np.isin(labels.classes, self.classes)
        classes = labels.classes[kept, None].astype(np.float32) * (not self.merges_classes)
        cuts = np.searchsorted(owners[kept], np.arange(1, len(images)))
        by_image = zip(np.split(classes, cuts), np.split(boxes[kept], cuts), strict=True)
        return LabelsDataset(
            images.paths, [{"cls": cls, "bboxes": bboxes} for cls, bboxes in by_image]
        )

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

    def _require_labels(self, task: str) -> None:
        if task == "segment" and not self.manifest.has_polygons:
            lacking = "polygons"
        elif task == "pose" and not self.manifest.kpt_shape:
            lacking = "keypoints"
        else:
            return
        raise PrepError(
            f"A {task} model needs {lacking}, and {self.url} has none.",
            "Use a detection model, or make the shards from a source that has them.",
        )

    def _require_only_class(self) -> None:
        if self.classes != [0]:
            raise PrepError(
                f"classes is {self.classes}, but {self.url} has only class 0.",
                "Leave classes out, or make the shards without single_cls.",
            )
