"""The detector: a residual backbone, a two-way feature pyramid, and an anchor-free head.

The parts are those of Darknet-53 (Redmon and Farhadi, 2018), spatial pyramid pooling (He et al.,
2014), PANet (Liu et al., 2018) and FCOS (Tian et al., 2019). Keypoints are regressed with the
box and then refined where they land, in the manner of CenterNet (Zhou et al., 2019).

All convolutions are dense, which is what both cuDNN and oneDNN run best. Checkpoints name these
modules: do not rename them.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

STRIDES = (8, 16, 32)
_FIRST_SCORE = 0.01
_INITIAL_DISTANCE = 2.0  # in cells, from a cell's centre to each side of its box
_MAX_LOG_DISTANCE = 6.0


@dataclass(frozen=True)
class _Size:
    width: int  # channels at stride 2; each halving of the picture doubles them
    backbone_blocks: tuple[int, int, int, int]  # at strides 4 to 32
    neck_blocks: int


SIZES = {
    "n": _Size(16, (1, 2, 2, 1), 1),
    "s": _Size(32, (1, 2, 3, 1), 1),
    "m": _Size(48, (2, 4, 4, 1), 2),
}


class Predictions(NamedTuple):
    """The predictions of all A cells of the three grids, in pixels of the batch."""

    logits: Tensor  # B×A×classes
    boxes: Tensor  # B×A×4: x1, y1, x2, y2
    keypoints: Tensor  # B×A×K×3: x, y, and the logit that the point is there; K may be 0
    initial_keypoints: Tensor  # B×A×K×2: the keypoints before they were refined, for the loss


def grid_shapes(height: int, width: int) -> list[tuple[int, int]]:
    """Returns the rows and columns of grid cells at each stride."""
    return [(-(-height // stride), -(-width // stride)) for stride in STRIDES]


def cells(height: int, width: int, device: torch.device) -> Tensor:
    """Returns A×3: centre x, centre y and side of every cell, grid by grid and row by row."""
    grids = []
    for stride, (rows, columns) in zip(STRIDES, grid_shapes(height, width), strict=True):
        ys, xs = ((torch.arange(n, device=device) + 0.5) * stride for n in (rows, columns))
        y, x = torch.meshgrid(ys, xs, indexing="ij")
        grids.append(torch.stack([x, y, torch.full_like(x, stride)], -1).flatten(0, 1))
    return torch.cat(grids)


class Detector(nn.Module):
    """Takes B×3×H×W uint8 RGB images of any size."""

    def __init__(self, size: str, classes: int, keypoints: int = 0) -> None:
        super().__init__()
        shape = SIZES[size]
        widths = [shape.width << halvings for halvings in range(5)]
        fine, middle, coarse = widths[2:]
        self.stem = _conv(3, widths[0], 3, stride=2)
        self.stages = nn.ModuleList(
            nn.Sequential(_conv(width // 2, width, 3, stride=2), *_blocks(width, count))
            for width, count in zip(widths[1:], shape.backbone_blocks, strict=True)
        )
        self.context = _PyramidPooling(coarse)
        self.to_middle = _Merge(coarse, middle, shape.neck_blocks)
        self.to_fine = _Merge(middle, fine, shape.neck_blocks)
        self.back_to_middle = _Merge(fine, middle, shape.neck_blocks)
        self.back_to_coarse = _Merge(middle, coarse, shape.neck_blocks)
        self.heads = nn.ModuleList(_Head(width, fine, classes, keypoints) for width in widths[2:])
        self.pointers = _branch(fine, fine, 3, 2 * keypoints, 0.0) if keypoints else None

    def forward(self, images: Tensor) -> Predictions:
        features = self.stem(images.contiguous(memory_format=torch.channels_last) / 127.5 - 1)
        levels = []
        for stage in self.stages:
            features = stage(features)
            levels.append(features)
        coarse = self.context(levels[3])
        middle = self.to_middle(coarse, levels[2])
        fine = self.to_fine(middle, levels[1])
        middle = self.back_to_middle(fine, middle)
        coarse = self.back_to_coarse(middle, coarse)
        outputs = [head(x) for head, x in zip(self.heads, (fine, middle, coarse), strict=True)]
        logits, sides, points = (
            torch.cat(parts, 1).float() for parts in zip(*outputs, strict=True)
        )

        grid = cells(images.shape[2], images.shape[3], images.device)
        distances = sides.clamp(max=_MAX_LOG_DISTANCE).exp() * grid[:, 2:]
        low, high = grid[:, :2] - distances[..., :2], grid[:, :2] + distances[..., 2:]
        # Points are placed within their box, so one shape serves objects of every size.
        points = points.unflatten(-1, (points.shape[-1] // 3, 3))
        centre, extent = ((low + high) / 2).detach(), (high - low).detach()
        positions = initial = centre[:, :, None] + points[..., :2] * extent[:, :, None]
        if self.pointers is not None:
            positions = _refined(initial.detach(), self.pointers(fine).float())
        keypoints = torch.cat([positions, points[..., 2:]], -1)
        return Predictions(logits, torch.cat([low, high], -1), keypoints, initial)


def _refined(positions: Tensor, pointers: Tensor) -> Tensor:
    """Moves B×A×K×2 positions by the offsets that the finest grid predicts there.

    `pointers` is B×2K×rows×columns: the offset from each cell to each keypoint, in cells. From an
    object's centre alone, a short training learns little more than the mean shape.
    """
    images, count, keypoints, _ = positions.shape
    rows, columns = pointers.shape[2:]
    x, y = positions.transpose(1, 2).reshape(images * keypoints, count, 1, 2).unbind(-1)
    where = torch.stack([x / columns, y / rows], -1) * (2 / STRIDES[0]) - 1
    fields = pointers.reshape(images * keypoints, 2, rows, columns)
    offsets = functional.grid_sample(fields, where, align_corners=False)
    return positions + STRIDES[0] * offsets.reshape(images, keypoints, 2, count).permute(0, 3, 1, 2)


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.narrow = _conv(width, width // 2, 1)
        self.widen = nn.Conv2d(width // 2, width, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(width)
        # A network that starts out shallow learns sooner (Goyal et al., 2017).
        nn.init.constant_(self.norm.weight, 0.2)

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu_(self.norm(self.widen(self.narrow(features))).add_(features))


def _blocks(width: int, count: int) -> list[nn.Module]:
    return [_Residual(width) for _ in range(count)]


class _PyramidPooling(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.narrow = _conv(width, width // 4, 1)
        self.mix = _conv(2 * width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        pooled = [self.narrow(features)]
        for _ in range(3):  # windows of 5, 9 and 13 cells
            pooled.append(functional.max_pool2d(pooled[-1], 5, stride=1, padding=2))
        mixed: Tensor = self.mix(torch.cat([features, *pooled], 1))
        return mixed


class _Merge(nn.Module):
    """Adds the next finer or coarser level, which is the narrower or wider one, to a level."""

    def __init__(self, other: int, width: int, blocks: int) -> None:
        super().__init__()
        self.adapt = _conv(other, width, 1) if other > width else _conv(other, width, 3, stride=2)
        self.blocks = nn.Sequential(*_blocks(width, blocks))
        self.is_from_coarser = other > width

    def forward(self, other: Tensor, features: Tensor) -> Tensor:
        other = self.adapt(other)
        if self.is_from_coarser:
            rows, columns = features.shape[2:]
            other = functional.interpolate(other, scale_factor=2)[:, :, :rows, :columns]
        merged: Tensor = self.blocks(other + features)
        return merged


class _Head(nn.Module):
    def __init__(self, inputs: int, width: int, classes: int, keypoints: int) -> None:
        super().__init__()
        self.shared = _conv(inputs, width, 3)
        prior = math.log(_FIRST_SCORE / (1 - _FIRST_SCORE))
        self.classes = _branch(width, max(width, min(classes, 256)), 1, classes, prior)
        self.sides = _branch(width, width, 1, 4, math.log(_INITIAL_DISTANCE))
        self.points = _branch(width, width, 3, 3 * keypoints, 0.0) if keypoints else None

    def forward(self, features: Tensor) -> list[Tensor]:
        features = self.shared(features)
        sides = self.sides(features)
        points = sides[:, :0].detach() if self.points is None else self.points(features)
        return [part.flatten(2).transpose(1, 2) for part in (self.classes(features), sides, points)]


def _branch(inputs: int, width: int, kernel: int, outputs: int, bias: float) -> nn.Sequential:
    last = nn.Conv2d(width, outputs, 1)
    assert last.bias is not None
    nn.init.normal_(last.weight, std=0.01)
    nn.init.constant_(last.bias, bias)
    return nn.Sequential(_conv(inputs, width, kernel), last)
