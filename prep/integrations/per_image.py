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
            mean, deviation = _constant(self.normalize, images.device)[..., None, None]
            images.sub_(mean).div_(deviation)
        targets = self._by_image(batch, batch.targets, batch.counts, batch.keypoints)
        if batch.ignore is not None:
            ignored = self._by_image(batch, batch.ignore, batch.ignore_counts)
            for own, regions in zip(targets, ignored, strict=True):
                own |= {f"ignore_{name}": column for name, column in regions.items()}
        val_fields = {name: getattr(batch, name) for name in _VAL_FIELDS}
        return {
            "images": images.to(self.dtype),
            "targets": targets,
            "keys": batch.keys,
            "paths": batch.paths,
        } | {name: value for name, value in val_fields.items() if value is not None}

    def _by_image(
        self, batch: Batch, rows: Tensor, counts: list[int], points: Tensor | None = None
    ) -> list[dict[str, Tensor]]:
        """Converts the batch's objects or ignore regions, and splits them by image."""
        if self.target_format == "detr":
            boxes = rows[:, 2:].contiguous().to(self.dtype)
            columns = {"class_labels": rows[:, 1].long(), "boxes": boxes}
        else:
            size = _constant(batch.images.shape[:1:-1], rows.device)
            columns = self._in_pixels(rows, points, size)
        by_image = zip(*(column.split(counts) for column in columns.values()), strict=True)
        return [dict(zip(columns, parts, strict=True)) for parts in by_image]

    def _in_pixels(self, rows: Tensor, points: Tensor | None, size: Tensor) -> dict[str, Tensor]:
        centres, halves = rows[:, 2:4] * size, rows[:, 4:] * size / 2
        near, far = (
            (centres - halves).clamp(min=0).to(self.dtype),
            (centres + halves).to(self.dtype),
        )
        # torchvision refuses a box without area, which a small one becomes in 16 bits.
        far = torch.maximum(far, near.nextafter(near.new_full((), torch.inf)))
        # It also keeps label 0 for the background.
        columns = {"boxes": torch.cat([near, far], 1), "labels": rows[:, 1].long() + 1}
        if points is not None:
            in_pixels = torch.cat([points[..., :2] * size, points[..., 2:] > 0], 2)
            columns["keypoints"] = in_pixels.to(self.dtype)
        return columns


def _constant(values: Any, device: torch.device) -> Tensor:
    """Unlike `new_tensor`, this does not wait for a GPU to finish the step before."""
    return torch.tensor(values, dtype=torch.float32).to(device, non_blocking=True)
