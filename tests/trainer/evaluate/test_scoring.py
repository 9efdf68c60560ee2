"""Suppression and scores, against figures worked out by hand."""

import numpy as np
import pytest
import torch

from prep.loader import ShardLoader
from prep.merging import Detections
from tests.loader.datasets import LABELLED, build, marked_sample
from trainer.evaluate.inference import non_max_suppression
from trainer.evaluate.scoring import ImageResult, image_results, score
from trainer.model.network import Predictions

BOX, ELSEWHERE = [0, 0, 100, 100], [200, 200, 300, 300]


def found(*boxes, points=()):
    """Of class 0, with falling scores; `points` go to each box."""
    count = len(boxes)
    keypoints = np.tile(np.array(points, float).reshape(1, -1, 3), (count, 1, 1))
    scores = 0.9 - 0.1 * np.arange(count)
    return Detections(
        np.array(boxes, float).reshape(-1, 4), np.zeros(count, int), scores, keypoints
    )


def scores_of(objects, detections, ignored=None):
    return score([ImageResult(objects, ignored or found(), detections)], ["cat", "dog"])


@pytest.mark.parametrize(
    ("detections", "map50", "map50_95"),
    [
        ([BOX], 1, 1),
        ([[0, 0, 100, 72]], 1, 0.5),  # an IoU of 0.72 passes five thresholds of ten
        ([ELSEWHERE, BOX], 0.5, 0.5),
        ([], 0, 0),
    ],
)
def test_average_precision_is_cocos(detections, map50, map50_95):
    scores = scores_of(found(BOX), found(*detections))
    assert (scores["map50"], scores["map50_95"]) == pytest.approx((map50, map50_95))
    assert scores["classes"][1] == {"name": "dog", "map50": None, "map50_95": None}


def test_an_ignore_region_need_not_be_found_and_excuses_what_is_found_in_it():
    scores = scores_of(found(BOX), found([210, 210, 230, 230], BOX), ignored=found(ELSEWHERE))
    assert scores["map50_95"] == pytest.approx(1)


def test_a_split_without_objects_has_no_score():
    assert scores_of(found(), found(BOX))["map50"] is None


def test_keypoints_are_scored_by_oks_over_the_labelled_ones():
    labels = found(BOX, points=[[20, 20, 2], [0, 0, 0]])
    # exp(-6² / (2 × 0.53 × 100² × (2 × 0.05)²)) = 0.712, which passes five thresholds of ten.
    scores = scores_of(labels, found(BOX, points=[[26, 20, 0.9], [70, 70, 0.9]]))
    assert (scores["oks_map50"], scores["oks_map50_95"]) == pytest.approx((1, 0.5))


def test_suppression_works_within_a_class_and_keypoints_stay_with_their_box():
    scores = torch.tensor([[0.6, 0.01], [0.9, 0.01], [0.01, 0.7], [0.5, 0.01]])
    boxes = torch.tensor([BOX, [0, 0, 100, 95], BOX, ELSEWHERE], dtype=torch.float32)
    keypoints = torch.tensor([[[cell, 10.0 * cell, 0.0]] for cell in range(4)])
    predictions = Predictions(scores.logit()[None], boxes[None], keypoints[None], None)
    (kept,) = non_max_suppression(predictions, confidence=0.1)
    assert kept.boxes.tolist() == [[0, 0, 100, 95], BOX, ELSEWHERE]
    assert kept.classes.tolist() == [0, 1, 0]
    assert kept.keypoints.tolist() == [[[1, 10, 0.5]], [[2, 20, 0.5]], [[3, 30, 0.5]]]


def test_a_cell_torn_between_two_classes_can_be_held_to_the_likelier():
    logits, boxes = torch.tensor([[[0.0, 1.0]]]), torch.tensor([[BOX]], dtype=torch.float32)
    predictions = Predictions(logits, boxes, torch.zeros(1, 1, 0, 3), None)
    assert non_max_suppression(predictions, confidence=0)[0].classes.tolist() == [1, 0]
    assert non_max_suppression(predictions, confidence=0, runners_up=False)[0].classes.tolist() == [
        1
    ]


@pytest.mark.parametrize("fit", ["pad", "stretch"])
def test_labels_and_detections_are_scored_in_the_pixels_of_the_source(tmp_path, fit):
    build(tmp_path, marked_sample, fit=fit, **LABELLED)  # sources are three times the samples
    with ShardLoader(tmp_path, 6, split="val") as loader:
        (batch,) = loader
    red = [(image[0] > 180) & (image[1] < 90) for image in batch.images]
    spans = [mask.nonzero().flip(1).aminmax(dim=0) for mask in red]
    detections = [found([*low.tolist(), *(high + 1).tolist()]) for low, high in spans]
    for position, outcome in enumerate(image_results(batch, detections)):
        box = [48 + 6 * position, 24, 120 + 6 * position, 72]
        np.testing.assert_allclose(outcome.objects.boxes, [box], atol=0.01)
        np.testing.assert_allclose(outcome.objects.keypoints[0, 0], [*box[:2], 2], atol=0.01)
        np.testing.assert_allclose(outcome.ignored.boxes, [[24, 84, 90, 114]], atol=0.01)
        np.testing.assert_allclose(outcome.detections.boxes, [box], atol=3.1)
