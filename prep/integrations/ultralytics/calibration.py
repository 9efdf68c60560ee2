"""Feeds val images to the INT8 calibration of Ultralytics' exporter."""

from collections.abc import Iterator
from copy import copy
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset
from ultralytics.data.augment import LetterBox
from ultralytics.data.utils import get_split_fraction
from ultralytics.utils import LOGGER

from prep.integrations.ultralytics.batches import unpadded_images
from prep.integrations.ultralytics.data import TIMEOUT, ShardData
from prep.integrations.ultralytics.source import UnservedError
from prep.loader import ShardLoader


def calibrate_from_shards(exporter: Any) -> None:
    """A callback for `on_export_start`. The data is opened only if the format asks for it."""
    exporter.get_int8_calibration_dataloader = lambda prefix="": _calibration_loader(exporter)


def _calibration_loader(exporter: Any) -> Any:
    args, split = copy(exporter.args), exporter.args.split or "val"
    # Here, unlike in training, a single fraction is of val.
    share = get_split_fraction(args.fraction, split if isinstance(args.fraction, list) else "train")
    args.imgsz, args.split, args.fraction = max(exporter.imgsz), split, 1.0
    args.task = "obb" if args.task == "obb" else "detect"  # no label is read, so any will do
    try:
        data = ShardData(args, TIMEOUT, for_training=False)
    except UnservedError as error:
        error.announce()
        return type(exporter).get_int8_calibration_dataloader(exporter)
    data.require_val()
    stored = data.manifest.val_samples
    count = min(share, stored) if isinstance(share, int) else max(round(stored * share), 1)
    LOGGER.info(f"prep: calibrating on {count} val images of {data.name}")
    images = _ValImages(data, tuple(exporter.imgsz), count)
    return DataLoader(images, min(args.batch, count), drop_last=True)


class _ValImages(IterableDataset[dict[str, Any]]):
    """The first `count` val images, letterboxed to the exported model's height and width."""

    def __init__(self, data: ShardData, shape: tuple[int, int], count: int) -> None:
        self._data, self._letterbox, self._count = data, LetterBox(shape), count

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[dict[str, Any]]:
        with ShardLoader(self._data.url, 1, split="val", rank=0, world_size=1) as loader:
            for batch in islice(loader, self._count):
                rgb = unpadded_images(batch)[0].permute(1, 2, 0)
                fitted = self._letterbox(image=np.ascontiguousarray(rgb.numpy()))
                yield {"img": torch.from_numpy(fitted).permute(2, 0, 1).contiguous()}
