"""Converts labels to pixels and fits them within their image, reporting each repair."""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from prep.images import ImageInfo
from prep.labels import Floats, Labels, Polygon, Polygons
from prep.labels.outlines import clip, extent
from prep.labels.points import Box
from prep.sources.annotations import Annotation, Category, RawObject, outline_extent
from prep.sources.problems import Problem
from prep.sources.scan.oriented import drawn_corners

# Of a side. Rows are written to five or six places, so less than this is clipped without a word.
_ROUNDING = 1e-5
_SLACK = 2  # pixels by which tools' boxes differ from their polygons' extents
_MIN_IOU = 0.5

Scale = tuple[float, float]  # from a file's x and y to pixels
Parts = Sequence[Sequence[float]]  # of a polygon: x, y, x, y...


def set_upright(annotation: Annotation, info: ImageInfo) -> None:
    """Corrects Label Studio's COCO export of a photo that its EXIF orientation turns.

    The photo was labelled upright, but the export states its stored size. Rectangles are in
    upright pixels, and polygons are upright percentages times that stored size.
    """
    stored, upright = info.size(1), info.size(info.orientation)
    if annotation.size == stored != upright:
        scale = upright[0] / stored[0], upright[1] / stored[1]
        annotation.size = upright
        annotation.objects = [_scaled(o, scale) if o.polygon else o for o in annotation.objects]


def _scaled(raw: RawObject, scale: Scale) -> RawObject:
    box, *parts = (
        [value * scale[n % 2] for n, value in enumerate(values)]
        for values in (raw.box, *raw.polygon)
    )
    return raw._replace(box=box, polygon=tuple(parts))


def needs_scaling(annotation: Annotation, size: tuple[int, int], flag: str | None) -> bool | None:
    """Decides whether labels were drawn on a copy of their stated size, or only misstate it.

    Returns None where both are possible, and `flag`, which is `--size-mismatch`, does not say.
    """
    stated = annotation.size
    if not stated or stated == size or annotation.normalised:
        return False
    if flag:
        return flag == "scale"
    fits_stated, fits_image = (
        all(raw.box[2] <= width + 1 and raw.box[3] <= height + 1 for raw in annotation.objects)
        for width, height in (stated, size)
    )
    if fits_stated and abs(stated[0] * size[1] - stated[1] * size[0]) <= max(*stated, *size):
        return True  # the shape is the same, to within rounding
    return False if not annotation.objects or (fits_image and not fits_stated) else None


def fit_labels(
    annotation: Annotation,
    size: tuple[int, int],
    scale: Scale,
    points: int,
    categories: dict[Category, int],
    problems: list[Problem],
) -> Labels:
    """Converts an image's labels to pixels, clips them, and drops empty boxes and duplicates.

    Adds repairs to `problems`, and new categories to `categories`, whose values are the classes.
    """
    width, height = size
    kept: list[RawObject] = []
    boxes: list[Box] = []
    outlines: list[Polygon] = []
    seen = set()

    def report(cause: str, message: str, raw: RawObject) -> None:
        problems.append(Problem(cause, message, annotation.file, raw.line))

    scale_x, scale_y = scale
    for raw in annotation.objects:
        identity = (raw.category, *raw.box, raw.ignore, *raw.keypoints, *map(tuple, raw.polygon))
        if identity in seen:
            report("duplicate-label", "a label is repeated exactly", raw)
            continue
        x1, y1, x2, y2 = raw.box
        x1, y1, x2, y2 = x1 * scale_x, y1 * scale_y, x2 * scale_x, y2 * scale_y
        if x1 > x2 or y1 > y2:
            report("swapped-corners", "a box ends before it starts", raw)
            (x1, x2), (y1, y2) = sorted((x1, x2)), sorted((y1, y2))
        box: Box = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
        excess = max(-x1 / width, -y1 / height, x2 / width - 1, y2 / height - 1)
        polygon: Polygon = ()
        if raw.polygon and annotation.row_traits and excess <= 0:  # the box is its extent
            polygon = _in_pixels(raw.polygon, scale)
        elif raw.polygon and _has_area(box):
            parts = raw.polygon if annotation.normalised else _with_area(raw.polygon)
            if parts:
                polygon, box = _fit_polygon(parts, box, scale, size)
            if not polygon and _has_area(box):
                report("polygon-off-box", "a polygon does not match its box", raw)
            elif len(parts) < len(raw.polygon):
                report("bad-polygon", "a part of a polygon has no area", raw)
        if not _has_area(box):
            flaw = "lies outside the image" if _has_area((x1, y1, x2, y2)) else "has no area"
            report("empty-box", f"a box {flaw}", raw)
            continue
        if excess > _ROUNDING:
            pixels = max(-x1, -y1, x2 - width, y2 - height)
            report("clipped", f"a label reaches {pixels:.3g} px past the edge", raw)
        seen.add(identity)
        kept.append(raw)
        boxes.append(box)
        outlines.append(polygon)

    keypoints = None
    if points:
        keypoints, lost = _fit_keypoints(kept, points, scale, size)
        for index in lost:
            report("keypoint-outside", "a keypoint lies outside the image", kept[index])
    difficult = [raw.difficult for raw in kept]
    return Labels(
        boxes=np.array(boxes, np.float32).reshape(-1, 4),
        classes=np.array(
            [categories.setdefault(raw.category, len(categories)) for raw in kept], np.int32
        ),
        ignore=np.array([raw.ignore for raw in kept], np.bool_),
        difficult=np.array(difficult, np.bool_) if any(difficult) else None,
        keypoints=keypoints,
        polygons=Polygons.of(outlines) if any(outlines) else None,
        corners=drawn_corners(kept, scale) if any(outlines) else None,
    )


def _fit_keypoints(
    objects: list[RawObject], points: int, scale: Scale, size: tuple[int, int]
) -> tuple[Floats, list[int]]:
    """Returns the keypoints as N×K×3 pixels, and which objects had one outside the image."""
    keypoints = np.zeros((len(objects), points, 3))
    for row, raw in zip(keypoints, objects, strict=True):
        row.reshape(-1)[: len(raw.keypoints)] = raw.keypoints
    keypoints[..., :2] *= scale
    keypoints[..., 2] = np.ceil(keypoints[..., 2]).clip(0, 2)
    labelled = keypoints[..., 2] > 0
    inside = ((keypoints[..., :2] >= 0) & (keypoints[..., :2] <= size)).all(axis=2)
    keypoints[~(labelled & inside)] = 0
    return keypoints, np.flatnonzero((labelled & ~inside).any(axis=1)).tolist()


def _with_area(parts: Parts) -> Parts:
    """Drops a polygon's degenerate parts, whose points all lie in one place or on one line."""
    return [part for part in parts if not _is_flat(part)]


def _is_flat(part: Sequence[float]) -> bool:
    x0, y0, along_x, along_y = part[0], part[1], 0.0, 0.0
    for start in range(2, len(part), 2):
        x, y = part[start] - x0, part[start + 1] - y0
        if along_x * y != along_y * x:
            return False
        if x or y:
            along_x, along_y = x, y
    return True


def _fit_polygon(
    parts: Parts, box: Box, scale: Scale, size: tuple[int, int]
) -> tuple[Polygon, Box]:
    """Clips an object's polygon to the image. Returns it with its box, which shrinks with it.

    The polygon is empty where it contradicts the box: augmentation would take its word.
    """
    (width, height), (x1, y1, x2, y2) = size, outline_extent(parts)
    x1, y1, x2, y2 = x1 * scale[0], y1 * scale[1], x2 * scale[0], y2 * scale[1]
    inside = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
    if inside != box and _contradicts(inside, box):
        return (), box
    polygon = _in_pixels(parts, scale)
    if inside == (x1, y1, x2, y2):
        return polygon, box
    if max(-x1 / width, -y1 / height, x2 / width - 1, y2 / height - 1) <= _ROUNDING:
        return _clamped(polygon, size), box
    polygon = clip(polygon, (0, 0, width, height))
    return polygon, extent(polygon) if _gap(inside, box) <= _SLACK else box


def _contradicts(outline: Box, box: Box) -> bool:
    """True where a polygon's bounding box differs too much from its object's stated box."""
    if not _has_area(outline):
        return True
    if _gap(outline, box) <= _SLACK:
        return False
    (left, top), (right, bottom) = map(max, outline[:2], box[:2]), map(min, outline[2:], box[2:])
    shared = max(right - left, 0) * max(bottom - top, 0)
    areas = sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (outline, box))
    return shared < _MIN_IOU * (areas - shared)


def _gap(one: Box, other: Box) -> float:
    gap: float = max(map(abs, map(operator.sub, one, other)))
    return gap


def _has_area(box: Box) -> bool:
    return box[2] - box[0] >= 0.01 and box[3] - box[1] >= 0.01


def _in_pixels(parts: Parts, scale: Scale) -> Polygon:
    outlines = [np.array(part, np.float64).reshape(-1, 2) for part in parts]
    if scale != (1, 1):
        factors = _factors(scale)
        for outline in outlines:
            outline *= factors
    return tuple(outlines)


@functools.lru_cache(maxsize=64)
def _factors(scale: Scale) -> Floats:
    """Caches the scale as an array, since converting it costs more than scaling a polygon."""
    return np.array(scale, np.float64)


def _clamped(polygon: Polygon, size: tuple[int, int]) -> Polygon:
    return tuple(np.minimum(np.maximum(part, 0), size) for part in polygon)
