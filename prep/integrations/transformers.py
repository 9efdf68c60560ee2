"""Hugging Face's `Trainer`, fed from shards. Needs the `transformers` extra."""

import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from prep.errors import PrepError
from prep.extras import require_extra
from prep.integrations.epoch_loader import EpochLoader
from prep.integrations.per_image import PerImageConverter
from prep.integrations.reporting import ReportingLoader
from prep.loader import Batch, ShardLoader

require_extra("transformers")

from transformers import Trainer, TrainerCallback, TrainerState, TrainingArguments  # noqa: E402

__all__ = ["DetrTrainer"]

_STATE_KEY = "mosaic-prep"  # among the callbacks' states in a checkpoint's trainer_state.json


class DetrTrainer(Trainer):
    """Trains a model of the DETR family from stored epochs or a pack.

    Batch sizes, the training's length and the seed come from `args`. Images are normalised as
    `processing_class`, the model's image processor, says; without one they are in 0..1.

    Example:
        >>> DetrTrainer(model, args, data="packs/coco", processing_class=processor).train()

    Args:
        data: The dataset's folder or URL. Its val split, if any, is the evaluation set.
        loader_options: Any other option of `ShardLoader`, such as `augment`.
    """

    def __init__(
        self,
        model: Any = None,
        args: TrainingArguments | None = None,
        *,
        data: str | os.PathLike[str],
        loader_options: Mapping[str, Any] | None = None,
        **trainer_options: Any,
    ) -> None:
        self._url, self._loader_options = os.fspath(data), dict(loader_options or {})
        trainer_options.setdefault("eval_dataset", self._url)
        super().__init__(model, args, **trainer_options)
        self._keeper = _PositionKeeper(self._url)
        self.add_callback(self._keeper)

    def train(self, *args: Any, **kwargs: Any) -> Any:
        finished = False
        try:
            output = super().train(*args, **kwargs)
            finished = True
            return output
        finally:
            self._keeper.stop(finished=finished)

    def get_train_dataloader(self) -> Any:
        batch_size = self._train_batch_size
        epochs = self.set_initial_training_values(self.args, self._open(batch_size))[0]
        self._keeper.stop(finished=False)  # of an attempt that ran out of memory
        self._keeper.batches = self._open(batch_size, epochs=epochs)
        return self._keeper.batches

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """Skips no batch on a resume, since the loader has its state by now."""
        return dataloader

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        if eval_dataset is not None and eval_dataset is not self._url:
            return super().get_eval_dataloader(eval_dataset)
        if self.compute_metrics and self.args.world_size > 1:
            raise PrepError(
                "compute_metrics cannot gather val batches, whose sizes differ between ranks.",
                "Leave it out, and score the saved model in one process.",
            )
        return self._open(self.args.eval_batch_size, split="val")

    def _open(self, batch_size: int, **options: Any) -> Any:
        args = self.args
        defaults = {
            "device": args.device if args.device.type == "cuda" else "cpu",
            "masked_loss": False,
            "polygons": False,
            "rank": args.process_index,
            "world_size": args.world_size,
            "seed": args.seed if args.data_seed is None else args.data_seed,
        }
        loader = ShardLoader(self._url, batch_size, **defaults | options | self._loader_options)
        return _SizedLoader(loader, self._model_inputs)

    def _model_inputs(self, batch: Batch) -> dict[str, Any]:
        processor: Any = self.processing_class
        normalizes = getattr(processor, "do_normalize", False)
        normalize = (processor.image_mean, processor.image_std) if normalizes else None
        converted = PerImageConverter(target_format="detr", normalize=normalize)(batch)
        return {"pixel_values": converted["images"], "labels": converted["targets"]}


class _SizedLoader(EpochLoader):
    @property
    def dataset(self) -> range:
        """`Trainer` counts the samples by it."""
        return range(self.loader.manifest.epoch_length(self.loader.split))


class _PositionKeeper(TrainerCallback):
    """Keeps the loader's state in the trainer's, restores it, and reports it."""

    def __init__(self, url: str) -> None:
        self.batches: EpochLoader | None = None
        self._url = url
        self._reporting: ReportingLoader | None = None

    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        assert self.batches is not None
        loader, saved = self.batches.loader, _callback_states(state).get(_STATE_KEY)
        if state.global_step:
            _require_same_steps(saved, args, loader)
            if not args.ignore_data_skip:
                loader.load_state_dict(saved["loader"])
        name = saved["name"] if saved else f"{Path(args.output_dir).name}-{secrets.token_hex(3)}"
        resumed_at = _position(loader, saved["loader"]) if saved else None
        self._reporting = ReportingLoader(loader, self._url, name=name, resumed_at=resumed_at)
        self._reporting.start()
        self.batches.report_through(self._reporting)

    def on_step_end(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        assert self._reporting is not None
        loader = self._reporting.loader
        _callback_states(state)[_STATE_KEY] = {
            "name": self._reporting.name,
            "loader": loader.state_dict(),
            "step": _step_shape(args, loader),
        }

    def on_save(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        if self._reporting and not args.save_only_model:
            loader = self._reporting.loader
            self._reporting.checkpoint_saved(*_position(loader, loader.state_dict()))

    def on_train_end(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        if self._reporting and state.is_world_process_zero:
            print(f"prep: {self._reporting.describe_waiting()}.")

    def stop(self, *, finished: bool) -> None:
        reporting, self._reporting = self._reporting, None
        if reporting:
            reporting.loader.close()
            reporting.stop(finished=finished)


def _callback_states(state: TrainerState) -> Any:
    return state.stateful_callbacks


def _position(loader: ShardLoader, state: Mapping[str, Any]) -> tuple[int, int]:
    """Returns the epoch and samples at which a resume from `state` goes on."""
    whole, samples = divmod(state["samples"], loader.manifest.epoch_samples)
    return state["epoch"] + whole, samples


def _step_shape(args: Any, loader: ShardLoader) -> list[int]:
    return [loader.global_batch_size, args.gradient_accumulation_steps]


def _require_same_steps(saved: Any, args: Any, loader: ShardLoader) -> None:
    """Refuses a resume with another step size, since `Trainer` finds its place by steps."""
    if saved is None:
        raise PrepError(
            "The checkpoint was not saved by DetrTrainer, so it holds no position in the shards.",
            "Load its weights with `from_pretrained`, and start a new training.",
        )
    if saved["step"] != _step_shape(args, loader):
        batch, accumulate = saved["step"]
        raise PrepError(
            f"The checkpoint took batches of {batch} over all ranks, and "
            f"gradient_accumulation_steps={accumulate}. With others, Trainer would lose its place.",
            f"Keep that setting, and make per_device_train_batch_size × ranks come to {batch}.",
        )
