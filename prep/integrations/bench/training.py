"""Runs one Ultralytics training, whose loader is replaced by the feeds that are to be timed."""

import contextlib
import itertools
import logging
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from ultralytics.cfg import get_cfg
from ultralytics.models.rtdetr.train import RTDETRTrainer
from ultralytics.models.yolo import YOLO

from prep.engine.executors.processes import ProcessExecutor
from prep.engine.run.main import run
from prep.errors import PrepError
from prep.events import Listener, ProgressOnly, log
from prep.integrations.bench.excerpt import Excerpt, write_excerpt
from prep.integrations.bench.timing import Feed, StepTimer, TrainerBatch
from prep.integrations.ultralytics import ShardTrainer, internals
from prep.integrations.ultralytics.arguments import RECIPE, OwnArguments, recipe_settings
from prep.integrations.ultralytics.tasks import TASKS
from prep.samples.pack import cache
from prep.samples.pack.system import usable_cores
from prep.sources import SourceOptions

_RESIDENT_BATCHES = 4  # several, since a step's cost depends on its number of objects
_STORED_SAMPLES = 512
_MOST_PROCESSES = 8
_ENDLESS = 1_000_000
# The steady state of a training, with nothing scored, drawn or saved.
_FIXED = {"close_mosaic": 0, "warmup_epochs": 0, "val": False, "plots": False, "save": False}
_FIXED_BY_THE_BENCH = ("data", "model", "project", "name", "resume", "time", "fraction", *_FIXED)


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """What `prep bench` found, and under which conditions."""

    images_per_second: dict[str, float]  # of `ultralytics`, `pack`, `stored_epochs` and `ceiling`
    waiting_share: float  # of the time with Ultralytics' loader
    task: str
    device: str
    imgsz: int
    batch: int
    workers: int
    images: int  # how many of the source's were used
    source_images: int


class _TimingEndedError(Exception):
    """Carries the result out of Ultralytics' training loop."""


def measure(
    model_name: str,
    source: SourceOptions | None,
    arguments: Mapping[str, Any],
    listener: Listener,
    *,
    images: int,
    seconds: float,
) -> Measurement:
    """Times a model's steps under each feed. `arguments` are those of Ultralytics' `train`."""
    arguments = {key: value for key, value in arguments.items() if key not in _FIXED_BY_THE_BENCH}
    try:
        epochs, model = get_cfg(overrides=arguments).epochs, YOLO(model_name)
    except (SyntaxError, ValueError, TypeError, OSError) as error:
        raise PrepError(f"Ultralytics says: {str(error).strip().splitlines()[0]}") from error
    if model.task not in TASKS:
        raise PrepError(f"prep does not feed {model.task} models.", "Use a detection model.")
    if "," in str(arguments.get("device")):
        raise PrepError("prep bench times one device.", "Give one, with its share of the batch.")
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="prep-bench-")))
        excerpt = write_excerpt(folder, source, model.task, images, listener)
        # Ultralytics chooses its optimizer by the number of steps in the whole training.
        epochs = round(epochs * excerpt.source_images / excerpt.epoch_length)
        arguments |= _FIXED | {"project": str(folder / "runs"), "epochs": epochs}
        # No tracker such as W&B hears of this training.
        cleanup.enter_context(internals.replaced("add_integration_callbacks", lambda _: None))
        bench = _Bench(excerpt, arguments, seconds, listener, cleanup)
        model.add_callback("on_pretrain_routine_end", bench.take_over)
        try:
            model.train(data=str(excerpt.listed(excerpt.epoch_length)), **arguments)
        except _TimingEndedError as ended:
            measurement: Measurement = ended.args[0]
            return measurement
    raise PrepError("The training ended before it was timed.", "Give --set epochs=100.")


class _Bench:
    """Stands in for a trainer's loader, and ends the training once every feed has been timed."""

    def __init__(
        self,
        excerpt: Excerpt,
        arguments: dict[str, Any],
        seconds: float,
        listener: Listener,
        cleanup: contextlib.ExitStack,
    ) -> None:
        self._excerpt, self._arguments, self._seconds = excerpt, arguments, seconds
        self._listener, self._cleanup = listener, cleanup

    def take_over(self, trainer: Any) -> None:
        self._trainer, self._own_loader = trainer, trainer.train_loader
        self.dataset, self.num_workers = self._own_loader.dataset, self._own_loader.num_workers
        self._cleanup.callback(self._own_loader.close)
        trainer.train_loader = self

    def __len__(self) -> int:
        return _ENDLESS

    def close(self) -> None:
        """Refuses to go on with a smaller batch, as Ultralytics would after calling this."""
        raise PrepError("The device ran out of memory.", "Give a smaller --batch.")

    def __iter__(self) -> Iterator[TrainerBatch]:
        trainer, excerpt = self._trainer, self._excerpt
        own = itertools.chain.from_iterable(itertools.repeat(self._own_loader))
        resident = [_on(trainer.device, next(own)) for _ in range(_RESIDENT_BATCHES)]
        ceiling = map(dict, itertools.cycle(resident))  # the trainer edits each dict
        feeds = {
            "ultralytics": Feed(own, self.num_workers),
            "pack": self._pack_feed(),
            "stored_epochs": self._feed("epochs", min(excerpt.epoch_length, _STORED_SAMPLES)),
            "ceiling": Feed(ceiling),
        }
        is_cuda = trainer.device.type == "cuda"
        yield from itertools.islice(ceiling, 3 * _RESIDENT_BATCHES if is_cuda else 1)  # a warm-up
        synchronize = partial(_synchronize, trainer.device)
        yield from (timer := StepTimer(feeds, self._seconds, synchronize, self._listener))
        raise _TimingEndedError(
            Measurement(
                images_per_second=timer.images_per_second(),
                waiting_share=timer.waiting_share("ultralytics"),
                task=trainer.args.task,
                device=torch.cuda.get_device_name(trainer.device)
                if is_cuda
                else trainer.device.type,
                imgsz=trainer.args.imgsz,
                batch=trainer.batch_size,
                workers=self.num_workers,
                images=len(excerpt.files),
                source_images=excerpt.source_images,
            )
        )

    def _pack_feed(self) -> Feed:
        """Opens the pack as it is after a first epoch, with as large a part kept as would fit."""
        excerpt = self._excerpt
        memory = cache.free_memory() * len(excerpt.files) // excerpt.source_images
        with mock.patch.object(cache, "free_memory", return_value=memory):
            feed = self._feed("pack", excerpt.epoch_length, defer="all")
            for _ in range(2 * len(excerpt.files) // self._trainer.batch_size + 1):
                next(feed.batches)
        return feed

    def _feed(self, name: str, length: int, **options: Any) -> Feed:
        """Stores the excerpt, and opens the loader that the changed line would train from."""
        trainer, args = self._trainer, self._trainer.args
        settings = recipe_settings(args, OwnArguments(), stretch=isinstance(trainer, RTDETRTrainer))
        with ProcessExecutor(min(usable_cores(), _MOST_PROCESSES)) as executor:
            dataset = run(
                self._excerpt.listed(length),
                self._excerpt.folder.with_name(name),
                epochs=1,
                recipe=RECIPE,
                settings=settings,
                imgsz=args.imgsz,
                oriented=args.task == "obb",
                _executor=executor,
                _listener=ProgressOnly(self._listener),
                **options,
            )
        own = {"model": args.model, "task": args.task, "imgsz": args.imgsz, "epochs": _ENDLESS}
        ours = ShardTrainer(overrides=self._arguments | own | {"data": dataset.url})
        ours.stride, ours.args.workers = trainer.stride, args.workers
        log.addFilter(_is_not_about_replay)
        self._cleanup.callback(log.removeFilter, _is_not_about_replay)
        loader = ours.get_dataloader(ours.data["train"], trainer.batch_size, rank=-1)
        self._cleanup.callback(loader.close)
        return Feed(_every_epoch(loader), loader.num_workers)


def _is_not_about_replay(record: logging.LogRecord) -> bool:
    return "replays" not in record.getMessage()


def _every_epoch(loader: Any) -> Iterator[TrainerBatch]:
    for epoch in itertools.count():
        loader.set_epoch(epoch)
        yield from loader


def _on(device: torch.device, batch: TrainerBatch) -> TrainerBatch:
    return {k: v.to(device) if isinstance(v, torch.Tensor) else v for k, v in batch.items()}


def _synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        getattr(torch, device.type).synchronize()
