"""A `ShardLoader` with the parts of a torch `DataLoader` that Ultralytics uses."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import psutil
import torch

from prep.integrations.reporting import ReportingLoader
from prep.integrations.ultralytics.arguments import loader_settings
from prep.integrations.ultralytics.batches import BatchConverter
from prep.integrations.ultralytics.data import LabelsDataset, ShardData
from prep.loader import Batch, ShardLoader
from prep.loader.ranks import default_threads
from prep.loader.steps import Schedule
from prep.shards.layout import Split


class RankSampler(list[int]):
    """The positions in an epoch that fall to this rank, and the epoch to read."""

    epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch


class ShardDataLoader:
    """Yields one split's batches as the dicts that Ultralytics takes."""

    drop_last = False

    def __init__(
        self,
        data: ShardData,
        args: Any,
        split: Split,
        batch_size: int,
        *,
        device: torch.device,
        stride: int,
        square: int | None = None,
        stretch: bool = False,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.data, self.batch_size = data, batch_size
        workers = min(args.workers, default_threads())
        self.num_workers = max(workers, 1)
        self.dataset = data.labels_dataset(split)
        training = split == "train"
        self._settings = partial(loader_settings, args, data.manifest, split, stretch=stretch)
        self._open = partial(
            ShardLoader,
            data.url,
            batch_size,
            split=split,
            device=device if device.type == "cuda" else "cpu",
            rank=rank,
            world_size=world_size,
            threads=self.num_workers,
            workers=workers,
            timeout=data.timeout,
            seed=args.seed,
            **_cache_options(args),
        )
        self.loader = self._open(epochs=args.epochs if training else None, augment=self._settings())
        self._batches: Iterable[Batch] = self.loader
        self._convert = BatchConverter(
            task=args.task,
            stride=stride,
            square=args.imgsz if stretch and not training else square,
            stretches=stretch,
            classes=data.classes,
            merges_classes=data.merges_classes,
            mask_ratio=args.mask_ratio,
            overlap_mask=args.overlap_mask,
        )
        schedule = Schedule(
            samples=len(self.dataset),
            global_batch=batch_size * world_size,
            rank=rank,
            world_size=world_size,
        )
        shares = [step.own for step in schedule.steps(0, 0) if step.own]
        self._steps = len(shares)
        self.sampler = RankSampler(position for share in shares for position in share)

    def __len__(self) -> int:
        return self._steps

    def __bool__(self) -> bool:
        """Always true, or Ultralytics would replace a rank's empty share of val with all of it."""
        return True

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yields the sampler's epoch, lazily: Ultralytics makes iterators that it never uses."""
        self.loader.set_epoch(self.sampler.epoch)
        for batch in self._batches:
            if batch.keys:  # a val split may have fewer images than there are ranks
                yield self._convert(batch) | {"im_file": self.data.image_files(batch.paths)}

    def set_length(self, epochs: int) -> None:
        """Follows a training under `time`, whose length Ultralytics estimates after each epoch."""
        if epochs != self.loader.epochs:
            self.loader.close()
            self._batches = self.loader = self._open(epochs=epochs, augment=self._settings())

    def report_through(self, reporting: ReportingLoader) -> None:
        """Takes over a training's report. Ultralytics replaces its loader when memory runs out."""
        reporting.loader, self._batches = self.loader, reporting

    def reset(self) -> None:
        """Does nothing. Ultralytics calls it as mosaic closes, which the loader does by itself."""

    def close(self) -> None:
        self.loader.close()


class NoBatches(list[dict[str, Any]]):
    """Stands in for the val loader of a dataset that has no val split."""

    dataset = LabelsDataset([], [])

    def __init__(self, data: ShardData) -> None:
        self.data = data

    def close(self) -> None:
        pass


def _cache_options(args: Any) -> dict[str, Any]:
    """With `cache="ram"`, a pack is kept decoded if all ranks' copies fit half the memory."""
    if args.cache not in (True, "ram"):
        return {}
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return {"cache_bytes": psutil.virtual_memory().available // (2 * ranks)}
