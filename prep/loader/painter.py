"""The one protocol between the prefetcher and the ways of turning stored bytes into batches."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from prep.labels import Labels
from prep.loader.batch import Batch, assemble
from prep.loader.layout import BatchPlanner, Size
from prep.loader.steps import Step
from prep.samples.collate import BatchLayout, Collator, LabelledSample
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

    def restart(self, planner: BatchPlanner) -> None:
        """Begins a new run of steps. Some of those planned so far will never be started."""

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
    annotations: Sequence[LabelledSample]
    sizes: Sequence[Size]
    layout: BatchLayout

    def labelled(self, images: Tensor) -> Batch:
        keys = [sample.key for sample in self.samples]
        shown = [self.annotations[to.sample] for to in self.layout.placements]
        labels = self.planner.collator(self.layout, shown)
        return assemble(images, self.layout, keys, [labels], len(self.step.positions))


class DecodingPainter(Painter):
    """A painter of stored samples, which has only to decode them."""

    def plan(self, planner: BatchPlanner, step: Step, order: Order) -> StepWork:
        def start(samples: list[Sample]) -> Finish:
            annotations = [_labelled(sample, planner.collator) for sample in samples]
            sizes = [each.size for each in annotations]
            layout = planner.lay_out(step, sizes)
            return self.decode(StoredStep(planner, step, samples, annotations, sizes, layout))

        return StepWork(order.runs(planner.manifest.partition(planner.split), step.own), start)

    def restart(self, planner: BatchPlanner) -> None:
        return  # each step stands alone

    def interrupt(self) -> None:
        return  # decoding never waits for long

    @abstractmethod
    def decode(self, stored: StoredStep) -> Finish: ...


def _labelled(sample: Sample, collator: Collator) -> LabelledSample:
    fields = sample.annotation()
    if not (collator.sends_polygons or collator.convert):
        fields.pop("polygons", None)
    return LabelledSample(
        Labels.from_json(fields),
        (fields["width"], fields["height"]),
        fields["sources"][0],
        fields.get("source_size"),
        fields.get("image_id"),
    )
