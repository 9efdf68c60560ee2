import pytest
import torch
from torchvision.ops import box_iou, generalized_box_iou

from trainer.model.loss import summed_loss
from trainer.model.network import Predictions, cells
from trainer.model.targets import Targets, assign, overlaps

SIDE = 64
CENTRES = cells(SIDE, SIDE, torch.device("cpu"))[:, :2]


def objects(*boxes, kind=0, keypoints=()):
    count = len(boxes)
    return Targets(
        torch.zeros(count, dtype=torch.long),
        torch.full((count,), kind),
        torch.tensor(boxes, dtype=torch.float32).reshape(count, 4),
        torch.tensor(keypoints, dtype=torch.float32).reshape(count, len(keypoints), 3),
        [count],
    )


def guesses(keypoints=0):
    """One image, in which every cell is unsure of a 20 px box round itself."""
    parts = (
        torch.zeros(1, len(CENTRES), 2),
        torch.cat([CENTRES - 10, CENTRES + 10], 1)[None],
        torch.ones(1, len(CENTRES), keypoints, 3),
        torch.ones(1, len(CENTRES), keypoints, 2),
    )
    return Predictions(*(part.requires_grad_() for part in parts))


def gradients(wanted, ignored=None):
    predictions = guesses(wanted.keypoints.shape[1])
    summed_loss(predictions, wanted, ignored or objects(), SIDE, SIDE)[0].sum().backward()
    return Predictions(*(None if part.grad is None else part.grad[0] for part in predictions))


def test_overlaps_are_those_of_torchvision():
    corners = torch.rand(2, 50, 2, 2, generator=torch.Generator().manual_seed(0)) * 100
    first, second = corners.sort(2).values.flatten(2)
    iou, generalised = overlaps(first, second)
    torch.testing.assert_close(iou, box_iou(first, second).diag())
    torch.testing.assert_close(generalised, generalized_box_iou(first, second).diag())


def test_an_image_without_objects_is_all_background():
    pulls = gradients(objects())
    assert (pulls.logits > 0).all()
    assert not pulls.boxes.any()


def test_an_ignore_region_is_neither_object_nor_background():
    pulls = gradients(objects(), ignored=objects([0, 0, 31, 63], kind=1))
    inside = CENTRES[:, 0] < 31
    assert not pulls.logits[inside, 1].any()
    assert not pulls.boxes.any()
    assert (pulls.logits[~inside, 1] > 0).all()
    assert (pulls.logits[:, 0] > 0).all(), "a crowd of one class is still no object of another"


def test_a_labelled_object_inside_an_ignore_region_is_still_learnt():
    pulls = gradients(objects([10, 10, 30, 30]), ignored=objects([0, 0, 64, 64]))
    (on_it,) = (torch.tensor([20, 20]) == CENTRES).all(1).nonzero()
    assert pulls.logits[on_it, 0] < 0


def test_a_missing_keypoint_has_no_place_to_learn_and_is_learnt_to_be_absent():
    pulls = gradients(objects([10, 10, 30, 30], keypoints=[[15, 25, 2], [0, 0, 0]]))
    present, missing = pulls.keypoints.sum(0)
    assert (present < 0).all()
    assert not missing[:2].any()
    assert missing[2] > 0
    assert pulls.initial_keypoints.sum(0).sign().tolist() == [[-1, -1], [0, 0]]


def test_an_object_with_no_keypoints_teaches_only_its_box():
    pulls = gradients(objects([11, 11, 30, 30], keypoints=[[0, 0, 0], [0, 0, 0]]))
    assert pulls.boxes.any()
    assert not pulls.keypoints.any()
    assert not pulls.initial_keypoints.any()


@pytest.mark.parametrize("box", [[15, 15, 17, 17], [0, 0, 2, 2], [62, 0, 64, 64], [0, 0, 64, 64]])
def test_tiny_thin_and_huge_objects_all_get_a_cell(box):
    assert assign(guesses(), objects(box), SIDE, SIDE).weights.max() > 0


def test_a_cell_that_two_objects_want_goes_to_the_one_that_it_fits():
    assignment = assign(guesses(), objects([10, 10, 30, 30], [18, 10, 38, 30]), SIDE, SIDE)
    pairs = zip(assignment.cells, assignment.weights, strict=True)
    first, second = (CENTRES[chosen[weights > 0]].tolist() for chosen, weights in pairs)
    assert [20, 20] in first
    assert [20, 20] not in second
    assert [28, 20] in second
    assert [28, 20] not in first
