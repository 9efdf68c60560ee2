"""Makes samples: reads and decodes a pool's sources, then composes, paints and encodes."""

from collections import Counter, OrderedDict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from prep.catalog import SourceImage, content_digest
from prep.errors import NotFoundError, PrepError
from prep.images import PixelRange
from prep.job import Composition, Job
from prep.locations import read_image
from prep.recipes import geometry
from prep.render import picture
from prep.render.paint import Source, paint
from prep.shards.layout import sample_key
from prep.shards.manifest import Manifest
from prep.shards.sample import Sample, encode_annotation
from prep.store import is_remote, open_store

# With full-resolution chroma this is about 50 dB from the resized source: far finer than mAP sees.
VAL_QUALITY = 98
_KEPT_BYTES = 450_000_000
_READS_IN_FLIGHT = 24
_COMPOSED_TOGETHER = 32

_Key = tuple[str, int, tuple[int, int], bool, PixelRange | None]


class SourceCache:
    """Decoded sources that a worker keeps between tasks, while they fit."""

    def __init__(self) -> None:
        self._kept: OrderedDict[_Key, Source] = OrderedDict()
        self._bytes = 0

    def load(
        self, job: Job, roots: Sequence[str], pool: Mapping[int, SourceImage]
    ) -> dict[int, Source]:
        planar = job.is_planar
        keys = {
            place: (
                image.digest,
                image.orientation,
                job.working_size(image),
                planar,
                image.pixel_range,
            )
            for place, image in pool.items()
        }
        found = {key: self._kept[key] for key in keys.values() if key in self._kept}
        for key in found:
            self._kept.move_to_end(key)
        missing = {key: pool[place] for place, key in keys.items() if key not in found}
        for key, data in zip(missing, read_sources(roots, missing.values()), strict=True):
            image = missing[key]
            rgb = image.decode(data, size=key[2])
            found[key] = Source(picture.from_rgb(rgb, planar), image.width, image.height)
            self._keep(key, found[key])
        return {place: found[key] for place, key in keys.items()}

    def _keep(self, key: _Key, source: Source) -> None:
        self._kept[key] = source
        self._bytes += sum(plane.nbytes for plane in source.planes)
        while self._bytes > _KEPT_BYTES:
            _, oldest = self._kept.popitem(last=False)
            self._bytes -= sum(plane.nbytes for plane in oldest.planes)


def read_sources(roots: Sequence[str], wanted: Iterable[SourceImage]) -> Iterator[bytes]:
    """Each file's bytes, in order, proven to be those that were scanned."""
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


def train_samples(
    job: Job,
    manifest: Manifest,
    pool: Sequence[SourceImage],
    sources: Mapping[int, Source],
    epoch: int,
    positions: range,
    dropped: Counter[str],
) -> Iterator[Sample]:
    """One shard's samples. Adds the objects that they lose to `dropped`."""
    turns = list(zip(positions, job.turns(epoch, positions), strict=True))
    # Work on small arrays runs faster in one go than between passes over pixels, which evict it.
    for start in range(0, len(turns), _COMPOSED_TOGETHER):
        ready = []
        for position, image in turns[start : start + _COMPOSED_TOGETHER]:
            composition = job.compose(pool, image, epoch, position)
            dropped.update(composition.turn.dropped)
            ready.append((position, composition.scene, _annotation(manifest, composition)))
        for position, scene, annotation in ready:
            encoded = picture.encode(paint(scene, sources, planar=job.is_planar), job.quality)
            key = sample_key("train", epoch, position)
            yield Sample(key, manifest.image_format, encoded, annotation)


def _annotation(manifest: Manifest, composition: Composition) -> bytes:
    scene, turn = composition.scene, composition.turn
    paths = [turn.pool[place].path for place in turn.sources]
    return encode_annotation(
        scene.width, scene.height, composition.labels, paths, with_ignore=manifest.has_ignore
    )


def val_samples(
    job: Job,
    manifest: Manifest,
    roots: Sequence[str],
    pool: Sequence[SourceImage],
    positions: range,
) -> Iterator[Sample]:
    for position, image, data in zip(positions, pool, read_sources(roots, pool), strict=True):
        width, height = job.val_size(image)
        rgb = image.decode(data, size=(width, height), area=True)
        labels = image.labels.mapped(geometry.placement(image, 0, 0, width, height))
        extra: dict[str, object] = {"source_size": [image.width, image.height]}
        if image.image_id is not None:
            extra["image_id"] = image.image_id
        yield Sample(
            sample_key("val", 0, position),
            manifest.image_format,
            picture.encode((rgb,), job.quality and max(job.quality, VAL_QUALITY)),
            encode_annotation(
                width, height, labels, [image.path], with_ignore=manifest.has_ignore, extra=extra
            ),
        )
