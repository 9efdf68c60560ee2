"""Decodes a batch of JPEGs with nvJPEG, on a stream of its own, while the caller trains."""

import functools
import timeit
from collections.abc import Callable, Sequence

import simplejpeg
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils import deterministic

from prep.events import log
from prep.loader.decode import DecodingPainter
from prep.loader.deferred import recoloured_tensor
from prep.loader.layout import FILL, Size
from prep.loader.prefetch import Resources
from prep.loader.transfer import SideStream, empty_images
from prep.samples.collate import BatchLayout, Placement
from prep.shards.sample import Sample
from prep.store.base import Data

_PIXELS_AT_ONCE = 1 << 22  # each takes up to 40 bytes of temporaries
_TRIALS = 2  # the first pays for allocating
_IMAGES_COMPARED = 4
# nvJPEG upsamples colour otherwise, which shows only at sharp edges. So blocks are compared.
_BLOCK, _MOST_MEAN_DIFFERENCE = 8, 3.0


class GpuPainter(DecodingPainter):
    """Decodes JPEGs on a GPU for as long as that works, and otherwise on the CPU."""

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._stream, self._is_forced = SideStream(resources.device), resources.decoder == "gpu"
        self._uses_gpu: bool | None = None  # until the first batch has shown

    def decode(
        self, samples: Sequence[Sample], sizes: Sequence[Size], layout: BatchLayout
    ) -> Callable[[], Tensor]:
        on_cpu = functools.partial(super().decode, samples, sizes, layout)
        on_gpu = functools.partial(self._paint, samples, layout)
        try:
            if self._uses_gpu is None and samples:
                self._check([sample.image for sample in samples])
                self._uses_gpu = self._is_forced or self._is_faster(on_gpu, lambda: on_cpu()())
            if self._uses_gpu:
                images = on_gpu()
                return lambda: images
        except Exception as error:  # no decoder, no nvJPEG as on AMD, no memory, an odd JPEG...
            log.warning(f"The CPU decodes in place of {self._stream.device}: {error}")
            self._uses_gpu = False
        return on_cpu()

    def close(self) -> None:
        super().close()
        self._stream.close()

    def _paint(self, samples: Sequence[Sample], layout: BatchLayout) -> Tensor:
        with self._stream.alone():
            return paint(samples, layout, self._stream.device)

    def _check(self, jpegs: Sequence[Data]) -> None:
        """Raises if the GPU's decoder cannot be trusted, judging by a first batch."""
        if torch.are_deterministic_algorithms_enabled() and deterministic.fill_uninitialized_memory:  # type: ignore[attr-defined]
            # torch would fill each new image on our stream while nvJPEG writes it on another.
            raise RuntimeError(
                "torch's deterministic mode could overwrite the GPU's images. To decode there, "
                "set torch.utils.deterministic.fill_uninitialized_memory = False."
            )
        with self._stream.alone():
            decoded = [
                image.cpu() for image in _decode(jpegs[:_IMAGES_COMPARED], self._stream.device)
            ]
        for jpeg, image in zip(jpegs, decoded, strict=False):
            if _differ(image, torch.from_numpy(simplejpeg.decode_jpeg(jpeg)).permute(2, 0, 1)):
                raise RuntimeError("its first images differ from the CPU's.")

    def _is_faster(self, on_gpu: Callable[[], object], on_cpu: Callable[[], object]) -> bool:
        """A GPU with no JPEG engine decodes image by image, and loses to a few cores."""
        gpu, cpu = (min(timeit.repeat(each, number=1, repeat=_TRIALS)) for each in (on_gpu, on_cpu))
        log.info(
            f"Decoding a batch takes {gpu:.3f} s on {self._stream.device}, {cpu:.3f} s on the CPU."
        )
        return gpu < cpu


def _differ(ours: Tensor, expected: Tensor) -> bool:
    if ours.shape != expected.shape:
        return True
    blocks = functional.avg_pool2d(ours.float() - expected, _BLOCK, ceil_mode=True)
    return bool(blocks.abs().mean() > _MOST_MEAN_DIFFERENCE)


def paint(samples: Sequence[Sample], layout: BatchLayout, device: torch.device) -> Tensor:
    """Decodes and places a batch: B×3×H×W uint8 RGB on `device`, which may be the CPU."""
    placements = layout.placements
    images = empty_images(layout, device=device)
    if not placements:
        return images
    decoded = _decode([samples[placement.sample].image for placement in placements], device)
    if layout.has_padding:
        images.fill_(FILL)
    elif len(placements) == len(images) and len({image.shape for image in decoded}) == 1:
        count = max(1, _PIXELS_AT_ONCE // max(decoded[0][0].numel(), layout.width * layout.height))
        for first in range(0, len(images), count):
            some = slice(first, first + count)
            changed = _transformed(torch.stack(decoded[some]), placements[some])
            images[some] = _resized(changed, layout.height, layout.width)
        return images
    for placement, image in zip(placements, decoded, strict=True):
        resized = _resized(
            _transformed(image[None], [placement]), placement.height, placement.width
        )
        images[placement.image, :, placement.rows, placement.columns] = resized[0]
    return images


def _decode(jpegs: Sequence[Data], device: torch.device) -> list[Tensor]:
    # torch warns of read-only memory, hence the copy.
    encoded = [torch.frombuffer(bytearray(jpeg), dtype=torch.uint8) for jpeg in jpegs]
    return list(_jpeg_decoder()(encoded, device=device))


@functools.cache
def _jpeg_decoder() -> Callable[..., list[Tensor]]:
    """Imports a GPU JPEG decoder: torchcodec's if there is one, or else torchvision's."""
    try:
        from torchcodec.decoders import decode_jpeg  # type: ignore[import-not-found, unused-ignore]
    except (ImportError, RuntimeError):  # absent, too old, or built for another torch
        from torchvision import io

        return functools.partial(io.decode_jpeg, mode=io.ImageReadMode.RGB)
    return functools.partial(decode_jpeg, mode="RGB")


def _transformed(images: Tensor, transforms: Sequence[Placement]) -> Tensor:
    """Applies the deferred steps, perhaps in place. Either all samples have gains, or none has."""
    if gains := [transform.gains for transform in transforms if transform.gains]:
        images = recoloured_tensor(images, gains)
    for image, transform in zip(images, transforms, strict=True):
        if axes := [1] * transform.flipud + [2] * transform.fliplr:
            image.copy_(image.flip(axes))
    return images


def _resized(images: Tensor, height: int, width: int) -> Tensor:
    if images.shape[2:] == (height, width):
        return images
    resized: Tensor = functional.interpolate(images.float(), (height, width), mode="bilinear")
    return resized.round_().to(torch.uint8)
