"""Gives a predictor its pictures as the model's training got them: in range, and in tiles."""

import os
from typing import Any, ClassVar

import cv2
import numpy as np
import torch
from ultralytics.engine.predictor import BasePredictor
from ultralytics.engine.results import Results

from prep import images
from prep.images import depth
from prep.images.pillow import exif_orientation, open_image
from prep.integrations.ultralytics.record import TrainingRecord
from prep.integrations.ultralytics.tiles import Objects, merged, whole_masks
from prep.sources.paths import is_image
from prep.tiling import TileBounds, Tiling

_TILES_AT_ONCE = 8


def predictor_for(record: TrainingRecord, theirs: type) -> type:
    """Ultralytics' own predictor, unless the model's training changed how pictures are read."""
    mixins = [_InRange] * bool(record.pixel_range) + [_InTiles] * bool(record.tiling)
    return type(theirs.__name__, (*mixins, theirs), {"record": record}) if mixins else theirs


class _InRange(BasePredictor):
    """Maps an image of more than 8 bits by the training's range, where Ultralytics shifts it."""

    record: ClassVar[TrainingRecord]
    batch: Any

    def setup_source(self, source: Any, *args: Any, **kwargs: Any) -> None:
        source = [*map(self._mapped, source)] if isinstance(source, list) else self._mapped(source)
        super().setup_source(source, *args, **kwargs)

    def preprocess(self, im: Any) -> torch.Tensor:
        for place, path in enumerate(self.batch[0] if isinstance(im, list) else ()):
            if is_image(path) and os.path.isfile(path):
                with open(path, "rb") as file:
                    data = file.read()
                if depth.deep_values(data) is not None:
                    turn = exif_orientation(open_image(data))
                    rgb = images.decode(data, orientation=turn, pixel_range=self._range)
                    im[place] = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
        return super().preprocess(im)

    @property
    def _range(self) -> depth.PixelRange:
        assert self.record.pixel_range
        low, high = self.record.pixel_range
        return low, high

    def _mapped(self, source: Any) -> Any:
        if isinstance(source, np.ndarray) and source.dtype != np.uint8:
            return depth.to_rgb(np.atleast_3d(source)[..., :3], self._range)  # in its own order
        return source


class _InTiles(BasePredictor):
    """Cuts each frame into the training's tiles, and merges what is found in them."""

    record: ClassVar[TrainingRecord]
    batch: Any
    model: Any
    device: Any
    _frames: list[np.ndarray] | None = None

    def preprocess(self, im: Any) -> torch.Tensor:
        """Returns the first tiles, which Ultralytics warms the model up with."""
        if not isinstance(im, list):  # a tensor is the model's input as it stands
            self._frames = None
            return super().preprocess(im)
        self._frames, size = im, self._tiling.size
        return self._as_input([im[0][:size, :size]])

    def inference(self, im: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if self._frames is None or self.args.embed:
            return super().inference(im, *args, **kwargs)
        batch, retina_masks = self.batch, self.args.retina_masks
        self.args.retina_masks = True  # so that a mask has its tile's own pixels
        try:
            return [self._detect(*each) for each in zip(batch[0], self._frames, strict=True)]
        finally:
            self.batch, self.args.retina_masks = batch, retina_masks

    def postprocess(self, preds: Any, img: Any, orig_imgs: Any) -> Any:
        if self._frames is None:
            return super().postprocess(preds, img, orig_imgs)  # type: ignore[no-untyped-call]
        return preds

    @property
    def _tiling(self) -> Tiling:
        return Tiling.from_json(self.record.tiling or {})

    @property
    def _fixed_batch(self) -> int | None:
        is_fixed = self.model.format != "pt" and not getattr(self.model, "dynamic", False)
        return int(self.model.metadata.get("batch", 1)) if is_fixed else None

    def _as_input(self, tiles: list[np.ndarray]) -> torch.Tensor:
        spare = (self._fixed_batch or len(tiles)) - len(tiles)
        return super().preprocess(tiles + tiles[-1:] * spare)

    def _detect(self, path: str, frame: np.ndarray) -> Results:
        height, width = frame.shape[:2]
        bounds = self._tiling.tile_bounds(width, height)
        by_tile: dict[TileBounds, Objects] = {}
        count = self._fixed_batch or _TILES_AT_ONCE
        for start in range(0, len(bounds), count):
            some = bounds[start : start + count]
            tiles = [frame[top:bottom, left:right] for left, top, right, bottom in some]
            self.batch = [path] * len(tiles), tiles, None
            pixels = self._as_input(tiles)
            results = super().postprocess(super().inference(pixels), pixels, tiles)  # type: ignore[no-untyped-call]
            by_tile |= dict(zip(some, map(self._objects, results), strict=True))
        found = merged(by_tile).as_tensors(self.device)
        rows = torch.cat([found["bboxes"], found["conf"][:, None], found["cls"][:, None]], dim=1)
        parts: dict[str, Any] = {"obb" if self.args.task == "obb" else "boxes": rows}
        if "keypoints" in found:
            parts["keypoints"] = found["keypoints"]
        if found.get("masks"):
            parts["masks"] = whole_masks(found["masks"], height, width)
        return Results(frame, path, self.model.names, **parts)

    def _objects(self, result: Any) -> Objects:
        rows = (result.obb if self.args.task == "obb" else result.boxes).data
        found = {"bboxes": rows[:, :-2], "conf": rows[:, -2], "cls": rows[:, -1]}
        if self.args.task == "pose":
            found["keypoints"] = result.keypoints.data
        if self.args.task == "segment":
            found["masks"] = torch.zeros(0, 1, 1) if result.masks is None else result.masks.data
        return Objects.predicted(found)
