"""Keeps a Lightning training's position in its checkpoints and in the dataset's status.

Lightning counts steps, which mean other samples once the world size changes. The loader counts
samples. So a checkpoint holds the loader's state, and a resume sets Lightning's counters by it.
"""

import math
import secrets
from dataclasses import asdict, dataclass, replace
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.io import AsyncCheckpointIO

from prep.events import log
from prep.integrations.epoch_loader import EpochLoader
from prep.integrations.reporting import ReportingLoader
from prep.loader import ShardLoader


@dataclass(frozen=True, kw_only=True)
class SavedPosition:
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

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class PositionKeeper(Callback):
    """Notes the position after each update of the weights, restores it, and reports it."""

    def __init__(self, url: str, name: str | None) -> None:
        self.saved = SavedPosition(name=name or f"lightning-{secrets.token_hex(3)}")
        self._url = url
        self._batches: EpochLoader | None = None
        self._reporting: ReportingLoader | None = None
        self._steps_left: int | None = None  # in the epoch that a resume goes on in
        self._unreported: SavedPosition | None = None  # in a checkpoint that is being written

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
        """Lightning has no hook after a save, but training goes on only if the save succeeded."""
        stored, self._unreported = self._unreported, None
        if stored and self._reporting:
            self._reporting.checkpoint_saved(*stored.epoch_and_samples)


def training_epochs(trainer: Trainer, loader: ShardLoader, saved: SavedPosition) -> int | None:
    """The epochs that `max_epochs` and `max_steps` allow; None if neither is set."""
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


def _with_a_sample_for_each_rank(saved: SavedPosition, loader: ShardLoader) -> dict[str, Any]:
    """The loader's state, moved back if the rest of its epoch would leave a rank with no image."""
    assert saved.loader is not None
    latest = loader.manifest.epoch_samples - loader.world_size
    if (repeated := saved.epoch_and_samples[1] - latest) <= 0:
        return saved.loader
    log.warning("%d samples are read again, so that every rank has one in this step.", repeated)
    return saved.loader | {"samples": latest}
