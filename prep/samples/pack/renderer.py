"""Composes and paints a worker's share of each step, straight into the batch."""

import pickle

import numpy as np

# Painting would import this and `clipping` on a thread, where a fork could leave them locked.
import numpy.ma

from prep.images import Pixels
from prep.labels import Labels, clipping  # noqa: F401
from prep.render.colour import can_write, write_rgb
from prep.render.paint import paint_sample
from prep.samples.collate import Collated, LabelledSample, write_resized
from prep.samples.pack.images import PackImage
from prep.samples.pack.requests import PaintRequest, Reply, WorkerSetup
from prep.samples.spec import Composition, SampleSpec
from prep.scene import Colour


class PackRenderer:
    """Holds the images that the loader has sent, until it is told to forget them."""

    def reply_to(self, request: PaintRequest) -> Reply:
        """Paints the samples, and returns their labels."""
        try:
            if setup := request.setup:
                self._set_up(pickle.loads(setup) if isinstance(setup, bytes) else setup)
            return Reply(request.step, self._render(request))
        except Exception as error:
            return Reply(request.step, error)

    def _set_up(self, setup: WorkerSetup) -> None:
        self._spec, self._collator = setup.spec, setup.collator
        self._batches = np.frombuffer(setup.batches.map(), np.uint8)
        self._cache = setup.cache
        self._images: dict[int, PackImage] = {}

    def _render(self, request: PaintRequest) -> Collated | None:
        for number in request.forget:
            self._images.pop(number, None)
        for number, stored in request.new.items():
            self._images[number] = PackImage(number, stored, self._spec, self._cache)
        pools = [[self._images[number] for number in each.images] for each in request.samples]
        # Work on small arrays runs faster in one go than between passes over pixels.
        compositions = [
            self._spec.compose_in_turn(
                [image.source for image in pool], request.step[0], each.position
            )
            for each, pool in zip(request.samples, pools, strict=True)
        ]
        layout, labelled = request.layout, []
        batch = layout.pixels(self._batches[request.offset :])
        for to, pool, composition in zip(layout.placements, pools, compositions, strict=True):
            labels = self._paint(composition, pool, batch[to.image, to.rows, to.columns])
            size = composition.scene.width, composition.scene.height
            labelled.append(LabelledSample(labels, size, pool[0].source.path))
        return self._collator(layout, labelled) if labelled or not layout.images else None

    def _paint(self, composition: Composition, pool: list[PackImage], target: Pixels) -> Labels:
        size = composition.scene.height, composition.scene.width
        if size == target.shape[:2]:
            return paint_rgb(self._spec, composition, pool, target)
        whole = np.empty((*size, 3), np.uint8)
        labels = paint_rgb(self._spec, composition, pool, whole)
        write_resized(whole, target)
        return labels


def paint_rgb(
    spec: SampleSpec, composition: Composition, pool: list[PackImage], target: Pixels
) -> Labels:
    """Paints a sample into H×W×3 `target`, and returns its labels."""
    decoded = {place: pool[place].decoded() for place in composition.context.sources}
    scene, colour = composition.scene, None
    match scene.operations:
        # A last change of colour costs far less on the way to RGB than by itself.
        case (*earlier, Colour() as last) if spec.is_planar and can_write(last):
            scene, colour = scene.with_operations(earlier), last
    planes, labels = paint_sample(scene, composition.labels, decoded, planar=spec.is_planar)
    write_rgb(planes, target, colour)
    return labels
