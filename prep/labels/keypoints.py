"""Keypoints. Their column is N×K×3: x, y and visibility; a missing point is 0, 0, 0."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.labels.points import Box, Floats, project, rounded


def blank(example: Floats, count: int) -> Floats:
    return np.zeros((count, *example.shape[1:]), example.dtype)


def mapped(
    keypoints: Floats, boxes: Floats, matrix: Floats, flip_idx: tuple[int, ...] | None
) -> Floats:
    """Maps the points, and swaps left and right under a reflection."""
    points, in_front = project(keypoints[..., :2], matrix)
    keypoints = np.concatenate([points, keypoints[..., 2:]], axis=-1)
    keypoints = _only(keypoints, in_front & (keypoints[..., 2] > 0))
    return keypoints[:, flip_idx] if flip_idx and np.linalg.det(matrix) < 0 else keypoints


def clipped(keypoints: Floats, boxes: Floats, uncut: Floats, bounds: Box) -> Floats:
    """Marks the points outside the bounds as missing."""
    points = keypoints[..., :2]
    within = (points >= bounds[:2]) & (points <= bounds[2:])
    return _only(keypoints, within[..., 0] & within[..., 1])


def to_arrays(keypoints: Floats) -> dict[str, NDArray[Any]]:
    return {"keypoints": keypoints.astype(np.float32, copy=False)}


def from_arrays(arrays: Mapping[str, NDArray[Any]]) -> Floats | None:
    return arrays.get("keypoints")


def to_json(keypoints: Floats) -> list[Any]:
    return [[[x, y, int(seen)] for x, y, seen in points] for points in rounded(keypoints)]


def from_json(objects: list[Any]) -> Floats | None:
    """Reads the column from JSON; None for an empty list, which does not tell K."""
    return np.array(objects, np.float32) if objects else None


def _only(keypoints: Floats, present: NDArray[np.bool_]) -> Floats:
    return np.where(present[..., None], keypoints, 0.0)
