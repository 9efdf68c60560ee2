"""`ShardLoader`: a position in a dataset, and the batches from there on."""

import math
import os
import sys
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import repeat
from typing import Any, NoReturn, Self

import torch

from prep.errors import NotFoundError, PrepError
from prep.events import log
from prep.loader.batch import Batch, as_yolov5
from prep.loader.deferred import Strengths, strengths_for
from prep.loader.frameworks import NOT_INDEXABLE, refuse_lightning
from prep.loader.layout import BatchPlanner
from prep.loader.pack import PackOptions
from prep.loader.pipeline import Pipeline
from prep.loader.prefetch import Limits, Prefetcher, Steps
from prep.loader.ranks import (
    default_threads,
    find_rank,
    global_batch,
    require_same_rank,
    require_trainable,
    whole_number,
)
from prep.loader.state import State, decode_state, encode_state
from prep.loader.steps import Schedule, Step
from prep.loader.waiting import ShardWait, await_manifest
from prep.loader.workers import WorkerLostError
from prep.samples.collate import BatchLabels, Collator
from prep.samples.order import Order
from prep.samples.pack.plan import sampler_table
from prep.samples.pack.settings import training_manifest, training_spec
from prep.shards.layout import Split
from prep.shards.manifest import read_manifest
from prep.shards.reader import require_planned
from prep.store import open_store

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

    Args:
        url: A folder, or an s3://, gs://, az:// or http(s):// URL.
        batch_size: Samples in a step on each rank.
        global_batch_size: Instead, samples in a step on all ranks together.
        device: Where batches arrive. On "cuda", JPEGs are decoded there.
        rank, world_size: By default, those of `torch.distributed`.
        threads: Decoding threads. By default, this rank's share of the cores.
        workers: Processes that make a pack's samples. By default, this rank's share of the
            cores; 0 makes them on a thread of this process.
        cache_bytes: A pack whose decoded images fit in this much memory is kept decoded.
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
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
        workers: int | None = None,
        cache_bytes: int = 600_000_000,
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
        threads = default_threads() if threads is None else whole_number("threads", threads)
        workers = (
            min(threads, _MOST_DEFAULT_WORKERS)
            if workers is None
            else whole_number("workers", workers, 0)
        )
        cache_bytes = whole_number("cache_bytes", cache_bytes, 0)
        limits = Limits(
            read_concurrency=whole_number("read_concurrency", read_concurrency),
            prefetch=whole_number("prefetch", prefetch),
            read_ahead=read_concurrency,
        )
        self._epochs = None if epochs is None else whole_number("epochs", epochs)
        seed = whole_number("seed", seed, 0)
        self._timeout = math.inf if timeout is None else timeout
        self._yolov5_tuples, self._on_wait = yolov5_tuples, on_wait

        self._store = open_store(url, patience=min(self._timeout, _OUTAGE_SECONDS))
        self.manifest = await_manifest(self._store, self._timeout)
        require_planned(self._store, self.manifest, split, 0)
        training = split == "train"
        self._schedule = Schedule(
            samples=self.manifest.epoch_length(split),
            global_batch=self.global_batch_size,
            rank=self.rank,
            world_size=self.world_size,
            whole_batches_only=training and quad,
        )
        if training:
            require_trainable(self._schedule, quad=quad)
        epochs, strengths, pack = self._epochs or self.manifest.training_epochs, None, None
        if self.manifest.pack:
            warn = log.warning if training and self.rank == 0 else log.debug
            spec = training_spec(self._store.url, self.manifest, augment or {}, epochs, warn)
            if training:
                pack = PackOptions(
                    spec=spec,
                    table=sampler_table(self._store, self.manifest, spec),
                    share=-(-self.global_batch_size // self.world_size),
                    workers=workers,
                    cache_bytes=cache_bytes,
                    prefetch=prefetch,
                )
            self.manifest = training_manifest(self.manifest, spec)
        else:
            strengths = strengths_for(self.manifest, augment or {})
        self._pipeline = Pipeline(
            store=self._store,
            device=self.device,
            limits=limits,
            threads=threads,
            tar_grace=min(self._timeout, _TAR_GRACE_SECONDS),
            pack=pack,
        )
        self._planner = BatchPlanner(
            manifest=self.manifest,
            split=split,
            global_batch=self.global_batch_size,
            epochs=epochs,
            seed=seed,
            strengths=strengths if training else None,
            multi_scale=training and multi_scale,
            quad=training and quad,
            random_size=training
            and (random_size or (random_size is None and self.manifest.random_size)),
            channels_last=memory_format == torch.channels_last,
            collator=Collator(
                keypoints=self.manifest.kpt_shape[0] if self.manifest.kpt_shape else 0,
                flip_idx=self.manifest.flip_idx,
                has_polygons=self.manifest.has_polygons,
                has_corners=self.manifest.has_corners,
                has_ignore=self.manifest.has_ignore,
                is_val=not training,
                single_cls=len(self.manifest.names) == 1,  # a pack keeps the true classes
                sends_polygons=polygons,
                convert=convert,
            ),
        )
        self._prefetcher: Prefetcher | None = None
        self._position = _Position(0)
        self._is_announced = not training or self.rank > 0

    @property
    def epoch(self) -> int:
        return self._position.epoch

    @property
    def epochs(self) -> int:
        """The training's length."""
        return self._planner.epochs

    def set_epoch(self, epoch: int) -> None:
        """Starts an epoch: from its beginning, or from where a state just loaded left it."""
        epoch, at = whole_number("The epoch", epoch, 0), self._position
        resumed_at = at.resumed_at if epoch == at.epoch else 0
        self._position = _Position(epoch, resumed_at, at.order if resumed_at else None, resumed_at)

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches handed out so far. It is the same on every rank."""
        at, seed = self._position, self._planner.seed
        order = at.order if at.samples else None
        state = State(epoch=at.epoch, samples=at.samples, seed=seed, order=order)
        return encode_state(state, self.manifest, self.split, self._recorded_settings())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a state, with its seed, at any world size and batch size."""
        settings = self._recorded_settings()
        saved = decode_state(state, self.manifest, self.split, settings, self._planner.seed)
        if saved.order and self.split == "train":
            require_planned(self._store, self.manifest, "train", saved.order.stored_epoch)
        self._planner = replace(self._planner, seed=saved.seed)
        self._position = _Position(saved.epoch, saved.samples, saved.order, saved.samples)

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
        refuse_lightning(sys._getframe(1))
        at = self._next_start()
        if not self._is_announced:
            self._announce()
            self._is_announced = True
        loop = _Loop(self, self._schedule.count(at.samples))
        self._position = replace(at, loop=weakref.ref(loop))
        return loop

    def __getitem__(self, _: object) -> NoReturn:
        raise PrepError(*NOT_INDEXABLE)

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

    def _recorded_settings(self) -> dict[str, Any]:
        planner = self._planner
        own = self.manifest.settings if self.manifest.pack else {}
        strengths = asdict(planner.strengths or Strengths()) if self.manifest.deferred else {}
        sizes = {key: getattr(planner, key) for key in ("multi_scale", "quad", "random_size")}
        return own | strengths | sizes

    def _announce(self) -> None:
        manifest, epochs = self.manifest, self.epochs
        if manifest.pack:
            return
        if epochs > manifest.epochs:
            pixels = "fresh deferred steps" if manifest.deferred else "the same pixels"
            log.warning(
                f"{self._store.url} stores {manifest.epochs} of the {epochs} epochs. The rest are "
                f"replays, in fresh orders and with {pixels}."
            )
        if epochs <= (closing := manifest.epochs - (manifest.mosaic_until or manifest.epochs)):
            log.warning(
                f"A training ends on the dataset's {closing} epochs without mosaic, so one of "
                f"{epochs} will see no mosaic."
            )

    def _next_offset(self) -> tuple[int, int]:
        at = self._position
        if self.split == "val":  # going on after a `break` would score only part of it
            return at.epoch, at.resumed_at if at.resumed_at < self._schedule.samples else 0
        return (at.epoch + 1, 0) if at.is_finished else (at.epoch, at.samples)

    def _next_start(self) -> _Position:
        (epoch, offset), at = self._next_offset(), self._position
        if self.split == "train":
            self._require_epoch(epoch)
        order = at.order if offset and at.order else self._planner.order(epoch)
        return _Position(epoch, offset, order, at.resumed_at)

    def _require_epoch(self, epoch: int) -> None:
        if epoch >= self.epochs and self._epochs is None:
            self._lengthen(epoch)
        if epoch >= self.epochs:
            owner = "The training" if self._epochs or self.manifest.pack else self._store.url
            fix = "Give the loader the whole training's length as `epochs`"
            fix += (
                ", so that its schedule ends with it."
                if self.manifest.pack
                else ", and it replays what is stored; or store more, with a larger "
                "`prep run --epochs`."
            )
            raise NotFoundError(
                f"{owner} has epochs 0 to {self.epochs - 1}, and no epoch {epoch}.", fix
            )

    def _lengthen(self, epoch: int) -> None:
        """Lets a training of no stated length go on, as far as the dataset can serve it."""
        if not self.manifest.pack:
            latest = read_manifest(self._store)  # a later run may have added epochs
            if latest.dataset_id == self.manifest.dataset_id:
                self.manifest = latest
                self._planner = replace(self._planner, manifest=latest, epochs=latest.epochs)
        elif self.manifest.mosaic_until is None and not self._planner.random_size:
            self._planner = replace(self._planner, epochs=epoch + self.manifest.pack.epochs)

    def _steps_from(self, at: _Position) -> Steps:
        return partial(_steps_from, self._schedule, self._planner, at)

    def _fetch(self, at: _Position) -> Batch:
        require_same_rank((self.rank, self.world_size), *self._given_rank)
        started = time.perf_counter()
        try:
            return self._take(at)
        except WorkerLostError as error:
            log.warning("%s Starting new ones.", error.cause)
            self.close()
            return self._take(at)
        finally:
            self.wait_seconds += time.perf_counter() - started

    def _take(self, at: _Position) -> Batch:
        wait = ShardWait(self._store, self.manifest, self._timeout, self._on_wait)
        prefetcher = self._running_prefetcher()
        return prefetcher.take(self._planner, self._steps_from(at), wait.still_missing)

    def _running_prefetcher(self) -> Prefetcher:
        if self._prefetcher is None or self._prefetcher.process_id != os.getpid():
            prefetcher = self._pipeline.prefetcher(self._planner)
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
    schedule: Schedule, planner: BatchPlanner, at: _Position
) -> Iterator[tuple[Step, Order]]:
    """The steps to the training's end. It holds no loader, so a dropped one ends its threads."""
    assert at.order
    yield from zip(schedule.steps(at.epoch, at.samples), repeat(at.order))
    for epoch in range(at.epoch + 1, planner.epochs if planner.split == "train" else 0):
        yield from zip(schedule.steps(epoch, 0), repeat(planner.order(epoch)))


def _usable(device: torch.device) -> torch.device:
    """Checks a device, and gives a GPU its index, since each thread has its own current one."""
    if device.type != "cuda":
        return device
    if not torch.cuda.is_available() or (device.index or 0) >= torch.cuda.device_count():
        raise PrepError(f"There is no GPU {device}.", "Check `nvidia-smi`, or use device='cpu'.")
    return torch.device(
        "cuda", torch.cuda.current_device() if device.index is None else device.index
    )
