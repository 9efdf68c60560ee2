"""Joins samples' annotations into a batch's tensors, moved to where the samples are painted.

Each kind of label is converted once for the whole batch: this code holds the interpreter's lock,
which the training loop needs too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from prep.labels import Floats, corners
from prep.loader.batch import Batch
from prep.loader.layout import BatchLayout, BatchPlanner, Placement
from prep.loader.steps import Step

Annotation = dict[str, Any]


@dataclass(frozen=True, slots=True)
class _Mapping:
    """For each of N things: its image, and what takes its pixels to 0..1 in that image."""

    images: Floats  # N
    scales: Floats  # N×2, negative along a flip
    shifts: Floats  # N×2

    def repeat(self, counts: Sequence[int]) -> "_Mapping":
        rows = np.repeat(np.arange(len(counts)), np.array(counts, np.intp))
        return _Mapping(self.images[rows], self.scales[rows], self.shifts[rows])

    def apply(self, points: Floats) -> Floats:
        """`points` is N×P×2."""
        return points * self.scales[:, None] + self.shifts[:, None]


def collate(
    images: Tensor,
    keys: Sequence[str],
    annotations: Sequence[Annotation],
    layout: BatchLayout,
    planner: BatchPlanner,
    step: Step,
) -> Batch:
    """The batch of painted `images`. `keys` and `annotations` are by sample."""
    manifest, placements = planner.manifest, layout.placements
    shown = [annotations[placement.sample] for placement in placements]
    by_sample = _mapping(layout, shown)
    by_object = by_sample.repeat([len(annotation["classes"]) for annotation in shown])
    # Under `quad` an image is named after the first of its samples.
    named = sorted(
        {placement.image: placement.sample for placement in reversed(placements)}.values()
    )
    keypoints = polygons = ignore = None
    if manifest.kpt_shape:
        keypoints = _keypoints(shown, by_object, manifest.kpt_shape[0], manifest.flip_idx)
    if manifest.has_polygons:
        polygons = _polygons(shown, by_object)
    if manifest.has_ignore:
        regions = [item.get("ignore", {"boxes": [], "classes": []}) for item in shown]
        ignore = _rows(regions, by_sample.repeat([len(item["classes"]) for item in regions]))
    targets = _rows(shown, by_object)
    if len(manifest.names) == 1:  # a pack keeps the true classes under `single_cls`
        for rows in (targets, ignore):
            if rows is not None:
                rows.numpy()[:, 1] = 0
    batch = Batch(
        images=images,
        targets=targets,
        keys=[keys[sample] for sample in named],
        paths=[annotations[sample]["sources"][0] for sample in named],
        global_size=len(step.positions),
        keypoints=keypoints,
        polygons=polygons,
        ignore=ignore,
        corners=_corners(shown, by_object, layout) if manifest.has_corners else None,
    )
    return _with_source_geometry(batch, placements, shown) if planner.split == "val" else batch


def _mapping(layout: BatchLayout, shown: Sequence[Annotation]) -> _Mapping:
    rows = []
    for to, item in zip(layout.placements, shown, strict=True):
        left, width = (
            (to.left + to.width, -to.width) if to.transform.across else (to.left, to.width)
        )
        top, height = (to.top + to.height, -to.height) if to.transform.down else (to.top, to.height)
        rows.append((to.image, width / item["width"], height / item["height"], left, top))
    table = np.array(rows).reshape(-1, 5)
    size = (layout.width, layout.height)
    return _Mapping(table[:, 0], table[:, 1:3] / size, table[:, 3:] / size)


def _flat(lists: Any, depth: int) -> Floats:
    """The numbers in nested lists; several times faster than letting NumPy find their shape."""
    for _ in range(depth):
        lists = chain.from_iterable(lists)
    return np.fromiter(lists, np.float64)


def _rows(groups: Sequence[Annotation], mapping: _Mapping) -> Tensor:
    ends = mapping.apply(_flat((group["boxes"] for group in groups), 2).reshape(-1, 2, 2))
    rows = np.empty((len(ends), 6), np.float32)
    rows[:, 0] = mapping.images
    rows[:, 1] = _flat((group["classes"] for group in groups), 1)
    rows[:, 2:4] = (ends[:, 0] + ends[:, 1]) / 2
    rows[:, 4:] = np.abs(ends[:, 1] - ends[:, 0])
    return torch.from_numpy(rows)


def _keypoints(
    shown: Sequence[Annotation], mapping: _Mapping, count: int, flip_idx: list[int] | None
) -> Tensor:
    missing = [(0, 0, 0)] * count
    lists = (item.get("keypoints") or [missing] * len(item["classes"]) for item in shown)
    points = _flat(lists, 3).reshape(-1, count, 3)
    points[..., :2] = mapping.apply(points[..., :2]) * (points[..., 2:] > 0)
    if flip_idx:
        mirrored = mapping.scales.prod(axis=1) < 0  # two flips make a half turn
        points[mirrored] = points[mirrored][:, flip_idx]
    return torch.from_numpy(points.astype(np.float32))


def _polygons(shown: Sequence[Annotation], mapping: _Mapping) -> list[list[Tensor]]:
    objects = [
        parts for item in shown for parts in item.get("polygons") or [[]] * len(item["classes"])
    ]
    by_point = mapping.repeat([sum(map(len, parts)) // 2 for parts in objects])
    points = by_point.apply(_flat(objects, 2).reshape(-1, 1, 2))[:, 0]
    lengths = [len(part) // 2 for parts in objects for part in parts]
    pieces = iter(torch.from_numpy(points.astype(np.float32)).split(lengths) if lengths else ())
    return [[next(pieces) for _ in parts] for parts in objects]


def _corners(shown: Sequence[Annotation], mapping: _Mapping, layout: BatchLayout) -> Tensor:
    points = mapping.apply(_flat((item["corners"] for item in shown), 2).reshape(-1, 4, 2))
    size = (layout.width, layout.height)  # a sample may be stretched, which skews its rectangles
    return torch.from_numpy((corners.fitted(points * size) / size).astype(np.float32))


def _with_source_geometry(
    batch: Batch, placements: Sequence[Placement], shown: Sequence[Annotation]
) -> Batch:
    sizes = np.array([item["source_size"] for item in shown], np.int64).reshape(-1, 2)
    painted = np.array([(to.left, to.top, to.width, to.height) for to in placements]).reshape(-1, 4)
    return replace(
        batch,
        source_sizes=torch.from_numpy(sizes),
        scales=torch.from_numpy((painted[:, 2:] / sizes).astype(np.float32)),
        pads=torch.from_numpy(painted[:, :2].astype(np.float32)),
        image_ids=[item.get("image_id") for item in shown],
    )
