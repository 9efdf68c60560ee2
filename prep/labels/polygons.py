"""Polygons. Their column holds all the points in one array, so that one operation moves them."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from prep.caching import cached_property
from prep.labels.outlines import Polygon, project
from prep.labels.points import Box, Counts, Floats, doubles, is_upright, rounded, run_indices


@dataclass(frozen=True, eq=False)
class Polygons(Sequence[Polygon]):
    """A sequence of N objects' polygons. That of an object with only a box is empty."""

    points: Floats  # P×2, part after part
    part_points: Counts  # how many points each part has
    parts: Counts  # N: how many parts each object has

    @staticmethod
    def of(polygons: Iterable[Polygon]) -> "Polygons":
        listed = list(polygons)
        parts = list(itertools.chain.from_iterable(listed))
        return Polygons(np.concatenate([np.zeros((0, 2)), *parts]), _lens(parts), _lens(listed))

    @staticmethod
    def join(columns: Sequence["Polygons"]) -> "Polygons":
        return Polygons(
            np.concatenate([column.points for column in columns]),
            np.concatenate([column.part_points for column in columns]),
            np.concatenate([column.parts for column in columns]),
        )

    def __len__(self) -> int:
        return len(self.parts)

    def __iter__(self) -> Iterator[Polygon]:
        ends = itertools.accumulate(self.part_points.tolist(), initial=0)
        parts = (self.points[start:end] for start, end in itertools.pairwise(ends))
        return (tuple(itertools.islice(parts, count)) for count in self.parts.tolist())

    @overload
    def __getitem__(self, rows: int) -> Polygon: ...

    @overload
    def __getitem__(self, rows: slice | NDArray[Any]) -> "Polygons": ...

    def __getitem__(self, rows: int | slice | NDArray[Any]) -> "Polygon | Polygons":
        """Returns one object's polygon, or a column by a slice, by indices or by a mask."""
        if isinstance(rows, np.ndarray) and rows.dtype == np.bool_:
            parts = rows.repeat(self.parts)
            points = self.points.compress(parts.repeat(self.part_points), axis=0)
            return Polygons(points, self.part_points[parts], self.parts[rows])
        first_parts, first_points = self._starts
        if isinstance(rows, np.ndarray | slice):
            parts = run_indices(first_parts[rows], self.parts[rows])
            points = self.points.take(
                run_indices(first_points[parts], self.part_points[parts]), axis=0
            )
            return Polygons(points, self.part_points[parts], self.parts[rows])
        own = slice(first_parts[rows], first_parts[rows] + self.parts[rows])
        spans = zip(first_points[own].tolist(), self.part_points[own].tolist(), strict=True)
        return tuple(self.points[start : start + count] for start, count in spans)

    def with_points(self, points: Floats) -> "Polygons":
        return Polygons(points, self.part_points, self.parts)

    def point_counts(self) -> Counts:
        """Returns how many points each object has."""
        owners = np.arange(len(self)).repeat(self.parts)
        return np.bincount(owners, self.part_points, len(self)).astype(np.intp)

    def extents(self) -> Floats:
        """Returns each polygon's bounding box. An empty one gives a box of no size."""
        counts, boxes = self.point_counts(), np.zeros((len(self), 4))
        rows = counts.nonzero()[0]
        starts = (counts.cumsum() - counts)[rows]
        boxes[rows, :2] = np.minimum.reduceat(self.points, starts)
        boxes[rows, 2:] = np.maximum.reduceat(self.points, starts)
        return boxes

    @cached_property
    def _starts(self) -> tuple[Counts, Counts]:
        """Each object's first part, and each part's first point."""
        return self.parts.cumsum() - self.parts, self.part_points.cumsum() - self.part_points


def blank(example: Polygons, count: int) -> Polygons:
    return Polygons(example.points[:0], example.part_points[:0], np.zeros(count, np.int32))


def mapped(
    polygons: Polygons, boxes: Floats, matrix: Floats, flip_idx: tuple[int, ...] | None
) -> Polygons:
    """Maps the polygons, and fits each one's box to it, which is tighter after a turn."""
    if matrix[2, 0] or matrix[2, 1]:
        moved = Polygons.of(project(polygon, matrix) for polygon in polygons)
    else:
        moved = polygons.with_points(*project((polygons.points,), matrix))
    if not is_upright(matrix):
        np.copyto(boxes, moved.extents(), where=polygons.parts[:, None] > 0)
    return moved


def clipped(polygons: Polygons, boxes: Floats, uncut: Floats, bounds: Box) -> Polygons:
    """Clips the polygons to the bounds, and shrinks each one's box to what is left."""
    from prep.labels import clipping

    counts = polygons.part_points.astype(np.int32), polygons.parts.astype(np.int32)
    points = doubles(polygons.points)
    return Polygons(*clipping.clip_objects(points, *counts, boxes, doubles(uncut), doubles(bounds)))


def to_arrays(polygons: Polygons) -> dict[str, NDArray[Any]]:
    return {
        "polygon_parts": polygons.parts.astype(np.int32, copy=False),
        "part_points": polygons.part_points.astype(np.int32, copy=False),
        "polygon_points": np.ascontiguousarray(polygons.points, np.float32),
    }


def from_arrays(arrays: Mapping[str, NDArray[Any]]) -> Polygons | None:
    if "polygon_points" not in arrays:
        return None
    return Polygons(arrays["polygon_points"], arrays["part_points"], arrays["polygon_parts"])


def to_json(polygons: Polygons) -> list[Any]:
    return [[rounded(part.ravel()) for part in polygon] for polygon in polygons]


def from_json(objects: list[Any]) -> Polygons:
    parts = list(itertools.chain.from_iterable(objects))
    points = np.fromiter(itertools.chain.from_iterable(parts), np.float32).reshape(-1, 2)
    return Polygons(points, _lens(parts) // 2, _lens(objects))


def _lens(items: Sequence[Any]) -> Counts:
    return np.fromiter(map(len, items), np.int32, len(items))
