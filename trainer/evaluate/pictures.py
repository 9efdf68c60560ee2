"""Contact sheets of what the detector is shown, and of what it finds."""

from collections.abc import Sequence

import numpy as np

from prep.images import Pixels
from prep.labels import Labels
from prep.loader import Batch
from prep.merging import Detections
from prep.preview.draw import Panel, encoded, labelled, sheet
from trainer.evaluate.scoring import as_detections
from trainer.model.targets import ignored_of, targets_of

_PANELS = 16
_DRAWN_SCORE = 0.3


def labels_picture(batch: Batch, names: Sequence[str]) -> bytes:
    objects, ignored = targets_of(batch), ignored_of(batch)
    panels = []
    for image, (rgb, key) in enumerate(zip(_pixels(batch), batch.keys, strict=False)):
        parts = (
            _labels(as_detections(objects, image)),
            _labels(as_detections(ignored, image), ignore=True),
        )
        panels.append(Panel(rgb, Labels.join(parts), key))
    return encoded(sheet(panels, names), ".jpg")


def detections_picture(
    batch: Batch, detections: Sequence[Detections], names: Sequence[str]
) -> bytes:
    panels = [
        _panel(rgb, found, path, _DRAWN_SCORE)
        for rgb, found, path in zip(_pixels(batch), detections, batch.paths, strict=False)
    ]
    return encoded(sheet(panels, names), ".jpg")


def image_picture(rgb: Pixels, found: Detections, names: Sequence[str]) -> bytes:
    """Draws detections and their scores on an image, at its own size."""
    return encoded(labelled(_panel(rgb, found, "", 0.0), names, max(rgb.shape[:2])), ".jpg")


def _pixels(batch: Batch) -> list[Pixels]:
    return list(batch.images[:_PANELS].permute(0, 2, 3, 1).contiguous().cpu().numpy())


def _panel(rgb: Pixels, found: Detections, caption: str, lowest_score: float) -> Panel:
    best_on_top = np.flatnonzero(found.scores >= lowest_score)[::-1]
    return Panel(rgb, _labels(found).take(best_on_top), caption, found.scores[best_on_top])


def _labels(found: Detections, *, ignore: bool = False) -> Labels:
    keypoints = found.keypoints * (found.keypoints[..., 2:] > 0.5)
    return Labels(
        found.boxes,
        found.classes.astype(np.int32),
        np.full(len(found.classes), ignore),
        keypoints if keypoints.shape[1] else None,
    )
