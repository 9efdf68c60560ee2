"""`ShardTrainer`: Ultralytics' trainers, with prep's loader in place of theirs."""

import contextlib
import logging
import math
import os
import secrets
import weakref
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import torch
from ultralytics.models.rtdetr.train import RTDETRTrainer
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.utils import DEFAULT_CFG, DEFAULT_CFG_DICT, LOGGER, RANK

from prep.errors import PrepError
from prep.events import log
from prep.integrations.reporting import ReportingLoader
from prep.integrations.ultralytics import arguments, internals, own_loader
from prep.integrations.ultralytics.arguments import OwnArguments
from prep.integrations.ultralytics.data import TIMEOUT, ShardData, rounded_size
from prep.integrations.ultralytics.dataloader import NoBatches, ShardDataLoader
from prep.integrations.ultralytics.dataset import ShardDataset
from prep.integrations.ultralytics.ignore_regions import LossMask
from prep.integrations.ultralytics.own_loader import UnservedError
from prep.integrations.ultralytics.record import TrainingRecord
from prep.integrations.ultralytics.source import LocatedData, locate_data
from prep.integrations.ultralytics.tasks import for_task
from prep.integrations.ultralytics.validator import ShardValidator
from prep.recipes.canvas import size_advice
from prep.shards.stored_catalog import read_pixel_range

# Checkpoints carry the report's name as plain text on the model, so they load without prep.
_NAME_ATTRIBUTE = "prep_report_name"


@dataclass(frozen=True)
class _Decision:
    """What a training's first process found. The ranks that it starts do not judge again."""

    located: LocatedData
    own: OwnArguments
    url: str | None  # of the shards; None where Ultralytics' own loader reads the data


class ShardTrainer(DetectionTrainer):
    """Ultralytics' trainer for the model's task, fed by prep's loader.

    What prep cannot do as Ultralytics does is left to Ultralytics' own loader, with one warning.

    Example:
        >>> class PatientTrainer(ShardTrainer):
        ...     timeout = 3600
        >>> YOLO("yolo26n.pt").train(data="s3://bucket/pets", trainer=PatientTrainer)
    """

    ema: Any
    timeout: ClassVar[float] = TIMEOUT  # seconds to wait for a shard that is not written yet

    # Each training has a class of its own, which Ultralytics pickles for the ranks that it starts.
    _decision: ClassVar[_Decision | None] = None
    _shards: ShardData | None = None  # None where Ultralytics' own loader reads the data
    _reporting: ReportingLoader | None = None
    _successor: Any = None  # Ultralytics' train dataset, until its loader has replaced prep's
    _takeover_reason = ""
    _own = OwnArguments()
    _proportions = (1.0, 1.0)  # of the height and the width to the longer of them

    def __new__(cls, cfg: Any = DEFAULT_CFG, overrides: Any = None, *_: Any, **__: Any) -> Self:
        if not (cls._decision and RANK >= 0):
            cls = for_task(cls, "trainer", overrides or {})
            cls._decision = None
        return super().__new__(cls)

    def __init__(
        self, cfg: Any = DEFAULT_CFG, overrides: Any = None, _callbacks: Any = None
    ) -> None:
        self._own, theirs = OwnArguments.among(overrides or {})
        self._loaders: weakref.WeakSet[ShardDataLoader] = weakref.WeakSet()
        self._train_mask = LossMask(lambda: getattr(self.model, "module", self.model))  # in DDP
        self._val_mask = LossMask(lambda: self.ema.ema)
        super().__init__(cfg, theirs, _callbacks)

    def check_resume(self, overrides: dict[str, Any]) -> None:
        """Finds the data, and refuses what cannot take effect, before Ultralytics makes the run."""
        super().check_resume(overrides)  # type: ignore[no-untyped-call]
        args = self.args
        if decision := self._decision:
            self._located, self._own = decision.located, decision.own
            return
        if self.resume:
            kept = TrainingRecord.of(internals.load_checkpoint(args.resume)[0]).arguments
            self._own, _ = OwnArguments.among(kept | self._own.as_dict())
        self._locate()
        if not self._located.is_source:
            self._open(self._chosen(overrides))

    def get_dataset(self) -> dict[str, Any]:
        """Packs a source. By now, callbacks have had their chance to change the arguments."""
        if (decision := self._decision) and not hasattr(self, "data"):
            self._shards = self._opened(decision.url) if decision.url else None
            if self._shards and not self._shards.manifest.pack:
                self.args.rect = self._shards.manifest.rect  # which the launcher has turned off
        else:
            if self.args.data != self._located.name:
                self._locate()
            if self._located.is_source or not self._shards:
                self._open(set(vars(self.args)))
            url = self._shards.url if self._shards else None
            type(self)._decision = _Decision(self._located, self._own, url)
        if not self._shards:
            return super().get_dataset()  # type: ignore[no-untyped-call,no-any-return]
        return self._shards.description()

    def set_model_attributes(self) -> None:
        """Keeps the shape of `imgsz`, since Ultralytics goes on with only its longer side."""
        if self._shards and not (self.args.rect or self._shards.stretch):
            height, width = size = rounded_size(self.args.imgsz)
            self.args.imgsz = max(size)
            self._proportions = height / max(size), width / max(size)
            if height == width and self._shards.manifest.pack and RANK <= 0:
                _advise_size(self._shards, height)
        super().set_model_attributes()  # type: ignore[no-untyped-call]

    def auto_batch(self) -> Any:  # type: ignore[override]
        """Ultralytics tries squares, so it is given one with as many pixels as a sample."""
        with self._imgsz_as(math.ceil(self.args.imgsz * math.sqrt(min(self._proportions)))):
            return super().auto_batch()  # type: ignore[no-untyped-call]

    def build_dataset(self, img_path: str, mode: str = "train", batch: int | None = None) -> Any:
        build = super().build_dataset
        is_train = mode == "train" and img_path == self.data["train"]
        if is_train and self._successor:
            return self._successor
        if not (shards := self._shards) or (mode == "train" and not is_train):
            return build(img_path, mode, batch)
        if is_train:
            return ShardDataset(shards, self.args, "train", self._close_mosaic, self._own_dataset)
        if shards.is_scored_by_ultralytics:
            theirs = own_loader.built_read_only(lambda: build(img_path, mode, batch), self.args)
            return own_loader.letterboxed_to(theirs, shards.canvas, self.args)
        return ShardDataset(shards, self.args, "val")

    def get_dataloader(
        self, dataset_path: str, batch_size: int = 16, rank: int = 0, mode: str = "train"
    ) -> Any:
        """A split's loader. `rank` counts within one machine; -1 reads the whole split."""
        if self._shards and mode == "train":
            if dataset_path != self._shards.description()["train"]:
                self._hand_over("The script has changed the train split's path.")
            elif reason := self._obstacle():
                self._hand_over(reason)
        shards, imgsz = self._shards, self.args.imgsz  # by now a multiple of the model's stride
        if not shards or (mode != "train" and shards.is_scored_by_ultralytics):
            return super().get_dataloader(dataset_path, batch_size, rank, mode)
        if imgsz > shards.side and not shards.located.is_source:
            raise PrepError(
                f"The model needs sides that are multiples of {self.stride}, and {shards.url} "
                f"was made at {shards.manifest.width}×{shards.manifest.height}.",
                f"Make other shards with `prep run --imgsz {imgsz}`.",
            )
        strides = (round(imgsz * side / self.stride, 6) for side in self._proportions)
        shards.require_size([math.ceil(count) * self.stride for count in strides])
        dataset = self.build_dataset(dataset_path, mode, batch_size)
        if mode != "train" and not shards.manifest.val_samples:
            return NoBatches(shards, dataset)
        shared = rank >= 0 and RANK >= 0
        needs_cpu = own_loader.overridden_method(self, ["preprocess_batch"])  # as Ultralytics gives
        loader = ShardDataLoader(
            shards,
            dataset,
            self.args,
            self._own,
            "train" if mode == "train" else "val",
            batch_size,
            device=torch.device("cpu") if needs_cpu else self.device,
            stride=self.stride,
            rank=RANK if shared else 0,
            world_size=self.world_size if shared else 1,
        )
        self._loaders.add(loader)
        if shards.manifest.has_ignore and not shards.stretch:
            mask = self._train_mask if mode == "train" else self._val_mask
            loader.before_loss = partial(mask, partial_labels=shards.manifest.partial_labels)
        if mode == "train":
            loader.loader.start()  # so the workers are ready by the time the model is
        return loader

    def get_validator(self) -> Any:
        if not isinstance(self.test_loader, ShardDataLoader | NoBatches):
            return super().get_validator()  # type: ignore[no-untyped-call]
        return ShardValidator(self.test_loader, self.save_dir, copy(self.args), self.callbacks)

    def validate(self) -> Any:
        """Ultralytics scores the last epoch even with `val=False`, so it needs a val split."""
        if isinstance(self.test_loader, NoBatches):
            return self.metrics, None
        return super().validate()  # type: ignore[no-untyped-call]

    def train(self) -> None:
        finished, shards = False, self._shards
        try:
            with _relaying_log():
                super().train()  # type: ignore[no-untyped-call]
            finished = True
        finally:
            for each in self._loaders:
                each.close()
            if self._reporting:
                self._reporting.stop(finished=finished)
            if shards:
                shards.release()
        if self._reporting and self._train_loader():
            LOGGER.info(f"prep: {self._reporting.describe_waiting()}.")

    def resume_training(self, ckpt: Any) -> None:
        """Starts reporting. Ultralytics ends every set-up here, resumed or not."""
        super().resume_training(ckpt)  # type: ignore[no-untyped-call]
        if isinstance(self.test_loader, ShardDataLoader | NoBatches):
            ShardValidator.adopt(self.validator, self.test_loader)
        if RANK > 0 or not (loader := self._train_loader()):
            return
        kept = getattr(ckpt.get("ema"), _NAME_ATTRIBUTE, None) if ckpt and self.resume else None
        self._reporting = ReportingLoader(
            loader.loader,
            loader.data.url,
            name=kept or f"{self.save_dir.name}-{secrets.token_hex(3)}",
            resumed_at=(self.start_epoch, 0) if self.start_epoch else None,
        )
        self._reporting.start()

    def run_callbacks(self, event: str) -> None:
        # Not a callback of ours, since callbacks are pickled for the ranks.
        if not (loader := self._train_loader()):
            super().run_callbacks(event)
            return
        if begins_epoch := event == "on_train_epoch_start":
            loader.begin_epoch(self.epoch, self.epochs)
            if self._reporting:
                loader.report_through(self._reporting)
        with loader.yielding_on_cpu():
            super().run_callbacks(event)
        if begins_epoch:
            loader.reset()
            if self.epoch == self.start_epoch and self._train_loader():
                loader.dataset.hand_over_if_edited()  # as Ultralytics' workers would now see it
            self._follow_takeover()

    def save_model(self) -> bool:
        if self._shards and self._reporting:
            setattr(self.ema.ema, _NAME_ATTRIBUTE, self._reporting.name)
            TrainingRecord(
                arguments=self._own.as_dict(),
                pixel_range=read_pixel_range(self._shards.store, self._shards.manifest),
                tiling=self._shards.manifest.tiling,
            ).attach_to(self.ema.ema)
        # A checkpoint brings its `imgsz` to a resume, val, predict and export, even without prep.
        canvas = self._shards.canvas if self._shards else None
        with self._imgsz_as(list(canvas) if canvas else self.args.imgsz):
            saved = bool(super().save_model())  # type: ignore[no-untyped-call]
        if saved and self._reporting:
            # The epochs behind this checkpoint may now be deleted, so it must outlive a power cut.
            with open(self.last, "rb+") as checkpoint:
                os.fsync(checkpoint.fileno())
            self._reporting.checkpoint_saved(self.epoch + 1)
        return saved

    @contextlib.contextmanager
    def _imgsz_as(self, imgsz: int | list[int]) -> Iterator[None]:
        before, self.args.imgsz = self.args.imgsz, imgsz
        try:
            yield
        finally:
            self.args.imgsz = before

    def _train_loader(self) -> ShardDataLoader | None:
        loader = getattr(self, "train_loader", None)
        return loader if isinstance(loader, ShardDataLoader) else None

    def _locate(self) -> None:
        self._located = locate_data(self.args, self._own.flags)
        self._shards, self.args.data = None, self._located.name

    def _chosen(self, overrides: dict[str, Any]) -> set[str]:
        """The arguments that the user set, as opposed to those that a dataset may decide."""
        values = vars(self.args)
        if self.resume:
            return {*overrides, "epochs", "imgsz", "single_cls"}
        return {*overrides, *(key for key in values if values[key] != DEFAULT_CFG_DICT.get(key))}

    def _opened(self, url: str | None = None) -> ShardData:
        stretch = isinstance(self, RTDETRTrainer)
        return ShardData(self._located, self.args, self.timeout, stretch=stretch, url=url)

    def _open(self, chosen: set[str]) -> None:
        """Opens the shards, or leaves the data to Ultralytics' own loader."""
        args, described = self.args, self._located.plain_yaml
        if reason := self._obstacle():
            return self._hand_over(reason)
        try:
            shards = self._opened()
        except PrepError as error:
            is_unserved = isinstance(error, UnservedError)
            if not (described and (is_unserved or own_loader.own_train_dataset(args, described))):
                raise
            return self._hand_over(error.cause)
        if args.val:
            shards.require_val()
        if not self._located.is_source:
            manifest = shards.manifest
            if self.resume and (manifest.pack or arguments.shares_arguments(manifest)):
                chosen |= {*arguments.AUGMENTATION}
            arguments.reconcile(args, chosen, manifest, shards.url)
            args.imgsz = shards.require_size(args.imgsz)
            if manifest.pack:
                arguments.require_valid(args, self._own)
            elif RANK <= 0:
                _describe_stored_epochs(shards, args)
        self._shards = shards
        return None

    def _obstacle(self) -> str | None:
        """Why prep cannot make this training's samples as Ultralytics would, if it cannot."""
        described, methods = self._located.described or {}, ["build_dataset"]
        if self._located.is_readable_by_ultralytics:  # elsewhere, these can only wrap prep's
            methods += ["get_dataloader", "get_dataset"]
        if described.get("channels", 3) != 3:
            return f"{self.args.data} has channels: {described['channels']}, and prep gives 3."
        if reason := (
            internals.missing()
            or own_loader.overridden_method(self, methods)
            or own_loader.changed_data_code()
            or own_loader.unknown_data_argument(self.args, arguments.OBEYED)
        ):
            return reason
        if self._located.is_source:
            try:
                arguments.require_valid(self.args, self._own)
            except PrepError as error:
                if not self._can_hand_over():
                    raise
                return error.cause
        return None

    def _can_hand_over(self) -> bool:
        return self._located.is_readable_by_ultralytics and not self._own.as_dict()

    def _hand_over(self, reason: str) -> None:
        if not self._can_hand_over():
            own = ", ".join(self._own.as_dict())
            raise PrepError(
                f"{reason} Only Ultralytics' own loader can do that, and it "
                + (f"has no {own}." if own else f"cannot read {self._located.name}."),
                "Do without one or the other." if own else "Give a dataset YAML as data.",
            )
        own_loader.announce_takeover(reason)
        self._shards = None

    def _own_dataset(self, reason: str) -> Any:
        """Builds Ultralytics' train dataset, which is trained on from the next epoch to begin."""
        if not (loader := self._train_loader()):
            return self.train_loader.dataset if hasattr(self, "train_loader") else None
        if self._shards:
            if not (self._can_hand_over() and self._shards.is_scored_by_ultralytics):
                return None
            self._hand_over(reason)
        if not self._successor:
            self._successor = self.build_dataset(self.data["train"], "train", loader.batch_size)
            self._takeover_reason = reason
            if loader.has_closed_mosaic:
                self._successor.close_mosaic(hyp=copy(self.args))
        theirs = self._successor
        if RANK < 0:
            self._follow_takeover()
        return theirs

    def _follow_takeover(self) -> None:
        """Changes to Ultralytics' loader, if any rank has asked. All must do so in one step."""
        reasons = [self._takeover_reason]
        if RANK >= 0 and self._can_hand_over() and self.world_size > 1:
            reasons *= self.world_size
            torch.distributed.all_gather_object(reasons, self._takeover_reason)
        if (loader := self._train_loader()) and any(reasons):
            if not self._successor:
                self._own_dataset(max(reasons))
            loader.close()
            rank = int(os.environ.get("LOCAL_RANK", -1))
            self.train_loader = self.get_dataloader(self.data["train"], loader.batch_size, rank)
            self._successor = None

    def _close_mosaic(self, args: Any) -> None:
        if not self._successor and (loader := self._train_loader()):
            loader.close_mosaic(args)
        else:
            (self._successor or self.train_loader.dataset).close_mosaic(hyp=args)


def _advise_size(shards: ShardData, side: int) -> None:
    if advice := size_advice(shards.catalog.train, side, "imgsz=({}, {})"):
        LOGGER.info(f"prep: {advice}")


def _describe_stored_epochs(shards: ShardData, args: Any) -> None:
    manifest = shards.manifest
    LOGGER.info(
        f"prep: training for {args.epochs} epochs from {manifest.epochs} stored; "
        f"{manifest.settings.get('recipe')} recipe, close_mosaic={args.close_mosaic}"
    )
    if shards.stretch and manifest.fit != "stretch":
        LOGGER.warning(
            "RT-DETR scores and predicts on images stretched to squares, but the stored "
            "ones keep their aspect. Train from a pack, or make the shards with "
            "`prep run --recipe ultralytics --set stretch=true`."
        )


class _Relay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        LOGGER.log(record.levelno, f"prep: {record.getMessage()}")


@contextlib.contextmanager
def _relaying_log() -> Iterator[None]:
    """Shows what prep logs among Ultralytics' own lines."""
    relay, level = _Relay(), log.level
    log.addHandler(relay)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(relay)
        log.setLevel(level)
