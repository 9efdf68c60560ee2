"""A `ShardLoader` with the parts of a torch `DataLoader` that Ultralytics uses."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from prep.integrations.reporting import ReportingLoader
from prep.integrations.ultralytics.arguments import deferred_strengths
from prep.integrations.ultralytics.batches import BatchConverter
from prep.integrations.ultralytics.data import ShardData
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
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.batch_size = batch_size
        self.num_workers = max(1, min(args.workers, default_threads()))
        self.dataset = data.labels_dataset(split)
        training = split == "train"
        self.loader = ShardLoader(
            data.url,
            batch_size,
            split=split,
            device=device if device.type == "cuda" else "cpu",
            rank=rank,
            world_size=world_size,
            threads=self.num_workers,
            timeout=data.timeout,
            epochs=args.epochs if training else None,
            seed=args.seed,
            augment=deferred_strengths(args, data.manifest) if training else None,
        )
        self._batches: Iterable[Batch] = self.loader
        self._convert = BatchConverter(
            task=args.task,
            stride=stride,
            square=square,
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
                yield self._convert(batch)

    def report_through(self, reporting: ReportingLoader) -> None:
        """Takes over a training's report. Ultralytics replaces its loader when memory runs out."""
        reporting.loader, self._batches = self.loader, reporting

    def reset(self) -> None:
        """Does nothing. Ultralytics calls it as mosaic closes, which the loader does by itself."""

    def close(self) -> None:
        self.loader.close()
