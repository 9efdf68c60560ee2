"""`ShardValidator`: Ultralytics' validators, on a dataset's val shards."""

import tempfile
from pathlib import Path
from typing import Any, Self

import yaml
from ultralytics.models.yolo.detect import DetectionValidator
from ultralytics.models.yolo.pose import PoseValidator
from ultralytics.models.yolo.segment import SegmentationValidator
from ultralytics.utils import LOGGER

from prep.integrations.ultralytics.arguments import reconcile_size
from prep.integrations.ultralytics.data import ShardData
from prep.integrations.ultralytics.dataloader import ShardDataLoader
from prep.integrations.ultralytics.tasks import for_task
from prep.loader.layout import STRIDE

TIMEOUT = 600.0
_VALIDATORS = {
    "detect": DetectionValidator,
    "segment": SegmentationValidator,
    "pose": PoseValidator,
}


class ShardValidator(DetectionValidator):
    """For `YOLO(...).val(data=URL, validator=ShardValidator)`; the model decides the task."""

    names: Any
    stride: Any
    device: Any

    def __new__(
        cls, dataloader: Any = None, save_dir: Any = None, args: Any = None, _callbacks: Any = None
    ) -> Self:
        task = dict(args or {}).get("task", "detect")
        return super().__new__(for_task(cls, task, _VALIDATORS))

    def __init__(
        self, dataloader: Any = None, save_dir: Any = None, args: Any = None, _callbacks: Any = None
    ) -> None:
        super().__init__(dataloader, save_dir, args, _callbacks)
        self._shards = ShardData(self.args, TIMEOUT)
        reconcile_size(self.args, dict(args or {}), self._shards)

    def __call__(self, trainer: Any = None, model: Any = None, **options: Any) -> Any:
        if trainer is not None:
            return super().__call__(trainer, model, **options)
        # Outside a training's loop, Ultralytics insists on reading a dataset YAML.
        with tempfile.TemporaryDirectory(prefix="prep-") as folder:
            stand_in = Path(folder, "shards.yaml")
            described = self._shards.description() | {"train": folder, "val": folder}
            stand_in.write_text(yaml.safe_dump(described))
            self.args.data = str(stand_in)
            try:
                return super().__call__(None, model, **options)
            finally:
                self.args.data = self._shards.url
                if self.dataloader is not None:
                    self.dataloader.close()

    def get_dataloader(self, dataset_path: str, batch_size: int) -> Any:
        shards, known = self._shards, len(self.names)
        if known < len(shards.names):
            LOGGER.warning(f"The model has {known} classes, so later ones are left unscored.")
            shards.classes = [n for n in shards.classes or range(known) if n < known]
        reconcile_size(self.args, {"imgsz"}, shards)  # an exported model has brought its own
        return ShardDataLoader(
            shards,
            self.args,
            "val",
            batch_size,
            device=self.device,
            stride=max(int(self.stride), STRIDE),
            square=None if self.args.rect else self.args.imgsz,
        )
