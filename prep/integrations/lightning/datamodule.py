"""`ShardDataModule`: opens each rank's loaders once Lightning has started the ranks."""

import os
from functools import cached_property
from typing import Any

import torch
from lightning.pytorch import LightningDataModule

from prep.errors import PrepError
from prep.integrations.epoch_loader import EpochLoader
from prep.integrations.lightning.position import PositionKeeper, SavedPosition, training_epochs
from prep.integrations.per_image import Normalization, PerImageConverter, TargetFormat
from prep.loader import ShardLoader
from prep.loader.waiting import await_manifest
from prep.shards.layout import Split
from prep.shards.manifest import Manifest
from prep.store import open_store

_TRUE_DTYPES = {"16-true": torch.float16, "bf16-true": torch.bfloat16}


class ShardDataModule(LightningDataModule):
    """Feeds a Lightning `Trainer` from stored epochs or a pack.

    A batch is a dict of `images` (B×3×H×W floats in 0..1), `targets` (a dict for each image),
    `keys` and `paths`. Checkpoints hold the position, so a resume goes on from the next sample.

    Args:
        url: The dataset's folder or URL.
        batch_size: Samples in a step on each rank.
        target_format: "torchvision" gives `boxes` as corners in pixels, and `labels` from 1.
            "detr" gives `boxes` as centre and size in 0..1, and `class_labels` from 0.
        normalize: The mean and deviation of R, G and B, for a model that does not apply its own.
        name: What the dataset's status calls this training.
        **loader_options: Any other option of `ShardLoader`. By default `epochs`, `device` and
            the ranks follow the `Trainer`.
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
        self._keeper: PositionKeeper | None = None
        self._state_after_fit: dict[str, Any] = {}
        self._loaders: list[ShardLoader] = []
        self._converter()  # refuses a wrong format now

    @cached_property
    def manifest(self) -> Manifest:
        timeout = self._options.get("timeout", 600.0)
        return await_manifest(open_store(self.url), float("inf") if timeout is None else timeout)

    @cached_property
    def names(self) -> list[str]:
        manifest = self.manifest
        if manifest.pack:  # `single_cls` may be set for this training
            with ShardLoader(
                self.url, 1, rank=0, world_size=1, augment=self._options.get("augment")
            ) as loader:
                manifest = loader.manifest
        return manifest.names

    @property
    def num_classes(self) -> int:
        """What to build the model with. For torchvision it counts the background."""
        return len(self.names) + (self.target_format == "torchvision")

    def setup(self, stage: str) -> None:
        if stage == "fit" and self.trainer:
            self._keeper = PositionKeeper(self.url, self._name)
            # First, so that the position is up to date when another callback saves.
            self.trainer.callbacks.insert(0, self._keeper)  # type: ignore[attr-defined]

    def train_dataloader(self) -> EpochLoader:
        loader, keeper = self._open("train"), self._keeper
        if keeper is None or self.trainer is None:
            return EpochLoader(loader, self._converter())
        if "epochs" not in self._options:
            epochs = training_epochs(self.trainer, loader, keeper.saved)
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
        return self._keeper.saved.to_dict() if self._keeper else self._state_after_fit

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._keeper:
            self._keeper.saved = SavedPosition(**state_dict)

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
            self._state_after_fit = keeper.saved.to_dict()
            keeper.stop(finished=finished)

    def _open(self, split: Split, **more: Any) -> ShardLoader:
        options: dict[str, Any] = {"split": split} | self._placement() | self._options | more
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
