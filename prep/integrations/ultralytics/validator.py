"""`ShardValidator`: Ultralytics' validators, on data that Ultralytics cannot read by itself."""

import contextlib
import tempfile
from ast import literal_eval
from collections import defaultdict
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import yaml
from ultralytics.cfg import get_cfg
from ultralytics.models.rtdetr.val import RTDETRValidator
from ultralytics.models.yolo.detect import DetectionValidator
from ultralytics.utils import LOGGER, RANK

from prep.errors import PrepError
from prep.integrations.ultralytics import internals, own_loader
from prep.integrations.ultralytics.arguments import OwnArguments
from prep.integrations.ultralytics.data import ShardData, rounded_size
from prep.integrations.ultralytics.dataloader import NoBatches, ShardDataLoader
from prep.integrations.ultralytics.dataset import ShardDataset
from prep.integrations.ultralytics.ignore_regions import RegionValidator, as_batch_regions
from prep.integrations.ultralytics.source import LocatedData, locate_data
from prep.integrations.ultralytics.tasks import for_task, with_prep
from prep.integrations.ultralytics.tiles import Objects, mask_ious, merged, whole_masks
from prep.recipes.settings import STRIDE
from prep.tiling import TileBounds, parse_tile_path


class _FrameValidator(RegionValidator):
    """Scores a dataset of tiles by its whole frames, from the merged detections in their tiles."""

    device: Any
    eval_ids: Any
    _shards: ShardData | None = None  # None where Ultralytics' own dataset reads the data
    _by_tile: dict[str, Objects]

    def init_metrics(self, model: Any) -> None:
        self._by_tile = {}
        if self._is_tiled:
            self.args.visualize = False  # which draws on pictures, and a frame's is not at hand
        super().init_metrics(model)

    def update_metrics(self, preds: Any, batch: dict[str, Any]) -> None:
        if not self._is_tiled:
            return super().update_metrics(preds, batch)
        for image, found in enumerate(preds):
            if len(found["cls"]):
                found = self.scale_preds(found, self._prepare_batch(image, batch))
            self._by_tile[batch["im_file"][image]] = Objects.predicted(found)
        return None

    def gather_stats(self) -> None:
        if self._is_tiled:
            shares: list[Any] = [self._by_tile]
            if RANK >= 0:  # a frame's tiles may have fallen to several ranks
                shares *= torch.distributed.get_world_size()
                torch.distributed.all_gather_object(shares, self._by_tile)
            if RANK <= 0:
                self._score_frames({file: share[file] for share in shares for file in share})
        super().gather_stats()

    def scale_preds(self, predn: dict[str, Any], pbatch: dict[str, Any]) -> dict[str, Any]:
        if "is_frame" not in pbatch:
            return super().scale_preds(predn, pbatch)
        if "masks" in predn:
            return predn | {"masks": whole_masks(predn["masks"], *pbatch["ori_shape"])}
        return predn

    def _prepare_batch(self, si: int, batch: dict[str, Any]) -> dict[str, Any]:
        return batch if "is_frame" in batch else super()._prepare_batch(si, batch)

    def _process_batch(self, preds: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
        if "is_frame" not in batch or "masks" not in batch:
            return super()._process_batch(preds, batch)
        ious = torch.tensor(mask_ious(batch["masks"], preds["masks"]), device=self.device).float()
        matches = self.match_predictions(preds["cls"], batch["cls"], ious).cpu().numpy()
        return DetectionValidator._process_batch(self, preds, batch) | {"tp_m": matches}

    @property
    def _is_tiled(self) -> bool:
        return bool(self._shards and self._shards.manifest.tiling)

    def _score_frames(self, by_tile: dict[str, Objects]) -> None:
        shards = self._shards
        assert shards
        frames = shards.catalog.val_frames
        assert frames is not None
        rows = {file: row for row, file in enumerate(shards.image_files(frames))}
        by_frame: dict[str, dict[TileBounds, Objects]] = defaultdict(dict)
        for file, found in by_tile.items():  # a frame no larger than a tile keeps its own name
            frame_file, bounds = (file not in rows and parse_tile_path(file)) or (file, (0,) * 4)
            by_frame[frame_file][bounds] = found
        self.eval_ids = range(len(by_frame))
        for file, tiles in by_frame.items():
            frame = frames[rows[file]]
            labels, shape = frame.labels, (frame.height, frame.width)
            if shards.classes is not None:
                labels = labels.take(np.isin(labels.classes, shards.classes))
            truth = Objects.labelled(labels.take(~labels.ignore), self.args.task).as_tensors(
                self.device
            )
            truth["cls"] *= not shards.merges_classes
            truth |= {"is_frame": True, "im_file": file, "ori_shape": shape, "imgsz": shape}
            truth["ratio_pad"] = (1.0, 1.0), (0, 0)
            regions = labels.take(labels.ignore)
            truth["ignore"] = as_batch_regions(
                regions, *shape, merges_classes=shards.merges_classes
            )
            super().update_metrics([merged(tiles).as_tensors(self.device)], truth)


class ShardValidator(_FrameValidator):
    """Ultralytics' validator for the model's task, which also reads prep's sources and datasets.

    A dataset YAML is read by Ultralytics' own dataset, so its scores are Ultralytics' exactly.

    Example:
        >>> ultralytics.YOLO("best.pt").val(data="s3://bucket/pets", validator=ShardValidator)
    """

    names: Any
    stride: Any
    class_map: Any
    _located: LocatedData | None = None
    _canvas: tuple[int, int] | None = None  # `imgsz`, if it is a height and another width

    def __new__(
        cls, dataloader: Any = None, save_dir: Any = None, args: Any = None, *_: Any, **__: Any
    ) -> Self:
        return super().__new__(for_task(cls, "validator", dict(args or {})))

    def __init__(
        self, dataloader: Any = None, save_dir: Any = None, args: Any = None, _callbacks: Any = None
    ) -> None:
        if isinstance(dataloader, ShardDataLoader | NoBatches):
            self._shards = dataloader.data
        elif dataloader is None:  # first, so that a refusal leaves no folder behind
            own, args = OwnArguments.among(dict(args or {}))
            args = self._find_data(args | own.settings, own)  # which Ultralytics refuses
            height, width = rounded_size(args.get("imgsz", STRIDE))
            if height != width and not isinstance(self, RTDETRValidator):
                self._canvas, args["imgsz"] = (height, width), max(height, width)
        super().__init__(dataloader, save_dir, args, _callbacks)

    @staticmethod
    def adopt(validator: Any, dataloader: ShardDataLoader | NoBatches) -> None:
        """Lets a validator from a trainer's own `get_validator` score regions and frames too."""
        kind = type(validator)
        if isinstance(validator, DetectionValidator) and not issubclass(kind, ShardValidator):
            ours = with_prep(kind, ShardValidator) or ShardValidator
            validator.__class__ = for_task(ours, "validator", dict(validator.args))
            vars(validator)["_shards"] = dataloader.data

    def __call__(self, trainer: Any = None, model: Any = None, **options: Any) -> Any:
        if isinstance(self.dataloader, NoBatches):
            return {}
        if trainer is not None:
            return super().__call__(trainer, model, **options)
        name = self.args.data
        with tempfile.TemporaryDirectory(prefix="prep-") as folder:
            if self._shards and not self._shards.located.plain_yaml:
                self.args.data = self._dataset_yaml(self._shards, Path(folder))
            try:
                return super().__call__(None, model, **options)
            finally:
                self.args.data = name
                if isinstance(self.dataloader, ShardDataLoader):
                    self.dataloader.data.release()
                    self.dataloader.close()

    def init_metrics(self, model: Any) -> None:
        """With `save_json`, predictions carry the category ids of the source's COCO JSON."""
        super().init_metrics(model)
        shards = self._shards
        ids = shards and not shards.merges_classes and shards.manifest.category_ids
        if ids and len(ids) == self.nc:
            self.class_map = list(ids)
            if self.gdict:
                self.gdict["categories"] = [{"id": number} for number in ids]

    def build_dataset(self, img_path: str, mode: str = "val", batch: int | None = None) -> Any:
        build = super().build_dataset
        if self._shards:
            return ShardDataset(self._shards, self.args, "val")
        theirs = own_loader.built_read_only(lambda: build(img_path, mode, batch), self.args)
        return own_loader.letterboxed_to(theirs, self._wanted_canvas(), self.args)

    def get_dataloader(self, dataset_path: str, batch_size: int) -> Any:
        if not (shards := self._shards):
            loader = super().get_dataloader(dataset_path, batch_size)
            if not (shards := self._read_by_own_rules(loader.dataset)):
                return loader
        self._shards = shards
        if (known := len(self.names)) < len(shards.names):
            LOGGER.warning(f"The model has {known} classes, so later ones are left unscored.")
            shards.most_classes = known
        asked = self._wanted_canvas() or self.args.imgsz
        self.args.imgsz = int(np.max(shards.require_size(asked)))
        return ShardDataLoader(
            shards,
            self.build_dataset(dataset_path),
            self.args,
            OwnArguments(),
            "val",
            batch_size,
            device=self.device,
            stride=max(int(self.stride), STRIDE),
            shape=None if self.args.rect else rounded_size(asked)[::-1],
        )

    def _wanted_canvas(self) -> tuple[int, int] | None:
        """None where Ultralytics has put an exported model's own height and width in `imgsz`."""
        return self._canvas if isinstance(self.args.imgsz, int) else None

    def _find_data(self, args: dict[str, Any], own: OwnArguments) -> dict[str, Any]:
        """Opens the shards if they are needed, and returns the arguments that then hold."""
        located = self._located = locate_data(get_cfg(overrides=args), own.flags)
        args = args | {"data": located.name}
        if located.plain_yaml:
            return args
        if reason := own_loader.overridden_method(self, ["build_dataset"]):
            if located.flags or not located.is_readable_by_ultralytics:
                raise PrepError(
                    f"{reason} Only Ultralytics' own loader can use that, and it cannot read "
                    f"{located.name} as asked.",
                    "Give a dataset YAML as data.",
                )
            own_loader.announce_takeover(reason)
            return args
        args |= _exported_size(str(args.get("model")))
        shards = self._shards = self._opened(located, get_cfg(overrides=args))
        shards.require_val()
        return args | {"imgsz": shards.require_size(args.get("imgsz", shards.side))}

    def _opened(self, located: LocatedData, args: Any) -> ShardData:
        stretch = isinstance(self, RTDETRValidator)
        return ShardData(located, args, for_training=False, stretch=stretch)

    def _read_by_own_rules(self, theirs: Any) -> ShardData | None:
        """A YAML's val as prep reads it, if its labels are of a kind that only prep finds."""
        is_stock = isinstance(theirs, internals.YOLODataset)
        if self._located and self.args.split == "val" and is_stock:
            with contextlib.suppress(PrepError):
                if not own_loader.has_label_files(theirs):
                    shards = self._opened(self._located, self.args)
                    return shards if len(shards.catalog.val.labels) else None
        return None

    def _dataset_yaml(self, shards: ShardData, scratch: Path) -> str:
        """Outside a training's loop, Ultralytics insists on reading one."""
        splits = dict.fromkeys(("train", "val", self.args.split), str(scratch))
        (scratch / "shards.yaml").write_text(yaml.safe_dump(shards.description() | splits))
        return str(scratch / "shards.yaml")


def _exported_size(model: str) -> dict[str, Any]:
    """`imgsz` for a model that was exported at a fixed size, so that no other size is packed."""
    if model.lower().endswith((".pt", ".yaml", ".yml")):
        return {}
    metadata = internals.BaseBackend.read_metadata(model)
    # Some formats keep each value as the text of a Python literal.
    size, options = (literal_eval(str(metadata.get(key))) for key in ("imgsz", "args"))
    if not size or (options or {}).get("dynamic"):
        return {}
    return {"imgsz": size}
