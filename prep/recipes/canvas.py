"""The canvases that YOLOv5 lays out before it warps them: mosaics, letterboxes and pastes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from prep.labels import Box, Floats, Labels, Polygon, boxes, points
from prep.recipes import geometry
from prep.recipes.context import SampleContext
from prep.recipes.yolov5_settings import Yolov5Settings
from prep.scene import Patch

MOST_COVERED_BY_A_PASTE = 0.30

Size = tuple[int, int]  # width and height
_SizeOf = Callable[[int], Size]
_Placements = Iterable[tuple[int, tuple[int, int], Size]]  # images, top-left corners and sizes


@dataclass(frozen=True, slots=True)
class Placed:
    image: int
    matrix: Floats  # source pixels to canvas
    bounds: Box
    polygon: Polygon = ()  # where only an object is pasted


@dataclass(frozen=True, slots=True)
class Canvas:
    """Images laid out side by side. It is never painted: its pieces go straight to the output."""

    width: int
    height: int
    pieces: tuple[Placed, ...]
    labels: Labels  # not yet clipped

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
    side = settings.width

    def size_of(place: int) -> Size:
        return (side, side) if stretch else geometry.fitted_size(context.pool[place], side, side)

    if is_mosaic:
        mosaic = _mosaic9 if context.chance("mosaic9", settings.mosaic9) else _mosaic4
        placed = mosaic(context, image, side, size_of)
        return _canvas(context, 2 * side, 2 * side, placed), (side, side)
    w, h = size_of(image)
    width, height = (w, h) if settings.rect else (side, side)
    centred = image, ((width - w) // 2, (height - h) // 2), (w, h)
    return _canvas(context, width, height, [centred]), (width, height)


def _mosaic4(context: SampleContext, image: int, side: int, size_of: _SizeOf) -> _Placements:
    x = int(context.uniform("centre x", side / 2, 3 * side / 2))
    y = int(context.uniform("centre y", side / 2, 3 * side / 2))
    images = context.shuffled([image, *(context.partner() for _ in range(3))])
    (w0, h0), (_, h1), (w2, _), _ = sizes = list(map(size_of, images))
    return zip(images, [(x - w0, y - h0), (x, y - h1), (x - w2, y), (x, y)], sizes, strict=True)


def _mosaic9(context: SampleContext, image: int, side: int, size_of: _SizeOf) -> _Placements:
    images = context.shuffled([image, *(context.partner() for _ in range(8))])
    sizes = list(map(size_of, images))
    w, h = zip(*sizes, strict=True)
    around_the_first = [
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
    left = side - int(context.uniform("window x", 0, side))
    top = side - int(context.uniform("window y", 0, side))
    return zip(images, [(left + x, top + y) for x, y in around_the_first], sizes, strict=True)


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
    return with_copies(context, canvas, originals, pasted, [chosen[row] for row in accepted])


def with_copies(
    context: SampleContext, canvas: Canvas, originals: Labels, copies: Labels, rows: list[int]
) -> Canvas:
    """Paints `copies`, the mirror images of these rows of the canvas's clipped labels."""
    owners = [
        piece for piece in canvas.pieces for _ in range(len(context.pool[piece.image].labels))
    ]
    pasted = tuple(
        Placed(owners[row].image, canvas.mirror @ owners[row].matrix, tuple(box), polygon)
        for row, box, polygon in zip(rows, copies.boxes, copies.polygons or (), strict=True)
    )
    labels = Labels.join([originals, copies])
    return Canvas(canvas.width, canvas.height, canvas.pieces + pasted, labels)


def _canvas(context: SampleContext, width: int, height: int, placed: _Placements) -> Canvas:
    pieces, labels = [], []
    for image, (x, y), (w, h) in placed:
        matrix = geometry.placement(context.pool[image], x, y, w, h)
        bounds = geometry.overlap((x, y, x + w, y + h), (0, 0, width, height))
        pieces.append(Placed(image, matrix, bounds))
        labels.append(context.pool[image].labels.mapped(matrix))
    return Canvas(width, height, tuple(pieces), Labels.join(labels))
