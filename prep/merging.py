"""Merges the detections in a frame's overlapping tiles into one for each object.

Plain suppression is not enough. A detector that learnt from tiles also reports the piece of an
object that a tile's border has cut, and a piece overlaps the whole too little to be suppressed.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from prep.labels import Floats
from prep.tiling import TileBounds

_SAME_OBJECT = 0.5  # IoU, within the region that two tiles share
# A side this near a border may have been cut by it: pixels, plus a fraction of its own length.
_MARGIN, _MARGIN_FRACTION = 2.0, 0.03
_OUTWARD = np.array([-1, -1, 1, 1])  # for x1, y1, x2, y2


@dataclass(frozen=True)
class Detections:
    """One image's N objects, best first: detections, or labels with scores of one."""

    boxes: Floats  # N×4: x1, y1, x2, y2
    classes: NDArray[np.int64]
    scores: Floats
    keypoints: Floats  # N×K×3: x, y, and confidence or visibility; K may be 0

    def in_source_pixels(self, scale: ArrayLike, pad: ArrayLike, size: ArrayLike) -> "Detections":
        """Undoes the scaling and padding that put an image of `size` (w, h) into a batch."""
        scale, pad, size = np.asarray(scale), np.asarray(pad), np.asarray(size)
        corners = ((self.boxes.reshape(-1, 2, 2) - pad) / scale).clip(0, size)
        keypoints = self.keypoints.copy()
        keypoints[..., :2] = (keypoints[..., :2] - pad) / scale
        return replace(self, boxes=corners.reshape(-1, 4), keypoints=keypoints)


@dataclass(frozen=True)
class _FrameDetections:
    """All the tiles' detections, in the frame's pixels."""

    found: Detections
    tiles: NDArray[np.intp]  # N, ascending
    is_cut: NDArray[np.bool_]  # N×4: which sides lie on a border inside the frame
    rows: NDArray[np.intp]  # N: each one's row before any was dropped


def merge_tiles(by_tile: Mapping[TileBounds, Detections]) -> Detections:
    """Merges detections, each in its tile's pixels, into the whole frame's, best first."""
    return merge_with_groups(by_tile)[0]


def merge_with_groups(
    by_tile: Mapping[TileBounds, Detections],
) -> tuple[Detections, list[list[int]]]:
    """Like `merge_tiles`, and also lists the detections that make up each merged one, best first.

    They are given as rows of all the tiles' detections, joined in the sorted order of the tiles.
    """
    grid = np.array(sorted(by_tile), np.float64)
    seen = _in_frame([by_tile[tile] for tile in sorted(by_tile)], grid)
    found = seen.found
    boxes, keypoints, kept = found.boxes.copy(), found.keypoints.copy(), []
    groups = _groups(seen, grid)
    for group in groups:
        kept.append(best := group[0])
        if len(group) > 1 and seen.is_cut[best].any():
            boxes[best] = _joined(found.boxes[group], seen.is_cut[group])
            surest = found.keypoints[group][..., 2].argmax(axis=0)
            keypoints[best] = found.keypoints[np.array(group)[surest], np.arange(len(surest))]
    merged = Detections(boxes[kept], found.classes[kept], found.scores[kept], keypoints[kept])
    return merged, [seen.rows[group].tolist() for group in groups]


def _in_frame(each: list[Detections], grid: Floats) -> _FrameDetections:
    """Moves detections into the frame, and drops the pieces that a neighbour sees more of."""
    tiles = np.repeat(np.arange(len(each)), [len(found.boxes) for found in each])
    own, offsets = grid[tiles], grid[tiles, :2]
    boxes = np.concatenate([found.boxes for found in each]) + np.tile(offsets, 2)
    keypoints = np.concatenate([found.keypoints for found in each]).astype(np.float64)
    keypoints[..., :2] += offsets[:, None]
    margins = _MARGIN + _MARGIN_FRACTION * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    is_cut, is_spare = np.zeros(boxes.shape, np.bool_), np.zeros(len(boxes), np.bool_)
    for side, outward in enumerate(_OUTWARD):
        facing = (side + 2) % 4
        # The grid's columns or rows, in the direction in which this side looks.
        borders, entries = (np.unique(outward * grid[:, edge]) for edge in (side, facing))
        following = np.searchsorted(borders, outward * own[:, side]) + 1
        is_cut[:, side] = (following < len(borders)) & (
            outward * (own[:, side] - boxes[:, side]) <= margins[:, side]
        )
        clearance = outward * boxes[:, facing] - entries[np.minimum(following, len(entries) - 1)]
        is_spare |= is_cut[:, side] & (clearance > 2 * margins[:, side])
    kept = ~is_spare
    classes = np.concatenate([found.classes for found in each])
    scores = np.concatenate([found.scores for found in each])
    found = Detections(boxes[kept], classes[kept], scores[kept], keypoints[kept])
    return _FrameDetections(found, tiles[kept], is_cut[kept], np.flatnonzero(kept))


def _groups(seen: _FrameDetections, grid: Floats) -> list[list[int]]:
    """Groups the detections by object, best first, with at most one from each tile."""
    scores, tiles = seen.found.scores.tolist(), seen.tiles.tolist()
    group_of = [{tile: row} for row, tile in enumerate(tiles)]
    for _, one, other in sorted(_matches(seen, grid), reverse=True):
        group, joining = group_of[one], group_of[other]
        if group.keys().isdisjoint(joining):
            group |= joining
            for row in joining.values():
                group_of[row] = group
    distinct = {id(group): group for group in group_of}.values()
    groups = [sorted(group.values(), key=lambda row: (-scores[row], row)) for group in distinct]
    return sorted(groups, key=lambda group: -scores[group[0]])


def _matches(seen: _FrameDetections, grid: Floats) -> Iterator[tuple[float, int, int]]:
    """Yields a score and two rows for detections that match where their tiles overlap."""
    found = seen.found
    # Tiles and cut sides both grow a little, so that tiles with no overlap share a strip too.
    grown = grid + _MARGIN * _OUTWARD
    boxes = np.where(seen.is_cut, grown[seen.tiles], found.boxes)
    bounds = np.searchsorted(seen.tiles, np.arange(len(grid) + 1))
    occupied = np.flatnonzero(np.diff(bounds))
    for number, tile in enumerate(occupied):
        later = occupied[number + 1 :]
        shared = _overlaps(grown[tile], grown[later])
        is_neighbour = _areas(shared) > 0
        for neighbour, region in zip(later[is_neighbour], shared[is_neighbour], strict=True):
            ours, theirs = (np.arange(bounds[n], bounds[n + 1]) for n in (tile, neighbour))
            ours, theirs = (r[_areas(_overlaps(boxes[r], region)) > 0] for r in (ours, theirs))
            one, other = _overlaps(boxes[ours, None], region), _overlaps(boxes[theirs], region)
            common = _areas(_overlaps(one, other))
            ious = common / (_areas(one) + _areas(other) - common)
            is_same = (ious >= _SAME_OBJECT) & (found.classes[ours, None] == found.classes[theirs])
            rows, columns = np.nonzero(is_same)
            ours, theirs = ours[rows], theirs[columns]
            agreement = ious[rows, columns] * found.scores[ours] * found.scores[theirs]
            yield from zip(agreement.tolist(), ours.tolist(), theirs.tolist(), strict=True)


def _joined(pieces: Floats, is_cut: NDArray[np.bool_]) -> Floats:
    """Returns the box around an object's pieces, keeping the best one's nearly outermost sides."""
    distances = pieces * _OUTWARD
    farthest = distances.max(axis=0)
    is_as_far = ~is_cut[0] & (distances[0] + _MARGIN >= farthest)
    return np.asarray(np.where(is_as_far, distances[0], farthest) * _OUTWARD)


def _overlaps(one: Floats, other: Floats) -> Floats:
    near, far = np.maximum(one[..., :2], other[..., :2]), np.minimum(one[..., 2:], other[..., 2:])
    return np.concatenate([near, far], axis=-1)


def _areas(boxes: Floats) -> Floats:
    return np.asarray((boxes[..., 2:] - boxes[..., :2]).clip(min=0).prod(axis=-1))
