"""The pictures that YOLOv5 lays out before it warps them: mosaics, letterboxes and pastes."""

from dataclasses import dataclass

import numpy as np

from prep.labels import Box, Floats, Labels, Polygon, boxes
from prep.recipes import geometry
from prep.recipes.context import SampleContext
from prep.scene import Tile

_MOST_COVERED_BY_A_PASTE = 0.30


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

    def tiles(self, view: Floats) -> tuple[Tile, ...]:
        tiles: tuple[Tile, ...] = ()
        for piece in self.pieces:
            if piece.polygon:
                tiles += geometry.cut_out(piece.image, piece.matrix, piece.polygon, view)
            else:
                tiles += geometry.tiles_of(piece.image, piece.matrix, piece.window, view)
        return tiles


def letterbox(context: SampleContext, image: int, side: int, *, padded: bool) -> Canvas:
    w, h = geometry.fitted_size(context.pool[image], side, side)
    width, height = (side, side) if padded else (w, h)
    return _lay_out(
        context, width, height, [image], [((width - w) // 2, (height - h) // 2)], [(w, h)]
    )


def mosaic4(context: SampleContext, image: int, side: int) -> Canvas:
    x = int(context.uniform("centre x", side / 2, 3 * side / 2))
    y = int(context.uniform("centre y", side / 2, 3 * side / 2))
    images, sizes = _with_partners(context, image, 3, side)
    (w0, h0), (_, h1), (w2, _), _ = sizes
    corners = [(x - w0, y - h0), (x, y - h1), (x - w2, y), (x, y)]
    return _lay_out(context, 2 * side, 2 * side, images, corners, sizes)


def mosaic9(context: SampleContext, image: int, side: int) -> Canvas:
    images, sizes = _with_partners(context, image, 8, side)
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
    whole = (0, 0, canvas.width, canvas.height)
    mirror = geometry.mirror(canvas.width, canvas.height, across=True)
    owners = [
        piece for piece in canvas.pieces for _ in range(len(context.pool[piece.image].labels))
    ]
    originals = canvas.labels.clipped(whole)
    copies = originals.take(np.array(chosen)).mapped(mirror, context.flip_idx)
    taken = originals.boxes[boxes.areas(originals.boxes) > 0]
    pieces, accepted = list(canvas.pieces), []
    for row, polygon in enumerate(copies.polygons or ()):
        box: Box = tuple(copies.boxes[row])
        covered = boxes.areas(boxes.clipped(taken, box))
        if polygon and (covered < _MOST_COVERED_BY_A_PASTE * boxes.areas(taken)).all():
            owner = owners[chosen[row]]
            pieces.append(Placed(owner.image, mirror @ owner.matrix, box, polygon))
            taken = np.concatenate([taken, [box]])
            accepted.append(row)
    context.draws.append(("objects pasted", len(accepted)))
    labels = Labels.join([originals, copies.take(np.array(accepted, np.int64))])
    return Canvas(canvas.width, canvas.height, tuple(pieces), labels)


def _with_partners(
    context: SampleContext, image: int, count: int, side: int
) -> tuple[list[int], list[tuple[int, int]]]:
    images = context.shuffled([image, *(context.partner() for _ in range(count))])
    return images, [geometry.fitted_size(context.pool[each], side, side) for each in images]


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
