"""The mask of ignore regions, against a plain test of every cell."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

from prep.integrations.ignore_mask import ignore_mask

STRIDES, SIZE = (8, 16, 32), (64, 104)


def plain_mask(regions, images, classes):
    centres = [
        (x + stride / 2, y + stride / 2)
        for stride in STRIDES
        for y in range(0, SIZE[0], stride)
        for x in range(0, SIZE[1], stride)
    ]
    mask = torch.zeros(images, len(centres), classes, dtype=torch.bool)
    for image, kind, x1, y1, x2, y2 in regions.tolist():
        inside = [x1 <= x < x2 and y1 <= y < y2 for x, y in centres]
        mask[int(image), :, int(kind)] |= torch.tensor(inside)
    return mask


@pytest.mark.parametrize("count", [0, 1, 40])
def test_it_marks_the_cells_whose_centres_lie_in_a_region_of_their_class(count):
    torch.manual_seed(count)
    near = torch.randint(-10, 90, (count, 2))
    owners, boxes = torch.randint(3, (count, 2)), [near, near + torch.randint(8, 50, (count, 2))]
    regions = torch.cat([owners, *boxes], 1).float()
    assert torch.equal(ignore_mask(regions, 3, 4, SIZE, STRIDES), plain_mask(regions, 3, 4))


def test_a_region_smaller_than_a_cell_still_marks_the_nearest():
    mask = ignore_mask(torch.tensor([[0, 0, 14.0, 14, 16, 16]]), 1, 1, SIZE, STRIDES)
    assert mask[0, : 8 * 13, 0].view(8, 13).nonzero().tolist() == [[1, 1]]


def test_it_never_waits_for_a_gpu():
    with FakeTensorMode():  # which raises on any value that is read back
        assert ignore_mask(torch.zeros(5, 6, device="cuda"), 2, 3, SIZE, STRIDES).is_cuda
