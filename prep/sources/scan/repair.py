"""Converts labels to pixels and fits them within their image, reporting each repair."""

from collections.abc import Sequence

import numpy as np

from prep.labels import Floats, Labels, Polygon
from prep.sources.annotations import Annotation, Category, RawObject
from prep.sources.problems import Problem

# Of a side. Rows are written to five or six places, so less than this is clipped without a word.
_ROUNDING = 1e-5

Scale = tuple[float, float]  # from a file's x and y to pixels


def was_resized(objects: list[RawObject], stated: tuple[int, int], size: tuple[int, int]) -> bool:
    """Whether the labels were drawn on a copy of the stated size, and not merely misstate it."""
    rounding = max(*stated, *size)
    is_same_shape = abs(stated[0] * size[1] - stated[1] * size[0]) <= rounding
    return is_same_shape and all(
        raw.box[2] <= stated[0] + 1 and raw.box[3] <= stated[1] + 1 for raw in objects
    )


def fit_labels(
    annotation: Annotation,
    size: tuple[int, int],
    scale: Scale,
    points: int,
    categories: dict[Category, int],
    problems: list[Problem],
) -> Labels:
    """An image's labels in pixels, clipped, without empty boxes and duplicates.

    Adds repairs to `problems`, and new categories to `categories`, whose values are the classes.
    """
    width, height = size
    kept: list[RawObject] = []
    boxes: list[tuple[float, ...]] = []
    seen = set()

    def report(cause: str, message: str, raw: RawObject) -> None:
        if raw.line is None:
            message = f"{message} in image {annotation.image_id}"
        problems.append(Problem(cause, message, annotation.file, raw.line))

    for raw in annotation.objects:
        x1, y1, x2, y2 = (value * scale[axis % 2] for axis, value in enumerate(raw.box))
        identity = (raw.category, *raw.box, raw.ignore, *raw.keypoints, *map(tuple, raw.polygon))
        if identity in seen:
            report("duplicate-label", "a label is repeated exactly", raw)
            continue
        seen.add(identity)
        if x1 > x2 or y1 > y2:
            report("swapped-corners", "a box ends before it starts", raw)
            (x1, x2), (y1, y2) = sorted((x1, x2)), sorted((y1, y2))
        box = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
        if min(box[2] - box[0], box[3] - box[1]) < 0.01:
            flaw = "has no area" if min(x2 - x1, y2 - y1) < 0.01 else "lies outside the image"
            report("empty-box", f"a box {flaw}", raw)
            continue
        if max(-x1 / width, -y1 / height, x2 / width - 1, y2 / height - 1) > _ROUNDING:
            excess = max(-x1, -y1, x2 - width, y2 - height)
            report("clipped", f"a label reaches {excess:.3g} px past the edge", raw)
        kept.append(raw)
        boxes.append(box)

    keypoints = polygons = None
    if points:
        keypoints, lost = _fit_keypoints(kept, points, scale, size)
        for index in lost:
            report("keypoint-outside", "a keypoint lies outside the image", kept[index])
    if any(raw.polygon for raw in kept):
        polygons = tuple(_fit_polygon(raw.polygon, scale, size) for raw in kept)
    return Labels(
        boxes=np.array(boxes, np.float32).reshape(-1, 4),
        classes=np.array(
            [categories.setdefault(raw.category, len(categories)) for raw in kept], np.int32
        ),
        ignore=np.array([raw.ignore for raw in kept], np.bool_),
        keypoints=keypoints,
        polygons=polygons,
    )


def _fit_keypoints(
    objects: list[RawObject], points: int, scale: Scale, size: tuple[int, int]
) -> tuple[Floats, list[int]]:
    """The keypoints as N×K×3 pixels, and the objects that had a point outside the image."""
    keypoints = np.zeros((len(objects), points, 3))
    for row, raw in zip(keypoints, objects, strict=True):
        row.reshape(-1)[: len(raw.keypoints)] = raw.keypoints
    keypoints[..., :2] *= scale
    keypoints[..., 2] = np.ceil(keypoints[..., 2]).clip(0, 2)
    labelled = keypoints[..., 2] > 0
    inside = ((keypoints[..., :2] >= 0) & (keypoints[..., :2] <= size)).all(axis=2)
    keypoints[~(labelled & inside)] = 0
    return keypoints, np.flatnonzero((labelled & ~inside).any(axis=1)).tolist()


def _fit_polygon(parts: Sequence[Sequence[float]], scale: Scale, size: tuple[int, int]) -> Polygon:
    outlines = (np.array(part, np.float64).reshape(-1, 2) * scale for part in parts)
    return tuple(np.minimum(np.maximum(outline, 0), size) for outline in outlines)
