"""What one rank gets for one step."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

# ((source height, source width), ((y scale, x scale), (x padding, y padding)))
Yolov5Shape = tuple[tuple[int, int], tuple[tuple[float, float], tuple[float, float]]]
Yolov5Batch = tuple[Tensor, Tensor, list[str], list[Yolov5Shape | None]]


@dataclass(frozen=True, kw_only=True, eq=False)
class Batch:
    """B images and their N objects. A batch is the caller's to keep: it is never overwritten."""

    images: Tensor  # B×3×H×W uint8 RGB, with channels-last strides
    targets: Tensor  # N×6 float32: image (ascending), class, centre x, centre y, w, h in 0..1
    keys: list[str]
    paths: list[str]  # of each sample's primary image
    global_size: int  # samples in this step, over all ranks
    keypoints: Tensor | None = None  # N×K×3: x, y in 0..1, visibility; a missing point is 0, 0, 0
    polygons: list[list[Tensor]] | None = None  # for each target, its parts: P×2 in 0..1
    ignore: Tensor | None = None  # M×6, like `targets`
    # Oriented datasets only. N×4×2: x, y as fractions of the image, in order round a rectangle.
    # They may lie outside 0..1.
    corners: Tensor | None = None

    # Val only. source_xy = (batch_pixel_xy - pad) / scale
    source_sizes: Tensor | None = None  # B×2 int64: width, height
    scales: Tensor | None = None  # B×2 float32: x, y
    pads: Tensor | None = None  # B×2 float32: left, top
    image_ids: list[int | str | None] | None = None  # None where the source has no id

    def to(self, device: str | torch.device, non_blocking: bool = False) -> "Batch":
        """The same batch with every tensor on `device`."""
        moved = {
            name: value.to(device, non_blocking=non_blocking)
            for name, value in vars(self).items()
            if isinstance(value, Tensor)
        }
        polygons = self.polygons
        if polygons and (parts := [part for polygon in polygons for part in polygon]):
            points = torch.cat(parts).to(device, non_blocking=non_blocking)  # one copy for all
            pieces = iter(points.split([len(part) for part in parts]))
            polygons = [[next(pieces) for _ in polygon] for polygon in polygons]
        return replace(self, polygons=polygons, **moved)  # type: ignore[arg-type]


def as_yolov5(batch: Batch) -> Yolov5Batch:
    shapes: list[Yolov5Shape | None] = [None] * len(batch.keys)
    if batch.source_sizes is not None and batch.scales is not None and batch.pads is not None:
        rows = zip(
            batch.source_sizes.tolist(), batch.scales.tolist(), batch.pads.tolist(), strict=True
        )
        shapes = [
            ((height, width), ((scale_y, scale_x), (left, top)))
            for (width, height), (scale_x, scale_y), (left, top) in rows
        ]
    return batch.images, batch.targets, batch.paths, shapes
