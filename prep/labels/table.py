"""`Labels`: the objects in one picture, with a column for each kind of label."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from prep.labels import boxes, corners, difficult, keypoints, polygons
from prep.labels.points import Box, Floats, project, rounded
from prep.labels.polygons import Polygons


class LabelKind(Protocol):
    """What the module of an optional kind provides. A column is indexed as an array of N is."""

    def blank(self, example: Any, count: int, /) -> Any:
        """Returns the column for `count` objects that lack this kind of label."""

    def mapped(
        self, column: Any, boxes: Floats, matrix: Floats, flip_idx: tuple[int, ...] | None, /
    ) -> Any:
        """Applies a 3×3 transform to every label. It may tighten the mapped `boxes` in place."""

    def clipped(self, column: Any, boxes: Floats, uncut: Floats, bounds: Box, /) -> Any:
        """Clips every label to `bounds`. It may tighten the clipped `boxes` in place."""

    def to_arrays(self, column: Any, /) -> dict[str, NDArray[Any]]:
        """Returns the arrays that a catalog stores and hashes for the column."""

    def from_arrays(self, arrays: Mapping[str, NDArray[Any]], /) -> Any:
        """Reads the column from a catalog's arrays. Returns None if it is not among them."""

    def to_json(self, column: Any, /) -> list[Any]:
        """Returns the list that a sample's JSON holds under the kind's name."""

    def from_json(self, objects: list[Any], /) -> Any:
        """Reads the column from that list."""


# Each key is a field of `Labels`. Their order is hashed into catalogs' ids, so add at the end.
KINDS: dict[str, LabelKind] = {
    "keypoints": keypoints,
    "polygons": polygons,
    "corners": corners,
    "difficult": difficult,
}


@dataclass(frozen=True, slots=True, eq=False)
class Labels:
    """N objects, in pixels of their picture. Pixel i covers [i, i+1)."""

    boxes: Floats  # N×4: x1, y1, x2, y2
    classes: NDArray[np.int32]  # N
    ignore: NDArray[np.bool_]  # N: true for a region that is neither object nor background
    keypoints: Floats | None = None
    polygons: Polygons | None = None
    corners: Floats | None = None
    difficult: NDArray[np.bool_] | None = None  # N: true for an ignore region that is one object

    def __len__(self) -> int:
        return len(self.classes)

    @staticmethod
    def empty() -> "Labels":
        return Labels.from_json({"boxes": [], "classes": []})

    def has_polygon(self) -> NDArray[np.bool_]:
        """Returns a mask of the objects that have a polygon."""
        return np.zeros(len(self), np.bool_) if self.polygons is None else self.polygons.parts > 0

    def is_area(self) -> NDArray[np.bool_]:
        """Returns a mask of the ignore regions that are not one difficult object."""
        return self.ignore if self.difficult is None else self.ignore & ~self.difficult

    def take(self, rows: slice | NDArray[Any]) -> "Labels":
        """Selects objects by a slice, by indices or by a mask."""
        more = {name: column[rows] for name, _, column in self._columns()}
        return Labels(
            boxes=self.boxes[rows], classes=self.classes[rows], ignore=self.ignore[rows], **more
        )

    @staticmethod
    def join(groups: Sequence["Labels"]) -> "Labels":
        """Concatenates groups of objects. A kind that only some have is blank for the rest."""
        if len(groups) <= 1:
            return groups[0] if groups else Labels.empty()
        examples = {name: column for group in groups for name, _, column in group._columns()}
        return Labels(
            boxes=np.concatenate([group.boxes for group in groups]),
            classes=np.concatenate([group.classes for group in groups]),
            ignore=np.concatenate([group.ignore for group in groups]),
            **{name: _join(groups, name, example) for name, example in examples.items()},
        )

    def mapped(
        self, matrix: Floats, flip_idx: tuple[int, ...] | None = None, *, loose: bool = False
    ) -> "Labels":
        """Applies a 3×3 transform to every object. Nothing is clipped or dropped.

        `loose` leaves oriented boxes to a later `tightened`, where their polygons can refit them.
        """
        if loose and self.corners is not None and self._can_refit():
            rest = replace(self, corners=None).mapped(matrix, flip_idx)
            return replace(rest, corners=project(self.corners, matrix)[0])
        moved = boxes.mapped(self.boxes, matrix)
        more = {
            name: kind.mapped(column, moved, matrix, flip_idx)
            for name, kind, column in self._columns()
        }
        return Labels(boxes=moved, classes=self.classes, ignore=self.ignore, **more).tightened()

    def clipped(self, bounds: Box, *, loose: bool = False) -> "Labels":
        """Clips every object to `bounds`. One that lies outside stays, with a box of no area."""
        if loose and self.corners is not None and self._can_refit():
            return replace(replace(self, corners=None).clipped(bounds), corners=self.corners)
        cut = boxes.clipped(self.boxes, bounds)
        more = {
            name: kind.clipped(column, cut, self.boxes, bounds)
            for name, kind, column in self._columns()
        }
        return Labels(boxes=cut, classes=self.classes, ignore=self.ignore, **more).tightened()

    def tightened(self) -> "Labels":
        """Shrinks each oriented box to fit its polygon."""
        if self.corners is None or self.polygons is None:
            return self
        return replace(self, corners=corners.tightened(self.corners, self.polygons))

    def difficult_only_where(self, is_usable: NDArray[np.bool_]) -> "Labels":
        """Leaves a difficult object that is too cut or small to learn as a plain ignore region."""
        return (
            self if self.difficult is None else replace(self, difficult=self.difficult & is_usable)
        )

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Returns the arrays that a catalog stores and hashes."""
        arrays: dict[str, NDArray[Any]] = {
            "boxes": self.boxes.astype(np.float32, copy=False),
            "classes": self.classes.astype(np.int32, copy=False),
            "ignore": self.ignore.astype(np.bool_, copy=False),
        }
        for _, kind, column in self._columns():
            arrays |= kind.to_arrays(column)
        return arrays

    @staticmethod
    def from_arrays(arrays: Mapping[str, NDArray[Any]]) -> "Labels":
        more = {name: kind.from_arrays(arrays) for name, kind in KINDS.items()}
        return Labels(
            boxes=arrays["boxes"], classes=arrays["classes"], ignore=arrays["ignore"], **more
        )

    def to_json(self, *, with_ignore: bool) -> dict[str, Any]:
        """Returns a sample's JSON fields. Give `with_ignore` if the dataset has such regions."""
        objects = self.take(~self.ignore) if with_ignore else self
        fields = objects._boxes_json()
        fields |= {name: kind.to_json(column) for name, kind, column in objects._columns()}
        fields.pop("difficult", None)
        if with_ignore:
            regions = self.take(self.ignore)
            fields["ignore"] = regions._boxes_json()
            if regions.difficult is not None:
                fields["ignore"]["difficult"] = difficult.to_json(regions.difficult)
        return fields

    @staticmethod
    def from_json(fields: Mapping[str, Any], *, ignore: bool = False) -> "Labels":
        """Reads a sample's objects, followed by its ignore regions."""
        labels = Labels(
            boxes=np.array(fields["boxes"], np.float32).reshape(-1, 4),
            classes=np.array(fields["classes"], np.int32),
            ignore=np.full(len(fields["classes"]), ignore),
            **{name: KINDS[name].from_json(fields[name]) for name in KINDS if name in fields},
        )
        if "ignore" in fields:
            return Labels.join([labels, Labels.from_json(fields["ignore"], ignore=True)])
        return labels

    def _can_refit(self) -> bool:
        """True if every object that is left has a polygon."""
        return bool((self.has_polygon() | self.ignore | (boxes.areas(self.boxes) <= 0)).all())

    def _boxes_json(self) -> dict[str, Any]:
        return {"boxes": rounded(self.boxes), "classes": self.classes.tolist()}

    def _columns(self) -> Iterator[tuple[str, LabelKind, Any]]:
        """Yields the optional kinds that these objects have."""
        for name, kind in KINDS.items():
            if (column := getattr(self, name)) is not None:
                yield name, kind, column


def _join(groups: Sequence[Labels], name: str, example: Any) -> Any:
    columns = [
        KINDS[name].blank(example, len(group)) if (own := getattr(group, name)) is None else own
        for group in groups
    ]
    return Polygons.join(columns) if isinstance(example, Polygons) else np.concatenate(columns)
