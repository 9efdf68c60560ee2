"""`/metrics`: the same snapshots that the API gives, as Prometheus gauges."""

import asyncio
from collections.abc import Iterable
from typing import get_args

from prometheus_client import Metric, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from prep.errors import StoreError
from prep.status.state import State
from service import schema
from service.datasets import RootMonitor
from service.stores import as_text

Series = Iterable[tuple[tuple[str, ...], float | None]]  # each one's labels, and its value

# Each gauge's name, the field that it shows, and its help. Only counters may end in `_total`.
_DATASET_GAUGES = (
    ("epochs_done", "epochs_done", "Train epochs whose shards are all done."),
    ("epochs_evicted", "epochs_evicted", "Train epochs that a rolling window has deleted."),
    ("epochs_planned", "epochs_total", "Train epochs in the manifest."),
    ("shards_done", "shards_done", "Shards that have their tar and their index."),
    ("shards_planned", "shards_total", "Shards in the manifest, with val."),
    ("shards_evicted", "shards_evicted", "Shards of evicted epochs."),
    ("shards_missing", "shards_missing", "Shards that were done, and are lost."),
    ("samples_done", "samples_done", "Samples in shards that are done."),
    ("samples_evicted", "samples_evicted", "Samples of evicted epochs."),
    ("samples_planned", "samples_total", "Samples in the manifest, with val."),
    ("bytes", "bytes", "Size of the shards that are done."),
    ("samples_per_second", "samples_per_second", "Throughput, while a run is making shards."),
    ("time_left_seconds", "seconds_left", "Time left at that throughput."),
    ("updated_timestamp_seconds", "updated", "When the newest shard was written."),
)
_TRAINER_GAUGES = (
    ("epoch", "epoch", "The epoch that the trainer is in."),
    ("epoch_samples", "samples", "Samples consumed in that epoch, by all ranks."),
    ("samples_per_second", "samples_per_second", "Training throughput, while it is at work."),
    ("waiting_ratio", "waiting_share", "Share of its time spent waiting for data, while at work."),
    ("silent", "silent", "1 if it has stopped reporting, with no word of its end."),
    ("holds_from_epoch", "holds_from_epoch", "The first epoch that it keeps from eviction."),
    ("report_timestamp_seconds", "time", "When it last reported."),
)
# A report outlives its trainer, and an alert on its last pace would never clear.
_PACE_FIELDS = ("samples_per_second", "waiting_share")


class _Scrape(Collector):
    """The gauges of one scrape. None outlives it, so a deleted dataset's series go with it."""

    def __init__(self) -> None:
        self._families: list[Metric] = []

    def add(self, name: str, meaning: str, labels: tuple[str, ...], series: Series) -> None:
        """Adds a gauge, leaving out the series whose value is None."""
        family = GaugeMetricFamily(f"prep_{name}", meaning, labels=labels)
        for label_values, value in series:
            if value is not None:
                family.add_metric([as_text(text) for text in label_values], float(value))
        self._families.append(family)

    def collect(self) -> list[Metric]:
        return [*ProcessCollector(registry=None).collect(), *self._families]


async def render_metrics(root: RootMonitor) -> bytes:
    scrape, is_up = _Scrape(), True
    try:
        found, unreadable = await root.snapshots()
    except StoreError:
        found, unreadable, is_up = [], [], False
    scrape.add("store_up", "1 if ROOT can be listed.", (), [((), is_up)])
    _add_datasets(scrape, [snapshot.dataset for _, snapshot in found], unreadable)
    reports = await asyncio.gather(*(root.trainers(*each) for each in found))
    trainers = [
        ((monitor.name, trainer.name), trainer)
        for (monitor, _), of_dataset in zip(found, reports, strict=True)
        for trainer in of_dataset
    ]
    for name, field, meaning in _TRAINER_GAUGES:
        series = (
            (of, getattr(t, field)) for of, t in trainers if t.at_work or field not in _PACE_FIELDS
        )
        scrape.add(f"trainer_{name}", meaning, ("dataset", "trainer"), series)
    return generate_latest(scrape)


def _add_datasets(
    scrape: _Scrape, datasets: list[schema.Dataset], unreadable: list[schema.Unreadable]
) -> None:
    def add(name: str, meaning: str, series: Series, *more_labels: str) -> None:
        scrape.add(f"dataset_{name}", meaning, ("dataset", *more_labels), series)

    readable = [((each.name,), 0) for each in unreadable] + [((d.name,), 1) for d in datasets]
    add("readable", "0 if the dataset's status cannot be read.", readable)
    states = (((d.name, state), state == d.state) for d in datasets for state in get_args(State))
    add("state", "1 for the state that the dataset is in.", states, "state")
    waiting = (((d.name,), d.waiting_for is not None) for d in datasets)
    add("waiting", "1 while a rolling window's run is waiting for a trainer.", waiting)
    for name, field, meaning in _DATASET_GAUGES:
        add(name, meaning, (((d.name,), getattr(d, field)) for d in datasets))
