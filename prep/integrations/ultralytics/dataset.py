"""`ShardDataset`: what stands in for Ultralytics' `YOLODataset` beside prep's loader."""

import functools
import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import xxhash

from prep.catalog import ImageTable
from prep.errors import PrepError
from prep.integrations.ultralytics import internals
from prep.integrations.ultralytics.data import ShardData
from prep.shards.layout import Split

_ONLY_ON_A_YAML = (
    "Ultralytics' own dataset takes its place only on a dataset YAML, with none of prep's own "
    "arguments."
)


class ShardDataset:
    """Lists a split's images and labels, from which Ultralytics counts classes and plots.

    It makes no samples. A callback that reaches for more of a `YOLODataset`, such as its
    `transforms`, is given the one that `hand_over` returns.

    Args:
        close_mosaic: Called with the training's arguments when mosaic is to end.
        hand_over: Gives the training to Ultralytics' own loader for a reason, and returns that
            loader's dataset. It returns None where that cannot be done.
    """

    im_files: list[str]
    labels: list[dict[str, Any]]

    def __init__(
        self,
        data: ShardData,
        args: Any,
        split: Split,
        close_mosaic: Callable[[Any], None] = lambda hyp: None,
        hand_over: Callable[[str], Any] = lambda reason: None,
    ) -> None:
        images = data.catalog.train if split == "train" else data.catalog.val
        files, description = data.image_files(images), data.description()
        shapes = list(zip(*(images.rows[s].tolist() for s in ("height", "width")), strict=True))
        labels = _labels(images, files, shapes, data, args.task)
        # An image is listed as often as it leads a sample in an epoch, as far as whole numbers go.
        ends = np.cumsum(images.each_weight).round().astype(np.intp)
        rows = np.repeat(np.arange(len(images)), np.diff(ends, prepend=0)).tolist()
        vars(self).update(
            im_files=[files[row] for row in rows],
            labels=[labels[row] for row in rows],
            ni=len(rows),
            img_path=description["train" if split == "train" else args.split],
            data=description,
            imgsz=args.imgsz,
            augment=split == "train",
            rect=args.rect or split == "val",
            single_cls=args.single_cls,
            use_segments=args.task == "segment",
            use_keypoints=args.task == "pose",
            use_obb=args.task == "obb",
            close_mosaic=lambda hyp: close_mosaic(hyp),
            _by_path=dict(zip(images.paths, zip(files, shapes, strict=True), strict=True)),
            _hand_over=hand_over,
        )
        vars(self)["_as_listed"] = self._listing()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> Any:
        return self.__getattr__("__getitem__")(index)

    def __getattr__(self, name: str) -> Any:
        if name in _their_attributes() and (theirs := self._theirs(name)) is not None:
            return getattr(theirs, name)
        raise AttributeError(f"prep's dataset has no {name}. {_ONLY_ON_A_YAML}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _their_attributes():
            self.__getattr__(name)
            setattr(self._theirs(name), name, value)
        vars(self)[name] = value

    def origins(self, paths: list[str]) -> dict[str, tuple[Any, ...]]:
        """The part of a batch's dict that says which source images lead its samples."""
        files, shapes = zip(*map(self._by_path.__getitem__, paths), strict=True)
        ratios = tuple(
            tuple(math.ceil(side * self.imgsz / max(shape)) / side for side in shape)
            for shape in shapes
        )
        return {"im_file": files, "ori_shape": shapes, "ratio_pad": ratios}

    def hand_over_if_edited(self) -> None:
        """Obeys a script that has changed `labels` or `im_files` in place."""
        if self._listing() != self._as_listed:
            if (theirs := self._theirs("labels")) is None:
                raise PrepError("The script changes the dataset's labels.", _ONLY_ON_A_YAML)
            if self.rect:  # its batches' shapes and its cached images are in its own order
                place = {file: row for row, file in enumerate(theirs.im_files)}
                self.labels.sort(key=lambda label: place.get(label["im_file"], 0))
                self.im_files.sort(key=lambda file: place.get(file, 0))
            theirs.labels, theirs.im_files = self.labels, self.im_files

    def _listing(self) -> tuple[list[str], bytes]:
        columns = (label[key].tobytes() for label in self.labels for key in ("cls", "bboxes"))
        return list(self.im_files), xxhash.xxh3_64_digest(b"|".join(columns))

    def _theirs(self, name: str) -> Any:
        own = vars(self)  # which is empty in a copy that is being made
        if own.get("_successor") is None and "_hand_over" in own:
            own["_successor"] = self._hand_over(f"The script uses the dataset's {name}.")
        return own.get("_successor")


@functools.cache
def _their_attributes() -> set[str]:
    """What a `YOLODataset` has. Ultralytics also probes for names that it does not have."""
    kinds = internals.YOLODataset, internals.BaseDataset
    names = {name for kind in kinds for name in (*vars(kind), *kind.__init__.__code__.co_names)}
    return {name for name in names if not name.startswith("_")} | {"__getitem__"}


def _labels(
    images: ImageTable, files: list[str], shapes: list[tuple[int, int]], data: ShardData, task: str
) -> list[dict[str, Any]]:
    """Each image's objects as Ultralytics lists them, in fractions of its width and height."""
    kept = ~images.labels.ignore
    if data.classes is not None and not data.is_merged:
        kept &= np.isin(images.labels.classes, data.classes)
    labels, owners = images.labels, images.owners[kept]
    sizes = np.stack([images.rows["width"], images.rows["height"]], axis=1)[owners]
    sizes = sizes.astype(np.float32)
    near, far = labels.boxes[kept, :2] / sizes, labels.boxes[kept, 2:] / sizes
    boxes = np.hstack([(near + far) / 2, far - near]).astype(np.float32)
    classes = labels.classes[kept, None].astype(np.float32) * (not data.merges_classes)
    keypoints, segments = None, []
    if task == "pose" and labels.keypoints is not None:
        keypoints = labels.keypoints[kept].astype(np.float32)
        keypoints[..., :2] /= sizes[:, None]
    if task == "obb" and labels.corners is not None:
        segments = list(labels.corners[kept] / sizes[:, None])
    if task == "segment" and labels.polygons is not None:
        outlines = (labels.polygons[row] for row in np.flatnonzero(kept).tolist())
        segments = [np.concatenate(each) / size for each, size in zip(outlines, sizes, strict=True)]
    bounds = pairwise(np.searchsorted(owners, np.arange(len(images) + 1)).tolist())
    return [
        {
            "im_file": file,
            "shape": shape,
            "cls": classes[start:stop],
            "bboxes": boxes[start:stop],
            "segments": segments[start:stop],
            "keypoints": None if keypoints is None else keypoints[start:stop],
            "normalized": True,
            "bbox_format": "xywh",
        }
        for file, shape, (start, stop) in zip(files, shapes, bounds, strict=True)
    ]
