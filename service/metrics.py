"""`/metrics`: the same snapshots that the API gives, as Prometheus gauges."""

import asyncio
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, generate_latest

from prep.errors import PrepError, StoreError
from prep.status.state import State
from service import schema
from service.datasets import DatasetMonitor, RootMonitor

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
    ("samples_per_second", "samples_per_second", "Throughput, while running."),
    ("time_left_seconds", "seconds_left", "Time left at that throughput."),
    ("updated_timestamp_seconds", "updated", "When the newest shard was written."),
)
_TRAINER_GAUGES = (
    ("epoch", "epoch", "The epoch that the trainer is in."),
    ("epoch_samples", "samples", "Samples consumed in that epoch, by all ranks."),
    ("samples_per_second", "samples_per_second", "Training throughput, while it is at work."),
    ("waiting_ratio", "waiting_share", "Share of its time spent waiting for data, while at work."),
    ("silent", "silent", "1 if it has not finished, and has stopped reporting."),
    ("holds_from_epoch", "holds_from_epoch", "The first epoch that it keeps from eviction."),
    ("report_timestamp_seconds", "time", "When it last reported."),
)
# A report outlives its trainer, and an alert on its last pace would never clear.
_PACE_FIELDS = ("samples_per_second", "waiting_share")


async def render_metrics(root: RootMonitor) -> bytes:
    # A registry for each scrape, so that a deleted dataset's series go with it.
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"prep_{name}", meaning, labels, registry=registry)

    store_up = gauge("store_up", "1 if ROOT can be listed.")
    try:
        found, unreadable = await root.snapshots()
    except StoreError:
        return generate_latest(registry)
    store_up.set(1)

    readable = gauge("dataset_readable", "0 if the dataset's status cannot be read.", "dataset")
    for each in unreadable:
        readable.labels(each.name).set(0)
    states = gauge("dataset_state", "1 for the state that the dataset is in.", "dataset", "state")
    for monitor, snapshot in found:
        readable.labels(monitor.name).set(1)
        for state in get_args(State):
            states.labels(monitor.name, state).set(state == snapshot.dataset.state)
    for name, field, meaning in _DATASET_GAUGES:
        family = gauge(f"dataset_{name}", meaning, "dataset")
        for monitor, snapshot in found:
            if (value := getattr(snapshot.dataset, field)) is not None:
                family.labels(monitor.name).set(value)

    reports = await asyncio.gather(*(_trainers(monitor) for monitor, _ in found))
    for name, field, meaning in _TRAINER_GAUGES:
        family = gauge(f"trainer_{name}", meaning, "dataset", "trainer")
        for (monitor, _), trainers in zip(found, reports, strict=True):
            for trainer in trainers:
                at_work = trainer.state in ("training", "waiting") and not trainer.silent
                value = getattr(trainer, field)
                if value is not None and (at_work or field not in _PACE_FIELDS):
                    family.labels(monitor.name, trainer.name).set(value)
    return generate_latest(registry)


async def _trainers(monitor: DatasetMonitor) -> list[schema.Trainer]:
    try:
        return await monitor.trainers()
    except PrepError:  # one dataset's trouble must not hide the others' series
        return []
