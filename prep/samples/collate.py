"""Places samples in a batch, and moves their labels with them. It runs in the loader's workers."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.images import Pixels
from prep.labels import Floats, Labels, Polygons, corners
from prep.shards.manifest import Manifest

Columns = dict[str, NDArray[Any] | list[Any]]  # each is joined with others along its first axis
# In 8-bit HSV: hue's gain and shift, saturation's gain and value's gain.
Gains = tuple[float, float, float, float]


class Placement(NamedTuple):
    """The rectangle of a batch's image that a sample fills, and the deferred steps drawn for it."""

    sample: int
    image: int
    left: int
    top: int
    width: int
    height: int
    fliplr: bool = False
    flipud: bool = False
    gains: Gains | None = None

    @property
    def rows(self) -> slice:
        return slice(self.top, self.top + self.height)

    @property
    def columns(self) -> slice:
        return slice(self.left, self.left + self.width)


@dataclass(frozen=True, slots=True)
class BatchLayout:
    """A batch's number of images and their size, and where each sample goes."""

    images: int
    width: int
    height: int
    placements: list[Placement]  # in ascending order of image
    channels_last: bool = True  # in memory

    @property
    def nbytes(self) -> int:
        return 3 * self.images * self.height * self.width

    @property
    def has_padding(self) -> bool:
        return 3 * sum(to.width * to.height for to in self.placements) < self.nbytes

    def pixels(self, buffer: Pixels) -> Pixels:
        """Returns the start of a flat buffer as B×H×W×3, whatever the order in memory."""
        flat = buffer[: self.nbytes]
        if self.channels_last:
            return flat.reshape(self.images, self.height, self.width, 3)
        return flat.reshape(self.images, 3, self.height, self.width).transpose(0, 2, 3, 1)


def write_resized(rgb: Pixels, target: Pixels) -> None:
    """Copies an H×W×3 picture into a view of a batch, and resizes it if their sizes differ."""
    if rgb.shape != target.shape:
        rgb = np.asarray(cv2.resize(rgb, target.shape[1::-1]), np.uint8)
    if target.strides[2] == 1:
        target[...] = rgb
    else:  # NumPy would transpose one byte at a time
        cv2.split(rgb, [target[..., channel] for channel in range(3)])


class LabelledSample(NamedTuple):
    """All that a batch needs of a sample, apart from its pixels."""

    labels: Labels
    size: tuple[int, int]  # width and height, in which the labels are given
    path: str  # of its primary image
    source_size: tuple[int, int] | None = None  # val only
    image_id: int | str | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class BatchLabels:
    """The labels of some consecutive images of a batch, as NumPy arrays in the units of `Batch`.

    This is what a loader's `convert` is given:

        def areas(labels: BatchLabels) -> dict:
            return {"area": labels.targets[:, 4] * labels.targets[:, 5]}
    """

    images: range  # their indexes in the batch, which the first column of `targets` holds
    width: int
    height: int
    paths: list[str]
    targets: Floats
    keypoints: Floats | None = None
    corners: Floats | None = None
    ignore: Floats | None = None
    source_sizes: NDArray[np.int64] | None = None
    scales: Floats | None = None
    pads: Floats | None = None
    image_ids: list[int | str | None] | None = None
    # Returns all the polygons' points, and for each target the lengths of its parts.
    outlines: Callable[[], tuple[Floats, list[list[int]]]] | None = field(default=None, repr=False)

    @property
    def polygons(self) -> list[list[Floats]] | None:
        """For each target, its parts. They are mapped only when this is read."""
        if self.outlines is None:
            return None
        return split_outlines(*self.outlines())


def split_outlines(points: NDArray[Any], lengths: list[list[int]]) -> list[list[NDArray[Any]]]:
    """Divides points into objects and their parts, which have these lengths."""
    end = 0
    return [[points[end : (end := end + length)] for length in parts] for parts in lengths]


def partial_labels_error(names: Sequence[str]) -> PrepError:
    """Refuses a mix whose sources leave classes unlabelled to a loss that cannot be masked."""
    shown = ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
    return PrepError(
        f"Some sources of this mix do not label {shown}, and this trainer's loss cannot be "
        "masked, so it would learn them as background there.",
        "Train a YOLO model or use `prep train`; or, if those images hold none of them, mark "
        "their sources `complete: true` in the mix.",
    )


class Collated(NamedTuple):
    """One worker's part of a batch's labels."""

    fields: Columns  # by their names in `Batch`
    converted: Columns


@dataclass(frozen=True)
class Collator:
    """Turns samples' labels into a batch's arrays, and runs the caller's `convert` on them."""

    manifest: Manifest  # with the classes that the training has
    is_val: bool
    sends_polygons: bool
    convert: Callable[[BatchLabels], Mapping[str, Any]] | None
    masked_loss: bool = True  # if not, a training's difficult objects are objects

    def __post_init__(self) -> None:
        if (names := self.manifest.partial_labels) and not (self.masked_loss or self.is_val):
            raise partial_labels_error(names)

    def __call__(self, layout: BatchLayout, samples: Sequence[LabelledSample]) -> Collated:
        """Collates one sample for each of the layout's placements, which fill whole images."""
        labels = self._batch_labels(layout, samples)
        fields = {k: v for k, v in vars(labels).items() if isinstance(v, np.ndarray | list)}
        for name, rows in ("counts", labels.targets), ("ignore_counts", labels.ignore):
            if rows is not None:
                owners = rows[:, 0].astype(np.intp) - labels.images.start
                fields[name] = np.bincount(owners, minlength=len(labels.images)).tolist()
        if labels.outlines and self.sends_polygons:
            fields["polygon_points"], fields["polygon_lengths"] = labels.outlines()
        return Collated(fields, dict(self.convert(labels)) if self.convert else {})

    def _batch_labels(self, layout: BatchLayout, samples: Sequence[LabelledSample]) -> BatchLabels:
        labels = Labels.join([sample.labels for sample in samples])
        mapping = _mapping(layout, samples).repeat([len(sample.labels) for sample in samples])
        more: dict[str, Any] = _source_geometry(layout, samples) if self.is_val else {}
        if self.manifest.has_ignore:
            is_region = labels.ignore
            if labels.difficult is not None and not (self.masked_loss or self.is_val):
                is_region = is_region & ~labels.difficult
            more["ignore"] = self._rows(labels.take(is_region), mapping.take(is_region))
            labels, mapping = labels.take(~is_region), mapping.take(~is_region)
        if self.manifest.kpt_shape:
            more["keypoints"] = self._keypoints(labels, mapping, self.manifest.kpt_shape[0])
        if self.manifest.has_polygons:
            more["outlines"] = functools.cache(lambda: _outlines(labels, mapping))
        if self.manifest.has_corners:
            more["corners"] = _corners(labels, mapping, layout)
        paths: dict[int, str] = {}
        for to, sample in zip(layout.placements, samples, strict=True):
            paths.setdefault(to.image, sample.path)  # under `quad`, of the first of its samples
        return BatchLabels(
            images=range(min(paths, default=0), max(paths, default=-1) + 1),
            width=layout.width,
            height=layout.height,
            paths=list(paths.values()),
            targets=self._rows(labels, mapping),
            **more,
        )

    def _rows(self, labels: Labels, mapping: "_Mapping") -> Floats:
        ends = mapping.apply(labels.boxes.reshape(-1, 2, 2))
        rows = np.empty((len(ends), 6), np.float32)
        rows[:, 0] = mapping.images
        rows[:, 1] = labels.classes if len(self.manifest.names) > 1 else 0  # as under `single_cls`
        rows[:, 2:4] = (ends[:, 0] + ends[:, 1]) / 2
        rows[:, 4:] = np.abs(ends[:, 1] - ends[:, 0])
        return rows

    def _keypoints(self, labels: Labels, mapping: "_Mapping", count: int) -> Floats:
        if labels.keypoints is None:
            return np.zeros((len(labels), count, 3), np.float32)
        points = labels.keypoints.astype(np.float32)
        points[..., :2] = mapping.apply(labels.keypoints[..., :2]) * (points[..., 2:] > 0)
        if self.manifest.flip_idx:
            mirrored = mapping.scales.prod(axis=1) < 0  # two flips make a half turn
            points[mirrored] = points[mirrored][:, self.manifest.flip_idx]
        return points


@dataclass(frozen=True, slots=True)
class _Mapping:
    """For each of N things: its image, and what takes its pixels to 0..1 in that image."""

    images: Floats  # N
    scales: Floats  # N×2, negative along a flip
    shifts: Floats  # N×2

    def take(self, rows: NDArray[Any]) -> "_Mapping":
        return _Mapping(self.images[rows], self.scales[rows], self.shifts[rows])

    def repeat(self, counts: Sequence[int]) -> "_Mapping":
        times = np.array(counts, np.intp)
        return _Mapping(*(x.repeat(times, axis=0) for x in (self.images, self.scales, self.shifts)))

    def apply(self, points: Floats) -> Floats:
        """Maps N×P×2 points. They are rounded as a stored sample's are, so a pack's agree."""
        return points.astype(np.float64).round(2) * self.scales[:, None] + self.shifts[:, None]


def _mapping(layout: BatchLayout, samples: Sequence[LabelledSample]) -> _Mapping:
    rows = []
    for to, sample in zip(layout.placements, samples, strict=True):
        left, width = (to.left + to.width, -to.width) if to.fliplr else (to.left, to.width)
        top, height = (to.top + to.height, -to.height) if to.flipud else (to.top, to.height)
        rows.append((to.image, width / sample.size[0], height / sample.size[1], left, top))
    table = np.array(rows).reshape(-1, 5)
    size = (layout.width, layout.height)
    return _Mapping(table[:, 0], table[:, 1:3] / size, table[:, 3:] / size)


def _outlines(labels: Labels, mapping: _Mapping) -> tuple[Floats, list[list[int]]]:
    polygons = labels.polygons or Polygons.of([()] * len(labels))
    each = iter(polygons.part_points.tolist())
    lengths = [list(itertools.islice(each, count)) for count in polygons.parts.tolist()]
    mapped = mapping.repeat([sum(parts) for parts in lengths]).apply(polygons.points[:, None])
    return mapped[:, 0].astype(np.float32), lengths


def _corners(labels: Labels, mapping: _Mapping, layout: BatchLayout) -> Floats:
    points = mapping.apply(np.zeros((0, 4, 2)) if labels.corners is None else labels.corners)
    size = (layout.width, layout.height)  # a sample may be stretched, which skews its rectangles
    return (corners.fitted(points * size) / size).astype(np.float32)


def _source_geometry(layout: BatchLayout, samples: Sequence[LabelledSample]) -> Columns:
    sizes = np.array([sample.source_size for sample in samples], np.int64).reshape(-1, 2)
    painted = np.reshape([(t.left, t.top, t.width, t.height) for t in layout.placements], (-1, 4))
    return {
        "source_sizes": sizes,
        "scales": (painted[:, 2:] / sizes).astype(np.float32),
        "pads": painted[:, :2].astype(np.float32),
        "image_ids": [sample.image_id for sample in samples],
    }
