"""The canvases that YOLOv5 lays out before it warps them: mosaics, letterboxes and pastes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from prep.catalog import ImageTable
from prep.labels import Box, Floats, Labels, Polygon, boxes, points
from prep.recipes import geometry
from prep.recipes.context import SampleContext
from prep.recipes.settings import STRIDE
from prep.recipes.yolov5_settings import Yolov5Settings
from prep.scene import Patch

MOST_COVERED_BY_A_PASTE = 0.30
_HELD_WHOLE = 0.9  # of the images, by a size that is suggested

Size = tuple[int, int]  # width and height
_Corner = tuple[int, int]


class _Crop(NamedTuple):
    """An image at the size that it is shown at, cut to what one sample can hold."""

    image: int
    whole: Size
    size: Size
    offset: _Corner = (0, 0)


class Placed(NamedTuple):
    image: int
    matrix: Floats  # source pixels to canvas
    bounds: Box
    objects: int = 0  # how many of the canvas's labels are this image's
    polygon: Polygon = ()  # where only an object is pasted


@dataclass(frozen=True, slots=True)
class Canvas:
    """Images laid out side by side. It is never painted: its pieces go straight to the output."""

    width: int
    height: int
    pieces: tuple[Placed, ...]
    labels: Labels  # not yet clipped, and with oriented boxes that may be loose

    @property
    def mirror(self) -> Floats:
        return points.mirror(self.width, self.height, across=True)

    def patches(self, view: Floats) -> tuple[Patch, ...]:
        patches: tuple[Patch, ...] = ()
        for piece in self.pieces:
            if piece.polygon:
                patches += geometry.cut_out(piece.image, piece.matrix, piece.polygon, view)
            else:
                patches += geometry.patches_of(piece.image, piece.matrix, piece.bounds, view)
        return patches


def lay_out(
    settings: Yolov5Settings,
    context: SampleContext,
    image: int,
    is_mosaic: bool,
    *,
    stretch: bool = False,
) -> tuple[Canvas, Size]:
    """Lays out a mosaic or a letterboxed image. Also returns the size of the sample to cut."""
    width, height = settings.width, settings.height

    def cropped(images: Iterable[int]) -> list[_Crop]:
        return [_crop(context, index, width, height, stretch) for index in images]

    def with_partners(count: int) -> list[int]:
        return context.shuffled([image, *(context.partner() for _ in range(count))])

    if not is_mosaic:
        [crop] = cropped([image])
        (w, h), size = crop.size, crop.size if settings.rect else (width, height)
        centred = (size[0] - w) // 2, (size[1] - h) // 2
        return _canvas(settings, context, size, [crop], [centred]), size
    if context.chance("mosaic9", settings.mosaic9):
        crops = cropped(with_partners(8))
        left = width - int(context.uniform("window x", 0, width))
        top = height - int(context.uniform("window y", 0, height))
        corners = [(left + x, top + y) for x, y in _around_the_first(crops)]
    else:
        x = int(context.uniform("centre x", width / 2, 3 * width / 2))
        y = int(context.uniform("centre y", height / 2, 3 * height / 2))
        crops = cropped(with_partners(3))
        (w0, h0), (_, h1), (w2, _), _ = (crop.size for crop in crops)
        corners = [(x - w0, y - h0), (x, y - h1), (x - w2, y), (x, y)]
    return _canvas(settings, context, (2 * width, 2 * height), crops, corners), (width, height)


def _crop(context: SampleContext, image: int, width: int, height: int, stretch: bool) -> _Crop:
    """Scales an image to the sample's longer side. What overhangs the shorter is cut at random."""
    side = max(width, height)
    whole = (width, height) if stretch else geometry.fitted_size(context.pool[image], side, side)
    w, h = whole
    if w <= width and h <= height:
        return _Crop(image, whole, whole)
    offset = context.integer("crop", 0, max(w - width, h - height))
    corner = (offset, 0) if w > width else (0, offset)
    return _Crop(image, whole, (min(w, width), min(h, height)), corner)


def _around_the_first(crops: list[_Crop]) -> list[_Corner]:
    """Returns the top-left corners of a mosaic of nine, relative to that of its first image."""
    w, h = zip(*(crop.size for crop in crops), strict=True)
    return [
        (0, 0),
        (0, -h[1]),
        (w[1], -h[2]),
        (w[0], 0),
        (w[0], h[3]),
        (w[0] - w[5], h[0]),
        (w[0] - w[5] - w[6], h[0]),
        (-w[7], h[0] - h[7]),
        (-w[8], h[0] - h[7] - h[8]),
    ]


def keeps_angles(settings: Yolov5Settings) -> bool:
    """True if the warp skews no rectangle, so that oriented boxes need fitting only at its end."""
    return not (settings.shear or settings.perspective)


def filtered(
    settings: Yolov5Settings, context: SampleContext, labels: Labels, whole_areas: Floats
) -> Labels:
    """Applies the box filter. It spares ignore regions, whose remains still need ignoring."""
    width, height = boxes.sides(labels.boxes)
    area, short = width * height, np.minimum(width, height)
    least: float | Floats = settings.min_box_area
    if labels.polygons:
        least = np.where(labels.has_polygon(), settings.min_polygon_area, least)
    tests = {
        "too_small": short > settings.min_box_side,
        "too_thin": np.maximum(width, height) < settings.max_box_aspect * short,
        "mostly_cut": area > least * whole_areas,
    }
    if labels.difficult is not None:
        labels = labels.difficult_only_where(np.logical_and.reduce(list(tests.values())))
    return context.keep(
        labels,
        # A box flattened onto the canvas's edge would gain area again from a turn.
        outside=(short > 0) & (whole_areas > 0),
        **{reason: passed | labels.ignore for reason, passed in tests.items()},
    )


def copy_paste(context: SampleContext, canvas: Canvas, fraction: float) -> Canvas:
    """Adds mirror images of a fraction of the outlined objects, where they hide little."""
    outlined = np.flatnonzero(canvas.labels.has_polygon() & ~canvas.labels.ignore)
    chosen = context.shuffled(outlined.tolist())[: round(fraction * len(outlined))]
    if not chosen:
        return canvas
    originals = canvas.labels.clipped((0, 0, canvas.width, canvas.height))
    copies = originals.take(np.array(chosen)).mapped(canvas.mirror, context.flip_idx)
    taken, accepted = originals.boxes[boxes.areas(originals.boxes) > 0], []
    for row, polygon in enumerate(copies.polygons or ()):
        box: Box = tuple(copies.boxes[row])
        covered = boxes.areas(boxes.clipped(taken, box))
        if polygon and (covered < MOST_COVERED_BY_A_PASTE * boxes.areas(taken)).all():
            taken = np.concatenate([taken, [box]])
            accepted.append(row)
    context.draws.append(("objects pasted", len(accepted)))
    pasted = copies.take(np.array(accepted, np.int64))
    return with_copies(canvas, originals, pasted, [chosen[row] for row in accepted])


def with_copies(canvas: Canvas, originals: Labels, copies: Labels, rows: list[int]) -> Canvas:
    """Paints `copies`, the mirror images of these rows of the canvas's clipped labels."""
    owners = [piece for piece in canvas.pieces for _ in range(piece.objects)]
    pasted = tuple(
        Placed(owners[row].image, canvas.mirror @ owners[row].matrix, tuple(box), 0, polygon)
        for row, box, polygon in zip(rows, copies.boxes, copies.polygons or (), strict=True)
    )
    labels = Labels.join([originals, copies])
    return Canvas(canvas.width, canvas.height, canvas.pieces + pasted, labels)


def _canvas(
    settings: Yolov5Settings,
    context: SampleContext,
    size: Size,
    crops: list[_Crop],
    corners: list[_Corner],
) -> Canvas:
    pieces, groups = [], []
    for (image, whole, (w, h), (left, top)), (x, y) in zip(crops, corners, strict=True):
        matrix = geometry.placement(context.pool[image], x - left, y - top, *whole)
        bounds = x, y, x + w, y + h
        labels = context.labels(image).mapped(matrix, loose=keeps_angles(settings))
        if (w, h) != whole:
            labels = filtered(settings, context, labels.clipped(bounds), boxes.areas(labels.boxes))
        pieces.append(Placed(image, matrix, geometry.overlap(bounds, (0, 0, *size)), len(labels)))
        groups.append(labels)
    return Canvas(*size, tuple(pieces), Labels.join(groups))


def suggested_size(images: ImageTable, side: int) -> Size | None:
    """Returns a size that holds nearly all images whole, if it saves a quarter of the pixels."""
    sides = np.stack([images.rows["width"], images.rows["height"]])
    needed = np.quantile(sides * side / sides.max(axis=0), _HELD_WHOLE, axis=1, method="higher")
    width, height = (int(-(-length // STRIDE)) * STRIDE for length in needed)
    is_worth_it = max(width, height) >= side and 4 * width * height <= 3 * max(width, height) ** 2
    return (width, height) if is_worth_it else None


def size_advice(images: ImageTable, side: int, spelling: str = "--imgsz {},{}") -> str | None:
    """Says in one line what `suggested_size` would save. `spelling` takes height and width."""
    if not (len(images) and (size := suggested_size(images, side))):
        return None
    width, height = size
    return (
        f"The images are {'wide' if width > height else 'tall'}: {spelling.format(height, width)} "
        f"shows objects at the same size with {1 - min(size) / max(size):.0%} fewer pixels."
    )
