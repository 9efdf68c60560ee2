"""A batch's labels as the loss takes them: corner boxes, in pixels."""

from dataclasses import dataclass

import torch
from torch import Tensor

from prep.loader import Batch


@dataclass(frozen=True)
class Targets:
    """N objects or ignore regions, in pixels of the batch."""

    images: Tensor  # N: index in the batch
    classes: Tensor  # N
    boxes: Tensor  # N×4: x1, y1, x2, y2
    keypoints: Tensor  # N×K×3: x, y, visibility; K may be 0

    def within(self, start: int, stop: int) -> "Targets":
        """The targets of `images[start:stop]`."""
        rows = ((self.images >= start) & (self.images < stop)).nonzero()[:, 0]
        return Targets(
            self.images[rows] - start, self.classes[rows], self.boxes[rows], self.keypoints[rows]
        )


def targets_of(batch: Batch) -> Targets:
    return _in_pixels(batch, batch.targets, batch.keypoints)


def ignored_of(batch: Batch) -> Targets:
    return _in_pixels(batch, batch.targets[:0] if batch.ignore is None else batch.ignore, None)


def _in_pixels(batch: Batch, rows: Tensor, keypoints: Tensor | None) -> Targets:
    height, width = batch.images.shape[2:]
    x, y, half_width, half_height = rows[:, 2], rows[:, 3], rows[:, 4] / 2, rows[:, 5] / 2
    corners = [x - half_width, y - half_height, x + half_width, y + half_height]
    boxes = torch.stack([c * side for c, side in zip(corners, (width, height) * 2, strict=True)], 1)
    if keypoints is None:
        keypoints = rows.new_zeros(len(rows), 0, 3)
    x, y, visibility = keypoints.unbind(-1)
    keypoints = torch.stack([x * width, y * height, visibility], -1)
    return Targets(rows[:, 0].long(), rows[:, 1].long(), boxes, keypoints)
