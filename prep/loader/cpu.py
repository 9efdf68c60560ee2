"""Decodes on the CPU: threads write straight into the batch's memory, outside Python's lock."""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np
import simplejpeg
import torch

from prep.errors import DamagedError
from prep.images import Pixels
from prep.loader.batch import Batch
from prep.loader.batch_memory import BatchBuffers
from prep.loader.hsv import recolour_array
from prep.loader.layout import FILL, Size
from prep.loader.painter import DecodingPainter, Finish, StoredStep
from prep.loader.threads import ThreadPool
from prep.samples.collate import Placement, write_resized
from prep.shards.index import REPAIR
from prep.shards.sample import Sample


class CpuPainter(DecodingPainter):
    """Decodes on threads. Batches are in pinned memory if `pin_for` names a GPU."""

    def __init__(self, threads: int, prefetch: int, pin_for: torch.device | None) -> None:
        self._threads, self._buffers = (
            ThreadPool("decode", threads),
            BatchBuffers(prefetch, pin_for),
        )

    def decode(self, stored: StoredStep) -> Finish:
        images, pixels = self._buffers.allocate(stored.layout)
        if stored.layout.has_padding:
            pixels.fill(FILL)
        placements = stored.layout.placements
        count = min(len(self._threads), len(placements))
        paint = partial(_paint, pixels, stored.samples, stored.sizes)
        shares = [self._threads.submit(partial(paint, placements[n::count])) for n in range(count)]
        batch = stored.labelled(images.permute(0, 3, 1, 2))

        def finish() -> Batch:
            for share in shares:
                share.result()
            return batch

        return finish

    def close(self) -> None:
        self._threads.stop(wait=True)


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
