"""Runs the detector on a batch, or on one whole image, and reduces its output to detections."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torchvision.ops import batched_nms

from prep.images import Pixels, resize
from prep.loader import Batch
from prep.loader.layout import FILL, STRIDE
from prep.merging import Detections, merge_tiles
from prep.tiling import TileBounds, Tiling
from trainer.model.checkpoint import Checkpoint
from trainer.model.network import Detector, Predictions

LOWEST_SCORE = 0.001  # that a detection needs in order to be scored
_CANDIDATES_PER_DETECTION = 30
_TILES_AT_ONCE = 8


def non_max_suppression(
    predictions: Predictions,
    *,
    confidence: float,
    iou: float = 0.65,
    limit: int = 100,
    runners_up: bool = True,
) -> list[Detections]:
    """Non-maximum suppression within each class. Keypoints stay with their box.

    With `runners_up`, a cell offers its less likely classes too, which average precision rewards.
    """
    classes = predictions.logits.shape[2]
    every_score = predictions.logits.sigmoid()
    if not runners_up:
        every_score = every_score.masked_fill(every_score < every_score.amax(2, keepdim=True), -1)
    every_score = every_score.flatten(1)
    best = every_score.topk(min(_CANDIDATES_PER_DETECTION * limit, every_score.shape[1]))
    found = []
    for image, (scores, places) in enumerate(zip(*best, strict=True)):
        likely = scores >= confidence
        scores, cell, kind = scores[likely], places[likely] // classes, places[likely] % classes
        boxes = predictions.boxes[image, cell]
        kept = batched_nms(boxes, scores, kind, iou)[:limit]
        keypoints = predictions.keypoints[image, cell[kept]]
        keypoints[..., 2].sigmoid_()
        parts = boxes[kept], kind[kept], scores[kept], keypoints
        found.append(Detections(*(part.cpu().numpy() for part in parts)))
    return found


@torch.inference_mode()
def detect(model: Detector, batch: Batch, limit: int) -> list[Detections]:
    """Detects each image's objects for scoring, in pixels of the batch."""
    if not batch.keys:
        return []
    return non_max_suppression(model(batch.images), confidence=LOWEST_SCORE, limit=limit)


@dataclass(frozen=True, kw_only=True)
class ImageDetector:
    """Detects the objects in an image, in its own pixels; tile by tile if it was trained so."""

    checkpoint: Checkpoint
    device: torch.device
    suppression: dict[str, Any]  # the keywords of `non_max_suppression`, which hold for each tile
    size: tuple[float, float] | None = (
        None  # the width and height to detect at, if not the training's
    )

    def __call__(self, rgb: Pixels) -> Detections:
        if not self.checkpoint.tiling:
            return self._detect([rgb])[0]
        windows = self.tile_bounds(rgb.shape[1], rgb.shape[0])
        found = []
        for first in range(0, len(windows), _TILES_AT_ONCE):
            some = windows[first : first + _TILES_AT_ONCE]
            found += self._detect([rgb[y1:y2, x1:x2] for x1, y1, x2, y2 in some])
        return merge_tiles(dict(zip(windows, found, strict=True)))

    def tile_bounds(self, width: int, height: int) -> list[TileBounds]:
        """Lists the parts of an image that the model is run on."""
        tiling = self.checkpoint.tiling
        return (
            Tiling.from_json(tiling).tile_bounds(width, height)
            if tiling
            else [(0, 0, width, height)]
        )

    @cached_property
    def _model(self) -> Detector:
        return self.checkpoint.detector().to(self.device).eval()

    def _detect(self, pictures: list[Pixels]) -> list[Detections]:
        """Runs the model on pictures that are all of one size."""
        fitted = [_fitted(rgb, self.checkpoint, self.size) for rgb in pictures]
        batch = torch.from_numpy(np.stack([pixels for pixels, _, _ in fitted]))
        model = self._model
        with torch.inference_mode():
            predictions = model(batch.to(self.device).permute(0, 3, 1, 2))
            found = non_max_suppression(predictions, **self.suppression)
        (_, scale, pad), size = fitted[0], pictures[0].shape[1::-1]
        return [each.in_source_pixels(scale, pad, size) for each in found]


def _fitted(
    rgb: Pixels, checkpoint: Checkpoint, size: tuple[float, float] | None
) -> tuple[Pixels, Any, Any]:
    """Resizes and pads an image like a val sample. Also returns its scale and padding as (x, y)."""
    source = np.array(rgb.shape[1::-1])
    frame = np.array(size or (checkpoint.width, checkpoint.height))
    padded = checkpoint.fit == "pad"
    # Rounded up, as val's sizes are.
    shown = np.ceil((source * (frame / source).min() if padded else frame) - 1e-6).astype(int)
    resized = resize(rgb, (int(shown[0]), int(shown[1])), checkpoint.shrink)
    whole = -(-(shown + STRIDE // 2) // STRIDE) * STRIDE if padded else shown
    left, top = pad = (whole - shown) // 2
    pixels = np.full((whole[1], whole[0], 3), FILL, np.uint8)
    pixels[top : top + shown[1], left : left + shown[0]] = resized
    return pixels, shown / source, pad
