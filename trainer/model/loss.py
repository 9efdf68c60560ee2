"""The training loss, as sums: the caller divides by the weight of the whole global batch."""

import torch
from torch import Tensor
from torch.nn import functional

from prep.integrations.ignore_mask import ignore_mask
from trainer.model.network import STRIDES, Predictions
from trainer.model.targets import Assignment, Targets, assign, overlaps

PARTS = ("class", "box", "keypoint")
_BOX_GAIN = 2.5
_POSITION_GAIN, _PRESENCE_GAIN = 5.0, 0.5


def summed_loss(
    predictions: Predictions, objects: Targets, ignored: Targets, height: int, width: int
) -> tuple[Tensor, Tensor]:
    """Computes one sum for each of `PARTS`, and the total weight of the assigned cells."""
    assignment = assign(predictions, objects, height, width)
    _, fit = overlaps(predictions.boxes.flatten(0, 1)[assignment.cells], objects.boxes[:, None])
    parts = [
        _class_loss(predictions.logits, objects, ignored, assignment, height, width),
        _BOX_GAIN * ((1 - fit) * assignment.weights).sum(),
        _keypoint_loss(predictions, objects, assignment),
    ]
    return torch.stack(parts), assignment.weights.sum()


def _class_loss(
    logits: Tensor,
    objects: Targets,
    ignored: Targets,
    assignment: Assignment,
    height: int,
    width: int,
) -> Tensor:
    """Quality focal loss (Li et al., 2020): a score should say how well its box fits."""
    images, _, classes = logits.shape
    places = assignment.cells * classes + objects.classes[:, None]
    wanted = logits.new_zeros(logits.numel())
    wanted.scatter_reduce_(0, places.flatten(), assignment.weights.flatten(), "amax")
    wanted = wanted.view(logits.shape)
    loss = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    loss = loss * (logits.sigmoid() - wanted).square()
    if len(ignored.boxes):
        # As in COCO's evaluation, a region excuses its own class; labelled objects in it count.
        regions = torch.cat([ignored.images[:, None], ignored.classes[:, None], ignored.boxes], 1)
        excused = ignore_mask(regions, images, classes, (height, width), STRIDES)
        loss = loss.masked_fill(excused & (wanted == 0), 0)
    return loss.sum()


def _keypoint_loss(predictions: Predictions, objects: Targets, assignment: Assignment) -> Tensor:
    """Measures distance relative to the object's size. Unlike OKS, it has a gradient far away."""
    keypoints = predictions.keypoints
    if not keypoints.shape[2]:
        return keypoints.new_zeros(())
    found, wanted = keypoints.flatten(0, 1)[assignment.cells], objects.keypoints[:, None]
    labelled = (wanted[..., 2] > 0).float()  # N×1×K
    count = labelled.sum(-1)
    size = (objects.boxes[:, 2:] - objects.boxes[:, :2]).clamp(min=1).prod(-1).sqrt()
    stages = torch.stack(
        [predictions.initial_keypoints.flatten(0, 1)[assignment.cells], found[..., :2]]
    )
    distance = torch.linalg.vector_norm(stages - wanted[..., :2], dim=-1).sum(0)
    place = (distance * labelled).sum(-1) / (count.clamp(min=1) * size[:, None])
    presence = functional.binary_cross_entropy_with_logits(
        found[..., 2], labelled.expand_as(distance), reduction="none"
    ).mean(-1)
    # An object with no points at all was not annotated, which says nothing of their presence.
    loss: Tensor = _POSITION_GAIN * place + _PRESENCE_GAIN * presence * (count > 0)
    return (loss * assignment.weights).sum()
