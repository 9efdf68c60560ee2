"""Makes batches from a pack. This process reads; its workers decode, compose and paint."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby

import torch

from prep.catalog import ImageTable
from prep.loader.batch import Batch, assemble
from prep.loader.batch_memory import BatchMemory
from prep.loader.layout import FILL, BatchPlanner
from prep.loader.pack_workers import start_workers
from prep.loader.painter import Finish, StepWork
from prep.loader.steps import Step
from prep.samples.collate import BatchLayout, Placement
from prep.samples.order import Order
from prep.samples.pack.memory import new_shared_file
from prep.samples.pack.plan import PackPlan
from prep.samples.pack.requests import (
    PaintRequest,
    SampleRequest,
    StoredImage,
    WorkerSetup,
    decoded_bytes,
)
from prep.samples.pack.settings import seeded
from prep.samples.spec import SampleSpec
from prep.shards.layout import sample_key
from prep.shards.sample import Sample


@dataclass(frozen=True, kw_only=True)
class PackOptions:
    """How one rank makes samples from a pack."""

    spec: SampleSpec
    table: ImageTable | None  # for the spec's sampler
    share: int  # the most samples that this rank has in a whole step
    workers: int
    cache_bytes: int
    prefetch: int


@dataclass
class _Share:
    """One worker's part of a step, before its images are read."""

    samples: list[SampleRequest] = field(default_factory=list)
    placements: list[Placement] = field(default_factory=list)
    forget: list[int] | None = None
    new: list[int] = field(default_factory=list)


class PackPainter:
    """Gives each worker the same columns of every step, and tracks the images that it holds."""

    def __init__(
        self, options: PackOptions, planner: BatchPlanner, pin_for: torch.device | None
    ) -> None:
        manifest, spec = planner.manifest, seeded(options.spec, planner.seed)
        self._share, self._pin_for = options.share, pin_for
        self._plan = PackPlan(
            spec, manifest, options.table, global_batch=planner.global_batch, seed=planner.seed
        )
        # A short last batch may join the one before it.
        batch_bytes = (options.share + 1) * planner.largest_sample_bytes()
        self._memory = BatchMemory(batch_bytes, options.prefetch)
        processes = min(options.workers, options.share) if os.name == "posix" else 0
        all_decoded = manifest.train_samples * decoded_bytes(spec)
        self._keeps_all = all_decoded <= options.cache_bytes
        self._images = new_shared_file(all_decoded) if self._keeps_all and processes > 1 else None
        setup = WorkerSetup(
            spec=spec,
            collator=planner.collator,
            batches=self._memory.file.fileno(),
            images=self._images.fileno() if self._images else None,
        )
        self._workers = start_workers(processes, setup)
        # For each worker, the images that it will hold, each with the last row that needs it.
        self._held: list[dict[int, int] | None] = []
        self.restart()

    def plan(self, planner: BatchPlanner, step: Step, order: Order) -> StepWork:
        layout = self._lay_out(planner, step, order)
        count = len(self._workers)
        shares = [self._begin_share(worker, step) for worker in range(count)]
        most_images = self._share // 4 if planner.quad else self._share
        for to in layout.placements:
            worker, position = min(to.image * count // most_images, count - 1), step.own[to.sample]
            share, held = shares[worker], self._held[worker]
            assert held is not None
            images = self._plan.images(step.epoch, order, position)
            share.samples.append(SampleRequest(position, list(images)))
            share.placements.append(to)
            share.new += [image for image in images if image not in held]
            held |= {image: max(until, held.get(image, until)) for image, until in images.items()}
        wanted = sorted({image for share in shares for image in share.new})
        return StepWork(_runs(wanted), partial(self._start, step, layout, shares, wanted))

    def restart(self) -> None:
        self._held = [None] * len(self._workers)

    def interrupt(self) -> None:
        for worker in self._workers:
            worker.interrupt()

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
        for file in filter(None, (self._memory.file, self._images)):
            file.close()

    def _lay_out(self, planner: BatchPlanner, step: Step, order: Order) -> BatchLayout:
        sizes = [self._plan.size(step.epoch, order, position) for position in step.own]
        if not planner.manifest.rect:
            return planner.lay_out(step, sizes)
        # Padded for the whole step, a sample is the same on any number of ranks.
        return planner.lay_out(
            step, sizes, [self._plan.size(step.epoch, order, p) for p in step.positions]
        )

    def _begin_share(self, worker: int, step: Step) -> _Share:
        """Lets a worker forget the images that no step from this one on can need."""
        held = self._held[worker]
        if held is None:
            self._held[worker] = {}
            return _Share()
        row = self._plan.row_of(step.epoch, step.positions.start)
        expired = [] if self._keeps_all else [image for image in held if held[image] < row]
        for image in expired:
            del held[image]
        return _Share(forget=expired)

    def _start(
        self,
        step: Step,
        layout: BatchLayout,
        shares: list[_Share],
        wanted: list[int],
        read: list[Sample],
    ) -> Finish:
        stored = {
            image: StoredImage(bytes(sample.image), bytes(sample.json))
            for image, sample in zip(wanted, read, strict=True)
        }
        offset = self._memory.reserve()
        if layout.has_padding:
            self._memory.pixels(offset, layout).fill(FILL)
        for worker, share in zip(self._workers, shares, strict=True):
            request = PaintRequest(
                epoch=step.epoch,
                forget=share.forget,
                new={image: stored[image] for image in share.new},
                offset=offset,
                layout=replace(layout, placements=share.placements),
                samples=share.samples,
            )
            worker.send(request)
        return partial(self._finish, step, layout, offset)

    def _finish(self, step: Step, layout: BatchLayout, offset: int) -> Batch:
        try:
            parts = []
            for reply in [worker.receive() for worker in self._workers]:  # all, to keep in step
                if isinstance(reply, Exception):
                    raise reply
                parts += [reply] if reply else []
            images = self._memory.lend(offset, layout, self._pin_for).permute(0, 3, 1, 2)
        finally:
            self._memory.release(offset)
        keys = [sample_key("train", step.epoch, position) for position in step.own]
        return assemble(images, layout, keys, parts, len(step.positions))


def _runs(ascending: Iterable[int]) -> list[range]:
    """Joins consecutive numbers, so that neighbours in the pack are one read."""
    groups = groupby(enumerate(ascending), lambda pair: pair[1] - pair[0])
    runs = ([number for _, number in group] for _, group in groups)
    return [range(run[0], run[-1] + 1) for run in runs]
