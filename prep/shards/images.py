"""Whole images in tars: where each one lies, and how a catalog reads its images from there.

Packs, val splits and staged images are all such tars, with one image and its path in each sample.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from prep.catalog import ImageTable, content_digest
from prep.shards.index import ShardIndex
from prep.shards.sample import BLOCK, Sample


class ImageSpan(NamedTuple):
    """Where an image's bytes lie in a dataset, and their digest."""

    tar: str
    offset: int
    length: int
    digest: str


def locate_images(tar: str, index: ShardIndex, samples: Iterable[Sample]) -> dict[str, ImageSpan]:
    """Returns the span of each of a tar's images, by the image's path."""
    return {
        sample.annotation()["sources"][0]: ImageSpan(
            tar, entry.offset + BLOCK, len(sample.image), content_digest(bytes(sample.image))
        )
        for sample, entry in zip(samples, index.samples, strict=True)
    }


def relocated(table: ImageTable, spans: Mapping[str, ImageSpan], root: int) -> ImageTable:
    """Returns the table, reading each image that has a span from there, under catalog `root`."""
    keys, members, rows = list(table.keys), list(table.members), table.rows.copy()
    for row, path in enumerate(table.paths):
        if span := spans.get(path):
            keys[row], members[row] = span.tar, ("bytes", span.offset, span.length)
            rows["root"][row], rows["digest"][row] = root, span.digest
    return replace(table, keys=keys, members=members, rows=rows)
