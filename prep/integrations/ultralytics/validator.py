"""`ShardValidator`: Ultralytics' validators, on a dataset's val shards."""

import tempfile
from ast import literal_eval
from pathlib import Path
from typing import Any, Self

import numpy as np
import yaml
from ultralytics.cfg import get_cfg
from ultralytics.models.rtdetr.val import RTDETRValidator
from ultralytics.models.yolo.detect import DetectionValidator
from ultralytics.nn.backends.base import BaseBackend
from ultralytics.utils import LOGGER

from prep.errors import PrepError
from prep.integrations.ultralytics.arguments import reconcile_size
from prep.integrations.ultralytics.data import TIMEOUT, ShardData
from prep.integrations.ultralytics.dataloader import NoBatches, ShardDataLoader
from prep.integrations.ultralytics.source import UnservedError, is_for_ultralytics
from prep.integrations.ultralytics.tasks import for_task
from prep.loader.layout import STRIDE


class ShardValidator(DetectionValidator):
    """Ultralytics' validator for the model's task, which also reads prep's sources and datasets.

    Example:
        >>> ultralytics.YOLO("best.pt").val(data="s3://bucket/pets", validator=ShardValidator)
    """

    names: Any
    stride: Any
    device: Any
    class_map: Any

    def __new__(
        cls, dataloader: Any = None, save_dir: Any = None, args: Any = None, _callbacks: Any = None
    ) -> Self:
        return super().__new__(for_task(cls, "validator", dict(args or {})))

    def __init__(
        self, dataloader: Any = None, save_dir: Any = None, args: Any = None, _callbacks: Any = None
    ) -> None:
        if isinstance(dataloader, ShardDataLoader | NoBatches):
            self._shards = dataloader.data
        else:  # first, so that a refusal leaves no folder behind
            args = dict(args or {})
            args |= _exported_size(args)
            settings = get_cfg(overrides=args)
            self._shards = ShardData(settings, TIMEOUT, for_training=False)
            self._shards.require_val()
            reconcile_size(settings, args, self._shards)
            args["imgsz"] = settings.imgsz
        super().__init__(dataloader, save_dir, args, _callbacks)

    def __call__(self, trainer: Any = None, model: Any = None, **options: Any) -> Any:
        if isinstance(self.dataloader, NoBatches):
            return {}
        if trainer is not None:
            return super().__call__(trainer, model, **options)
        with tempfile.TemporaryDirectory(prefix="prep-") as folder:
            self.args.data = self._dataset_yaml(Path(folder))
            try:
                return super().__call__(None, model, **options)
            finally:
                self.args.data = self._shards.name
                self._shards.release()
                if self.dataloader is not None:
                    self.dataloader.close()

    def init_metrics(self, model: Any) -> None:
        """With `save_json`, predictions carry the category ids of the source's COCO JSON."""
        super().init_metrics(model)
        ids = self._shards.manifest.category_ids
        if ids and len(ids) == self.nc and not self._shards.merges_classes:
            self.class_map = list(ids)
            if self.gdict:
                self.gdict["categories"] = [{"id": number} for number in ids]

    def get_dataloader(self, dataset_path: str, batch_size: int) -> Any:
        shards, known = self._shards, len(self.names)
        if known < len(shards.names):
            LOGGER.warning(f"The model has {known} classes, so later ones are left unscored.")
            shards.classes = [n for n in shards.classes or range(known) if n < known]
        self.args.imgsz = shards.require_size(_square(self.args.imgsz, shards.name))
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

    def _dataset_yaml(self, scratch: Path) -> str:
        """Outside a training's loop, Ultralytics insists on reading one."""
        if self._shards.described:
            return self._shards.name
        splits = dict.fromkeys(("train", "val", self.args.split), str(scratch))
        (scratch / "shards.yaml").write_text(yaml.safe_dump(self._shards.description() | splits))
        return str(scratch / "shards.yaml")


def _exported_size(args: dict[str, Any]) -> dict[str, int]:
    """`imgsz` for a model that was exported at a fixed size, so that no other size is packed."""
    model = str(args.get("model"))
    if model.lower().endswith((".pt", ".yaml", ".yml")):
        return {}
    metadata = BaseBackend.read_metadata(model)
    # Some formats keep each value as the text of a Python literal.
    size, options = (literal_eval(str(metadata.get(key))) for key in ("imgsz", "args"))
    if not size or (options or {}).get("dynamic"):
        return {}
    return {"imgsz": _square(size, str(args.get("data")))}


def _square(size: Any, data: str) -> int:
    if len(sides := set(np.ravel(size).tolist())) > 1:
        raise (UnservedError if is_for_ultralytics(data) else PrepError)(
            f"The model takes images of {size}, and prep gives an exported model squares.",
            "Score its .pt file, or export it with one number as imgsz.",
        )
    return int(sides.pop())
