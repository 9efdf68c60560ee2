"""What a loader sends to its workers. Importing this does not load the renderer's compiler."""

import mmap
from dataclasses import dataclass
from typing import NamedTuple

from prep.samples.collate import BatchLayout, Collator
from prep.samples.spec import SampleSpec, working_side


class StoredImage(NamedTuple):
    """An image's two members in a pack."""

    image: bytes
    json: bytes


class SampleRequest(NamedTuple):
    position: int
    images: list[int]  # the primary, and then the partners in the order that they are drawn


@dataclass(frozen=True, kw_only=True)
class PaintRequest:
    """One worker's share of a step."""

    epoch: int
    forget: list[int] | None  # the images that it no longer needs; None for all
    new: dict[int, StoredImage]  # those that it needs and lacks
    offset: int  # where the batch's pixels start in the shared file
    layout: BatchLayout  # with this worker's placements only
    samples: list[SampleRequest]  # one for each of those


@dataclass(frozen=True, kw_only=True)
class WorkerSetup:
    """A worker's first message."""

    spec: SampleSpec
    collator: Collator
    batches: int  # the descriptor of the file that batches are painted into
    images: int | None  # that of the decoded images, where they are shared

    @property
    def descriptors(self) -> list[int]:
        return [each for each in (self.batches, self.images) if each is not None]


def decoded_bytes(spec: SampleSpec) -> int:
    """The most that a decoded image and one byte more can take, in whole pages."""
    side = working_side(spec.recipe, spec.settings) + 1
    size = side * side * 3 // (2 if spec.is_planar else 1) + 1
    return size + -size % mmap.PAGESIZE
