"""`ShardLoader`: a position in a dataset, and the batches from there on."""

import math
import os
import sys
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from typing import Any, Literal, NoReturn, Self

import torch

from prep.errors import NotFoundError, PrepError
from prep.events import log
from prep.loader.batch import Batch, as_yolov5, yolov5_shapes
from prep.loader.datasets import TrainingData, training_data
from prep.loader.layout import BatchPlanner
from prep.loader.prefetch import Prefetcher, Resources, Steps
from prep.loader.state import State, decode_state, encode_state
from prep.loader.steps import (
    Schedule,
    Step,
    cache_budget,
    default_threads,
    find_rank,
    global_batch,
    require_same_rank,
    require_trainable,
    whole_number,
)
from prep.loader.transfer import gpu_in_use
from prep.loader.waiting import ShardWait, await_manifest
from prep.loader.workers import WorkerLostError
from prep.recipes.training import TrainingSettings
from prep.samples.collate import BatchLabels, Collator
from prep.samples.order import Order
from prep.samples.pack.cache import DamagedRecordError
from prep.samples.pack.settings import overlaid
from prep.shards.layout import Split
from prep.shards.reader import require_planned
from prep.store import open_store

_LIGHTNING = "lightning.pytorch.", "pytorch_lightning."
_MOST_DEFAULT_WORKERS = 8
_OUTAGE_SECONDS = 90.0
_TAR_GRACE_SECONDS = 10.0


@dataclass(frozen=True)
class _Position:
    """Where a loader is. It is replaced whole, so that a Ctrl-C never leaves it half moved."""

    epoch: int
    samples: int = 0  # of that epoch, consumed by all ranks together
    order: Order | None = None  # of the epoch under way
    resumed_at: int = 0  # the samples in a state that was just loaded
    is_finished: bool = False
    loop: "weakref.ref[_Loop] | None" = None  # the one that may go on from here


class ShardLoader:
    """Streams a dataset's batches: every sample once an epoch, in equal steps on every rank.

    Example:
        >>> loader = ShardLoader("shards/coco", batch_size=64, device="cuda", epochs=100)
        >>> for epoch in range(loader.epochs):
        ...     for batch in loader:
        ...         train_step(batch.images, batch.targets)

    Args:
        url: A folder, or an s3://, gs://, az:// or http(s):// URL.
        batch_size: Samples in a step on each rank.
        global_batch_size: Instead, samples in a step on all ranks together.
        device: Where batches arrive.
        decoder: With a "cuda" device, what decodes stored JPEGs: "cpu", "gpu", or by default
            whichever is faster on the first batch.
        rank, world_size: By default, those of `torch.distributed`.
        threads: Decoding threads. By default, this rank's share of the cores.
        workers: Processes that make a pack's samples. By default, this rank's share of the
            cores; 0 makes them on a thread of this process.
        cache_bytes: How much of a pack is kept decoded, for all the ranks on this machine. By
            default `PREP_CACHE_BYTES`, or up to half of the free memory; 0 keeps nothing.
        cache_dir: A folder in which all of it is kept, for later trainings too.
        read_concurrency: Reads in flight.
        prefetch: Batches decoded ahead.
        timeout: Seconds to wait for a shard that is not written yet; None for no limit.
        multi_scale, quad: As in YOLOv5. Train only.
        random_size: Darknet's `random=1`. Train only; by default, as the recipe says.
        epochs: The training's length; by default, the dataset's. A longer one replays stored
            epochs in fresh orders, and one of any length ends on those without mosaic.
        seed: Of all that the loader draws: orders, augmentation and size schedules.
        augment: Settings for the steps that `prep run --defer` left to the loader. For a pack,
            that is any setting of its recipe.
        yolov5_tuples: Yield `(imgs, targets, paths, shapes)` in place of a `Batch`.
        memory_format: Of `images`: `torch.channels_last` or `torch.contiguous_format`.
        polygons: False leaves the polygons out of batches, which saves making their tensors.
        masked_loss: False for a loss that cannot leave out ignore regions. Difficult objects then
            come as objects, and a mix with partial labels is refused.
        convert: Turns `BatchLabels` into a dict of arrays and lists, away from the training's
            thread. The results for a batch are joined along their first axis, as its `converted`.
        on_wait: Called with the training's epoch, in the caller's thread, a few times a second
            while a shard is missing. It may raise to give up.
    """

    def __init__(
        self,
        url: str | os.PathLike[str],
        batch_size: int | None = None,
        *,
        global_batch_size: int | None = None,
        split: Split = "train",
        device: str | torch.device = "cpu",
        decoder: Literal["auto", "cpu", "gpu"] = "auto",
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
        workers: int | None = None,
        cache_bytes: int | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        read_concurrency: int = 16,
        prefetch: int = 3,
        timeout: float | None = 600.0,
        multi_scale: bool = False,
        quad: bool = False,
        random_size: bool | None = None,
        epochs: int | None = None,
        seed: int = 0,
        augment: Mapping[str, Any] | None = None,
        yolov5_tuples: bool = False,
        memory_format: torch.memory_format = torch.channels_last,
        polygons: bool = True,
        masked_loss: bool = True,
        convert: Callable[[BatchLabels], Mapping[str, Any]] | None = None,
        on_wait: Callable[[int], None] | None = None,
    ) -> None:
        self.rank, self.world_size = find_rank(rank, world_size)
        self._given_rank = rank, world_size
        self.global_batch_size = global_batch(batch_size, global_batch_size, self.world_size)
        self.split = split
        self.device = _usable(torch.device(device))
        self.wait_seconds = 0.0
        if multi_scale and random_size:
            raise PrepError("multi_scale and random_size both set the size.", "Choose one.")
        if decoder not in ("auto", "cpu", "gpu"):
            raise PrepError(f"decoder cannot be {decoder!r}.", "Give 'auto', 'cpu' or 'gpu'.")
        if memory_format not in (torch.channels_last, torch.contiguous_format):
            raise PrepError(
                f"memory_format cannot be {memory_format}.",
                "Give torch.channels_last or torch.contiguous_format.",
            )
        self._timeout = math.inf if timeout is None else timeout
        threads = default_threads() if threads is None else whole_number("threads", threads)
        workers = min(threads, _MOST_DEFAULT_WORKERS) if workers is None else workers
        self._resources = Resources(
            device=self.device,
            decoder=decoder,
            threads=threads,
            workers=whole_number("workers", workers, 0),
            cache_bytes=cache_budget(cache_bytes),
            cache_dir=None if cache_dir is None else os.path.abspath(cache_dir),
            read_concurrency=whole_number("read_concurrency", read_concurrency),
            prefetch=whole_number("prefetch", prefetch),
            tar_grace=min(self._timeout, _TAR_GRACE_SECONDS),
        )
        self._epochs = None if epochs is None else whole_number("epochs", epochs)
        seed = whole_number("seed", seed, 0)
        self._augment, self._sizing = dict(augment or {}), (multi_scale, quad, random_size)
        self._yolov5_tuples, self._on_wait = yolov5_tuples, on_wait
        self._warnings: set[str] = set()

        store = open_store(url, patience=min(self._timeout, _OUTAGE_SECONDS))
        manifest = await_manifest(store, self._timeout)
        require_planned(store, manifest, split, 0)
        self._data = training_data(store, manifest)
        self._schedule = Schedule(
            samples=manifest.epoch_length(split),
            global_batch=self.global_batch_size,
            rank=self.rank,
            world_size=self.world_size,
            whole_batches_only=split == "train" and quad,
        )
        if split == "train":
            require_trainable(self._schedule, quad=quad)
        settings = self._resolve(self._augment, self._epochs)
        self.manifest = self._data.as_trained(settings)
        self._planner = BatchPlanner(
            manifest=manifest,
            settings=settings,
            split=split,
            global_batch=self.global_batch_size,
            rank_batch=-(-self.global_batch_size // self.world_size),
            seed=seed,
            channels_last=memory_format == torch.channels_last,
            collator=Collator(
                self.manifest,
                is_val=split == "val",
                sends_polygons=polygons,
                convert=yolov5_shapes if yolov5_tuples and split == "val" else convert,
                masked_loss=masked_loss,
            ),
        )
        self._prefetcher: Prefetcher | None = None
        self._position = _Position(0)

    @property
    def settings(self) -> TrainingSettings:
        return self._planner.settings

    @property
    def epoch(self) -> int:
        return self._position.epoch

    @property
    def epochs(self) -> int:
        """The training's length."""
        return self.settings.epochs

    def set_epoch(self, epoch: int) -> None:
        """Starts an epoch: from its beginning, or from where a state just loaded left it."""
        epoch, at = whole_number("The epoch", epoch, 0), self._position
        resumed_at = at.resumed_at if epoch == at.epoch else 0
        self._position = _Position(epoch, resumed_at, at.order if resumed_at else None, resumed_at)

    def state_dict(self) -> dict[str, Any]:
        """Returns the position after the batches handed out so far, the same on every rank.

        Example:
            >>> torch.save({"model": model.state_dict(), "data": loader.state_dict()}, "last.pt")
            >>> loader.load_state_dict(torch.load("last.pt")["data"])  # in a later run
        """
        at = self._position
        order = at.order if at.samples else None
        state = State(epoch=at.epoch, samples=at.samples, seed=self._planner.seed, order=order)
        return encode_state(state, self._planner)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a state, with its seed, at any world size and batch size."""
        saved = decode_state(state, self._planner)
        if saved.order and self.split == "train":
            require_planned(
                self._data.store, self._data.manifest, "train", saved.order.stored_epoch
            )
        self._planner = replace(self._planner, seed=saved.seed)
        self._position = _Position(saved.epoch, saved.samples, saved.order, saved.samples)

    def reconfigure(
        self,
        *,
        augment: Mapping[str, Any] | None = None,
        epochs: int | None = None,
        seed: int | None = None,
    ) -> None:
        """Changes the training from the next batch on. Call it alike on every rank.

        The position stays, and so do the workers and the decoded images unless sizes change.

        Example:
            >>> loader.reconfigure(augment={"mosaic": 0})  # on top of the present `augment`
        """
        augment = overlaid(self._augment, augment or {})
        epochs = self._epochs if epochs is None else whole_number("epochs", epochs)
        seed = self._planner.seed if seed is None else whole_number("seed", seed, 0)
        settings = self._resolve(augment, epochs or self.epochs)
        if self._data.footprint(settings) != self._data.footprint(self.settings):
            self.close()
        self._augment, self._epochs = augment, epochs
        self.manifest = self._data.as_trained(settings)
        if (settings, seed) != (self.settings, self._planner.seed):
            collator = replace(self._planner.collator, manifest=self.manifest)
            self._planner = replace(self._planner, settings=settings, seed=seed, collator=collator)

    def start(self) -> None:
        """Starts the workers and the next batches now, without waiting. A loop does so anyway."""
        at = self._next_start()
        self._running_prefetcher().seek(self._planner, self._steps_from(at))

    def __len__(self) -> int:
        """The steps of the loop that is running, or else of the next one."""
        loop = self._position.loop and self._position.loop()
        if loop and loop.is_running:
            return loop.steps
        return self._schedule.count(self._next_offset()[1])

    def __iter__(self) -> Iterator[Batch | Any]:
        """The rest of the epoch. Without `set_epoch`, a finished epoch is followed by the next."""
        if sys._getframe(1).f_globals.get("__name__", "").startswith(_LIGHTNING):
            raise PrepError(
                "Lightning's Trainer would lose its place in a bare ShardLoader.",
                "Give it prep.integrations.lightning.ShardDataModule(url, batch_size=...) instead.",
            )
        at = self._next_start()
        for warning in self._data.warnings(self.settings):
            self._warn(warning)
        loop = _Loop(self, self._schedule.count(at.samples))
        self._position = replace(at, loop=weakref.ref(loop))
        return loop

    def __getitem__(self, _: object) -> NoReturn:
        raise PrepError(
            "A ShardLoader yields whole batches, so it cannot be indexed like a dataset.",
            "Iterate over it in place of a DataLoader. For transformers, use "
            "prep.integrations.transformers.DetrTrainer in place of Trainer.",
        )

    def close(self) -> None:
        """Ends the threads and workers. Iterating again starts new ones."""
        prefetcher, self._prefetcher = self._prefetcher, None
        if prefetcher:
            prefetcher.close()
            self._finalizer.detach()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _resolve(self, augment: Mapping[str, Any], epochs: int | None) -> TrainingSettings:
        epochs = epochs or self._data.manifest.training_epochs
        settings = self._data.resolve(augment, epochs, self._warn)
        multi_scale, quad, random_size = self._sizing if self.split == "train" else (False,) * 3
        batching = settings.batching
        if random_size is not None:
            batching = replace(batching, random_size=random_size)
        return replace(settings, multi_scale=multi_scale, quad=quad, batching=batching)

    def _warn(self, message: str) -> None:
        """Says a thing once in a training: on the first rank, by the train loader."""
        if self.split == "train" and self.rank == 0 and message not in self._warnings:
            self._warnings.add(message)
            log.warning(message)

    def _next_offset(self) -> tuple[int, int]:
        at = self._position
        if self.split == "val":  # going on after a `break` would score only part of it
            return at.epoch, at.resumed_at if at.resumed_at < self._schedule.samples else 0
        return (at.epoch + 1, 0) if at.is_finished else (at.epoch, at.samples)

    def _next_start(self) -> _Position:
        (epoch, offset), at = self._next_offset(), self._position
        if self.split == "train":
            self._require_epoch(epoch)
        order = (
            self._data.order(self._planner, epoch)
            if self.split == "train"
            else Order(0, None, None)
        )
        return _Position(epoch, offset, at.order if offset and at.order else order, at.resumed_at)

    def _require_epoch(self, epoch: int) -> None:
        if epoch >= self.epochs and self._epochs is None:
            settings = self._data.lengthened(self.settings, epoch)
            self.manifest = self._data.as_trained(settings)
            self._planner = replace(self._planner, settings=settings)
        if epoch >= self.epochs:
            raise NotFoundError(
                f"The training has epochs 0 to {self.epochs - 1}, and no epoch {epoch}.",
                "Give the loader the whole training's length as `epochs`. It then replays stored "
                "epochs as needed, and closes mosaic at the end.",
            )

    def _steps_from(self, at: _Position) -> Steps:
        return partial(_steps_from, self._data, self._schedule, self._planner, at)

    def _fetch(self, at: _Position) -> Batch:
        require_same_rank((self.rank, self.world_size), *self._given_rank)
        started = time.perf_counter()
        try:
            return self._take(at)
        except DamagedRecordError:  # from now on, workers get the stored images to fall back on
            return self._take(at)
        except WorkerLostError as error:
            log.warning("%s Starting new ones.", error.cause)
            self.close()
            return self._take(at)
        finally:
            self.wait_seconds += time.perf_counter() - started

    def _take(self, at: _Position) -> Batch:
        wait = ShardWait(self._data.store, self.manifest, self._timeout, self._on_wait)
        prefetcher = self._running_prefetcher()
        return prefetcher.take(self._planner, self._steps_from(at), wait.still_missing)

    def _running_prefetcher(self) -> Prefetcher:
        if self._prefetcher is None or self._prefetcher.process_id != os.getpid():
            resources = replace(self._resources, pin_for=gpu_in_use(self.device))
            prefetcher = self._data.prefetcher(self._planner, resources)
            self._finalizer = weakref.finalize(self, prefetcher.close)
            prefetcher.start()
            self._prefetcher = prefetcher
        return self._prefetcher


class _Loop:
    """One `for` over a loader. A generator could not take back a batch that Ctrl-C cut off."""

    def __init__(self, loader: ShardLoader, steps: int) -> None:
        self._loader, self._left = loader, steps
        self.steps, self.is_running = steps, steps > 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch | Any:
        loader, left = self._loader, self._left
        at = loader._position
        is_current = at.loop is not None and at.loop() is self
        if not left:
            self.is_running = False
            if is_current:
                loader._position = replace(at, is_finished=True, resumed_at=0)
            raise StopIteration
        if not is_current:
            raise PrepError(
                "The loader was moved, or iterated again, while this loop was using it.",
                "Start a new loop after `set_epoch`, and give each loop its own loader.",
            )
        try:
            batch = loader._fetch(at)
            moved = replace(at, samples=at.samples + batch.global_size)
            loader._position = moved if left > 1 else replace(moved, is_finished=True, resumed_at=0)
            self._left, self.is_running = left - 1, True
            return as_yolov5(batch) if loader._yolov5_tuples else batch
        except BaseException:
            loader._position, self._left, self.is_running = at, left, False
            raise


def _steps_from(
    data: TrainingData, schedule: Schedule, planner: BatchPlanner, at: _Position
) -> Iterator[tuple[Step, Order]]:
    """Yields the training's remaining steps. It holds no loader, so one can be collected."""
    assert at.order
    yield from zip(schedule.steps(at.epoch, at.samples), repeat(at.order))
    for epoch in range(at.epoch + 1, planner.settings.epochs if planner.split == "train" else 0):
        yield from zip(schedule.steps(epoch, 0), repeat(data.order(planner, epoch)))


def _usable(device: torch.device) -> torch.device:
    """Checks a device, and gives a GPU its index, since each thread has its own current one."""
    if device.type != "cuda":
        return device
    if not torch.cuda.is_available() or (device.index or 0) >= torch.cuda.device_count():
        raise PrepError(f"There is no GPU {device}.", "Check `nvidia-smi`, or use device='cpu'.")
    return torch.device(
        "cuda", torch.cuda.current_device() if device.index is None else device.index
    )
