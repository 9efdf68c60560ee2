"""Makes the samples that each hold one whole image: a pack's, and any dataset's val samples."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from prep.catalog import SourceImage
from prep.errors import StoreError
from prep.images import Pixels, jpeg
from prep.render import picture
from prep.samples.plan import EarlierSample, Pool, resized_labels
from prep.samples.source_images import read_images
from prep.samples.spec import SampleSpec
from prep.shards.index import checksum
from prep.shards.layout import Split, sample_key
from prep.shards.manifest import Manifest
from prep.shards.sample import Sample, encode_annotation, sample_from_tar
from prep.store import is_remote
from prep.store.base import Data

# With full-resolution chroma this is about 50 dB from the resized source: far finer than mAP sees.
VAL_QUALITY = 98
_READS_IN_FLIGHT = 24

_Encoded = tuple[str, Data]  # an image's extension and bytes


def whole_image_samples(
    pool: Pool, manifest: Manifest, roots: Sequence[str], split: Split
) -> Iterator[Sample]:
    """Yields a pool's images, upright and resized. Those of an earlier version are copied."""
    spec, copies, is_val = pool.spec, _read_all(pool.earlier), split == "val"
    size_of, encode = (spec.val_size, _for_val) if is_val else (spec.packed_size, _for_pack)
    files = read_images(roots, [image for n, image in enumerate(pool.images) if not copies.get(n)])
    for place, image in enumerate(pool.images):
        extension, data = copies.pop(place, None) or encode(spec, image, next(files))
        size, extra = size_of(image), _for_scoring(image) if is_val else None
        labels = resized_labels(image, *size)
        annotation = encode_annotation(
            *size, labels, [image.path], with_ignore=manifest.has_ignore, extra=extra
        )
        yield Sample(sample_key(split, 0, pool.positions[place]), extension, data, annotation)


def val_pixels(spec: SampleSpec, image: SourceImage, data: bytes) -> Pixels:
    """Decodes a val image at the size at which it is stored."""
    method = spec.val_method(oriented=image.labels.corners is not None)
    return image.decode(data, size=spec.val_size(image), method=method)


def _for_val(spec: SampleSpec, image: SourceImage, data: bytes) -> _Encoded:
    """Encodes a val image. A plain JPEG that needs no resizing is stored byte for byte."""
    is_ready = image.orientation == 1 and jpeg.is_upright_at(data, spec.val_size(image))
    if spec.shrink == "bilinear" and spec.quality and is_ready and jpeg.is_plain(data):
        return "jpg", data
    quality = spec.quality and max(spec.quality, VAL_QUALITY)
    return "jpg" if quality else "png", picture.encode((val_pixels(spec, image, data),), quality)


def _for_pack(spec: SampleSpec, image: SourceImage, data: bytes) -> _Encoded:
    size = spec.packed_size(image)
    if image.orientation == 1 and jpeg.is_upright_at(data, size):
        return "jpg", data
    rgb = image.decode(data, size=size, method=spec.train_method)
    return "jpg" if spec.quality else "png", picture.encode((rgb,), spec.quality, rgb_chroma="420")


def _for_scoring(image: SourceImage) -> dict[str, object]:
    known = {"source_size": [image.width, image.height], "image_id": image.image_id}
    return {name: value for name, value in known.items() if value is not None}


def _read_all(samples: Mapping[int, EarlierSample]) -> dict[int, _Encoded | None]:
    if not any(is_remote(sample.store.url) for sample in samples.values()):
        return {place: _read(sample) for place, sample in samples.items()}
    with ThreadPoolExecutor(_READS_IN_FLIGHT) as threads:
        return dict(zip(samples, threads.map(_read, samples.values()), strict=True))


def _read(earlier: EarlierSample) -> _Encoded | None:
    """Reads an earlier sample's image; None if it is gone or damaged, as the source has it."""
    try:
        stored = earlier.store.read_range(earlier.tar, earlier.offset, earlier.length)
    except StoreError:
        return None
    if checksum(stored) != earlier.checksum:
        return None
    sample, _ = sample_from_tar(stored)
    return sample.extension, sample.image
