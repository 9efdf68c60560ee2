"""Turns ignore regions into a mask over a dense detector's class scores."""

from collections.abc import Sequence

import torch
from torch import Tensor


def ignore_mask(
    regions: Tensor, images: int, classes: int, size: Sequence[int], strides: Sequence[int]
) -> Tensor:
    """Marks the cells whose centres lie in an ignore region, for that region's class.

    `regions` is M×6: image, class, x1, y1, x2, y2, in pixels of a batch whose `size` is height and
    width. The result is images × cells × classes, with the cells grid by grid and row by row.
    A mix gives thousands of regions, so the cost grows with regions plus cells, and not their
    product. Nothing here waits for a GPU.
    """
    planes = regions[:, 0].long() * classes + regions[:, 1].long()
    centres, sides = (regions[:, 2:4] + regions[:, 4:]) / 2, regions[:, 4:] - regions[:, 2:4]
    halves = sides.clamp(min=min(strides)) / 2  # so that no region falls between centres
    grids = []
    for stride in strides:
        rows, columns = (-(-length // stride) for length in size)
        first, stop = (
            ((centres + offset) / stride - 0.5).ceil().long() for offset in (-halves, halves)
        )
        left, right = (edge[:, 0].clamp(0, columns) for edge in (first, stop))
        top, bottom = (edge[:, 1].clamp(0, rows) for edge in (first, stop))
        # Summed along both axes, a region's four signed corners give 1 inside it and 0 outside.
        corners = planes.new_zeros(images * classes, rows + 1, columns + 1, dtype=torch.int32)
        for y, x, sign in (
            (top, left, 1),
            (top, right, -1),
            (bottom, left, -1),
            (bottom, right, 1),
        ):
            corners.index_put_((planes, y, x), corners.new_full((), sign), accumulate=True)
        grids.append((corners.cumsum_(1).cumsum_(2)[:, :rows, :columns] > 0).flatten(1))
    mask: Tensor = torch.cat(grids, 1).unflatten(0, (images, classes))
    return mask.transpose(1, 2)
