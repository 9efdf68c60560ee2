"""A `ShardLoader` with the parts of a torch `DataLoader` that Ultralytics uses."""

import time
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch

from prep.loader.loader import ShardLoader
from prep.loader.ranks import default_threads
from prep.loader.steps import Schedule
from prep.loader.ultralytics.arguments import deferred_strengths
from prep.loader.ultralytics.batches import Converter
from prep.loader.ultralytics.data import ShardData
from prep.shards.layout import Split
from prep.status.reporter import Reporter


class Sampler(list[int]):
    """The positions in an epoch that fall to this rank, and the epoch to read."""

    epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch


class Feed:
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
        self.dataset = data.listing(split)
        self.reporter: Reporter | None = None
        training = split == "train"
        self._loader = ShardLoader(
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
        self._convert = Converter(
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
        self.sampler = Sampler(position for share in shares for position in share)

    def __len__(self) -> int:
        return self._steps

    def __bool__(self) -> bool:
        """Ultralytics would replace a rank's empty share of val with the whole split."""
        return True

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """The whole of the sampler's epoch. Ultralytics also makes iterators that it never uses."""
        epoch, reporter = self.sampler.epoch, self.reporter
        self._loader.set_epoch(epoch)
        batches = iter(self._loader)
        samples, started, waited = 0, time.perf_counter(), self._loader.wait_seconds
        while True:
            if reporter:
                reporter.moved(epoch, samples)
            with reporter.waiting() if reporter else nullcontext():
                batch = next(batches, None)
            if batch is None:
                return
            if batch.keys:  # a val split may have fewer images than there are ranks
                yield self._convert(batch)
            samples += batch.global_size
            if reporter:
                seconds = time.perf_counter() - started
                reporter.paced(samples / seconds, (self._loader.wait_seconds - waited) / seconds)

    def reset(self) -> None:
        """Ultralytics calls this as mosaic closes, which the stored epochs do by themselves."""

    def close(self) -> None:
        self._loader.close()
