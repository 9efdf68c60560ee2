"""Keeps ignore regions out of Ultralytics' classification loss, and out of its false positives.

A batch has them as `ignore`: M×6 of image, class, and centre and size in 0..1.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torch.utils.hooks import RemovableHandle
from torchvision.ops import box_area, box_convert
from ultralytics.models.yolo.detect import DetectionValidator

from prep.integrations.ignore_mask import ignore_mask
from prep.labels import Labels
from prep.samples.collate import partial_labels_error

_LEAST_COVERED = 0.5  # the share of a detection that a region must hold, as COCO asks at AP50
_SURELY_ABSENT = -100.0  # a logit that costs nothing where there is no object
_REGION_IDS = 2**31  # in an image's COCO annotations, past those of its objects


class LossMask:
    """Masks the next classification loss of a model, by the ignore regions of a batch.

    Each of Ultralytics' dense heads computes that loss for every cell and class with its `bce`,
    and sums it afterwards. A hook there zeroes the ignored cells and then removes itself, so the
    model, and any checkpoint of it, holds nothing of prep's. YOLO26's segmentation also learns
    each pixel's class, and that loss is masked alike.
    """

    def __init__(self, model: Callable[[], Any]) -> None:
        self._model = model
        self._hooks: dict[nn.Module, RemovableHandle] = {}

    def __call__(self, batch: dict[str, Any], partial_labels: Sequence[str] | None) -> None:
        while self._hooks:  # of a batch that was only looked at, or ran out of memory
            self._hooks.popitem()[1].remove()
        if not len(batch.get("ignore", ())):
            return
        model = self._model()
        if getattr(model, "criterion", None) is None:
            model.criterion = model.init_criterion()
        names = ("one2many", "one2one") if hasattr(model.criterion, "one2many") else ()
        heads = [getattr(model.criterion, name) for name in names] or [model.criterion]

        @cache  # both heads share it; and by now `multi_scale` has given the images their size
        def cells(classes: int) -> Tensor:
            images, strides = batch["img"], [int(each) for each in model.stride.tolist()]
            regions = _in_pixels(batch["ignore"].to(images.device), images.shape[2:])
            return ignore_mask(regions, len(images), classes, images.shape[2:], strides)

        def hook(bce: nn.Module, inputs: tuple[Tensor, Tensor], loss: Tensor) -> Tensor:
            self._hooks.pop(bce).remove()
            wanted, ignored = inputs[1], cells(inputs[0].shape[-1])
            if loss.shape != ignored.shape:
                _require_complete(partial_labels)
                return loss
            return loss.masked_fill(ignored & (wanted == 0), 0)  # an object in a region is learnt

        def before_semantic(loss: nn.Module, inputs: tuple[Tensor, Tensor]) -> tuple[Tensor, ...]:
            self._hooks.pop(loss).remove()
            scores, wanted = inputs  # each images × classes × rows × columns
            classes, rows, columns = scores.shape[1:]
            ignored = cells(classes)[:, : rows * columns].mT.reshape(scores.shape)  # finest grid
            is_empty = interpolate(wanted, (rows, columns)) == 0
            return scores.masked_fill(ignored & is_empty, _SURELY_ABSENT), wanted

        for loss in (getattr(head, "bcedice_loss", None) for head in heads):
            if model.training and isinstance(loss, nn.Module) and loss not in self._hooks:
                self._hooks[loss] = loss.register_forward_pre_hook(before_semantic)
        for bce in (getattr(head, "bce", None) for head in heads):
            if not isinstance(bce, nn.Module):
                _require_complete(partial_labels)
            elif bce not in self._hooks:
                self._hooks[bce] = bce.register_forward_hook(hook)


def _require_complete(partial_labels: Sequence[str] | None) -> None:
    """Refuses partial labels to a user's own loss, if that has no term for each cell and class."""
    if partial_labels:
        raise partial_labels_error(partial_labels)


class RegionValidator(DetectionValidator):
    """Scores a detection that matches no object, and lies on a region of its class, as nothing.

    It is still saved and drawn.
    """

    class_map: Any
    confusion_matrix: Any
    gdict: Any

    def update_metrics(self, preds: Any, batch: dict[str, Any]) -> None:
        if not len(batch.get("ignore", ())):
            return super().update_metrics(preds, batch)
        size = batch["img"].shape[2:] if "img" in batch else batch["imgsz"]
        rows = _in_pixels(batch["ignore"].to(self.device), size)
        regions = [rows[rows[:, 0] == image, 1:] for image in range(len(preds))]
        on_regions = map(self._on_regions, preds, regions)
        update_stats, confuse = self.metrics.update_stats, self.confusion_matrix.process_batch
        counted: Any = None  # of the image that Ultralytics has come to

        def update_counted(stats: dict[str, Any]) -> None:
            nonlocal counted
            matches = [key for key in stats if key.startswith("tp")]
            counted = ~next(on_regions) | np.hstack([stats[key] for key in matches]).any(axis=1)
            update_stats(
                stats | {key: stats[key][counted] for key in (*matches, "conf", "pred_cls")}
            )

        def confuse_counted(found: dict[str, Any], *truth: Any, **options: Any) -> None:
            kept = {key: each[counted] for key, each in found.items() if isinstance(each, Tensor)}
            confuse(kept, *truth, **options)

        with (
            mock.patch.object(self.metrics, "update_stats", update_counted),
            mock.patch.object(self.confusion_matrix, "process_batch", confuse_counted),
        ):
            super().update_metrics(preds, batch)
        for image, own in enumerate(regions if self.build_gdict else ()):
            self._add_crowds(own, self._prepare_batch(image, batch), image - len(regions))
        return None

    def _on_regions(self, found: dict[str, Tensor], regions: Tensor) -> Any:
        """Marks the detections that lie mostly inside a region of their class."""
        boxes = found["bboxes"].float()
        if boxes.shape[1] == 5:  # oriented, and a region is the upright box round its object
            cos, sin = boxes[:, 4:].cos().abs(), boxes[:, 4:].sin().abs()
            sides = boxes[:, 2:4] * cos + boxes[:, 2:4].flip(1) * sin
            boxes = box_convert(torch.cat([boxes[:, :2], sides], 1), "cxcywh", "xyxy")
        near = torch.maximum(boxes[:, None, :2], regions[:, 1:3])
        shared = (torch.minimum(boxes[:, None, 2:], regions[:, 3:]) - near).clamp(min=0).prod(2)
        is_covered = shared >= _LEAST_COVERED * box_area(boxes)[:, None].clamp(min=1e-6)
        return (is_covered & (found["cls"][:, None] == regions[:, 0])).any(1).cpu().numpy()

    def _add_crowds(self, regions: Tensor, prepared: dict[str, Any], place: int) -> None:
        """Adds an image's regions to the truth that `save_json` gives COCO's evaluator."""
        image = self.gdict["images"][place]["id"]
        boxes = self.scale_preds({"bboxes": regions[:, 1:]}, prepared)["bboxes"]
        for number, box in enumerate(box_convert(boxes, "xyxy", "xywh").tolist()):
            self.gdict["annotations"].append(
                {
                    "id": image << 32 | _REGION_IDS + number,
                    "image_id": image,
                    "category_id": self.class_map[int(regions[number, 0])],
                    "bbox": box,
                    "area": box[2] * box[3],
                    "iscrowd": 1,
                }
            )


def as_batch_regions(labels: Labels, height: int, width: int, *, merges_classes: bool) -> Tensor:
    """Converts one image's ignore regions to the rows that a batch of it would hold."""
    corners = torch.tensor(labels.boxes / ((width, height) * 2), dtype=torch.float32)
    classes = torch.tensor(labels.classes * (not merges_classes))[:, None]
    return torch.cat([classes * 0, classes, box_convert(corners, "xyxy", "cxcywh")], 1)


def _in_pixels(regions: Tensor, size: Sequence[int]) -> Tensor:
    """Converts a batch's regions to image, class, x1, y1, x2, y2, for a height and width."""
    x1, y1, x2, y2 = box_convert(regions[:, 2:].float(), "cxcywh", "xyxy").unbind(1)
    height, width = size
    return torch.stack([*regions[:, :2].T, x1 * width, y1 * height, x2 * width, y2 * height], 1)
