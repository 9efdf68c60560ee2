"""Decodes stored samples into batches. Threads write straight into a batch, outside the GIL."""

from collections.abc import Callable, Sequence
from functools import partial

import cv2
import numpy as np
import simplejpeg
from torch import Tensor

from prep.errors import DamagedError
from prep.images import Pixels
from prep.labels import Labels
from prep.loader.batch import assemble
from prep.loader.batch_memory import BatchBuffers
from prep.loader.deferred import recolour_array
from prep.loader.layout import FILL, BatchPlanner, Size
from prep.loader.prefetch import Finish, Painter, Resources, StepWork, ThreadPool
from prep.loader.steps import Step
from prep.samples.collate import BatchLayout, Collator, LabelledSample, Placement, write_resized
from prep.samples.order import Order
from prep.shards.index import REPAIR
from prep.shards.sample import Sample


class DecodingPainter(Painter):
    """Makes batches of samples that were stored finished, and so need only be decoded."""

    def __init__(self, resources: Resources) -> None:
        self._threads = ThreadPool("decode", resources.threads)
        self._buffers = BatchBuffers(resources.prefetch, resources.pin_for)

    def restart(self, planner: BatchPlanner) -> None:
        self._planner = planner

    def plan(self, step: Step, order: Order) -> StepWork:
        partition = self._planner.manifest.partition(self._planner.split)
        return StepWork(order.runs(partition, step.own), partial(self._start, step))

    def interrupt(self) -> None:
        return  # decoding never waits for long

    def close(self) -> None:
        self._threads.stop(wait=True)

    def decode(
        self, samples: Sequence[Sample], sizes: Sequence[Size], layout: BatchLayout
    ) -> Callable[[], Tensor]:
        """Starts on a batch's images, and returns a wait for them."""
        images, pixels = self._buffers.allocate(layout)
        if layout.has_padding:
            pixels.fill(FILL)
        count = min(len(self._threads.threads), len(layout.placements))
        shares = [
            self._threads.submit(
                partial(_paint, pixels, samples, sizes, layout.placements[n::count])
            )
            for n in range(count)
        ]

        def painted() -> Tensor:
            for share in shares:
                share.result()
            return images.permute(0, 3, 1, 2)

        return painted

    def _start(self, step: Step, samples: list[Sample]) -> Finish:
        collator = self._planner.collator
        labelled = [_labelled(sample, collator) for sample in samples]
        sizes, keys = [each.size for each in labelled], [sample.key for sample in samples]
        layout = self._planner.lay_out(step, sizes)
        images = self.decode(samples, sizes, layout)
        labels = collator(layout, [labelled[to.sample] for to in layout.placements])
        return lambda: assemble(images(), layout, keys, [labels], len(step.positions))


def _labelled(sample: Sample, collator: Collator) -> LabelledSample:
    fields = sample.annotation()
    if not (collator.sends_polygons or collator.convert):
        fields.pop("polygons", None)
    return LabelledSample(
        Labels.from_json(fields),
        (fields["width"], fields["height"]),
        fields["sources"][0],
        fields.get("source_size"),
        fields.get("image_id"),
    )


def _paint(
    pixels: Pixels,
    samples: Sequence[Sample],
    sizes: Sequence[Size],
    placements: Sequence[Placement],
) -> None:
    for placement in placements:
        sample, size = samples[placement.sample], sizes[placement.sample]
        target = pixels[placement.image, placement.rows, placement.columns]
        fits = size == (placement.width, placement.height)
        in_place = fits and sample.extension == "jpg" and target.flags.c_contiguous
        decoded = _decode(sample, size, target if in_place else None)
        _apply_deferred(placement, decoded)
        if not in_place:
            write_resized(decoded, target)


def _apply_deferred(drawn: Placement, pixels: Pixels) -> None:
    if drawn.gains:
        recolour_array(pixels, drawn.gains)
    if drawn.fliplr or drawn.flipud:
        cv2.flip(pixels, -1 if drawn.fliplr and drawn.flipud else int(drawn.fliplr), dst=pixels)


def _decode(sample: Sample, size: Size, buffer: Pixels | None = None) -> Pixels:
    try:
        if sample.extension == "jpg":
            decoded = simplejpeg.decode_jpeg(sample.image, buffer=buffer)
        else:
            decoded = cv2.imdecode(np.frombuffer(sample.image, np.uint8), cv2.IMREAD_COLOR_RGB)
        if decoded is None or decoded.shape[1::-1] != size:
            raise ValueError(f"it is not an image of {size[0]}×{size[1]}")
    except (ValueError, cv2.error) as error:
        raise DamagedError(f"Sample {sample.key} does not decode: {error}.", REPAIR) from error
    return np.asarray(decoded, np.uint8)
