"""A pack's images as a renderer holds them: parsed at once, and decoded when first painted."""

import math

import orjson

from prep.catalog import SourceImage
from prep.errors import DamagedError
from prep.images import Pixels, UnreadableImageError, decode
from prep.labels import Labels
from prep.locations import ImageLocation
from prep.render import colour, picture
from prep.render.paint import DecodedImage
from prep.render.picture import Planes
from prep.samples.pack.cache import DamagedRecordError, DecodedCache
from prep.samples.pack.requests import StoredImage
from prep.samples.spec import SampleSpec
from prep.shards.index import REPAIR

_NOWHERE = ImageLocation(0, "")


class PackImage:
    """One image of a pack, with its labels."""

    def __init__(
        self, number: int, stored: StoredImage | None, spec: SampleSpec, cache: DecodedCache | None
    ) -> None:
        """Loads the image from the cache, or else from its `stored` bytes."""
        if kept := cache and cache.read(number):
            stored = StoredImage(b"", kept[1])
        elif stored is None:
            raise DamagedRecordError(f"The kept copy of the pack's image {number} is damaged.")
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
        self._number, self._stored, self._spec, self._cache = number, stored, spec, cache
        self._decoded = self._from_planes(self._split(kept[0])) if kept else None

    def decoded(self) -> DecodedImage:
        if self._decoded is None:
            self._decoded = self._from_planes(self._decode())
            if self._cache:
                self._cache.offer(self._number, self._decoded.planes, self._stored.json)
            self._stored = StoredImage(b"", b"")
        return self._decoded

    def _from_planes(self, planes: Planes) -> DecodedImage:
        return DecodedImage(planes, self.source.width, self.source.height)

    def _split(self, pixels: Pixels) -> Planes:
        planes, start = [], 0
        size = self._spec.working_size(self.source)
        for shape in picture.plane_shapes(*size, self._spec.is_planar):
            planes.append(pixels[start : (start := start + math.prod(shape))].reshape(shape))
        return tuple(planes)

    def _decode(self) -> Planes:
        size = self._spec.working_size(self.source)
        # Interpolating the chroma only to halve it again would blur it, and take longer.
        is_halved = self._spec.is_planar and size == (self.source.width, self.source.height)
        try:
            rgb = decode(
                bytes(self._stored.image),
                size=size,
                method=self._spec.train_method,
                smooth_chroma=not is_halved,
            )
        except UnreadableImageError as error:
            raise DamagedError(f"The pack's {self.source.path} {error.cause}.", REPAIR) from error
        return colour.to_planes(rgb) if self._spec.is_planar else picture.from_rgb(rgb, False)
