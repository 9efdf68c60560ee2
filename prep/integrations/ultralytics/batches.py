"""Turns a `Batch` into the dict that Ultralytics' losses, validators and plots read."""

from dataclasses import dataclass, replace
from itertools import compress, islice
from typing import Any

import numpy as np
import torch
from torch.nn.functional import interpolate

from prep.integrations.ultralytics.masks import Masks, Outline, paint_masks
from prep.loader.batch import Batch, as_yolov5
from prep.loader.layout import FILL

_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]], np.float32)


@dataclass(frozen=True, kw_only=True)
class BatchConverter:
    task: str
    stride: int
    square: int | None = None  # the one side that the model takes, as an exported one may
    stretches: bool = False  # val images fill that square, as RT-DETR's do
    classes: list[int] | None = None  # the only ones to keep
    merges_classes: bool = False
    mask_ratio: int = 4
    overlap_mask: bool = True

    def __call__(self, batch: Batch) -> dict[str, Any]:
        batch = self._fitted(self._selected(batch))
        targets = batch.targets
        if self.merges_classes:
            targets = targets * targets.new_tensor([1, 0, 1, 1, 1, 1])
        # Channels-last images would change the layout that the whole model runs in.
        converted: dict[str, Any] = {"img": batch.images.contiguous(), "im_file": batch.paths}
        if self.task == "segment":
            masks = self._masks(replace(batch, targets=targets))
            targets = targets[torch.from_numpy(masks.order)]
            converted["masks"] = torch.from_numpy(masks.objects)
            converted["sem_masks"] = torch.from_numpy(masks.classes)
        if self.task == "pose":
            converted["keypoints"] = batch.keypoints
        if batch.source_sizes is not None:
            shapes = [shape for shape in as_yolov5(batch)[3] if shape]
            converted["ori_shape"] = [size for size, _ in shapes]
            converted["ratio_pad"] = [(scale, (int(x), int(y))) for _, (scale, (x, y)) in shapes]
        return converted | {
            "batch_idx": targets[:, 0].contiguous(),
            "cls": targets[:, 1:2].contiguous(),
            "bboxes": _rotated_boxes(batch) if self.task == "obb" else targets[:, 2:].contiguous(),
        }

    def _selected(self, batch: Batch) -> Batch:
        if self.classes is None:
            return batch
        kept = torch.isin(batch.targets[:, 1], batch.targets.new_tensor(self.classes))
        return replace(
            batch,
            targets=batch.targets[kept],
            keypoints=None if batch.keypoints is None else batch.keypoints[kept],
            corners=None if batch.corners is None else batch.corners[kept],
            polygons=batch.polygons and list(compress(batch.polygons, kept.tolist())),
        )

    def _fitted(self, batch: Batch) -> Batch:
        if self.stretches and self.square:
            return _stretched(batch, self.square)
        height, width = batch.images.shape[2:]
        across, down = (self.square or side + -side % self.stride for side in (width, height))
        return batch if (across, down) == (width, height) else _reframed(batch, across, down)

    def _masks(self, batch: Batch) -> Masks:
        rows = batch.targets.cpu().numpy()
        count, _, height, width = batch.images.shape
        return paint_masks(
            _outlines(batch),
            rows[:, 0].astype(np.intp),
            rows[:, 1],
            (count, height, width),
            ratio=self.mask_ratio,
            overlap=self.overlap_mask,
        )


def _rotated_boxes(batch: Batch) -> torch.Tensor:
    """N×5: centre and sides, as fractions of the image's width and height, and the angle."""
    from ultralytics.utils.ops import xyxyxyxy2xywhr  # which has their losses' range of angles

    assert batch.corners is not None
    size = batch.corners.new_tensor(batch.images.shape[:1:-1])
    rotated = torch.as_tensor(xyxyxyxy2xywhr(batch.corners * size))  # a right angle needs pixels
    rotated[:, :4] /= size.repeat(2)
    return rotated


def _reframed(batch: Batch, width: int, height: int) -> Batch:
    """The same pixels in the middle of another frame. Only padding is added, or cut off."""
    old_height, old_width = batch.images.shape[2:]
    left, top = (width - old_width) // 2, (height - old_height) // 2
    margins = (left, width - old_width - left, top, height - old_height - top)
    targets, keypoints = batch.targets.clone(), batch.keypoints
    scale = targets.new_tensor([old_width / width, old_height / height])
    shift = targets.new_tensor([left / width, top / height])
    targets[:, 2:4] = targets[:, 2:4] * scale + shift
    targets[:, 4:] *= scale
    if keypoints is not None:
        points, visibility = keypoints[..., :2], keypoints[..., 2:]
        keypoints = torch.cat([(points * scale + shift) * (visibility > 0), visibility], dim=2)
    return replace(
        batch,
        images=torch.nn.functional.pad(batch.images, margins, value=FILL),
        targets=targets,
        keypoints=keypoints,
        corners=None if batch.corners is None else batch.corners * scale + shift,
        polygons=[[part * scale + shift for part in parts] for parts in batch.polygons or []],
        pads=None if batch.pads is None else batch.pads + batch.pads.new_tensor([left, top]),
    )


def unpadded_images(batch: Batch) -> list[torch.Tensor]:
    """Each image of a val batch without its padding, 3×h×w."""
    assert batch.source_sizes is not None
    assert batch.scales is not None
    assert batch.pads is not None
    ends = batch.pads + (batch.source_sizes * batch.scales).round()
    windows = torch.cat([batch.pads, ends], 1).long().tolist()
    return [
        image[:, top:bottom, left:right]
        for image, (left, top, right, bottom) in zip(batch.images, windows, strict=True)
    ]


def _stretched(batch: Batch, side: int) -> Batch:
    """Val images without their padding, each stretched to a square. Only boxes follow."""
    assert batch.source_sizes is not None
    assert batch.pads is not None
    unpadded = unpadded_images(batch)
    sizes = batch.targets.new_tensor([image.shape[:0:-1] for image in unpadded])
    images = [interpolate(image[None].float(), side, mode="bilinear") for image in unpadded]
    targets, owners = batch.targets.clone(), batch.targets[:, 0].long()
    targets[:, 2:] *= targets.new_tensor(batch.images.shape[:1:-1]).repeat(2)
    targets[:, 2:4] -= batch.pads[owners]
    targets[:, 2:] /= sizes[owners].repeat(1, 2)
    return replace(
        batch,
        images=torch.cat(images).round_().byte(),
        targets=targets,
        scales=side / batch.source_sizes,
        pads=torch.zeros_like(batch.pads),
    )


def _outlines(batch: Batch) -> list[Outline]:
    """Each object's polygon in pixels, or its box where it has none."""
    polygons = batch.polygons or []
    parts = [part for polygon in polygons for part in polygon]
    size = np.array(batch.images.shape[:1:-1], np.float32)
    points = torch.cat(parts).cpu().numpy() if parts else np.zeros((0, 2), np.float32)
    ends = np.cumsum([part.shape[0] for part in parts], dtype=np.intp)
    pieces = iter(np.split((points * size).astype(np.int32), ends))
    boxes = batch.targets[:, 2:].cpu().numpy()
    corners = ((boxes[:, None, :2] + boxes[:, None, 2:] * _CORNERS) * size).astype(np.int32)
    return [
        list(islice(pieces, len(polygon))) or [box]
        for polygon, box in zip(polygons, corners, strict=True)
    ]
