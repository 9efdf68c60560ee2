"""Detections in tiles, made up from known objects, must merge back into those objects."""

import numpy as np
import pytest

from prep.merging import Detections, merge_tiles, merge_with_groups
from prep.tiling import Tiling

SIZE = (1000, 700)


def seen_in_tiles(boxes, tiling, rng, noise=0.0, classes=None, points=None):
    """What a detector reports that finds every piece wider than two pixels."""
    boxes, by_window = np.array(boxes, np.float64), {}
    classes = np.zeros(len(boxes), np.int64) if classes is None else np.array(classes)
    points = np.zeros((len(boxes), 0, 2)) if points is None else np.array(points, np.float64)
    for window in tiling.tile_bounds(*SIZE):
        near, far = np.tile(window[:2], 2), np.tile(window[2:], 2)
        pieces = boxes.clip(near, far)
        rows = (pieces[:, 2:] - pieces[:, :2] > 2).all(axis=1)
        pieces = (pieces + rng.uniform(-noise, noise, pieces.shape)).clip(near, far) - near
        is_inside = ((points >= near[:2]) & (points <= far[:2])).all(axis=2, keepdims=True)
        keypoints = np.concatenate([(points - near[:2]) * is_inside, is_inside], axis=2)
        scores = rng.uniform(0.5, 1, len(boxes))
        by_window[window] = Detections(pieces[rows], classes[rows], scores[rows], keypoints[rows])
    return by_window


@pytest.mark.parametrize("overlap", [0, 0.05, 0.2, 0.6])
@pytest.mark.parametrize(("cell", "least"), [(25, 12), (100, 40), (330, 270)])
def test_each_object_comes_back_once_and_whole(overlap, cell, least):
    rng = np.random.default_rng(cell)
    cells = np.mgrid[: SIZE[0] // cell, : SIZE[1] // cell].reshape(2, -1).T * cell
    sides = rng.uniform(least, 0.85 * cell, cells.shape)
    near = cells + rng.uniform(0, 0.9 * cell - sides)
    boxes = np.hstack([near, near + sides])
    merged = merge_tiles(seen_in_tiles(boxes, Tiling(size=256, overlap=overlap), rng, noise=0.4))
    errors = np.abs(merged.boxes[:, None] - boxes).max(axis=2)
    assert sorted(errors.argmin(axis=1)) == list(range(len(boxes)))
    assert errors.min(axis=1).max() < 2.5
    assert (np.diff(merged.scores) <= 0).all()


def test_overlapping_objects_stay_apart():
    # In the strip that two tiles share: two classes on one spot, and a small box inside a large.
    boxes = [(210, 20, 240, 50), (210, 20, 240, 50), (206, 100, 254, 160), (220, 110, 235, 125)]
    rng = np.random.default_rng(0)
    merged = merge_tiles(seen_in_tiles(boxes, Tiling(size=256), rng, classes=[0, 1, 0, 0]))
    assert sorted(map(tuple, merged.boxes.tolist())) == sorted(boxes)


def test_keypoints_come_from_the_tile_that_sees_them():
    points = [[(110, 60), (390, 90)]]
    rng = np.random.default_rng(0)
    merged = merge_tiles(seen_in_tiles([(100, 50, 400, 100)], Tiling(size=256), rng, points=points))
    assert merged.keypoints.tolist() == [[[110, 60, 1], [390, 90, 1]]]


def test_a_frame_with_no_detection():
    merged = merge_tiles(seen_in_tiles(np.zeros((0, 4)), Tiling(size=256), np.random.default_rng()))
    assert merged.boxes.shape == (0, 4)


def test_each_merged_detection_names_the_rows_that_it_came_from():
    boxes = [(10, 20, 40, 50), (100, 100, 400, 130), (700, 600, 720, 620)]
    seen = seen_in_tiles(boxes, Tiling(size=256), np.random.default_rng(0), classes=[0, 1, 2])
    merged, groups = merge_with_groups(seen)
    classes = np.concatenate([seen[window].classes for window in sorted(seen)])
    assert [set(classes[group]) for group in groups] == [{kind} for kind in merged.classes]
    assert len(groups[merged.classes.tolist().index(1)]) > 1
