"""Paints a batch's polygons into the masks that Ultralytics' segmentation loss takes."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

Outline = Sequence[NDArray[np.int32]]  # an object's parts, each P×2: the pixels of its corners


@dataclass(frozen=True, slots=True)
class Masks:
    order: NDArray[np.intp]  # of the objects: by image, and in each from the largest down
    objects: NDArray[np.integer]  # B×h×w of places in that order from 1, or else N×h×w of 0 and 1
    classes: NDArray[np.float32]  # B×h×w: the class of the smallest object at each point


def paint_masks(
    outlines: Sequence[Outline],
    images: NDArray[np.intp],
    classes: NDArray[np.float32],
    shape: tuple[int, int, int],
    *,
    ratio: int,
    overlap: bool,
) -> Masks:
    """`images` gives each object's image, ascending, in a batch whose `shape` is B×H×W."""
    count, height, width = shape[0], shape[1] // ratio, shape[2] // ratio
    patches = [_patch(outline, ratio, height, width) for outline in outlines]
    areas = np.array([np.count_nonzero(covered) for _, covered in patches], np.intp)
    order = np.lexsort((-areas, images))
    places = np.arange(len(order)) - np.searchsorted(images, images) + 1
    kind = np.int32 if overlap and places.max(initial=0) > 255 else np.uint8
    objects = np.zeros((count if overlap else len(order), height, width), kind)
    by_class = np.zeros((count, height, width), np.float32)
    for row, index in enumerate(order.tolist()):
        (window, covered), image = patches[index], images[index]
        layer, value = (image, int(places[row])) if overlap else (row, 1)
        np.copyto(objects[layer][window], value, where=covered)
        np.copyto(by_class[image][window], classes[index], where=covered)
    return Masks(order, objects, by_class)


def _patch(
    outline: Outline, ratio: int, height: int, width: int
) -> tuple[tuple[slice, slice], NDArray[np.bool_]]:
    """The window of a mask that an object reaches, and what it covers there.

    Filling at the mask's own size would grow every object by half a cell, so the window is filled
    at the image's size and then shrunk.
    """
    x, y, across, down = cv2.boundingRect(np.concatenate(outline))
    left, top = min(max(x // ratio, 0), width - 1), min(max(y // ratio, 0), height - 1)
    right = min(max(-(-(x + across) // ratio), left + 1), width)
    bottom = min(max(-(-(y + down) // ratio), top + 1), height)
    fine = np.zeros(((bottom - top) * ratio, (right - left) * ratio), np.uint8)
    for part in outline:  # one call for all parts would leave a hole where two overlap
        cv2.fillPoly(fine, [part], (1,), offset=(-left * ratio, -top * ratio))
    covered = cv2.resize(fine, (right - left, bottom - top)).view(np.bool_)
    return (slice(top, bottom), slice(left, right)), covered
