"""Turns a catalog of frames into one of their tiles. Only labels are cut here, and no pixels."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from prep.catalog import Catalog, ImageTable, SourceImage, tile_of
from prep.errors import PrepError
from prep.labels import Floats, Labels, boxes
from prep.tiling import LARGEST_TILE, SMALLEST_TILE, BoxFilter, TileBounds, Tiling, tile_path

_COUNTS = ("frames", "frame_boxes", "tiles", "empty", "empty_left_out", "never_whole")
_FRAMES_AT_ONCE = 256  # keeps few tiles as objects, which are far larger than a table's rows
_FINEST_STRIDE = 8  # pixels: detectors see little of what is smaller
_MIN_SHRINKING = 1.5  # below which tiles gain too little for their cost
_MIN_LOST = 0.2  # the fraction of lost boxes from which tiles are suggested


def cut_catalog(
    frames: Catalog, tilings: Sequence[Tiling | None]
) -> tuple[Catalog, dict[str, Any]]:
    """Cuts frames by their root's tiling. Returns the tiles' catalog, and the report's `tiles`."""
    tiling, *others = filter(None, tilings)
    if any((other.size, other.overlap) != (tiling.size, tiling.overlap) for other in others):
        raise PrepError(
            "The sources are cut into different tiles, and a model predicts on only one kind.",
            "Give them the same tile and tile_overlap.",
        )
    train, train_counts = _cut_table(frames.train, tilings)
    val, val_counts = _cut_table(
        frames.val, [one and replace(one, keep_empty=1) for one in tilings]
    )
    if len(frames.train) and not len(train):
        raise PrepError(
            f"No training tile holds an object, and --keep-empty {tiling.keep_empty:g} keeps none.",
            "Check the labels, or give a larger --keep-empty.",
        )
    splits = {"train": train_counts} | ({"val": val_counts} if len(val) else {})
    catalog = replace(frames, train=train, val=val, tiling=tiling, val_frames=frames.val)
    return catalog, tiling.to_json() | {"splits": splits}


def tile_advice(catalog: Catalog, imgsz: int) -> dict[str, Any] | None:
    """Suggests `--tile` where objects are lost as images shrink to `imgsz`; None elsewhere."""
    rows, labels = catalog.train.rows, catalog.train.labels
    shrinking = np.repeat(np.maximum(rows["width"], rows["height"]) / imgsz, rows["objects"])
    sizes = np.sqrt(boxes.areas(labels.boxes)) / shrinking
    is_lost = ((sizes < _FINEST_STRIDE) & (shrinking >= _MIN_SHRINKING))[~labels.ignore]
    if catalog.tiling or not is_lost.any() or is_lost.mean() < _MIN_LOST:
        return None
    tiling = Tiling(size=min(max(imgsz, SMALLEST_TILE), LARGEST_TILE))
    train, val = (
        sum(1 for frame in table for _ in _tiles(frame, own, Counter()))
        for table, own in ((catalog.train, tiling), (catalog.val, replace(tiling, keep_empty=1)))
    )
    counts = f"{train:,} train tiles and {val:,} val tiles" if val else f"{train:,} train tiles"
    message = (
        f"{is_lost.mean():.0%} of the train boxes would be under {_FINEST_STRIDE} px once their "
        f"images are shrunk to {imgsz}. --tile {tiling.size} keeps them at their own size, in "
        f"{counts}."
    )
    return {"tile": tiling.size, "train_tiles": train, "val_tiles": val, "message": message}


def cut_labels(
    labels: Labels, tiling: Tiling, width: int, height: int
) -> Iterator[tuple[TileBounds, Labels]]:
    """Yields the bounds of each tile of a frame, with the labels in the tile's own pixels."""
    nothing = labels.take(slice(0))
    tiles, members = (
        tiling.tile_bounds(width, height),
        _members(labels.boxes, tiling, width, height),
    )
    for bounds, rows in zip(tiles, members, strict=True):
        yield (
            bounds,
            _in_tile(labels.take(rows), bounds, tiling.box_filter) if len(rows) else nothing,
        )


def _cut_table(
    frames: ImageTable, tilings: Sequence[Tiling | None]
) -> tuple[ImageTable, dict[str, int]]:
    counts = Counter(frames=len(frames), frame_boxes=int((~frames.labels.ignore).sum()))
    pieces = [frames.take([])]  # so that an empty split keeps its kinds of label
    for first in range(0, len(frames), _FRAMES_AT_ONCE):
        group = (frames[row] for row in range(first, min(first + _FRAMES_AT_ONCE, len(frames))))
        tiles = (_tiles(frame, tilings[frame.location.root], counts) for frame in group)
        pieces.append(ImageTable.of(tile for of_frame in tiles for tile in of_frame))
    table = ImageTable.join(pieces).sorted()
    counts["tiles"] = len(table)
    return table, {name: counts[name] for name in _COUNTS}


def _tiles(
    frame: SourceImage, tiling: Tiling | None, counts: Counter[str]
) -> Iterator[SourceImage]:
    if not tiling or max(frame.width, frame.height) <= tiling.size:
        yield frame
        return
    counts["never_whole"] += _never_whole(frame, tiling)
    for bounds, labels in cut_labels(frame.labels, tiling, frame.width, frame.height):
        if labels.ignore.all():
            name = tile_path(frame.path, bounds).encode()  # so adding frames changes no choice
            is_kept = xxhash.xxh3_64_intdigest(name) < tiling.keep_empty * 2**64
            counts["empty" if is_kept else "empty_left_out"] += 1
            if not is_kept:
                continue
        yield tile_of(frame, bounds, labels)


def _members(extents: Floats, tiling: Tiling, width: int, height: int) -> list[NDArray[np.intp]]:
    """Lists the boxes that overlap each tile, in time that grows with such pairs alone."""
    firsts, spans = [], []
    columns, rows = tiling.starts(width), tiling.starts(height)
    for axis, starts in enumerate((np.array(columns), np.array(rows))):
        firsts.append(np.searchsorted(starts + tiling.size, extents[:, axis], side="right"))
        spans.append(np.searchsorted(starts, extents[:, axis + 2], side="left") - firsts[-1])
    pairs = spans[0] * spans[1]
    owners = np.repeat(np.arange(len(extents)), pairs)
    nth = np.arange(len(owners)) - np.repeat(np.cumsum(pairs) - pairs, pairs)
    down, across = np.divmod(nth, spans[0][owners])
    tiles = (firsts[1][owners] + down) * len(columns) + firsts[0][owners] + across
    ends = np.cumsum(np.bincount(tiles, minlength=len(columns) * len(rows)))
    return np.split(owners[np.argsort(tiles, kind="stable")], ends[:-1])


def _in_tile(labels: Labels, bounds: TileBounds, limits: BoxFilter) -> Labels:
    """Clips labels to a tile. An object of which too little is left becomes an ignore region."""
    x1, y1, x2, y2 = bounds
    whole = labels.mapped(np.array([[1.0, 0.0, -x1], [0.0, 1.0, -y1], [0.0, 0.0, 1.0]]))
    cut = whole.clipped((0, 0, x2 - x1, y2 - y1))
    width, height = boxes.sides(cut.boxes)
    short, long = np.minimum(width, height), np.maximum(width, height)
    least = np.where(whole.has_polygon(), limits.min_polygon_area, limits.min_box_area)
    is_enough = (
        (short > limits.min_box_side)
        & (long < limits.max_box_aspect * short)
        & (width * height > least * boxes.areas(whole.boxes))
    )
    is_there = short >= 0.01  # which a sample's JSON can still tell from nothing
    is_enough |= (cut.boxes == whole.boxes).all(axis=1)
    cut, is_kept = cut.difficult_only_where(is_enough), is_there & (is_enough | cut.ignore)
    if is_kept.all():
        return cut
    rest = is_there & ~is_kept
    remnants = Labels(cut.boxes[rest], cut.classes[rest], np.ones(rest.sum(), np.bool_))
    return Labels.join([cut.take(is_kept), remnants])


def _never_whole(frame: SourceImage, tiling: Tiling) -> int:
    """Counts a frame's objects that are cut in every tile."""
    extents = frame.labels.boxes[~frame.labels.ignore]
    fits = np.ones(len(extents), np.bool_)
    for axis, length in enumerate((frame.width, frame.height)):
        starts = np.array(tiling.starts(length))
        latest = starts[np.searchsorted(starts, extents[:, axis], side="right") - 1]
        fits &= extents[:, axis + 2] <= latest + tiling.size
    return int((~fits).sum())
