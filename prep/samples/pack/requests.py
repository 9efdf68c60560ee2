"""What a loader sends to its workers. Importing this does not load the renderer's compiler."""

from dataclasses import dataclass
from pickle import PickleBuffer
from typing import NamedTuple

from prep.samples.collate import BatchLayout, Collated, Collator
from prep.samples.pack.cache import DecodedCache
from prep.samples.pack.system import SharedMemory
from prep.samples.spec import SampleSpec


class StoredImage(NamedTuple):
    """An image's two members in a pack."""

    image: bytes | PickleBuffer  # a `PickleBuffer` is sent to a worker without a copy
    json: bytes


class SampleRequest(NamedTuple):
    position: int
    images: list[int]  # the primary, and then the partners in the order that they are drawn


@dataclass(frozen=True, kw_only=True)
class WorkerSetup:
    """What stays the same from step to step. The user's own classes travel in it, by value."""

    spec: SampleSpec
    collator: Collator
    batches: SharedMemory
    cache: DecodedCache | None


@dataclass(frozen=True, kw_only=True)
class PaintRequest:
    """One worker's share of a step."""

    step: tuple[int, int]  # its epoch and its first position
    setup: WorkerSetup | bytes | None  # pickled for a process. It makes a worker start afresh.
    forget: list[int]  # the images that it no longer needs
    new: dict[int, StoredImage | None]  # those that it needs and lacks; None if in the cache
    offset: int  # where the batch's pixels start in the shared memory
    layout: BatchLayout  # with this worker's placements only
    samples: list[SampleRequest]  # one for each of those


class Reply(NamedTuple):
    step: tuple[int, int]  # as in the request
    outcome: Collated | Exception | None  # None if other workers have all the samples
