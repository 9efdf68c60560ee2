"""The one renderer. Each tile is warped straight into the output, plane by plane."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from prep.images import Pixels
from prep.labels import Floats
from prep.labels.points import is_upright
from prep.render import effects, kernels, picture
from prep.render.picture import Planes
from prep.render.stretch import stretch
from prep.scene import Blend, Colour, Inset, MeanColour, Region, Scene, Tile


@dataclass(frozen=True, eq=False)
class DecodedImage:
    """A decoded source image. Its planes may have any resolution."""

    planes: Planes
    width: int  # of the full-size image, in whose pixels tiles' matrices start
    height: int

    @cached_property
    def mean(self) -> tuple[Any, ...]:
        means = [np.rint(cv2.mean(plane)) for plane in self.planes]
        return (
            tuple(mean[0] for mean in means) if picture.is_planar(self.planes) else (means[0][:3],)
        )

    @cached_property
    def from_indices(self) -> tuple[Floats, ...]:
        """For each plane, the matrix from its indices to full-size coordinates."""
        steps = [(self.width / p.shape[1], self.height / p.shape[0]) for p in self.planes]
        return tuple(np.array([[x, 0, x / 2], [0, y, y / 2], [0, 0, 1]]) for x, y in steps)


def paint(scene: Scene, sources: Mapping[int, DecodedImage], *, planar: bool) -> Planes:
    luma_or_rgb, *chroma = _paint(scene, sources, planar, _even((0, 0, scene.width, scene.height)))
    return luma_or_rgb[: scene.height, : scene.width], *chroma


def _even(region: Region) -> Region:
    """Grows a region to whole chroma samples."""
    x1, y1, x2, y2 = region
    return x1 - x1 % 2, y1 - y1 % 2, x2 + x2 % 2, y2 + y2 % 2


def _paint(
    scene: Scene, sources: Mapping[int, DecodedImage], planar: bool, region: Region
) -> Planes:
    """Paints one region of a scene."""
    left, top, right, bottom = region
    if isinstance(scene.fill, MeanColour):
        fill = sources[scene.fill.image].mean
    else:
        fill = picture.grey(scene.fill, planar)
    planes = picture.filled(right - left, bottom - top, fill, planar)
    for tile in scene.tiles:
        is_plain = planar and tile.outline is None and is_upright(tile.matrix)
        (_stretch_tile if is_plain else _warp_tile)(planes, tile, sources[tile.image], left, top)
    for step in scene.steps:
        if isinstance(step, Colour):
            _recolour(planes, step)
        elif isinstance(step, Blend):
            for ours, theirs in zip(
                planes, _paint(step.scene, sources, planar, region), strict=True
            ):
                cv2.addWeighted(ours, 1 - step.weight, theirs, step.weight, 0, dst=ours)
        elif isinstance(step, Inset):
            inner = _even(step.region)
            inset = _paint(step.scene, sources, planar, inner)
            for ours, theirs, shrink in zip(planes, inset, picture.shrinks(planar), strict=True):
                covered = picture.covered(theirs, step.region, inner[0], inner[1], shrink)
                ours[picture.covered(ours, step.region, left, top, shrink)] = theirs[covered]
        else:
            planes = effects.apply(step, planes, left, top)
    return planes


def _stretch_tile(planes: Planes, tile: Tile, source: DecodedImage, left: int, top: int) -> None:
    (scale_x, _, x), (_, scale_y, y), _ = tile.matrix.tolist()
    x1, y1, x2, y2 = map(float, tile.window)
    across = x1 - left, x2 - left, x - left, scale_x * source.width
    down = y1 - top, y2 - top, y - top, scale_y * source.height
    for plane, target, shrink in zip(source.planes, planes, picture.shrinks(True), strict=True):
        stretch(plane, target, across, down, shrink)


def _warp_tile(planes: Planes, tile: Tile, source: DecodedImage, left: int, top: int) -> None:
    # Cb and Cr share their geometry, so it is worked out once for both.
    for shrink, numbers in ((1, (0,)), (2, (1, 2))) if picture.is_planar(planes) else ((1, (0,)),):
        rows, columns = picture.covered(planes[numbers[0]], tile.window, left, top, shrink)
        if rows.start >= rows.stop or columns.start >= columns.stop:
            continue
        x, y = left / shrink + columns.start, top / shrink + rows.start
        to_indices = np.array([[1 / shrink, 0, -x - 0.5], [0, 1 / shrink, -y - 0.5], [0, 0, 1]])
        matrix = to_indices.dot(tile.matrix).dot(source.from_indices[numbers[0]])
        mask = None
        if tile.outline is not None:
            mask = np.zeros((rows.stop - rows.start, columns.stop - columns.start), np.uint8)
            kernels.fill_outline(mask, tile.outline / shrink - (x, y))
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


def _recolour(planes: Planes, colour: Colour) -> None:
    values = colour.hue_gain, colour.hue_shift, colour.saturation, colour.value, colour.in_bytes
    gains: Any = tuple(np.array(values, np.float32))
    if picture.is_planar(planes):
        kernels.recolour_planes(planes[0].view("<u2"), planes[1], planes[2], gains)
    else:
        kernels.recolour_rgb(planes[0].reshape(-1), gains)
