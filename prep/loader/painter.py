"""The one protocol between the prefetcher and the ways of turning stored bytes into batches."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from prep.loader.batch import Batch
from prep.loader.collate import Annotation, collate
from prep.loader.layout import BatchLayout, BatchPlanner, Size
from prep.loader.steps import Step
from prep.samples.order import Order
from prep.shards.sample import Sample

Finish = Callable[[], Batch]  # waits until a batch is whole, and returns it


@dataclass(frozen=True)
class StepWork:
    """What a painter needs for one step."""

    runs: Sequence[range]  # the stored positions to read
    start: Callable[[list[Sample]], Finish]  # begins painting, given those samples in order


class Painter(Protocol):
    """Makes batches. Steps are planned, started and finished in order, each on one thread."""

    def plan(self, planner: BatchPlanner, step: Step, order: Order) -> StepWork: ...

    def restart(self) -> None:
        """Says that some of the steps planned so far will never be started."""

    def interrupt(self) -> None:
        """Ends any long wait in a start or a finish, since the loader is closing."""

    def close(self) -> None:
        """Frees what it holds. No start or finish is running."""


@dataclass(frozen=True)
class StoredStep:
    """A step of samples that were stored ready-made, laid out and waiting for their pixels."""

    planner: BatchPlanner
    step: Step
    samples: Sequence[Sample]
    annotations: Sequence[Annotation]
    sizes: Sequence[Size]
    layout: BatchLayout

    def labelled(self, images: Tensor) -> Batch:
        keys = [sample.key for sample in self.samples]
        return collate(images, keys, self.annotations, self.layout, self.planner, self.step)


class DecodingPainter(Painter):
    """A painter of stored samples, which has only to decode them."""

    def plan(self, planner: BatchPlanner, step: Step, order: Order) -> StepWork:
        def start(samples: list[Sample]) -> Finish:
            annotations = [sample.annotation() for sample in samples]
            sizes = [(each["width"], each["height"]) for each in annotations]
            layout = planner.lay_out(step, sizes)
            return self.decode(StoredStep(planner, step, samples, annotations, sizes, layout))

        return StepWork(order.runs(planner.manifest.partition(planner.split), step.own), start)

    def restart(self) -> None:
        return  # each step stands alone

    def interrupt(self) -> None:
        return  # decoding never waits for long

    @abstractmethod
    def decode(self, stored: StoredStep) -> Finish: ...
