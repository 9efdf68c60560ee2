"""Composes and paints a worker's share of each step, straight into the batch."""

import math

import cv2
import numpy as np

from prep.images import Pixels
from prep.render.colour import write_rgb
from prep.render.paint import paint
from prep.render.picture import Planes
from prep.samples.encode import annotation_of
from prep.samples.pack.images import PackImage, SharedImages
from prep.samples.pack.memory import mapped_bytes
from prep.samples.pack.requests import PaintRequest, WorkerSetup
from prep.samples.spec import Composition, SampleSpec


class PackRenderer:
    """Holds the images that the loader has sent, until it is told to forget them."""

    def __init__(self, setup: WorkerSetup) -> None:
        self._spec, self._with_ignore = setup.spec, setup.with_ignore
        self._batches = mapped_bytes(setup.batches)
        self._shared = None if setup.images is None else SharedImages(setup.images, setup.spec)
        self._images: dict[int, PackImage] = {}

    def render(self, request: PaintRequest) -> list[bytes]:
        """Paints the samples, and returns each one's JSON."""
        for number in list(self._images) if request.forget is None else request.forget:
            del self._images[number]
        for number, stored in request.new.items():
            self._images[number] = PackImage(number, stored, self._spec, self._shared)
        pools = [[self._images[number] for number in each.images] for each in request.samples]
        # Work on small arrays runs faster in one go than between passes over pixels.
        compositions = [
            self._spec.compose_in_turn(
                [image.source for image in pool], request.epoch, each.position
            )
            for each, pool in zip(request.samples, pools, strict=True)
        ]
        annotations = [annotation_of(each, with_ignore=self._with_ignore) for each in compositions]
        batch = self._batches[request.offset :][: math.prod(request.shape)].reshape(request.shape)
        for each, pool, composition in zip(request.samples, pools, compositions, strict=True):
            if each.target:
                image, left, top, width, height = each.target
                self._paint(
                    composition, pool, batch[image, top : top + height, left : left + width]
                )
        return annotations

    def _paint(self, composition: Composition, pool: list[PackImage], target: Pixels) -> None:
        planes = painted(self._spec, composition, pool)
        if planes[0].shape[:2] == target.shape[:2]:
            write_rgb(planes, target)
        else:
            whole = np.empty((*planes[0].shape[:2], 3), np.uint8)
            write_rgb(planes, whole)
            cv2.resize(whole, target.shape[1::-1], dst=target)


def painted(spec: SampleSpec, composition: Composition, pool: list[PackImage]) -> Planes:
    decoded = {place: pool[place].decoded for place in composition.context.sources}
    return paint(composition.scene, decoded, planar=spec.is_planar)
