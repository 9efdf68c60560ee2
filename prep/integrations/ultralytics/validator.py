"""`ShardValidator`: Ultralytics' validators, on a dataset's val shards."""

import tempfile
from pathlib import Path
from typing import Any, Self

import numpy as np
import yaml
from ultralytics.models.rtdetr.val import RTDETRValidator
from ultralytics.models.yolo.detect import DetectionValidator
from ultralytics.utils import LOGGER

from prep.errors import PrepError
from prep.integrations.ultralytics.arguments import reconcile_size
from prep.integrations.ultralytics.data import TIMEOUT, ShardData
from prep.integrations.ultralytics.dataloader import NoBatches, ShardDataLoader
from prep.integrations.ultralytics.tasks import for_task
from prep.loader.layout import STRIDE


class ShardValidator(DetectionValidator):
    """For `YOLO(...).val(data=URL, validator=ShardValidator)`; the model decides the task."""

    names: Any
    stride: Any
    device: Any

    def __new__(
        cls, dataloader: Any = None, save_dir: Any = None, args: Any = None, _callbacks: Any = None
    ) -> Self:
        return super().__new__(for_task(cls, "validator", dict(args or {})))

    def __init__(
        self, dataloader: Any = None, save_dir: Any = None, args: Any = None, _callbacks: Any = None
    ) -> None:
        super().__init__(dataloader, save_dir, args, _callbacks)
        if isinstance(dataloader, ShardDataLoader | NoBatches):
            self._shards = dataloader.data
            return
        self._shards = ShardData(self.args, TIMEOUT, for_training=False)
        self._shards.require_val()
        reconcile_size(self.args, dict(args or {}), self._shards)

    def __call__(self, trainer: Any = None, model: Any = None, **options: Any) -> Any:
        if isinstance(self.dataloader, NoBatches):
            return {}
        if trainer is not None:
            return super().__call__(trainer, model, **options)
        # Outside a training's loop, Ultralytics insists on reading a dataset YAML.
        with tempfile.TemporaryDirectory(prefix="prep-") as folder:
            stand_in = Path(folder, "shards.yaml")
            splits = dict.fromkeys(("train", "val", self.args.split), folder)
            described = self._shards.description() | splits
            stand_in.write_text(yaml.safe_dump(described))
            self.args.data = str(stand_in)
            try:
                return super().__call__(None, model, **options)
            finally:
                self.args.data = self._shards.name
                self._shards.release()
                if self.dataloader is not None:
                    self.dataloader.close()

    def get_dataloader(self, dataset_path: str, batch_size: int) -> Any:
        shards, known = self._shards, len(self.names)
        if known < len(shards.names):
            LOGGER.warning(f"The model has {known} classes, so later ones are left unscored.")
            shards.classes = [n for n in shards.classes or range(known) if n < known]
        asked = self.args.imgsz  # an exported model has brought its own
        if len(set(np.ravel(asked))) > 1:
            raise PrepError(
                f"The model takes images of {asked}, and prep gives an exported model squares.",
                "Score its .pt file, or export it with one number as imgsz.",
            )
        self.args.imgsz = shards.require_size(asked)
        return ShardDataLoader(
            shards,
            self.args,
            "val",
            batch_size,
            device=self.device,
            stride=max(int(self.stride), STRIDE),
            square=None if self.args.rect else self.args.imgsz,
            stretch=isinstance(self, RTDETRValidator),
        )
