"""Runs a detector over one rank's share of the samples that are scored."""

from dataclasses import replace

import numpy as np
import torch

from prep.loader import Batch
from prep.merging import Detections
from trainer.evaluate.scoring import ImageResult
from trainer.model.detections import non_max_suppression
from trainer.model.network import Detector
from trainer.model.targets import Targets, ignored_of, targets_of

LOWEST_SCORE = 0.001


@torch.inference_mode()
def detect(model: Detector, batch: Batch, limit: int) -> list[Detections]:
    """Each image's detections for scoring, in pixels of the batch."""
    if not batch.keys:
        return []
    return non_max_suppression(model(batch.images), confidence=LOWEST_SCORE, limit=limit)


def image_results(batch: Batch, detections: list[Detections]) -> list[ImageResult]:
    """Pairs each image's labels and detections, in source pixels if the batch is of val."""
    labels = replace(batch, images=batch.images[:0], polygons=None).to("cpu")
    objects, ignored = targets_of(labels), ignored_of(labels)
    mapping = labels.scales, labels.pads, labels.source_sizes
    way_back = [tensor.numpy() for tensor in mapping if tensor is not None]
    results = []
    for image, found in enumerate(detections):
        parts = [as_detections(objects, image), as_detections(ignored, image), found]
        if way_back:
            parts = [part.in_source_pixels(*(rows[image] for rows in way_back)) for part in parts]
        results.append(ImageResult(parts[0], parts[1], parts[2], batch.paths[image]))
    return results


def as_detections(objects: Targets, image: int) -> Detections:
    own = objects.within(image, image + 1)
    boxes, classes, keypoints = (t.cpu().numpy() for t in (own.boxes, own.classes, own.keypoints))
    return Detections(boxes, classes, np.ones(len(boxes)), keypoints)
