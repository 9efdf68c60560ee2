"""One sample as it is stored: two adjacent tar members, `KEY.jpg` or `KEY.png`, and `KEY.json`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from prep.labels import Labels
from prep.store.base import Data

BLOCK = 512
END_OF_TAR = bytes(2 * BLOCK)

# A ustar header after its name and size: no time and no owner, so that equal samples are equal.
_MODE_AND_OWNER = b"0000444\0" + b"0000000\0" * 2
_TIME = b"00000000000\0"
_KIND_AND_MAGIC = (b"0" + bytes(100) + b"ustar\x0000").ljust(BLOCK - 156, b"\0")
_FIXED_SUM = sum(_MODE_AND_OWNER + _TIME + b" " * 8 + _KIND_AND_MAGIC)


@dataclass(frozen=True, slots=True)
class Sample:
    key: str
    extension: str  # "jpg" or "png"
    image: Data
    json: Data

    def annotation(self) -> dict[str, Any]:
        annotation: dict[str, Any] = orjson.loads(self.json)
        return annotation


def sample_to_tar(sample: Sample) -> bytes:
    pieces: list[Data] = []
    for extension, data in ((sample.extension, sample.image), ("json", sample.json)):
        header = _header(f"{sample.key}.{extension}".encode(), len(data))
        pieces += header, data, bytes(-len(data) % BLOCK)
    return b"".join(pieces)


def sample_from_tar(data: memoryview) -> tuple[Sample, int]:
    """Parses the sample at the start of `data` without a copy, and returns its length too."""
    image_name, image, middle = _member(data, 0)
    json_name, json, end = _member(data, middle)
    key, _, extension = image_name.partition(".")
    if json_name != f"{key}.json":
        raise ValueError(f"{image_name} is followed by {json_name}")
    return Sample(key, extension, image, json), end


def _header(name: bytes, size: int) -> bytes:
    size_field = b"%011o\0" % size
    checksum = b"%06o\0 " % (_FIXED_SUM + sum(name) + sum(size_field))
    return (
        name.ljust(100, b"\0") + _MODE_AND_OWNER + size_field + _TIME + checksum + _KIND_AND_MAGIC
    )


def _member(data: memoryview, offset: int) -> tuple[str, memoryview, int]:
    header, start = bytes(data[offset : offset + BLOCK]), offset + BLOCK
    name, size = header[:100].rstrip(b"\0"), int(header[124:135], 8)
    end = start + size + -size % BLOCK
    if header != _header(name, size) or not start <= end <= len(data):
        raise ValueError(f"the tar member at byte {offset} is damaged")
    return name.decode(), data[start : start + size], end


def encode_annotation(
    width: int,
    height: int,
    labels: Labels,
    sources: Sequence[str],
    *,
    with_ignore: bool,
    extra: dict[str, Any] | None = None,
) -> bytes:
    """Encodes a sample's JSON. `Labels.from_json` reads its labels back."""
    fields = labels.to_json(with_ignore=with_ignore)
    # The order of the keys is part of a shard's bytes.
    head = {"width": width, "height": height, "boxes": None, "classes": None, "sources": sources}
    return orjson.dumps(head | fields | (extra or {}))
