"""Scores whole val frames, from the detections in their tiles."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from prep.catalog import ImageTable, SourceImage
from prep.errors import PrepError
from prep.events import Listener
from prep.labels import Labels
from prep.merging import Detections, merge_tiles
from prep.shards.manifest import Manifest
from prep.shards.stored_catalog import read_catalog
from prep.store import Store
from prep.tiling import TileBounds, parse_tile_path
from trainer.evaluate.inference import ImageDetector
from trainer.evaluate.scoring import ImageResult, score


def read_val_frames(store: Store, manifest: Manifest) -> ImageTable | None:
    """The val frames with their uncut labels; None unless the dataset is of tiles."""
    return read_catalog(store, manifest).val_frames if manifest.tiling else None


def score_frames(
    results: Sequence[ImageResult],
    frames: ImageTable,
    names: Sequence[str],
    sigmas: Sequence[float] | None,
) -> dict[str, Any]:
    """The scores of whole frames, from the results of all their tiles."""
    uncut = set(frames.paths)  # a frame no larger than a tile keeps its own name
    by_frame: dict[str, dict[TileBounds, Detections]] = defaultdict(dict)
    for result in results:
        tile = None if result.path in uncut else parse_tile_path(result.path)
        frame, window = tile or (result.path, (0, 0, 0, 0))
        by_frame[frame][window] = result.detections
    merged = [_frame_result(frame, merge_tiles(by_frame[frame.path]), names) for frame in frames]
    return score(merged, names, sigmas) | {"tiles": len(results)}


def detect_in_frames(
    detector: ImageDetector, frames: ImageTable, roots: Sequence[str], listener: Listener
) -> tuple[list[ImageResult], int]:
    """The result of each frame, read from its source; and how many tiles that took."""
    from prep.samples.image_cache import image_reader  # here, since it loads the compiler

    read, results, tiles = image_reader(roots), [], 0
    listener.begin("Scoring", len(frames), "frames")
    for frame in frames:
        rgb = frame.decode(read(frame))
        if rgb.shape[:2] != (frame.height, frame.width):  # as in a pack
            raise PrepError(f"it holds only a shrunk copy of {frame.path}.", "")
        results.append(_frame_result(frame, detector(rgb), detector.checkpoint.names))
        tiles += len(detector.windows(frame.width, frame.height))
        listener.advance(1)
    listener.end()
    return results, tiles


def _frame_result(frame: SourceImage, detections: Detections, names: Sequence[str]) -> ImageResult:
    """Pairs a frame's labels with its detections."""
    labels, points = frame.labels, detections.keypoints.shape[1]
    objects, ignored = (
        _as_detections(labels.take(rows), points, is_one_class=len(names) == 1)
        for rows in (~labels.ignore, labels.ignore)
    )
    return ImageResult(objects, ignored, detections, frame.path)


def _as_detections(labels: Labels, points: int, *, is_one_class: bool) -> Detections:
    keypoints = np.zeros((len(labels), points, 3)) if labels.keypoints is None else labels.keypoints
    classes = labels.classes.astype(np.int64) * (not is_one_class)  # as under `single_cls`
    return Detections(labels.boxes, classes, np.ones(len(labels)), keypoints)
