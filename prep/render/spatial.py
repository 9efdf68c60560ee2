"""Runs a user's spatial Albumentations on a painted sample, and moves its labels with it.

This is the one operation whose labels are known only once the sample has pixels.
"""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from prep import user_pipeline
from prep.errors import PrepError
from prep.images import Pixels
from prep.labels import Floats, Labels, Polygon, Polygons, boxes, corners, outlines, regions
from prep.labels.points import affine, mirror
from prep.scene import UserPipeline

_FILL = 114
_LONGEST_EDGE = 32  # pixels: a distortion bends a polygon's edges, so longer ones are divided
_SLACK = 2  # pixels by which Albumentations' points and boxes may disagree
_AXES = np.array([(0.0, 0.0), (4.0, 0.0), (0.0, 4.0)])  # three points that show a reflection


def transformed(pipeline: UserPipeline, rgb: Pixels, labels: Labels) -> tuple[Pixels, Labels]:
    """Returns the sample after the pipeline, at the size that it had."""
    height, width = rgb.shape[:2]
    # The recipe's flips follow the pipeline, but have been painted already.
    rgb, labels = _flipped(pipeline, rgb, labels)
    rgb, labels = _fitted(*_moved(pipeline, rgb, labels), width, height)
    return _flipped(pipeline, rgb, labels)


def _moved(pipeline: UserPipeline, rgb: Pixels, labels: Labels) -> tuple[Pixels, Labels]:
    height, width = rgb.shape[:2]
    is_area = labels.is_area()
    objects = labels.take(~is_area & (boxes.areas(labels.boxes) > 0))
    shapes = [_shapes(objects, row) for row in range(len(objects))]
    if any(shapes) and user_pipeline.shuffles_cells(pipeline.saved):
        raise PrepError(
            "albumentations: RandomGridShuffle would tear polygons, keypoints and oriented boxes.",
            "Remove it.",
        )
    points = np.concatenate([np.zeros((0, 2)), *(part for each in shapes for part in each)])
    # Ignore regions follow a map of the pixels: as boxes, they would steer a box-safe crop.
    mask = None
    if is_area.any() or labels.keypoints is not None:
        mask = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32) + 1
    given = user_pipeline.SpatialData(rgb, _numbered(objects.boxes), _numbered(points - 0.5), mask)
    moved = user_pipeline.apply_spatial(pipeline.saved, pipeline.seed, given)
    if len(objects) and not len(moved.boxes):  # Ultralytics too keeps the sample as it was
        return rgb, labels
    kept = _objects(objects, shapes, moved, pipeline.flip_idx)
    if moved.mask is not None and kept.keypoints is not None:
        # A point that a crop cut off may land on a border that is added later.
        x, y = np.minimum(kept.keypoints[..., :2].astype(np.intp), _last_pixel(moved.rgb)).T
        kept.keypoints[moved.mask[y, x, 0].T == 0] = 0
    if moved.mask is not None and is_area.any():
        ignored = regions.remapped(labels.take(is_area), moved.mask - 1, width, height)
        kept = Labels.join([kept, ignored])
    return moved.rgb, kept


def _shapes(objects: Labels, row: int) -> list[Floats]:
    """Lists an object's points: its keypoints with their axes, its corners, and its polygon."""
    shapes: list[Floats] = []
    if objects.ignore[row]:  # a difficult object has only its box
        return shapes
    if objects.keypoints is not None:
        centre = objects.boxes[row].reshape(2, 2).mean(axis=0)
        shapes += objects.keypoints[row, :, :2], centre + _AXES
    if objects.corners is not None:
        shapes.append(objects.corners[row])
    return shapes + [_divided(part) for part in (objects.polygons[row] if objects.polygons else ())]


def _objects(
    objects: Labels,
    shapes: list[list[Floats]],
    moved: user_pipeline.SpatialData,
    flip_idx: tuple[int, ...] | None,
) -> Labels:
    """Rebuilds each object that is left from its moved box and points."""
    rows = moved.boxes[:, 4].round().astype(np.intp)
    kept = replace(objects.take(rows), boxes=moved.boxes[:, :4].astype(np.float64))
    starts = np.cumsum([0, *(sum(map(len, each)) for each in shapes)])
    rebuilt: list[Polygon] = []
    for new, row in enumerate(rows.tolist() if starts[-1] else ()):
        if not shapes[row]:
            rebuilt.append(())
            continue
        box = kept.boxes[new]
        points = _found(moved.points, starts[row], starts[row + 1], box)
        parts = np.split(points, np.cumsum([len(part) for part in shapes[row]], dtype=int))[:-1]
        if kept.keypoints is not None:
            kept.keypoints[new] = _keypoints(kept.keypoints[new], parts[0], parts[1], flip_idx)
            del parts[:2]
        if kept.corners is not None:
            is_whole = np.isfinite(rectangle := parts.pop(0)).all()
            kept.corners[new] = rectangle if is_whole else outlines.corners(tuple(box))
        # What a crop cut off must not come back when a later transform pads the picture.
        within = tuple(box + _SLACK * np.array([-1, -1, 1, 1]))
        rebuilt.append(outlines.clip(tuple(p[np.isfinite(p[:, 0])] for p in parts), within))
        if rebuilt[-1]:
            box[:] = outlines.extent(rebuilt[-1])
        elif kept.corners is not None:
            box[:] = outlines.extent((kept.corners[new],))
    if kept.corners is not None:
        kept = replace(kept, corners=corners.fitted(kept.corners))
    if kept.polygons is not None and rebuilt:
        kept = replace(kept, polygons=Polygons.of(rebuilt))
    kept = kept.clipped((0, 0, moved.rgb.shape[1], moved.rgb.shape[0]))
    return kept.take(boxes.areas(kept.boxes) > 0)


def _found(points: Floats, start: int, stop: int, box: Floats) -> Floats:
    """Returns the points with these numbers: NaN if lost, and of copies the nearest to `box`."""
    numbers = points[:, 2].round().astype(np.intp)
    is_own = (numbers >= start) & (numbers < stop)
    own, numbers = points[is_own, :2] + 0.5, numbers[is_own]
    nearest_last = np.argsort(-np.hypot(*(own - (box[:2] + box[2:]) / 2).T), kind="stable")
    found = np.full((stop - start, 2), np.nan)
    found[numbers[nearest_last] - start] = own[nearest_last]
    return found


def _keypoints(
    before: Floats, points: Floats, axes: Floats, flip_idx: tuple[int, ...] | None
) -> Floats:
    is_present = np.isfinite(points[:, :1]) & (before[:, 2:] > 0)
    after = np.where(is_present, np.hstack([points, before[:, 2:]]), 0)
    (a, b), (c, d) = axes[1:] - axes[0]
    return after[list(flip_idx)] if flip_idx and a * d < b * c else after


def _divided(outline: Floats) -> Floats:
    """Adds vertices along an outline's long edges."""
    edges = np.roll(outline, -1, axis=0) - outline
    counts = (np.hypot(*edges.T) // _LONGEST_EDGE).astype(np.intp) + 1
    owners = np.repeat(np.arange(len(outline)), counts)
    fractions = (np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]) / counts[owners]
    return np.asarray(outline[owners] + fractions[:, None] * edges[owners])


def _last_pixel(rgb: Pixels) -> tuple[int, int]:
    return rgb.shape[1] - 1, rgb.shape[0] - 1


def _numbered(rows: Floats) -> Floats:
    return np.column_stack([rows, np.arange(len(rows))]).astype(np.float32)


def _flipped(pipeline: UserPipeline, rgb: Pixels, labels: Labels) -> tuple[Any, Labels]:
    (down, across), (height, width) = pipeline.flips, rgb.shape[:2]
    if not (down or across):
        return rgb, labels
    rgb = np.asarray(cv2.flip(rgb, -1 if down and across else int(across)), np.uint8)
    return rgb, labels.mapped(mirror(width, height, across=across, down=down), pipeline.flip_idx)


def _fitted(rgb: Pixels, labels: Labels, width: int, height: int) -> tuple[Pixels, Labels]:
    """Letterboxes a picture whose size the pipeline has changed."""
    old_height, old_width = rgb.shape[:2]
    if (old_width, old_height) == (width, height):
        return rgb, labels
    scale = min(width / old_width, height / old_height)
    w, h = max(round(old_width * scale), 1), max(round(old_height * scale), 1)
    x, y = (width - w) // 2, (height - h) // 2
    fitted = np.full((height, width, 3), _FILL, np.uint8)
    fitted[y : y + h, x : x + w] = cv2.resize(rgb, (w, h))
    return fitted, labels.mapped(affine(w / old_width, h / old_height, x, y))
