import pytest
import torch

from trainer.model.network import Detector


def test_size_n_has_at_most_three_million_parameters_and_the_others_more():
    with torch.device("meta"):
        models = [Detector(size, classes=80, keypoints=17) for size in "nsm"]
    n, s, m = (sum(p.numel() for p in model.parameters()) for model in models)
    assert n <= 3_000_000 < s < m


@pytest.mark.parametrize(
    ("height", "width", "cells"),
    [(64, 96, 8 * 12 + 4 * 6 + 2 * 3), (41, 70, 6 * 9 + 3 * 5 + 2 * 3)],
)
def test_every_cell_of_any_image_predicts_classes_a_box_and_keypoints(height, width, cells):
    model = Detector("n", classes=3, keypoints=5).eval()
    logits, boxes, keypoints, _ = model(torch.zeros(2, 3, height, width, dtype=torch.uint8))
    assert logits.shape == (2, cells, 3)
    assert boxes.shape == (2, cells, 4)
    assert keypoints.shape == (2, cells, 5, 3)
    assert (boxes[..., 2:] > boxes[..., :2]).all()


def test_keypoints_move_to_where_the_finest_grid_points():
    model = Detector("n", classes=1, keypoints=2).eval()
    marks = torch.tensor([[[30.0, 21.0], [55.5, 40.0]], [[9.0, 50.0], [70.0, 12.0]]])
    y, x = torch.meshgrid(torch.arange(4, 64, 8), torch.arange(4, 96, 8), indexing="ij")
    ways = (marks[..., None, None] - torch.stack([x, y])) / 8  # in cells, from every cell's centre
    model.pointers.register_forward_hook(lambda *_: ways.flatten(1, 2))
    keypoints = model(torch.zeros(2, 3, 64, 96, dtype=torch.uint8)).keypoints
    on_coarser_grids = keypoints[:, 8 * 12 :, :, :2]  # these start well inside the picture
    torch.testing.assert_close(on_coarser_grids, marks[:, None].expand_as(on_coarser_grids))
