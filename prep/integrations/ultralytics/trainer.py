"""`ShardTrainer`: Ultralytics' trainers, with shards in place of their dataset."""

import os
import secrets
from copy import copy
from typing import Any, ClassVar, Self

from ultralytics.models.rtdetr.train import RTDETRTrainer
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.utils import DEFAULT_CFG, DEFAULT_CFG_DICT, LOGGER, RANK

from prep.errors import PrepError
from prep.integrations.reporting import ReportingLoader
from prep.integrations.ultralytics import arguments
from prep.integrations.ultralytics.data import TIMEOUT, Origin, ShardData
from prep.integrations.ultralytics.dataloader import NoBatches, ShardDataLoader
from prep.integrations.ultralytics.tasks import for_task
from prep.integrations.ultralytics.validator import ShardValidator

# Checkpoints carry the report's name as plain text on the model, so they load without prep.
_NAME_ATTRIBUTE = "prep_report_name"


class ShardTrainer(DetectionTrainer):
    """Ultralytics' trainer for the model's task, fed by prep's loader.

    Example:
        >>> class PatientTrainer(ShardTrainer):
        ...     timeout = 3600
        >>> YOLO("yolo26n.pt").train(data="s3://bucket/pets", trainer=PatientTrainer)
    """

    ema: Any
    timeout: ClassVar[float] = TIMEOUT  # seconds to wait for a shard that is not written yet

    # Each training has a class of its own, which Ultralytics pickles for the ranks that it starts.
    # They get all arguments as if the user had set them, so they must not judge them again. This
    # is set once the launcher has.
    _origin: ClassVar[Origin | None] = None

    def __new__(cls, cfg: Any = DEFAULT_CFG, overrides: Any = None, _callbacks: Any = None) -> Self:
        return super().__new__(cls if cls._origin else for_task(cls, "trainer", overrides or {}))

    def __init__(
        self, cfg: Any = DEFAULT_CFG, overrides: Any = None, _callbacks: Any = None
    ) -> None:
        overrides = dict(overrides or {})
        self._replay = overrides.pop("replay", False)
        if not isinstance(self._replay, bool):
            raise PrepError(f"replay cannot be {self._replay!r}.", "Give True or False.")
        self._reporting: ReportingLoader | None = None
        self._loaders: list[ShardDataLoader] = []
        super().__init__(cfg, overrides, _callbacks)

    def check_resume(self, overrides: dict[str, Any]) -> None:
        """Opens the dataset and reconciles the arguments, before Ultralytics makes the run."""
        super().check_resume(overrides)  # type: ignore[no-untyped-call]
        args = self.args
        self._shards = shards = ShardData(args, self.timeout, self._origin)
        args.data = shards.name
        if self._origin:
            if not shards.manifest.pack:  # the launcher has turned it off, which these ignore
                args.rect = shards.manifest.rect
            return
        if args.val:
            shards.require_val()
        chosen = {*overrides}
        if not self.resume:
            chosen |= {key for key in vars(args) if vars(args)[key] != DEFAULT_CFG_DICT.get(key)}
        elif arguments.shares_arguments(shards.manifest):
            chosen |= {"epochs", "imgsz", *arguments.AUGMENTATION}
        else:
            chosen |= {"epochs", "imgsz"}
        arguments.reconcile(args, chosen, shards, replay=self._replay or bool(self.resume))
        type(self)._origin = shards.origin
        if RANK <= 0:
            self._announce(chosen)

    def get_dataset(self) -> dict[str, Any]:
        return self._shards.description()

    def build_dataset(self, img_path: str, mode: str = "train", batch: int | None = None) -> Any:
        return self._shards.labels_dataset("train" if mode == "train" else "val")

    def get_dataloader(
        self, dataset_path: str, batch_size: int = 16, rank: int = 0, mode: str = "train"
    ) -> Any:
        """A split's loader. `rank` counts within one machine; -1 reads the whole split."""
        shards, imgsz = self._shards, self.args.imgsz  # by now a multiple of the model's stride
        if imgsz > shards.side and not shards.origin.source:
            raise PrepError(
                f"The model needs sides that are multiples of {self.stride}, and {shards.url} "
                f"was made at {shards.manifest.width}×{shards.manifest.height}.",
                f"Make other shards with `prep run --imgsz {imgsz}`.",
            )
        shards.require_size(imgsz)
        if mode != "train" and not shards.manifest.val_samples:
            return NoBatches(shards)
        shared = rank >= 0 and RANK >= 0
        loader = ShardDataLoader(
            self._shards,
            self.args,
            "train" if mode == "train" else "val",
            batch_size,
            device=self.device,
            stride=self.stride,
            stretch=isinstance(self, RTDETRTrainer),
            rank=RANK if shared else 0,
            world_size=self.world_size if shared else 1,
        )
        self._loaders.append(loader)
        return loader

    def get_validator(self) -> Any:
        return ShardValidator(self.test_loader, self.save_dir, copy(self.args), self.callbacks)

    def validate(self) -> Any:
        """Ultralytics scores the last epoch even with `val=False`, so it needs a val split."""
        if isinstance(self.test_loader, NoBatches):
            return self.metrics, None
        return super().validate()  # type: ignore[no-untyped-call]

    def train(self) -> None:
        finished = False
        try:
            super().train()  # type: ignore[no-untyped-call]
            finished = True
        finally:
            for loader in self._loaders:
                loader.close()
            if self._reporting:
                self._reporting.stop(finished=finished)
            self._shards.release()

    def resume_training(self, ckpt: Any) -> None:
        """Starts reporting. Ultralytics ends every set-up here, resumed or not."""
        super().resume_training(ckpt)  # type: ignore[no-untyped-call]
        if RANK > 0:
            return
        kept = getattr(ckpt.get("ema"), _NAME_ATTRIBUTE, None) if ckpt and self.resume else None
        self._report_name = kept or f"{self.save_dir.name}-{secrets.token_hex(3)}"
        self._reporting = ReportingLoader(
            self.train_loader.loader,
            self._shards.url,
            name=self._report_name,
            resumed_at=(self.start_epoch, 0) if self.start_epoch else None,
            warn=LOGGER.warning,
        )
        self._reporting.start()

    def run_callbacks(self, event: str) -> None:
        # Not a callback of ours, since callbacks are pickled for the ranks.
        if event == "on_train_epoch_start":
            self.train_loader.sampler.set_epoch(self.epoch)
            self.train_loader.set_length(max(self.epochs, self.epoch + 1))
            if self._reporting:
                self.train_loader.report_through(self._reporting)
        super().run_callbacks(event)

    def save_model(self) -> bool:
        setattr(self.ema.ema, _NAME_ATTRIBUTE, self._report_name)
        saved = bool(super().save_model())  # type: ignore[no-untyped-call]
        if saved and self._reporting:
            # The epochs behind this checkpoint may now be deleted, so it must outlive a power cut.
            with open(self.last, "rb+") as checkpoint:
                os.fsync(checkpoint.fileno())
            self._reporting.checkpoint_saved(self.epoch + 1)
        return saved

    def _announce(self, chosen: set[str]) -> None:
        args, manifest = self.args, self._shards.manifest
        if not manifest.pack:
            replayed = ", replayed" if args.epochs > manifest.epochs else ""
            LOGGER.info(
                f"prep: training for {args.epochs} epochs from {manifest.epochs} stored{replayed}; "
                f"{manifest.settings.get('recipe')} recipe, close_mosaic={args.close_mosaic}"
            )
            if isinstance(self, RTDETRTrainer) and manifest.fit != "stretch":
                LOGGER.warning(
                    "RT-DETR scores and predicts on images stretched to squares, but the stored "
                    "ones keep their aspect. Train from a pack, or make the shards with "
                    "`prep run --recipe ultralytics --set stretch=true`."
                )
        if overruled := arguments.overruled_settings(chosen, manifest):
            pairs = ", ".join(f"{key}={value}" for key, value in overruled.items())
            LOGGER.warning(
                f"The pack was made with {pairs}, but Ultralytics' defaults apply here. "
                "Pass those values to train() to use them."
            )
        if args.task == "segment" and (count := self._shards.objects_without_polygons()):
            LOGGER.warning(f"{count} objects have no polygon, so their boxes stand in as masks.")
