"""Turns the detector's dense predictions into a few detections for each image."""

from torchvision.ops import batched_nms

from prep.merging import Detections
from trainer.model.network import Predictions

_CANDIDATES_PER_DETECTION = 30


def non_max_suppression(
    predictions: Predictions,
    *,
    confidence: float,
    iou: float = 0.65,
    limit: int = 100,
    runners_up: bool = True,
) -> list[Detections]:
    """Non-maximum suppression within each class. Keypoints stay with their box.

    With `runners_up`, a cell offers its less likely classes too, which average precision rewards.
    """
    classes = predictions.logits.shape[2]
    every_score = predictions.logits.sigmoid()
    if not runners_up:
        every_score = every_score.masked_fill(every_score < every_score.amax(2, keepdim=True), -1)
    every_score = every_score.flatten(1)
    best = every_score.topk(min(_CANDIDATES_PER_DETECTION * limit, every_score.shape[1]))
    found = []
    for image, (scores, places) in enumerate(zip(*best, strict=True)):
        likely = scores >= confidence
        scores, cell, kind = scores[likely], places[likely] // classes, places[likely] % classes
        boxes = predictions.boxes[image, cell]
        kept = batched_nms(boxes, scores, kind, iou)[:limit]
        keypoints = predictions.keypoints[image, cell[kept]]
        keypoints[..., 2].sigmoid_()
        parts = boxes[kept], kind[kept], scores[kept], keypoints
        found.append(Detections(*(part.cpu().numpy() for part in parts)))
    return found
