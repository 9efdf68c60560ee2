"""Scores detections with COCO's average precision, of boxes and keypoints, by faster-coco-eval."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from prep.catalog import ImageTable, SourceImage
from prep.errors import DamagedError
from prep.labels import Floats
from prep.loader import Batch
from prep.merging import Detections, merge_tiles
from prep.shards.manifest import Manifest
from prep.shards.stored_catalog import read_catalog
from prep.store import Store
from prep.tiling import TileBounds, parse_tile_path
from trainer.model.targets import Targets, ignored_of, targets_of

SCORE_TITLES = {
    "map50": "mAP50",
    "map50_95": "mAP50-95",
    "oks_map50": "OKS mAP50",
    "oks_map50_95": "OKS mAP50-95",
}
_COCO_DETECTIONS = 100
_COCO_KEYPOINTS = 17  # the evaluator's own sigmas are for these
_OTHER_SIGMA = 0.05


@dataclass(frozen=True)
class ImageResult:
    """One image's labels and detections, in its own pixels."""

    objects: Detections
    ignored: Detections
    detections: Detections
    path: str = ""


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


def frame_result(frame: SourceImage, detections: Detections, names: Sequence[str]) -> ImageResult:
    """Pairs a whole frame's labels from the catalog with its detections."""
    points, parts = detections.keypoints.shape[1], []
    for labels in (frame.labels.take(~frame.labels.ignore), frame.labels.take(frame.labels.ignore)):
        classes = labels.classes.astype(np.int64) * (len(names) > 1)  # as under `single_cls`
        keypoints = (
            labels.keypoints if labels.keypoints is not None else np.zeros((len(labels), points, 3))
        )
        parts.append(Detections(labels.boxes, classes, np.ones(len(labels)), keypoints))
    return ImageResult(parts[0], parts[1], detections, frame.path)


def enough_detections(store: Store, manifest: Manifest) -> int:
    """Chooses --max-det: COCO's 100, or half as many again as the densest val image holds."""
    try:
        catalog = read_catalog(store, manifest)
    except DamagedError:  # shards may be copied without their catalog
        return _COCO_DETECTIONS
    return enough_for(catalog.val if len(catalog.val) else catalog.train)


def enough_for(table: ImageTable) -> int:
    """Like `enough_detections`, for the images of a catalog."""
    owners = table.owners[~table.labels.ignore]
    return max(_COCO_DETECTIONS, math.ceil(1.5 * np.bincount(owners).max(initial=0)))


def score_samples(
    results: Sequence[ImageResult], store: Store, manifest: Manifest
) -> dict[str, Any]:
    """Scores a dataset's samples. Val tiles are first merged, and scored as their whole frames."""
    names, sigmas = manifest.names, manifest.kpt_oks_sigmas
    if not (frames := read_catalog(store, manifest).val_frames if manifest.tiling else None):
        return score(results, names, sigmas)
    uncut = set(frames.paths)  # a frame no larger than a tile keeps its own name
    by_frame: dict[str, dict[TileBounds, Detections]] = defaultdict(dict)
    for result in results:
        tile = None if result.path in uncut else parse_tile_path(result.path)
        frame, window = tile or (result.path, (0, 0, 0, 0))
        by_frame[frame][window] = result.detections
    merged = [frame_result(frame, merge_tiles(by_frame[frame.path]), names) for frame in frames]
    return score(merged, names, sigmas) | {"tiles": len(results)}


def score(
    results: Sequence[ImageResult], names: Sequence[str], sigmas: Sequence[float] | None = None
) -> dict[str, Any]:
    """Computes mAP50 and mAP50-95, overall and by class; None where there was nothing to find.

    Every detection is scored. `sigmas` are the keypoints' tolerances, if the source gives them.
    """
    limit = max(1, *(len(result.detections.boxes) for result in results))
    points = results[0].detections.keypoints.shape[1]
    labels: list[dict[str, Any]] = []
    detections: list[dict[str, Any]] = []
    for image, result in enumerate(results):
        labels += _annotations(result.objects, image, points)
        labels += _annotations(result.ignored, image, points, crowd=True)
        detections += _annotations(result.detections, image, points)
    truth, found = (_as_coco(rows, len(results), len(names)) for rows in (labels, detections))

    boxes = _precision(truth, found, limit, iouType="bbox")
    scores: dict[str, Any] = _means(boxes)
    if points:
        sigmas = sigmas or (None if points == _COCO_KEYPOINTS else [_OTHER_SIGMA] * points)
        # Labels hold no mask area, so the evaluator takes 0.53 of the box's.
        oks = _precision(
            truth, found, limit, iouType="keypoints", kpt_oks_sigmas=sigmas, use_area=False
        )
        scores |= {f"oks_{name}": value for name, value in _means(oks).items()}
    classes = [{"name": name, **_means(boxes[:, :, index])} for index, name in enumerate(names)]
    return scores | {"images": len(results), "classes": classes}


def scored_unit(scores: dict[str, Any]) -> str:
    """Names the unit of the scores' `images`."""
    return f"frames, merged from {scores['tiles']:,} tiles" if "tiles" in scores else "images"


def _annotations(
    found: Detections, image: int, points: int, *, crowd: bool = False
) -> list[dict[str, Any]]:
    columns = found.boxes.tolist(), found.classes.tolist(), found.scores.tolist()
    rows = [
        {
            "image_id": image,
            "category_id": kind,
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": (x2 - x1) * (y2 - y1),
            "score": confidence,
            "iscrowd": int(crowd),
        }
        for (x1, y1, x2, y2), kind, confidence in zip(*columns, strict=True)
    ]
    if points:
        keypoints = np.zeros((len(rows), points, 3)) if crowd else found.keypoints
        for row, own in zip(rows, keypoints, strict=True):
            row.update(keypoints=own.ravel().tolist(), num_keypoints=int((own[:, 2] > 0).sum()))
    return rows


def _as_coco(rows: list[dict[str, Any]], images: int, classes: int) -> Any:
    for number, row in enumerate(rows, 1):
        row["id"] = number
    return COCO(
        {
            "images": [{"id": image} for image in range(images)],
            "categories": [{"id": kind} for kind in range(classes)],
            "annotations": rows,
        }
    )


def _precision(truth: Any, found: Any, limit: int, **options: Any) -> Floats:
    """Returns the precision by threshold, recall and class; -1 for a class with no objects."""
    evaluator = COCOeval_faster(truth, found, **options)
    evaluator.params.maxDets = [limit]
    evaluator.params.areaRng, evaluator.params.areaRngLbl = [[0, 1e10]], ["all"]
    evaluator.evaluate()
    evaluator.accumulate()
    return np.asarray(evaluator.eval["precision"])[..., 0, 0]


def _means(precision: Floats) -> dict[str, float | None]:
    return {
        name: float(values[values >= 0].mean()) if (values >= 0).any() else None
        for name, values in (("map50", precision[:1]), ("map50_95", precision))
    }
