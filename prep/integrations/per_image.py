"""Turns a `Batch` into float images and a dict of targets for each image."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from prep.errors import PrepError
from prep.loader import Batch

TargetFormat = Literal["torchvision", "detr"]
Normalization = tuple[tuple[float, ...], tuple[float, ...]]  # mean and deviation of R, G and B

_VAL_FIELDS = ("source_sizes", "scales", "pads", "image_ids")


@dataclass(frozen=True, kw_only=True)
class PerImageConverter:
    """Gives plain dicts, in the form that torchvision's detectors or the DETR family take."""

    target_format: TargetFormat
    normalize: Normalization | None = None
    dtype: torch.dtype = torch.float32  # to which the framework will cast every float

    def __post_init__(self) -> None:
        if self.target_format not in ("torchvision", "detr"):
            raise PrepError(
                f"target_format cannot be {self.target_format!r}.", "Give 'torchvision' or 'detr'."
            )

    def __call__(self, batch: Batch) -> dict[str, Any]:
        images = batch.images.to(torch.float32, memory_format=torch.contiguous_format).div_(255)
        if self.normalize:
            mean, deviation = images.new_tensor(self.normalize)[..., None, None]
            images.sub_(mean).div_(deviation)
        columns = self._for_detr(batch) if self.target_format == "detr" else self._in_pixels(batch)
        counts = batch.targets[:, 0].long().bincount(minlength=len(images)).tolist()
        by_image = zip(*(column.split(counts) for column in columns.values()), strict=True)
        val_fields = {name: getattr(batch, name) for name in _VAL_FIELDS}
        return {
            "images": images.to(self.dtype),
            "targets": [dict(zip(columns, rows, strict=True)) for rows in by_image],
            "keys": batch.keys,
            "paths": batch.paths,
        } | {name: value for name, value in val_fields.items() if value is not None}

    def _for_detr(self, batch: Batch) -> dict[str, Tensor]:
        boxes = batch.targets[:, 2:].contiguous().to(self.dtype)
        return {"class_labels": batch.targets[:, 1].long(), "boxes": boxes}

    def _in_pixels(self, batch: Batch) -> dict[str, Tensor]:
        size = batch.targets.new_tensor(batch.images.shape[:1:-1])
        centres, halves = batch.targets[:, 2:4] * size, batch.targets[:, 4:] * size / 2
        near, far = (
            (centres - halves).clamp(min=0).to(self.dtype),
            (centres + halves).to(self.dtype),
        )
        # torchvision refuses a box without area, which a small one becomes in 16 bits.
        far = torch.maximum(far, near.nextafter(near.new_tensor(torch.inf)))
        # It also keeps label 0 for the background.
        columns = {"boxes": torch.cat([near, far], 1), "labels": batch.targets[:, 1].long() + 1}
        if (points := batch.keypoints) is not None:
            in_pixels = torch.cat([points[..., :2] * size, points[..., 2:] > 0], 2)
            columns["keypoints"] = in_pixels.to(self.dtype)
        return columns
