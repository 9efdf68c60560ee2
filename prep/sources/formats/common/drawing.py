"""Joins a labelling tool's grouped shapes and named points into objects with keypoints."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from prep.errors import PrepError
from prep.sources.annotations import Annotation, RawObject, outline_extent
from prep.sources.discover.source import Source
from prep.sources.options import checked_kpt_shape
from prep.sources.problems import quoted

PointName = tuple[str, str]  # its skeleton's name, or "" where it has none; and its own
_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


class Point(NamedTuple):
    """One named point, which becomes a keypoint of its group's object."""

    name: PointName
    x: float
    y: float
    group: Hashable = None
    visibility: int = 2
    line: int | None = None


class Drawing:
    """One image's shapes.

    Within a group, the polygons, the box and the rotated box of one class are one object, and
    points belong to the largest object. With `joins_loose`, a point in no group belongs to the one
    box that holds it.
    """

    def __init__(self, annotation: Annotation, joins_loose: bool) -> None:
        self.annotation = annotation
        self.points: list[Point] = []
        self._joins_loose = joins_loose
        self._groups: dict[Hashable, list[int]] = {}
        self._boxed: set[int] = set()  # objects whose box was drawn, not derived from a polygon
        self._skipped: list[tuple[str, str | None, Hashable, int | None]] = []

    def add(self, raw: RawObject, group: Hashable = None) -> None:
        objects = self.annotation.objects
        members = [] if group is None else self._groups.setdefault(group, [])
        for index in members:
            known = objects[index]
            is_boxed = index in self._boxed
            if known.category != raw.category or (known.oriented and raw.oriented):
                continue
            if known.oriented != raw.oriented and raw.polygon:
                turned, other = (known, raw) if known.oriented else (raw, known)
                if parts := (turned.polygon if turned.corners else ()) + other.polygon:
                    corners = turned.corners or turned.polygon[0]
                    turned = turned._replace(polygon=parts, corners=corners)
                box = known.box if is_boxed else outline_extent(turned.polygon)
                objects[index] = turned._replace(box=box)
                return
            if raw.polygon:
                box = known.box if is_boxed else outline_extent([known.box, raw.box])
                objects[index] = known._replace(box=box, polygon=known.polygon + raw.polygon)
                return
            if not is_boxed:
                objects[index] = known._replace(box=raw.box)
                self._boxed.add(index)
                return
        members.append(len(objects))
        if not raw.polygon:
            self._boxed.add(len(objects))
        objects.append(raw)

    def skip(self, what: str, label: str | None, group: Hashable, line: int | None = None) -> None:
        """Passes over a shape. `label` is a line's class, and None for what must be an object."""
        self._skipped.append((what, label, group, line))

    def has_group(self, group: Hashable) -> bool:
        return group in self._groups

    def keypoint_names(self) -> list[PointName]:
        """Returns the names of the points that belong to an object."""
        return [point.name for point in self.points if self._owner(point) is not None]

    def finished(self, slots: Mapping[PointName, int]) -> Annotation:
        """Returns the annotation, with each point in its slot among its object's keypoints."""
        objects, placed = self.annotation.objects, dict[int, dict[int, Point]]()
        for what, label, group, line in self._skipped:
            if self.has_group(group):  # its object is read from another shape
                self.annotation.pass_over(what, line)
            elif label is None:
                self.annotation.report("unread-object", f"{what} is not read", line)
            else:
                self.annotation.pass_over(what, line, label)
        for point in self.points:
            owner, what = self._owner(point), f"the point {quoted(point.name[1])}"
            if owner is None and not any(_holds(raw, point) for raw in objects):
                self.annotation.pass_over(f"{what}, which is in no box,", point.line, point.name[1])
            elif owner is None and self._joins_loose:
                self.annotation.pass_over(f"{what}, in no group and no single box,", point.line)
            elif owner is None or point.name not in slots:
                message = (
                    f"{what} is not read; if such points are keypoints of the boxes round them, "
                    "give their number as --kpt-shape K,3"
                )
                self.annotation.report("unread-annotation", message, point.line)
            elif placed.setdefault(owner, {}).setdefault(slots[point.name], point) is not point:
                self.annotation.pass_over(f"{what}, which its object has twice,", point.line)
        for owner, points in placed.items():
            keypoints = [0.0] * 3 * (max(points) + 1)
            for slot, point in points.items():
                keypoints[3 * slot : 3 * slot + 3] = point.x, point.y, point.visibility
            objects[owner] = objects[owner]._replace(keypoints=keypoints)
        return self.annotation

    def _owner(self, point: Point) -> int | None:
        objects = self.annotation.objects
        if members := self._groups.get(point.group):
            return max(members, key=lambda index: _area(objects[index]))
        if not self._joins_loose:
            return None
        holders = [index for index, raw in enumerate(objects) if _holds(raw, point)]
        return holders[0] if len(holders) == 1 else None


def _area(raw: RawObject) -> float:
    return abs((raw.box[2] - raw.box[0]) * (raw.box[3] - raw.box[1]))


def _holds(raw: RawObject, point: Point) -> bool:
    return raw.box[0] <= point.x <= raw.box[2] and raw.box[1] <= point.y <= raw.box[3]


class KeypointLayout(NamedTuple):
    """The index of each named point among an object's keypoints."""

    slots: dict[PointName, int]
    joins_loose: bool  # see `Drawing`
    kpt_shape: tuple[int, int] | None = None
    flip_idx: tuple[int, ...] | None = None


def keypoint_layout(source: Source, file: str, names: Iterable[PointName]) -> KeypointLayout:
    """Orders each skeleton's points as they come, or by number where all are named by one."""
    skeletons: dict[str, list[str]] = {}
    for skeleton, name in dict.fromkeys(names):
        skeletons.setdefault(skeleton, []).append(name)
    wanted = source.options.kpt_shape
    if not skeletons:
        return KeypointLayout({}, bool(wanted))
    for order in skeletons.values():
        if all(re.fullmatch("[0-9]{1,9}", name) for name in order):
            order.sort(key=int)
    fullest, place = max(skeletons.values(), key=len), source.tree.locate(file)
    shape = checked_kpt_shape((len(fullest), 3), f"The keypoints' shape in {place}")
    if wanted and wanted[0] != shape[0]:
        raise PrepError(
            f"--kpt-shape gives {wanted[0]} keypoints, and {place} names {shape[0]}: "
            f"{quoted(fullest)}.",
            f"Give --kpt-shape {shape[0]},3, or correct the points' names.",
        )
    for listed in dict.fromkeys(map(", ".join, skeletons.values())):
        source.report("keypoint-order", f"keypoints go in the order {listed}", file)
    slots = {
        (skeleton, name): slot
        for skeleton, order in skeletons.items()
        for slot, name in enumerate(order)
    }
    return KeypointLayout(slots, bool(wanted), shape, flip_order(skeletons.values(), shape[0]))


def flip_order(skeletons: Iterable[Sequence[object]], points: int) -> tuple[int, ...] | None:
    """Derives `flip_idx` from names such as left_eye and right_eye, if all skeletons agree."""
    kinds = {tuple(str(name).lower() for name in names) for names in skeletons if names}
    if len(kinds) != 1 or len(set(names := kinds.pop())) != points or len(names) != points:
        return None
    mirrored = [_SIDE.sub(lambda match: _OTHER_SIDE[match[0]], name) for name in names]
    if set(mirrored) != set(names) or mirrored == list(names):
        return None
    return tuple(map(names.index, mirrored))
