"""Makes batches from a pack. This process reads; its workers decode, compose and paint."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from pickle import PickleBuffer

import cloudpickle

from prep.catalog import ImageTable
from prep.errors import PrepError
from prep.loader.batch import Batch, assemble
from prep.loader.batch_memory import BatchSlots
from prep.loader.layout import FILL, BatchPlanner
from prep.loader.prefetch import Finish, Painter, Resources, StepWork
from prep.loader.steps import Step
from prep.loader.workers import InProcessWorker, Worker, WorkerLostError, WorkerProcess
from prep.samples.collate import BatchLayout, Placement
from prep.samples.order import Order
from prep.samples.pack.cache import DamagedRecordError, open_cache
from prep.samples.pack.plan import PackPlan
from prep.samples.pack.requests import (
    PaintRequest,
    SampleRequest,
    StoredImage,
    WorkerSetup,
)
from prep.samples.pack.settings import sample_spec
from prep.shards.layout import sample_key
from prep.shards.sample import Sample


@dataclass
class _Share:
    """One worker's part of a step, before its images are read."""

    samples: list[SampleRequest] = field(default_factory=list)
    placements: list[Placement] = field(default_factory=list)
    forget: list[int] = field(default_factory=list)
    new: list[int] = field(default_factory=list)


class PackPainter(Painter):
    """Gives each worker the same columns of every step, and tracks the images that it holds."""

    def __init__(
        self, url: str, planner: BatchPlanner, table: ImageTable | None, resources: Resources
    ) -> None:
        self._table = table
        # A short last batch may join the one before it.
        batch_bytes = (planner.rank_batch + 1) * planner.largest_sample_bytes()
        self._memory = BatchSlots(batch_bytes, resources)
        opened = open_cache(
            url,
            planner.manifest,
            sample_spec(planner.manifest, planner.settings),
            resources.cache_bytes,
            resources.cache_dir,
            has_peers=planner.rank_batch < planner.global_batch,
        )
        self._cache_file = opened[0] if opened else None
        self._cache = opened[1] if opened else None
        self._trusts_cache = True  # until a record is found damaged
        handles = [*self._memory.shared.handles, *([self._cache.handle] if self._cache else [])]
        processes = min(resources.workers, planner.rank_batch)
        self._workers: list[Worker] = [WorkerProcess(handles) for _ in range(processes)]
        self._is_remote = bool(processes)
        self._workers = self._workers or [InProcessWorker()]

    def restart(self, planner: BatchPlanner) -> None:
        self._planner, manifest, seed = planner, planner.manifest, planner.seed
        spec = sample_spec(manifest, planner.settings, seed)
        self._plan = PackPlan(
            spec, manifest, self._table, global_batch=planner.global_batch, seed=seed
        )
        setup = WorkerSetup(
            spec=spec, collator=planner.collator, batches=self._memory.shared, cache=self._cache
        )
        self._setup: WorkerSetup | bytes | None = _by_value(setup) if self._is_remote else setup
        # For each worker, the images that it will hold, each with the last row that needs it.
        self._held: list[dict[int, int]] = [{} for _ in self._workers]

    def plan(self, step: Step, order: Order) -> StepWork:
        layout = self._lay_out(step, order)
        count = len(self._workers)
        shares = [self._begin_share(worker, step) for worker in range(count)]
        most_images = self._planner.rank_batch // (4 if self._planner.settings.quad else 1)
        for to in layout.placements:
            worker, position = min(to.image * count // most_images, count - 1), step.own[to.sample]
            share, held = shares[worker], self._held[worker]
            images = self._plan.images(step.epoch, order, position)
            share.samples.append(SampleRequest(position, list(images)))
            share.placements.append(to)
            share.new += [image for image in images if image not in held]
            held |= {image: max(until, held.get(image, until)) for image, until in images.items()}
        wanted = sorted({image for share in shares for image in share.new})
        if self._cache and self._trusts_cache:
            wanted = [image for run in _runs(wanted) for image in self._cache.missing(run)]
        return StepWork(_runs(wanted), partial(self._start, step, layout, shares, wanted))

    def interrupt(self) -> None:
        for worker in self._workers:
            worker.interrupt()

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
        self._memory.close()
        if self._cache_file:
            self._cache_file.close()

    def _lay_out(self, step: Step, order: Order) -> BatchLayout:
        size = partial(self._plan.size, step.epoch, order)
        # Padded for the whole step, a sample is the same on any number of ranks.
        others = step.positions if self._planner.settings.batching.rect else ()
        return self._planner.lay_out(step, list(map(size, step.own)), list(map(size, others)))

    def _begin_share(self, worker: int, step: Step) -> _Share:
        """Lets a worker forget the images that no step from this one on can need."""
        held = self._held[worker]
        row = self._plan.row_of(step.epoch, step.positions.start)
        expired = [image for image in held if held[image] < row]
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
            image: StoredImage(PickleBuffer(sample.image), bytes(sample.json))
            for image, sample in zip(wanted, read, strict=True)
        }
        offset = self._memory.reserve()
        if layout.has_padding:
            self._memory.pixels(offset, layout).fill(FILL)
        for worker, share in zip(self._workers, shares, strict=True):
            request = PaintRequest(
                step=(step.epoch, step.positions.start),
                setup=self._setup,
                forget=share.forget,
                new={image: stored.get(image) for image in share.new},
                offset=offset,
                layout=replace(layout, placements=share.placements),
                samples=share.samples,
            )
            worker.send(request)
        self._setup = None
        return partial(self._finish, step, layout, offset)

    def _finish(self, step: Step, layout: BatchLayout, offset: int) -> Batch:
        try:
            replies = [worker.receive() for worker in self._workers]  # all, to keep in step
            parts = []
            for answered, outcome in replies:
                if answered != (step.epoch, step.positions.start):
                    raise WorkerLostError(f"A worker of the loader answered for step {answered}.")
                if isinstance(outcome, Exception):
                    self._trusts_cache &= not isinstance(outcome, DamagedRecordError)
                    raise outcome
                parts += [outcome] if outcome else []
            images = self._memory.lend(offset, layout).permute(0, 3, 1, 2)
        finally:
            self._memory.release(offset)
        keys = [sample_key("train", step.epoch, position) for position in step.own]
        return assemble(images, layout, keys, parts, len(step.positions))


def _by_value(setup: WorkerSetup) -> bytes:
    try:
        return bytes(cloudpickle.dumps(setup))
    except Exception as error:  # it raises whatever an object's own hooks do
        raise PrepError(
            f"Your transforms or `convert` cannot be sent to the loader's workers: {error}.",
            "Keep locks, open files and models out of them, or give workers=0.",
        ) from error


def _runs(ascending: Iterable[int]) -> list[range]:
    """Joins consecutive numbers, so that neighbours in the pack are one read."""
    groups = groupby(enumerate(ascending), lambda pair: pair[1] - pair[0])
    runs = ([number for _, number in group] for _, group in groups)
    return [range(run[0], run[-1] + 1) for run in runs]
