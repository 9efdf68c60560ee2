"""Training targets: a batch's labels in pixels, and their assignment to the detector's grid cells.

The assignment is task-aligned (Feng et al., 2021). It considers only a small window of cells round
each object's centre, so time and memory grow with the number of objects and not with objects ×
cells. Cells that lose get a weight of zero rather than being removed: no shape depends on values,
and a GPU is never waited for.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from prep.loader import Batch
from trainer.model.network import STRIDES, Predictions, cells, grid_shapes

_WINDOW = 2  # cells to each side of the one that holds the centre, on every grid
_CELLS_PER_OBJECT = 10
_SCORE_POWER, _OVERLAP_POWER = 0.5, 6.0
_TINY = 1e-30


@dataclass(frozen=True)
class Targets:
    """N objects or ignore regions, in pixels of the batch."""

    images: Tensor  # N: index in the batch
    classes: Tensor  # N
    boxes: Tensor  # N×4: x1, y1, x2, y2
    keypoints: Tensor  # N×K×3: x, y, visibility; K may be 0
    counts: list[int]  # of each image's rows, so that they are split without reading a GPU

    def within(self, start: int, stop: int) -> "Targets":
        """Selects the targets of `images[start:stop]`."""
        rows = slice(sum(self.counts[:start]), sum(self.counts[:stop]))
        columns = self.classes[rows], self.boxes[rows], self.keypoints[rows]
        return Targets(self.images[rows] - start, *columns, self.counts[start:stop])


def targets_of(batch: Batch) -> Targets:
    return _in_pixels(batch, batch.targets, batch.counts, batch.keypoints)


def ignored_of(batch: Batch) -> Targets:
    rows = batch.targets[:0] if batch.ignore is None else batch.ignore
    return _in_pixels(batch, rows, batch.ignore_counts, None)


def _in_pixels(batch: Batch, rows: Tensor, counts: list[int], keypoints: Tensor | None) -> Targets:
    height, width = batch.images.shape[2:]
    x, y, half_width, half_height = rows[:, 2], rows[:, 3], rows[:, 4] / 2, rows[:, 5] / 2
    corners = [x - half_width, y - half_height, x + half_width, y + half_height]
    boxes = torch.stack([c * side for c, side in zip(corners, (width, height) * 2, strict=True)], 1)
    if keypoints is None:
        keypoints = rows.new_zeros(len(rows), 0, 3)
    x, y, visibility = keypoints.unbind(-1)
    keypoints = torch.stack([x * width, y * height, visibility], -1)
    return Targets(rows[:, 0].long(), rows[:, 1].long(), boxes, keypoints, counts)


@dataclass(frozen=True)
class Assignment:
    cells: Tensor  # N×C: for each object, indices into the B×A cells of the batch, flattened
    weights: Tensor  # N×C: the score that the cell should give, 0 to 1; 0 for no assignment


@torch.no_grad()
def assign(predictions: Predictions, objects: Targets, height: int, width: int) -> Assignment:
    """Matches each object to the grid cells whose predictions fit it best."""
    grid = cells(height, width, objects.boxes.device)
    nearby, on_grid = _nearby_cells(objects.boxes, height, width)
    eligible = on_grid & _covers(objects.boxes, grid[nearby])
    nearby = nearby + objects.images[:, None] * len(grid)

    overlap, _ = overlaps(predictions.boxes.flatten(0, 1)[nearby], objects.boxes[:, None])
    score = predictions.logits.flatten(0, 1)[nearby, objects.classes[:, None]].sigmoid()
    fitness = (score**_SCORE_POWER * overlap**_OVERLAP_POWER + _TINY) * eligible
    fitness, best = fitness.topk(_CELLS_PER_OBJECT)
    chosen, overlap = nearby.gather(1, best), overlap.gather(1, best) * (fitness > 0)

    # A cell that several objects chose goes to the one that its box fits best.
    highest = overlap.new_zeros(len(predictions.boxes) * len(grid))
    highest.scatter_reduce_(0, chosen.flatten(), overlap.flatten(), "amax")
    won = overlap == highest[chosen]
    fitness, overlap = fitness * won, overlap * won
    share = fitness / fitness.amax(1, keepdim=True).clamp(min=_TINY)
    return Assignment(chosen, share * overlap.amax(1, keepdim=True))


def _covers(boxes: Tensor, grid: Tensor) -> Tensor:
    """N×C: whether each of N boxes holds the centres of C cells, given as C×3 or N×C×3.

    A box counts as at least one of the finest cells in size, so that none falls between centres.
    """
    centres = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2
    extents = (boxes[:, None, 2:] - boxes[:, None, :2]).clamp(min=STRIDES[0])
    return ((grid[..., :2] - centres).abs() <= extents / 2).all(-1)


def overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU (Rezatofighi et al., 2019) of boxes, pair by pair."""
    lows, highs = (first[..., :2], second[..., :2]), (first[..., 2:], second[..., 2:])
    shared = _area(torch.maximum(*lows), torch.minimum(*highs))
    union = _area(lows[0], highs[0]) + _area(lows[1], highs[1]) - shared + 1e-6
    hull = _area(torch.minimum(*lows), torch.maximum(*highs)) + 1e-6
    iou = shared / union
    return iou, iou - (hull - union) / hull


def _area(low: Tensor, high: Tensor) -> Tensor:
    width, height = (high - low).clamp(min=0).unbind(-1)
    return width * height


def _nearby_cells(boxes: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """N×C cell indices within an image, and which of them did not fall off their grid."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    steps = torch.arange(-_WINDOW, _WINDOW + 1, device=boxes.device)
    indices, on_grid, first = [], [], 0
    for stride, (rows, columns) in zip(STRIDES, grid_shapes(height, width), strict=True):
        middle = (centres / stride).long()
        column = middle[:, 0, None, None] + steps
        row = middle[:, 1, None, None] + steps[:, None]
        inside = (column >= 0) & (column < columns) & (row >= 0) & (row < rows)
        indices.append(((first + row * columns + column) * inside).flatten(1))
        on_grid.append(inside.flatten(1))
        first += rows * columns
    return torch.cat(indices, 1), torch.cat(on_grid, 1)
