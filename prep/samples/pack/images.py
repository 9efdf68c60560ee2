"""A pack's images as a renderer holds them: parsed at once, and decoded when first painted."""

import contextlib
import math
from collections.abc import Callable, Iterator

import numpy as np
import orjson

from prep.catalog import SourceImage
from prep.errors import DamagedError
from prep.images import UnreadableImageError, decode
from prep.labels import Labels
from prep.locations import ImageLocation
from prep.render import picture
from prep.render.paint import DecodedImage
from prep.render.picture import Planes
from prep.samples.pack.requests import StoredImage, decoded_bytes
from prep.samples.pack.system import SharedMemory
from prep.samples.spec import SampleSpec
from prep.shards.index import REPAIR

_NOWHERE = ImageLocation(0, "")


class SharedImages:
    """Decoded images in a file that all of a loader's workers map, so each is held once."""

    def __init__(self, memory: SharedMemory, spec: SampleSpec) -> None:
        self._descriptor, self._memory = memory.handles[0], np.frombuffer(memory.map(), np.uint8)
        self._spec, self._stride = spec, decoded_bytes(spec)

    def get(self, number: int, size: tuple[int, int], make: Callable[[], Planes]) -> Planes:
        """An image's planes, which the first worker to ask for them decodes."""
        slot = self._memory[number * self._stride : (number + 1) * self._stride]
        planes, start = [], 0
        for shape in picture.plane_shapes(*size, self._spec.is_planar):
            planes.append(slot[start : (start := start + math.prod(shape))].reshape(shape))
        with self._locked(number):
            if not slot[-1]:  # set last, so a killed worker leaves nothing half-written in use
                for plane, decoded in zip(planes, make(), strict=True):
                    plane[...] = decoded
                slot[-1] = 1
        return tuple(planes)

    @contextlib.contextmanager
    def _locked(self, number: int) -> Iterator[None]:
        import fcntl  # Windows lacks it, and shares no images

        fcntl.lockf(self._descriptor, fcntl.LOCK_EX, 1, number)
        try:
            yield
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, number)


class PackImage:
    """One image of a pack, with its labels."""

    def __init__(
        self, number: int, stored: StoredImage, spec: SampleSpec, shared: SharedImages | None
    ) -> None:
        annotation = orjson.loads(stored.json)
        self.source = SourceImage(
            path=annotation["sources"][0],
            location=_NOWHERE,
            width=annotation["width"],
            height=annotation["height"],
            orientation=1,
            digest="",
            labels=spec.relabelled(Labels.from_json(annotation)),
        )
        self._number, self._encoded = number, stored.image
        self._spec, self._shared = spec, shared
        self._decoded: DecodedImage | None = None

    def decoded(self) -> DecodedImage:
        if self._decoded is None:
            size, shared = self._spec.working_size(self.source), self._shared
            planes = shared.get(self._number, size, self._decode) if shared else self._decode()
            self._encoded = b""
            self._decoded = DecodedImage(planes, self.source.width, self.source.height)
        return self._decoded

    def _decode(self) -> Planes:
        size = self._spec.working_size(self.source)
        # Interpolating the chroma only to halve it again would blur it, and take longer.
        is_halved = self._spec.is_planar and size == (self.source.width, self.source.height)
        try:
            rgb = decode(
                self._encoded,
                size=size,
                method=self._spec.train_method,
                smooth_chroma=not is_halved,
            )
        except UnreadableImageError as error:
            raise DamagedError(f"The pack's {self.source.path} {error.cause}.", REPAIR) from error
        return picture.from_rgb(rgb, self._spec.is_planar)
