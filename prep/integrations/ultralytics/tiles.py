"""Merges Ultralytics' detections in a frame's tiles, for each of the four tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from prep.integrations.yolo_targets import rotated_boxes
from prep.labels import Floats, Labels
from prep.merging import Detections, merge_with_groups
from prep.tiling import TileBounds


class Cutout(NamedTuple):
    """The part of a frame that one object's mask covers. Whole masks would not fit in memory."""

    left: int
    top: int
    covered: NDArray[np.bool_]

    @staticmethod
    def of(mask: NDArray[np.uint8]) -> "Cutout":
        left, top, width, height = cv2.boundingRect(mask)
        return Cutout(left, top, mask[top : top + height, left : left + width].astype(np.bool_))

    @property
    def bounds(self) -> tuple[int, int, int, int]:
        height, width = self.covered.shape
        return self.left, self.top, self.left + width, self.top + height

    def within(self, left: int, top: int, right: int, bottom: int) -> NDArray[np.bool_]:
        """A view of a region that lies inside its bounds."""
        return self.covered[
            top - self.top : bottom - self.top, left - self.left : right - self.left
        ]


@dataclass(frozen=True)
class Objects:
    """One picture's N detections or labels, in its own pixels."""

    boxes: Floats  # N×4: x1, y1, x2, y2; or N×5: centre, sides and angle
    classes: Floats
    scores: Floats
    keypoints: Floats | None = None  # N×K×2, or N×K×3
    masks: Sequence[Cutout] | None = None

    @staticmethod
    def predicted(found: Mapping[str, Any]) -> "Objects":
        """From tensors under the keys of a validator's predictions."""
        arrays = {key: found[key].float().cpu().numpy() for key in found.keys() - {"masks"}}
        masks = None
        if "masks" in found:
            masks = [Cutout.of(mask) for mask in found["masks"].byte().cpu().numpy()]
        columns = arrays["bboxes"], arrays["cls"], arrays["conf"], arrays.get("keypoints")
        return Objects(*columns, masks)

    @staticmethod
    def labelled(labels: Labels, task: str) -> "Objects":
        boxes, masks = labels.boxes, None
        if task == "obb" and labels.corners is not None:
            boxes = rotated_boxes(labels.corners)
        if task == "segment":
            masks = [_filled(polygon) for polygon in labels.polygons or ()]
        keypoints = labels.keypoints if task == "pose" else None
        return Objects(boxes, labels.classes.astype(float), np.ones(len(labels)), keypoints, masks)

    def as_tensors(self, device: torch.device) -> dict[str, Any]:
        """The reverse of `predicted`, but that masks stay cutouts."""
        arrays = {"bboxes": self.boxes, "cls": self.classes, "conf": self.scores}
        arrays |= {} if self.keypoints is None else {"keypoints": self.keypoints}
        tensors = {key: torch.tensor(arrays[key], device=device).float() for key in arrays}
        return tensors | ({} if self.masks is None else {"masks": self.masks})


def merged(by_tile: Mapping[TileBounds, Objects]) -> Objects:
    """A frame's detections, best first, from those of all its tiles."""
    tiles = sorted(by_tile)
    whole, groups = merge_with_groups({tile: _upright(by_tile[tile]) for tile in tiles})
    origins = [tile[:2] for tile in tiles for _ in by_tile[tile].boxes]
    first, boxes, keypoints, masks = by_tile[tiles[0]], whole.boxes, None, None
    if first.boxes.shape[1] == 5:
        corners = np.concatenate([_corners(by_tile[tile].boxes) + tile[:2] for tile in tiles])
        rectangles = [
            _rectangle(corners[group], box) for group, box in zip(groups, boxes, strict=True)
        ]
        boxes = rotated_boxes(np.reshape(rectangles, (-1, 4, 2)))
    if first.keypoints is not None:
        keypoints = whole.keypoints[..., : first.keypoints.shape[2]]
    if first.masks is not None:
        pieces = [mask for tile in tiles for mask in by_tile[tile].masks or ()]
        pieces = [
            Cutout(piece.left + x, piece.top + y, piece.covered)
            for piece, (x, y) in zip(pieces, origins, strict=True)
        ]
        masks = [_union([pieces[row] for row in group]) for group in groups]
    return Objects(boxes, whole.classes.astype(float), whole.scores, keypoints, masks)


def mask_ious(ones: Sequence[Cutout], others: Sequence[Cutout]) -> Floats:
    """The intersection over union of each of `ones` with each of `others`."""
    first, second = (np.reshape([c.bounds for c in each], (-1, 4)) for each in (ones, others))
    near = np.maximum(first[:, None, :2], second[:, :2])
    far = np.minimum(first[:, None, 2:], second[:, 2:])
    ious = np.zeros(near.shape[:2])
    for row, column in zip(*np.nonzero((near < far).all(axis=2)), strict=True):
        one, other, region = ones[row], others[column], (*near[row, column], *far[row, column])
        shared = np.count_nonzero(one.within(*region) & other.within(*region))
        ious[row, column] = shared / max(one.covered.sum() + other.covered.sum() - shared, 1)
    return ious


def whole_masks(masks: Sequence[Cutout], height: int, width: int) -> torch.Tensor:
    """N×H×W. Memory is taken only where an object lies, until something else writes there."""
    whole = np.zeros((len(masks), height, width), np.uint8)
    for layer, mask in zip(whole, masks, strict=True):
        left, top, right, bottom = mask.bounds
        layer[top:bottom, left:right] = mask.covered
    return torch.from_numpy(whole)


def _upright(objects: Objects) -> Detections:
    boxes, points = objects.boxes, objects.keypoints
    if boxes.shape[1] == 5:
        corners = _corners(boxes)
        boxes = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    points = np.zeros((len(boxes), 0, 3)) if points is None else points
    points = np.pad(points, [(0, 0), (0, 0), (0, 3 - points.shape[2])], constant_values=1)
    return Detections(boxes, objects.classes.astype(np.int64), objects.scores, points)


def _corners(boxes: Floats) -> Floats:
    corners = [cv2.boxPoints(((x, y), (w, h), np.degrees(r))) for x, y, w, h, r in boxes.tolist()]
    return np.reshape(corners, (-1, 4, 2))


def _rectangle(pieces: Floats, joined: Floats) -> Floats:
    """The best piece's corners if it fills the joined upright box, or else those round them all."""
    if np.allclose([*pieces[0].min(axis=0), *pieces[0].max(axis=0)], joined, atol=0.01):
        return np.asarray(pieces[0])
    return np.asarray(cv2.boxPoints(cv2.minAreaRect(pieces.reshape(-1, 2).astype(np.float32))))


def _filled(polygon: Sequence[Floats]) -> Cutout:
    parts = [part.astype(np.int32) for part in polygon]
    left, top, width, height = cv2.boundingRect(np.concatenate(parts))
    covered = np.zeros((height, width), np.uint8)
    for part in parts:
        cv2.fillPoly(covered, [part], (1,), offset=(-left, -top))
    return Cutout(left, top, covered.view(np.bool_))


def _union(pieces: Sequence[Cutout]) -> Cutout:
    pieces = [piece for piece in pieces if piece.covered.size] or pieces[:1]
    bounds = np.array([piece.bounds for piece in pieces])
    (left, top), (right, bottom) = bounds[:, :2].min(axis=0), bounds[:, 2:].max(axis=0)
    union = Cutout(int(left), int(top), np.zeros((bottom - top, right - left), np.bool_))
    for piece in pieces:
        union.within(*piece.bounds)[...] |= piece.covered
    return union
