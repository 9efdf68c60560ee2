"""What one rank gets for one step."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from prep.samples.collate import BatchLabels, BatchLayout, Collated, Columns

# ((source height, source width), ((y scale, x scale), (x padding, y padding)))
Yolov5Shape = tuple[tuple[int, int], tuple[tuple[float, float], tuple[float, float]]]
Yolov5Batch = tuple[Tensor, Tensor, list[str], list[Yolov5Shape | None]]


@dataclass(frozen=True, kw_only=True, eq=False)
class Batch:
    """B images and their N objects. A batch is the caller's to keep: it is never overwritten.

    Example:
        >>> for image, rows in zip(batch.images, batch.targets.split(batch.counts)):
        ...     classes, boxes = rows[:, 1], rows[:, 2:]
    """

    images: Tensor  # B×3×H×W uint8 RGB, in the loader's `memory_format`
    targets: Tensor  # N×6 float32: image (ascending), class, centre x, centre y, w, h in 0..1
    keys: list[str]
    paths: list[str]  # of each sample's primary image
    global_size: int  # samples in this step, over all ranks
    counts: list[int] = field(default_factory=list)  # of each image's targets
    keypoints: Tensor | None = None  # N×K×3: x, y in 0..1, visibility; a missing point is 0, 0, 0
    polygons: list[list[Tensor]] | None = None  # for each target, its parts: P×2 in 0..1
    ignore: Tensor | None = None  # M×6, like `targets`
    ignore_counts: list[int] = field(default_factory=list)
    # Oriented datasets only. N×4×2: x, y as fractions of the image, in order round a rectangle.
    # They may lie outside 0..1.
    corners: Tensor | None = None

    # Val only. source_xy = (batch_pixel_xy - pad) / scale
    source_sizes: Tensor | None = None  # B×2 int64: width, height
    scales: Tensor | None = None  # B×2 float32: x, y
    pads: Tensor | None = None  # B×2 float32: left, top
    image_ids: list[int | str | None] | None = None  # None where the source has no id

    converted: dict[str, Any] = field(default_factory=dict)  # what the loader's `convert` returned

    def to(self, device: str | torch.device, non_blocking: bool = False) -> "Batch":
        """Returns the same batch with every tensor on `device`."""

        def moved(values: dict[str, Any]) -> dict[str, Any]:
            return values | {
                name: value.to(device, non_blocking=non_blocking)
                for name, value in values.items()
                if isinstance(value, Tensor)
            }

        fields: dict[str, Any] = moved(vars(self)) | {"converted": moved(self.converted)}
        if self.polygons and (parts := list(chain.from_iterable(self.polygons))):
            points = torch.cat(parts).to(device, non_blocking=non_blocking)  # one copy for all
            fields["polygons"] = _split(points, [list(map(len, each)) for each in self.polygons])
        return replace(self, **fields)


def assemble(
    images: Tensor, layout: BatchLayout, keys: Sequence[str], parts: list[Collated], size: int
) -> Batch:
    """Joins the workers' parts of a step of `size` samples. `keys` has one for each of ours."""
    fields = _joined([part.fields for part in parts])
    if "polygon_points" in fields:
        fields["polygons"] = _split(fields.pop("polygon_points"), fields.pop("polygon_lengths"))
    # Under `quad` an image is named after the first of its samples.
    first = {to.image: to.sample for to in reversed(layout.placements)}
    return Batch(
        images=images,
        keys=[keys[sample] for sample in sorted(first.values())],
        global_size=size,
        converted=_joined([part.converted for part in parts]),
        **fields,
    )


def _joined(parts: list[Columns]) -> dict[str, Any]:
    return {
        name: torch.from_numpy(np.concatenate([part[name] for part in parts]))
        if isinstance(column, np.ndarray)
        else [item for part in parts for item in part[name]]
        for name, column in parts[0].items()
    }


def _split(points: Tensor, lengths: list[list[int]]) -> list[list[Tensor]]:
    flat = list(chain.from_iterable(lengths))
    pieces = iter(points.split(flat) if flat else ())
    return [list(islice(pieces, len(parts))) for parts in lengths]


def yolov5_shapes(labels: BatchLabels) -> Columns:
    """Lists val's `shapes` as a loader's `convert`, so that nothing is read back from a GPU."""
    columns = labels.source_sizes, labels.scales, labels.pads
    rows = zip(*(column.tolist() for column in columns if column is not None), strict=True)
    shapes: list[Yolov5Shape] = [
        ((height, width), ((scale_y, scale_x), (left, top)))
        for (width, height), (scale_x, scale_y), (left, top) in rows
    ]
    return {"shapes": shapes}


def as_yolov5(batch: Batch) -> Yolov5Batch:
    """Returns a batch as the tuple that YOLOv5's loader yields."""
    shapes = batch.converted.get("shapes", [None] * len(batch.keys))
    return batch.images, batch.targets, batch.paths, shapes
