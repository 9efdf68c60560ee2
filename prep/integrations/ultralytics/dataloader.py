"""A `ShardLoader` with the parts of a torch `DataLoader` that Ultralytics uses."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NoReturn

import numpy as np
import torch
from torch.nn.functional import interpolate, pad
from ultralytics.utils import LOGGER

from prep.errors import DamagedError
from prep.integrations.epoch_loader import EpochLoader
from prep.integrations.ultralytics.arguments import MIXING, OwnArguments, loader_settings
from prep.integrations.ultralytics.data import ShardData
from prep.integrations.ultralytics.dataset import ShardDataset
from prep.integrations.yolo_targets import YoloTargets
from prep.loader import Batch, ShardLoader
from prep.loader.layout import FILL
from prep.loader.steps import Schedule, default_threads
from prep.shards.layout import Split


class RankSampler(list[int]):
    """The positions in an epoch that fall to this rank."""

    def set_epoch(self, epoch: int) -> None:
        """Does nothing: it is called only on several GPUs, so the trainer sets the epoch."""


class ShardDataLoader(EpochLoader):
    """Yields one split's batches as the dicts that Ultralytics takes.

    Args:
        shape: The only width and height that the model takes, if it is exported at one.
    """

    def __init__(
        self,
        data: ShardData,
        dataset: ShardDataset,
        args: Any,
        own: OwnArguments,
        split: Split,
        batch_size: int,
        *,
        device: torch.device,
        stride: int,
        shape: tuple[int, int] | None = None,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.data, self.dataset, self.batch_size = data, dataset, batch_size
        self.num_workers = min(args.workers, default_threads())
        self.has_closed_mosaic = self._yields_on_cpu = False
        self.before_loss: Callable[[dict[str, Any]], None] | None = None  # gets each batch
        training = split == "train"
        stretches = data.stretch and not training
        if data.canvas and not training:  # as the model will be given images in use
            shape = shape or data.canvas[::-1]
        targets = YoloTargets(
            task=args.task,
            stride=stride,
            shape=(args.imgsz, args.imgsz) if stretches else shape,
            stretches=stretches,
            classes=data.classes,
            merges_classes=data.merges_classes,
            mask_ratio=args.mask_ratio,
            overlap_mask=args.overlap_mask,
        )
        canvas = data.canvas
        if training and args.rect and data.located.is_source and not data.stretch:
            canvas = _only_shape(dataset, batch_size, stride)
        self._settings = partial(
            loader_settings,
            own=own,
            manifest=data.manifest,
            split=split,
            stretch=data.stretch,
            canvas=canvas,
        )
        on_gpu = device.type == "cuda"
        self._open = partial(
            ShardLoader,
            data.url,
            batch_size,
            split=split,
            device=device if on_gpu else "cpu",
            rank=rank,
            world_size=world_size,
            threads=max(self.num_workers, 1),
            workers=self.num_workers,
            timeout=data.timeout,
            seed=args.seed,
            epochs=args.epochs if training else None,
            augment=self._settings(args),
            cache_dir=data.decoded_folder() if training and args.cache == "disk" else None,
            convert=targets,
            polygons=False,
            masked_loss=not data.stretch,  # RT-DETR's loss is over queries, and not over cells
            memory_format=torch.contiguous_format,
        )
        super().__init__(self._open(), partial(_as_dict, targets, dataset))
        self._seed, self._begun, self._is_looping = args.seed, -1, False
        samples, whole = data.manifest.epoch_length(split), batch_size * world_size
        schedule = Schedule(samples=samples, global_batch=whole, rank=rank, world_size=world_size)
        shares = [step.own for step in schedule.steps(0, 0) if step.own]
        self._sampler = RankSampler(position for share in shares for position in share)
        # A compiled model would be compiled again for a short batch.
        self.drop_last = bool(training and args.compile and samples > whole and samples % whole)
        self._steps = len(shares) - self.drop_last

    @property
    def sampler(self) -> RankSampler:  # type: ignore[override]
        return self._sampler

    def __bool__(self) -> bool:
        """Always true, or Ultralytics would replace a rank's empty share of val with all of it."""
        return True

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yields the current epoch, lazily: Ultralytics makes iterators that it never uses."""
        if self._is_looping:  # a callback looks at batches in mid-epoch
            with self._open(workers=0, cache_bytes=0, device="cpu") as second:
                yield from map(self._convert, second)
            return
        self._is_looping = True
        try:
            yield from islice(self._epoch_batches(), self._steps if self.drop_last else None)
        except RuntimeError as error:
            if "out of memory" not in str(error).lower():  # which is how Ultralytics knows it
                raise
            yield _FailedBatch(error)
        except DamagedError as error:
            if not self.data.cached:
                raise
            self.data.cached.distrust()
            raise DamagedError(error.cause, "Run again, and the pack is mended first.") from error
        finally:
            self._is_looping = False

    @contextlib.contextmanager
    def yielding_on_cpu(self) -> Iterator[None]:
        """For a script that reads batches itself, and so expects them as Ultralytics gives them."""
        before, self._yields_on_cpu = self._yields_on_cpu, True
        try:
            yield
        finally:
            self._yields_on_cpu = before

    def begin_epoch(self, epoch: int, epochs: int) -> None:
        """Follows the trainer, which repeats an epoch after a NaN, and may outlast its plan."""
        if epoch == self._begun:
            self._seed += 1
            self.loader.reconfigure(seed=self._seed)
        if epoch >= self.loader.epochs:
            self.loader.reconfigure(epochs=max(epochs, epoch + 1))
        self._begun = epoch
        self.set_epoch(epoch)

    def close_mosaic(self, args: Any) -> None:
        """Ends all mixing. As in Ultralytics, the other arguments are read again too."""
        manifest, self.has_closed_mosaic = self.data.manifest, True
        if manifest.pack:
            augment = self._settings(args) | dict.fromkeys(MIXING, 0.0)
            self._open.keywords["augment"] = augment
            self.loader.reconfigure(augment=augment)
        elif any(map(manifest.settings.get, MIXING)) and (
            manifest.stored_epoch(self._epoch, self.loader.epochs)
            < (manifest.mosaic_until or manifest.epochs)
        ):
            LOGGER.warning(f"prep: mosaic goes on, since {self.data.url} holds stored epochs.")

    def reset(self) -> None:
        """Forgets a loop that was left unfinished."""
        self._is_looping = False

    def _epoch_batches(self) -> Iterator[dict[str, Any]]:
        self.loader.set_epoch(self._epoch)
        for batch in self._batches:
            if batch.keys:  # a val split may have fewer images than there are ranks
                converted = self._convert(batch.to("cpu") if self._yields_on_cpu else batch)
                if self.before_loss:
                    self.before_loss(converted)
                yield converted


class NoBatches(list[dict[str, Any]]):
    """Stands in for the val loader of a dataset that has no val split."""

    def __init__(self, data: ShardData, dataset: ShardDataset) -> None:
        self.data, self.dataset = data, dataset


class _FailedBatch(dict[str, Any]):
    """Raises when it is read, which is inside the `try` that retries with a smaller batch."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def __missing__(self, key: str) -> NoReturn:
        raise self._error

    def items(self) -> NoReturn:
        raise self._error


def _only_shape(dataset: ShardDataset, batch_size: int, stride: int) -> tuple[int, int] | None:
    """The height and width of every `rect` batch, if all have one. Ultralytics then shuffles."""
    aspects = np.sort([np.divide(*label["shape"]) for label in dataset.labels])
    firsts = np.arange(0, len(aspects), batch_size)
    sides = np.stack([np.maximum.reduceat(aspects, firsts), 1 / aspects[firsts]], axis=1)
    shapes = np.ceil(sides.clip(max=1) * dataset.imgsz / stride).astype(int) * stride
    height, width = shapes[0].tolist()
    return (height, width) if (shapes == shapes[0]).all() else None


def _as_dict(targets: YoloTargets, dataset: ShardDataset, batch: Batch) -> dict[str, Any]:
    made = {
        key: tuple(column) if isinstance(column, list) else column
        for key, column in batch.converted.items()
    }
    if isinstance(by_class := made.get("sem_masks"), torch.Tensor):
        made["sem_masks"] = by_class.float()
    images = batch.images
    (height, width), (across, down) = images.shape[2:], targets.frame(*images.shape[:1:-1])
    if targets.stretches:
        images = _stretched(images, made.pop("painted"), across, down)
    elif (across, down) != (width, height):  # only padding is added, or cut off
        left, top = (across - width) // 2, (down - height) // 2
        images = pad(images, (left, across - width - left, top, down - height - top), value=FILL)
    if dataset.augment and dataset.rect:
        made["rect_shape"] = made["resized_shape"]
    return {"img": images, **dataset.origins(batch.paths), **made}


def _stretched(images: torch.Tensor, painted: Any, width: int, height: int) -> torch.Tensor:
    """Val images without their padding, each stretched to one size."""
    parts = (
        image[None, :, top : top + down, left : left + across].float()
        for image, (left, top, across, down) in zip(images, painted, strict=True)
    )
    stretched = [interpolate(part, (height, width), mode="bilinear") for part in parts]
    return torch.cat(stretched).round_().byte()
