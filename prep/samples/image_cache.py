"""Reads source images, and keeps them decoded for painting."""

from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from prep.catalog import SourceImage, content_digest
from prep.errors import NotFoundError, PrepError
from prep.images import PixelRange
from prep.locations import read_image
from prep.render import picture
from prep.render.paint import DecodedImage
from prep.samples.spec import SampleSpec
from prep.store import is_remote, open_store

_KEPT_BYTES = 450_000_000
_READS_IN_FLIGHT = 24

_Key = tuple[str, int, tuple[int, int], bool, PixelRange | None]


class ImageCache:
    """The decoded images that a worker keeps between tasks, while they fit."""

    def __init__(self) -> None:
        self._kept: OrderedDict[_Key, DecodedImage] = OrderedDict()
        self._bytes = 0

    def load(
        self, spec: SampleSpec, roots: Sequence[str], pool: Mapping[int, SourceImage]
    ) -> dict[int, DecodedImage]:
        """The given images, decoded at their working size, by the same keys."""
        planar = spec.is_planar
        keys = {
            place: (
                image.digest,
                image.orientation,
                spec.working_size(image),
                planar,
                image.pixel_range,
            )
            for place, image in pool.items()
        }
        found = {key: self._kept[key] for key in keys.values() if key in self._kept}
        for key in found:
            self._kept.move_to_end(key)
        missing = {key: pool[place] for place, key in keys.items() if key not in found}
        for key, data in zip(missing, read_images(roots, missing.values()), strict=True):
            image = missing[key]
            rgb = image.decode(data, size=key[2])
            found[key] = DecodedImage(picture.from_rgb(rgb, planar), image.width, image.height)
            self._keep(key, found[key])
        return {place: found[key] for place, key in keys.items()}

    def _keep(self, key: _Key, image: DecodedImage) -> None:
        self._kept[key] = image
        self._bytes += sum(plane.nbytes for plane in image.planes)
        while self._bytes > _KEPT_BYTES:
            _, oldest = self._kept.popitem(last=False)
            self._bytes -= sum(plane.nbytes for plane in oldest.planes)


def read_images(roots: Sequence[str], wanted: Iterable[SourceImage]) -> Iterator[bytes]:
    """Reads each image's bytes, in order, and checks that they are the ones that were scanned."""
    stores = [open_store(root) for root in roots]

    def read(image: SourceImage) -> bytes:
        store = stores[image.location.root]
        place = store.locate(image.location.key)
        fix = "Put it back as it was and run again, or start afresh with --overwrite."
        try:
            data = read_image(store, image.location)
        except NotFoundError as error:
            raise PrepError(f"{place} has gone since the scan.", fix) from error
        if content_digest(data) != image.digest:
            raise PrepError(f"{place} has changed since the scan.", fix)
        return data

    if not any(map(is_remote, roots)):
        yield from map(read, wanted)
        return
    with ThreadPoolExecutor(_READS_IN_FLIGHT) as threads:
        reads: deque[Future[bytes]] = deque()
        for image in wanted:
            reads.append(threads.submit(read, image))
            if len(reads) > _READS_IN_FLIGHT:
                yield reads.popleft().result()
        yield from (future.result() for future in reads)
