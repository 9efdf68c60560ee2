"""The pictures that YOLOv5 lays out before it warps them: mosaics, letterboxes and pastes."""

from dataclasses import dataclass

import numpy as np

from prep.labels import Box, Floats, Labels, Polygon, boxes
from prep.recipes import geometry
from prep.recipes.context import SampleContext
from prep.scene import Tile

MOST_COVERED_BY_A_PASTE = 0.30


@dataclass(frozen=True, slots=True)
class Placed:
    image: int
    matrix: Floats  # source pixels to canvas
    window: Box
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
        return geometry.mirror(self.width, self.height, across=True)

    def tiles(self, view: Floats) -> tuple[Tile, ...]:
        tiles: tuple[Tile, ...] = ()
        for piece in self.pieces:
            if piece.polygon:
                tiles += geometry.cut_out(piece.image, piece.matrix, piece.polygon, view)
            else:
                tiles += geometry.tiles_of(piece.image, piece.matrix, piece.window, view)
        return tiles


def letterbox(
    context: SampleContext, image: int, side: int, *, padded: bool, stretch: bool = False
) -> Canvas:
    w, h = _size(context, image, side, stretch)
    width, height = (side, side) if padded else (w, h)
    return _lay_out(
        context, width, height, [image], [((width - w) // 2, (height - h) // 2)], [(w, h)]
    )


def mosaic4(context: SampleContext, image: int, side: int, *, stretch: bool = False) -> Canvas:
    x = int(context.uniform("centre x", side / 2, 3 * side / 2))
    y = int(context.uniform("centre y", side / 2, 3 * side / 2))
    images, sizes = _with_partners(context, image, 3, side, stretch)
    (w0, h0), (_, h1), (w2, _), _ = sizes
    corners = [(x - w0, y - h0), (x, y - h1), (x - w2, y), (x, y)]
    return _lay_out(context, 2 * side, 2 * side, images, corners, sizes)


def mosaic9(context: SampleContext, image: int, side: int, *, stretch: bool = False) -> Canvas:
    images, sizes = _with_partners(context, image, 8, side, stretch)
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
    corners = [(left + x, top + y) for x, y in around_the_first]
    return _lay_out(context, 2 * side, 2 * side, images, corners, sizes)


def copy_paste(context: SampleContext, canvas: Canvas, share: float) -> Canvas:
    """Adds mirror images of a share of the outlined objects, where they hide little."""
    outlined = np.flatnonzero(canvas.labels.has_polygon() & ~canvas.labels.ignore)
    chosen = context.shuffled(outlined.tolist())[: round(share * len(outlined))]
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


def _with_partners(
    context: SampleContext, image: int, count: int, side: int, stretch: bool
) -> tuple[list[int], list[tuple[int, int]]]:
    images = context.shuffled([image, *(context.partner() for _ in range(count))])
    return images, [_size(context, each, side, stretch) for each in images]


def _size(context: SampleContext, image: int, side: int, stretch: bool) -> tuple[int, int]:
    return (side, side) if stretch else geometry.fitted_size(context.pool[image], side, side)


def _lay_out(
    context: SampleContext,
    width: int,
    height: int,
    images: list[int],
    corners: list[tuple[int, int]],
    sizes: list[tuple[int, int]],
) -> Canvas:
    pieces, labels = [], []
    for image, (x, y), (w, h) in zip(images, corners, sizes, strict=True):
        matrix = geometry.placement(context.pool[image], x, y, w, h)
        window = geometry.overlap((x, y, x + w, y + h), (0, 0, width, height))
        pieces.append(Placed(image, matrix, window))
        labels.append(context.pool[image].labels.mapped(matrix))
    return Canvas(width, height, tuple(pieces), Labels.join(labels))
