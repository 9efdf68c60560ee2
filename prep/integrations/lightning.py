"""A Lightning data module that reads shards. Needs the `lightning` extra.

Lightning counts steps, which mean other samples once the world size changes. The loader counts
samples. So a checkpoint holds the loader's state, and a resume sets Lightning's counters by it.
"""

import math
import os
import secrets
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import torch

from prep.errors import PrepError
from prep.events import log
from prep.extras import require_extra
from prep.integrations.epoch_loader import EpochLoader
from prep.integrations.per_image import Normalization, PerImageConverter, TargetFormat
from prep.integrations.reporting import ReportingLoader
from prep.loader import ShardLoader
from prep.loader.datasets import training_data
from prep.loader.waiting import await_manifest
from prep.shards.layout import Split
from prep.shards.manifest import Manifest
from prep.store import open_store

require_extra("lightning")

from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer  # noqa: E402
from lightning.pytorch.plugins.io import AsyncCheckpointIO  # noqa: E402

__all__ = ["ShardDataModule"]

_TRUE_DTYPES = {"16-true": torch.float16, "bf16-true": torch.bfloat16}


class ShardDataModule(LightningDataModule):
    """Feeds a Lightning `Trainer` from stored epochs or a pack.

    A batch is a dict of `images` (B×3×H×W floats in 0..1), `targets` (a dict for each image),
    `keys` and `paths`. Checkpoints hold the position, so a resume goes on from the next sample.

    Example:
        >>> data = ShardDataModule("packs/coco", batch_size=16, augment={"degrees": 10})
        >>> Trainer(max_epochs=100).fit(MyDetector(data.num_classes), data)

    Args:
        url: The dataset's folder or URL.
        batch_size: Samples in a step on each rank.
        target_format: "torchvision" gives `boxes` as corners in pixels, and `labels` from 1.
            "detr" gives `boxes` as centre and size in 0..1, and `class_labels` from 0.
        normalize: The mean and deviation of R, G and B, for a model that does not apply its own.
        name: What the dataset's status calls this training.
        **loader_options: Any other option of `ShardLoader`. By default `epochs`, `device` and
            the ranks follow the `Trainer`, and `masked_loss` is False.
    """

    def __init__(
        self,
        url: str | os.PathLike[str],
        batch_size: int | None = None,
        *,
        target_format: TargetFormat = "torchvision",
        normalize: Normalization | None = None,
        name: str | None = None,
        **loader_options: Any,
    ) -> None:
        super().__init__()
        if unusable := {"split", "yolov5_tuples"} & loader_options.keys():
            raise PrepError(f"ShardDataModule sets {min(unusable)} by itself.", "Leave it out.")
        self.url, self.batch_size = os.fspath(url), batch_size
        self.target_format, self.normalize = target_format, normalize
        self._name, self._options = name, loader_options
        self._keeper: _PositionKeeper | None = None
        self._state_after_fit: dict[str, Any] = {}
        self._loaders: list[ShardLoader] = []
        self._converter()  # refuses a wrong format now

    @cached_property
    def manifest(self) -> Manifest:
        timeout = self._options.get("timeout", 600.0)
        return await_manifest(open_store(self.url), float("inf") if timeout is None else timeout)

    @cached_property
    def names(self) -> list[str]:
        data = training_data(open_store(self.url), self.manifest)
        settings = data.resolve(self._options.get("augment") or {}, 1, lambda _: None)
        return data.as_trained(settings).names  # `single_cls` may be set for this training

    @property
    def num_classes(self) -> int:
        """What to build the model with. For torchvision it counts the background."""
        return len(self.names) + (self.target_format == "torchvision")

    def setup(self, stage: str) -> None:
        if stage == "fit" and self.trainer:
            self._keeper = _PositionKeeper(self.url, self._name)
            # First, so that the position is up to date when another callback saves.
            self.trainer.callbacks.insert(0, self._keeper)  # type: ignore[attr-defined]

    def train_dataloader(self) -> EpochLoader:
        loader, keeper = self._open("train"), self._keeper
        if keeper is None or self.trainer is None:
            return EpochLoader(loader, self._converter())
        if "epochs" not in self._options:
            epochs = _training_epochs(self.trainer, loader, keeper.saved)
            loader = self._open("train", epochs=epochs)
        batches = EpochLoader(loader, self._converter())
        keeper.follow(batches)
        return batches

    def val_dataloader(self) -> EpochLoader | list[EpochLoader]:
        if self._keeper and not self.manifest.val_samples:
            return []  # a training goes on without validation
        loader = self._open("val")
        if self.manifest.val_samples < loader.world_size:
            raise PrepError(
                f"{self.url} has {self.manifest.val_samples} val images, too few for "
                f"{loader.world_size} ranks.",
                "Use fewer ranks, or give the Trainer limit_val_batches=0.",
            )
        return EpochLoader(loader, self._converter())

    def state_dict(self) -> dict[str, Any]:
        return asdict(self._keeper.saved) if self._keeper else self._state_after_fit

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._keeper:
            self._keeper.saved = _SavedPosition(**state_dict)

    def teardown(self, stage: str) -> None:
        self._close(finished=True)

    def on_exception(self, exception: BaseException) -> None:
        self._close(finished=False)

    def _close(self, *, finished: bool) -> None:
        while self._loaders:
            self._loaders.pop().close()
        keeper, self._keeper = self._keeper, None
        if keeper and self.trainer:
            self.trainer.callbacks.remove(keeper)  # type: ignore[attr-defined]
            self._state_after_fit = asdict(keeper.saved)
            keeper.stop(finished=finished)

    def _open(self, split: Split, **more: Any) -> ShardLoader:
        options: dict[str, Any] = {"split": split, "masked_loss": False, "polygons": False}
        options |= self._placement() | self._options | more
        self._loaders.append(ShardLoader(self.url, self.batch_size, **options))
        return self._loaders[-1]

    def _placement(self) -> dict[str, Any]:
        if self.trainer is None:
            return {}
        device = self.trainer.strategy.root_device
        # Ranks that hold parts of one model read the same samples.
        ranks = self.trainer.distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
        return {
            "device": device if device.type == "cuda" else "cpu",
            "rank": ranks["rank"],
            "world_size": ranks["num_replicas"],
        }

    def _converter(self) -> PerImageConverter:
        dtype = _TRUE_DTYPES.get(self.trainer.precision if self.trainer else "", torch.float32)
        return PerImageConverter(
            target_format=self.target_format, normalize=self.normalize, dtype=dtype
        )


@dataclass(frozen=True, kw_only=True)
class _SavedPosition:
    """Where a training goes on from. Checkpoints hold these fields, so give new ones defaults."""

    name: str  # of its report
    loader: dict[str, Any] | None = None  # the loader's state; None before the first update
    is_epoch_over: bool = False  # with `limit_train_batches`, before its samples run out
    global_step: int = 0

    @property
    def epoch_and_samples(self) -> tuple[int, int]:
        if self.loader is None:
            return 0, 0
        epoch, samples = self.loader["epoch"], self.loader["samples"]
        return (epoch + 1, 0) if self.is_epoch_over else (epoch, samples)


class _PositionKeeper(Callback):
    """Notes the position after each update of the weights, restores it, and reports it."""

    def __init__(self, url: str, name: str | None) -> None:
        self.saved = _SavedPosition(name=name or f"lightning-{secrets.token_hex(3)}")
        self._url = url
        self._batches: EpochLoader | None = None
        self._reporting: ReportingLoader | None = None
        self._steps_left: int | None = None  # in the epoch that a resume goes on in
        self._unreported: _SavedPosition | None = None  # in a checkpoint that is being written

    def follow(self, batches: EpochLoader) -> None:
        """Takes the train loader to the saved position, and reports from there."""
        self._batches, (_, samples) = batches, self.saved.epoch_and_samples
        if self.saved.loader:
            batches.loader.load_state_dict(_with_a_sample_for_each_rank(self.saved, batches.loader))
        self._steps_left = len(batches.loader) if samples else None
        if self._reporting is None:
            resumed_at = self.saved.epoch_and_samples if self.saved.loader else None
            self._reporting = ReportingLoader(
                batches.loader, self._url, name=self.saved.name, resumed_at=resumed_at
            )
            self._reporting.start()
        batches.report_through(self._reporting)

    def stop(self, *, finished: bool) -> None:
        if finished:
            self._report_checkpoint()
        if self._reporting:
            self._reporting.stop(finished=finished)

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """Puts Lightning at the start of the saved epoch, or inside it if it was begun."""
        if self.saved.loader is None or "loops" not in checkpoint:
            return
        (epoch, samples), loop = self.saved.epoch_and_samples, checkpoint["loops"]["fit_loop"]
        begun = epoch + bool(samples)
        epochs = {"ready": begun, "started": begun, "processed": epoch, "completed": epoch}
        loop["epoch_progress"] = {"total": epochs, "current": dict(epochs)}
        batches = loop["epoch_loop.batch_progress"]
        if batches["total"]["completed"] < batches["total"]["processed"]:  # saved at a step's end
            loop["epoch_loop.state_dict"]["_batches_that_stepped"] = self.saved.global_step
        batches["total"] = dict.fromkeys(epochs, batches["total"]["processed"])
        batches["current"], batches["is_last_batch"] = dict.fromkeys(epochs, 0), False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Counts as done as many steps as make the resumed epoch end on its last sample."""
        if self._batches and self._steps_left is not None:
            done = min(len(self._batches) - self._steps_left, int(trainer.num_training_batches) - 1)
            trainer.fit_loop.epoch_loop.batch_progress.current.increment_by(done)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        # Gradients that are still accumulating are in no checkpoint, so their samples are not seen.
        if trainer.global_step != self.saved.global_step or trainer.is_last_batch:
            self._note_position(trainer)

    def on_train_epoch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.is_last_batch:  # the model may have cut the epoch short
            self._note_position(trainer)

    def on_train_end(self, trainer: Trainer, *_: Any) -> None:
        if self._reporting and trainer.is_global_zero:
            print(f"prep: {self._reporting.describe_waiting()}.")

    def on_save_checkpoint(self, trainer: Trainer, *_: Any) -> None:
        if not isinstance(trainer.strategy.checkpoint_io, AsyncCheckpointIO):
            self._unreported = self.saved

    def on_train_epoch_start(self, *_: Any) -> None:
        self._report_checkpoint()

    def on_train_batch_start(self, *_: Any) -> None:
        self._report_checkpoint()

    def _note_position(self, trainer: Trainer) -> None:
        if self._batches:
            self.saved = replace(
                self.saved,
                loader=self._batches.loader.state_dict(),
                is_epoch_over=trainer.is_last_batch,
                global_step=trainer.global_step,
            )

    def _report_checkpoint(self) -> None:
        """Reports the last save at the next hook, since Lightning has none that follows a save."""
        stored, self._unreported = self._unreported, None
        if stored and self._reporting:
            self._reporting.checkpoint_saved(*stored.epoch_and_samples)


def _training_epochs(trainer: Trainer, loader: ShardLoader, saved: _SavedPosition) -> int | None:
    """Counts the epochs that `max_epochs` and `max_steps` allow; None if neither is set."""
    limits = [trainer.max_epochs] if trainer.max_epochs and trainer.max_epochs > 0 else []
    if trainer.max_steps > 0:
        steps, limit = len(loader), trainer.limit_train_batches
        steps = min(steps, limit) if isinstance(limit, int) else int(steps * limit)
        accumulate = trainer.accumulate_grad_batches
        epoch, samples = saved.epoch_and_samples
        updates_done = math.ceil(samples / loader.global_batch_size / accumulate)
        updates = trainer.max_steps - saved.global_step + updates_done
        limits.append(epoch + math.ceil(updates / max(math.ceil(steps / accumulate), 1)))
    return max(min(limits), 1) if limits else None


def _with_a_sample_for_each_rank(saved: _SavedPosition, loader: ShardLoader) -> dict[str, Any]:
    """Returns the loader's state, moved back if its epoch's rest would leave a rank no image."""
    assert saved.loader is not None
    latest = loader.manifest.epoch_samples - loader.world_size
    if (repeated := saved.epoch_and_samples[1] - latest) <= 0:
        return saved.loader
    log.warning("%d samples are read again, so that every rank has one in this step.", repeated)
    return saved.loader | {"samples": latest}
