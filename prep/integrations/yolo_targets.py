"""Turns a batch's labels into the arrays that Ultralytics' losses, validators and plots read.

It runs in the loader's workers, so it imports neither torch nor Ultralytics.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from prep.labels import Floats
from prep.samples.collate import BatchLabels, Columns, split_outlines

Outline = Sequence[NDArray[np.int32]]  # an object's parts, each P×2: the pixels of its corners

_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]], np.float32)


@dataclass(frozen=True, kw_only=True)
class YoloTargets:
    """A loader's `convert` for a model of one task."""

    task: str
    stride: int
    shape: tuple[int, int] | None = None  # the only width and height that the model takes
    stretches: bool = False  # val images fill that shape, as RT-DETR's do
    classes: list[int] | None = None  # the only ones to keep
    merges_classes: bool = False
    mask_ratio: int = 4
    overlap_mask: bool = True

    def frame(self, width: int, height: int) -> tuple[int, int]:
        """Returns the model's input width and height, in which a batch of this size is centred."""
        return self.shape or (width + -width % self.stride, height + -height % self.stride)

    def __call__(self, labels: BatchLabels) -> Columns:
        width, height = self.frame(labels.width, labels.height)
        scales, shifts, geometry = self._placed(labels, width, height)
        if labels.ignore is not None:
            regions = labels.ignore[self._wanted(labels.ignore)]
            owners = regions[:, 0].astype(np.intp) - labels.images.start
            regions[:, 1] *= not self.merges_classes
            regions[:, 2:] *= np.tile(scales[owners], 2)
            regions[:, 2:4] += shifts[owners]
            geometry["ignore"] = regions
        rows = self._wanted(labels.targets)
        images = labels.targets[rows, 0].astype(np.intp) - labels.images.start
        classes = labels.targets[rows, 1] * np.float32(not self.merges_classes)
        scales, shifts = scales[images], shifts[images]
        boxes = labels.targets[rows, 2:] * np.tile(scales, 2)
        boxes[:, :2] += shifts
        size = np.array([width, height], np.float32)
        by_object, by_image = {"cls": classes[:, None], "bboxes": boxes}, {}
        by_object["batch_idx"] = labels.targets[rows, 0]
        if self.task == "pose" and labels.keypoints is not None:
            points = by_object["keypoints"] = labels.keypoints[rows]
            is_labelled = points[..., 2:] > 0
            points[..., :2] = (points[..., :2] * scales[:, None] + shifts[:, None]) * is_labelled
        if self.task == "obb" and labels.corners is not None:
            corners = labels.corners[rows] * scales[:, None] + shifts[:, None]
            by_object["bboxes"] = rotated_boxes(corners * size)  # a right angle needs pixels
            by_object["bboxes"][:, :4] /= np.tile(size, 2)
        if self.task == "segment":
            masks = paint_masks(
                _outlines(labels, rows, boxes * np.tile(size, 2), scales * size, shifts * size),
                images,
                classes,
                (len(labels.images), height, width),
                ratio=self.mask_ratio,
                overlap=self.overlap_mask,
            )
            by_object = {key: column[masks.order] for key, column in by_object.items()}
            by_image = {"masks": masks.objects, "sem_masks": masks.classes}
        return {**by_object, **by_image, **geometry}

    def _wanted(self, rows: Floats) -> NDArray[np.intp]:
        """Selects the objects or ignore regions of the classes to keep."""
        if self.classes is None:
            return np.arange(len(rows))
        return np.flatnonzero(np.isin(rows[:, 1], self.classes))

    def _placed(
        self, labels: BatchLabels, width: int, height: int
    ) -> tuple[Floats, Floats, Columns]:
        """Returns each image's scale and shift in the frame, and the keys that undo them."""
        count, size = len(labels.images), np.array([labels.width, labels.height])
        frame = np.array([width, height])
        margin = (frame - size) // 2
        scales, shifts = (np.tile(part / frame, (count, 1)) for part in (size, margin))
        geometry: Columns = {"resized_shape": [(height, width)] * count}
        if labels.source_sizes is not None:
            assert labels.scales is not None
            assert labels.pads is not None
            ratios, pads = labels.scales, labels.pads + margin
            if self.stretches:
                painted = (labels.source_sizes * ratios).round()
                scales, shifts = size / painted, -labels.pads / painted
                geometry["painted"] = np.hstack([labels.pads, painted]).astype(int).tolist()
                ratios, pads = frame / labels.source_sizes, np.zeros((count, 2))
            geometry["ori_shape"] = [(h, w) for w, h in labels.source_sizes.tolist()]
            geometry["ratio_pad"] = [
                ((down, across), (int(left), int(top)))
                for (across, down), (left, top) in zip(ratios.tolist(), pads.tolist(), strict=True)
            ]
        return scales.astype(np.float32), shifts.astype(np.float32), geometry


def rotated_boxes(corners: Floats) -> Floats:
    """Converts N×4×2 corners to N×5: centre, long side, short side and angle in [-¼π, ¾π)."""
    first, second = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 1]
    lengths = np.stack([np.hypot(*first.T), np.hypot(*second.T)], axis=1)
    along = np.where(lengths[:, :1] >= lengths[:, 1:], first, second)
    angles = (np.arctan2(along[:, 1], along[:, 0]) + np.pi / 4) % np.pi - np.pi / 4
    columns = corners.mean(axis=1), lengths.max(axis=1), lengths.min(axis=1), angles
    return np.column_stack(columns).astype(np.float32)


def _outlines(
    labels: BatchLabels, rows: NDArray[np.intp], boxes: Floats, scales: Floats, shifts: Floats
) -> list[Outline]:
    """Returns each chosen object's polygon in pixels, or its box if it has no polygon left."""
    polygons: Sequence[Outline] = [()] * len(labels.targets)
    if labels.outlines:
        points, lengths = labels.outlines()
        moves = np.zeros((2, len(lengths), 2), np.float32)
        moves[:, rows] = scales, shifts
        scales, shifts = moves.repeat(np.array([*map(sum, lengths)], np.intp), axis=1)
        polygons = split_outlines((points * scales + shifts).astype(np.int32), lengths)
    return [
        polygons[row] or [(boxes[n, :2] + boxes[n, 2:] * _CORNERS).astype(np.int32)]
        for n, row in enumerate(rows.tolist())
    ]


@dataclass(frozen=True, slots=True)
class Masks:
    order: NDArray[np.intp]  # of the objects: by image, and in each from the largest down
    objects: NDArray[np.integer]  # B×h×w of places in that order from 1, or else N×h×w of 0 and 1
    classes: NDArray[np.integer]  # B×h×w: the class of the smallest object at each point


def paint_masks(
    outlines: Sequence[Outline],
    images: NDArray[np.intp],
    classes: NDArray[np.float32],
    shape: tuple[int, int, int],
    *,
    ratio: int,
    overlap: bool,
) -> Masks:
    """Rasterises outlines for a batch of `shape` B×H×W. `images` has their images, ascending."""
    count, height, width = shape[0], shape[1] // ratio, shape[2] // ratio
    patches = [_patch(outline, ratio, height, width) for outline in outlines]
    areas = np.array([np.count_nonzero(covered) for _, covered in patches], np.intp)
    order = np.lexsort((-areas, images))
    places = np.arange(len(order)) - np.searchsorted(images, images) + 1
    kind = np.int32 if overlap and places.max(initial=0) > 255 else np.uint8
    objects = np.zeros((count if overlap else len(order), height, width), kind)
    # As floats, these would be most of the bytes that a worker sends.
    by_class = np.zeros((count, height, width), np.int32 if (classes > 255).any() else np.uint8)
    for row, index in enumerate(order.tolist()):
        (window, covered), image = patches[index], images[index]
        layer, value = (image, int(places[row])) if overlap else (row, 1)
        np.copyto(objects[layer][window], value, where=covered)
        np.copyto(by_class[image][window], int(classes[index]), where=covered)
    return Masks(order, objects, by_class)


def _patch(
    outline: Outline, ratio: int, height: int, width: int
) -> tuple[tuple[slice, slice], NDArray[np.bool_]]:
    """Rasterises one object, and returns its window of the mask and the cells covered there.

    Filling at the mask's own size would grow every object by half a cell, so the window is filled
    at the image's size and then shrunk.
    """
    x, y, across, down = cv2.boundingRect(
        outline[0] if len(outline) == 1 else np.concatenate(outline)
    )
    left, top = min(max(x // ratio, 0), width - 1), min(max(y // ratio, 0), height - 1)
    right = min(max(-(-(x + across) // ratio), left + 1), width)
    bottom = min(max(-(-(y + down) // ratio), top + 1), height)
    fine = np.zeros(((bottom - top) * ratio, (right - left) * ratio), np.uint8)
    for part in outline:  # one call for all parts would leave a hole where two overlap
        cv2.fillPoly(fine, [part], (1,), offset=(-left * ratio, -top * ratio))
    covered = cv2.resize(fine, (right - left, bottom - top)).view(np.bool_)
    return (slice(top, bottom), slice(left, right)), covered
