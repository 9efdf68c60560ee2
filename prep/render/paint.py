"""Paints a scene. Each patch is warped straight into the output, plane by plane."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from prep import user_pipeline
from prep.images import Pixels
from prep.labels import Floats, Labels
from prep.labels.points import affine, shift
from prep.render import colour, effects, picture, resample, spatial
from prep.render.picture import Planes
from prep.scene import (
    Blend,
    Colour,
    Inset,
    MeanColour,
    Operation,
    Patch,
    Region,
    Scene,
    UserPipeline,
)


@dataclass(frozen=True, eq=False)
class DecodedImage:
    """A decoded source image. Its planes may have any resolution."""

    planes: Planes
    width: int  # of the full-size image, in whose pixels patches' matrices start
    height: int

    def mean(self) -> tuple[Any, ...]:
        """Returns the mean colour, as a value for each plane."""
        means = [np.rint(cv2.mean(plane)) for plane in self.planes]
        return tuple(m[0] for m in means) if picture.is_planar(self.planes) else (means[0][:3],)

    def from_indices(self, number: int) -> Floats:
        """Returns the matrix from a plane's indices to full-size coordinates."""
        height, width = self.planes[number].shape[:2]
        x, y = self.width / width, self.height / height
        return affine(x, y, x / 2, y / 2)


def paint(scene: Scene, sources: Mapping[int, DecodedImage], *, planar: bool) -> Planes:
    """Paints a scene whose labels are not needed."""
    return paint_sample(scene, Labels.empty(), sources, planar=planar)[0]


def paint_sample(
    scene: Scene,
    labels: Labels,
    sources: Mapping[int, DecodedImage],
    *,
    planar: bool,
    opencv_warp: bool = False,
) -> tuple[Planes, Labels]:
    """Paints a scene. Its labels come back as they are, unless a user's pipeline moves them.

    `opencv_warp` gives turned patches the very bytes that they had before version 0.3.0.
    """
    painter, width, height = _Painter(sources, planar, opencv_warp), scene.width, scene.height
    region = _even((0, 0, width, height))
    planes = painter.patches(scene, region)
    for operation in scene.operations:
        if isinstance(operation, UserPipeline) and user_pipeline.is_spatial(operation.saved):
            rgb = np.ascontiguousarray(picture.to_rgb(planes)[:height, :width])
            rgb, labels = spatial.transformed(operation, rgb, labels)
            to_even = (0, height % 2), (0, width % 2), (0, 0)
            planes = picture.from_rgb(np.pad(rgb, to_even, "edge"), planar)
        else:
            planes = painter.apply(operation, planes, region)
    return (planes[0][:height, :width], *planes[1:]), labels


@dataclass(frozen=True, slots=True)
class _Painter:
    """Paints regions of one sample's scenes. A region is aligned to whole chroma samples."""

    sources: Mapping[int, DecodedImage]
    planar: bool
    opencv_warp: bool

    def scene(self, scene: Scene, region: Region) -> Planes:
        planes = self.patches(scene, region)
        for operation in scene.operations:
            planes = self.apply(operation, planes, region)
        return planes

    def patches(self, scene: Scene, region: Region) -> Planes:
        left, top, right, bottom = region
        if isinstance(scene.fill, MeanColour):
            fill = self.sources[scene.fill.image].mean()
        else:
            fill = picture.grey(scene.fill, self.planar)
        planes = picture.filled(right - left, bottom - top, fill, self.planar)
        for patch in scene.patches:
            if self.planar and patch.outline is None:
                draw = _stretch_patch
            else:
                draw = _warp_patch if self.planar and not self.opencv_warp else _warp_with_opencv
            draw(planes, patch, self.sources[patch.image], left, top)
        return planes

    def apply(self, operation: Operation, planes: Planes, region: Region) -> Planes:
        left, top, _, _ = region
        if isinstance(operation, Colour):
            colour.recolour(planes, operation)
        elif isinstance(operation, Blend):
            for ours, theirs in zip(planes, self.scene(operation.scene, region), strict=True):
                cv2.addWeighted(ours, 1 - operation.weight, theirs, operation.weight, 0, dst=ours)
        elif isinstance(operation, Inset):
            inner = _even(operation.region)
            inset, shrinks = self.scene(operation.scene, inner), picture.shrinks(self.planar)
            for ours, theirs, shrink in zip(planes, inset, shrinks, strict=True):
                covered = picture.covered(theirs, operation.region, inner[0], inner[1], shrink)
                ours[picture.covered(ours, operation.region, left, top, shrink)] = theirs[covered]
        else:
            return effects.apply(operation, planes, left, top)
        return planes


def _even(region: Region) -> Region:
    """Grows a region to whole chroma samples."""
    x1, y1, x2, y2 = region
    return x1 - x1 % 2, y1 - y1 % 2, x2 + x2 % 2, y2 + y2 % 2


def _stretch_patch(planes: Planes, patch: Patch, source: DecodedImage, left: int, top: int) -> None:
    (scale_x, _, x), (_, scale_y, y), _ = patch.matrix.tolist()
    x1, y1, x2, y2 = map(float, patch.bounds)
    across = x1 - left, x2 - left, x - left, scale_x * source.width
    down = y1 - top, y2 - top, y - top, scale_y * source.height
    resample.stretch_planes(source.planes, planes, across, down)


def _warp_patch(planes: Planes, patch: Patch, source: DecodedImage, left: int, top: int) -> None:
    assert patch.outline is not None
    (x1, y1, x2, y2), (height, width) = patch.bounds, planes[0].shape
    if x2 <= left or y2 <= top or x1 >= left + width or y1 >= top + height:
        return
    from_unit = shift(-left, -top).dot(patch.matrix).dot(affine(source.width, source.height, 0, 0))
    _, to_unit = cv2.invert(from_unit)  # far faster than NumPy's on so small a matrix
    outline = np.subtract(patch.outline, (left, top), order="C")
    for plane, target, shrink in zip(source.planes, planes, picture.shrinks(True), strict=True):
        resample.warp(plane, target, outline, to_unit, shrink)


def _warp_with_opencv(
    planes: Planes, patch: Patch, source: DecodedImage, left: int, top: int
) -> None:
    for shrink, numbers in ((1, (0,)), (2, (1, 2))) if picture.is_planar(planes) else ((1, (0,)),):
        rows, columns = picture.covered(planes[numbers[0]], patch.bounds, left, top, shrink)
        if rows.start >= rows.stop or columns.start >= columns.stop:
            continue
        x, y = left / shrink + columns.start, top / shrink + rows.start
        to_indices = np.array([[1 / shrink, 0, -x - 0.5], [0, 1 / shrink, -y - 0.5], [0, 0, 1]])
        matrix = to_indices.dot(patch.matrix).dot(source.from_indices(numbers[0]))
        mask = None
        if patch.outline is not None:
            height, width = rows.stop - rows.start, columns.stop - columns.start
            mask = np.zeros((height, width), np.uint8)
            outline = np.subtract(patch.outline / shrink, (x, y), order="C")
            for row, start, stop in resample.spans_inside(outline, width, height, 1).tolist():
                mask[row, start:stop] = 1
        for number in numbers:
            target = planes[number][rows, columns]
            warped = target if mask is None else np.empty_like(target)
            _warp(source.planes[number], matrix, warped)
            if mask is not None:
                cv2.copyTo(warped, mask, target)


def _warp(plane: Pixels, matrix: Floats, target: Pixels) -> None:
    size = target.shape[1], target.shape[0]
    if matrix[2, 0] or matrix[2, 1]:
        cv2.warpPerspective(plane, matrix, size, target, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
    else:
        cv2.warpAffine(plane, matrix[:2], size, target, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
