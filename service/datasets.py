"""Keeps the status of the datasets under ROOT current, for as long as clients ask for it."""

import asyncio
from dataclasses import dataclass
from functools import cached_property

from prep.errors import NotFoundError, PrepError
from prep.samples.requested_settings import non_default_settings
from prep.shards.layout import MANIFEST
from prep.shards.manifest import Manifest, read_manifest
from prep.status.origin import as_flags, read_origin
from prep.status.state import Epochs, TrainerStatus, read_status_and_epochs, trainer_status
from prep.status.trainers import TrainerReport, read_trainer_reports
from prep.store import Store, is_remote
from prep.validation import validated
from service import schema
from service.cache import BatchingPool, TimedCache
from service.listing import EpochLister
from service.source_report import SourceReportReader
from service.stores import as_damage, as_text_within, list_root

_MOST_SAMPLES = 2**53  # beyond this, JSON's readers cannot count
_IDLE_DATASETS_PER_SECOND = 100  # how fast a long list renews those that no run is writing


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A dataset's status at one moment."""

    store: Store
    manifest: Manifest
    epochs: Epochs
    dataset: schema.Dataset
    body: str  # `dataset` as JSON: the answer that is asked for most

    @cached_property
    def evicted(self) -> set[int]:
        return {epoch for (_, epoch), stored in self.epochs.items() if stored.state == "evicted"}

    def trainers(self, reports: list[TrainerReport]) -> list[TrainerStatus]:
        return [trainer_status(self.manifest, report, self.evicted) for report in reports]


class DatasetMonitor:
    """Reads and caches one dataset's status, its trainers, its origin and its source's report."""

    def __init__(self, name: str, store: Store) -> None:
        self.name, self.store = name, store
        self.snapshot = TimedCache(self._read_snapshot)
        self.trainer_reports = TimedCache(lambda: read_trainer_reports(store))
        self.report = TimedCache(SourceReportReader(store).read)
        self.origin = TimedCache(self._read_origin)
        self.was_running = False  # when it was last read
        self._lister: EpochLister | None = None

    async def trainers(self) -> list[TrainerStatus]:
        return (await self.snapshot.get()).trainers(await self.trainer_reports.get())

    def _read_origin(self) -> schema.DatasetOrigin:
        manifest = read_manifest(self.store)
        origin = read_origin(self.store, manifest)
        with as_damage(self.store, MANIFEST):
            return schema.DatasetOrigin(
                sources=origin.sources,
                source_options=as_text_within(origin.source_options),
                source_flags=as_flags(origin.source_options or {}),
                created=origin.created,
                changed_settings=non_default_settings(manifest, origin),
            )

    def _read_snapshot(self) -> Snapshot:
        store = self.store
        try:
            manifest = read_manifest(store)
        except NotFoundError:
            self._lister = None
            raise
        with as_damage(store, MANIFEST):
            if manifest.total_samples > _MOST_SAMPLES:
                raise ValueError("it plans an impossible number of samples")
        if not self._lister or self._lister.manifest != manifest:
            self._lister = EpochLister(store, manifest)
        status, epochs = read_status_and_epochs(store, manifest, self._lister.refresh)
        self.was_running = status.state == "running"
        found = {
            "name": self.name,
            "url": store.url,
            "epoch_samples": manifest.epoch_samples,
            "updated": max(filter(None, (e.updated for e in epochs.values())), default=None),
        }
        with as_damage(store, MANIFEST):
            dataset = validated(schema.Dataset, vars(manifest) | vars(status) | found)
            body = dataset.model_dump_json()
        return Snapshot(store=store, manifest=manifest, epochs=epochs, dataset=dataset, body=body)


class RootMonitor:
    """Finds the datasets under ROOT, and keeps a monitor for each."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._monitors: dict[str, DatasetMonitor] = {}
        self.folders = TimedCache(self._read_folders)
        # Reading every dataset must not hold up the one that is being looked at. Threads hide a
        # bucket's latency; on a local disk they only fight for the interpreter.
        threads, batch_size = (16, 1) if is_remote(store.url) else (1, 50)
        self._pool = BatchingPool(threads, batch_size)

    async def monitor(self, name: str) -> DatasetMonitor:
        """Finds a dataset among the listed folders, so that a request's text never joins a path."""
        if monitor := (await self.folders.get()).get(name):
            return monitor
        raise NotFoundError(
            f"There is no dataset {name!r} in {self.store.url}.", "/v1/datasets lists them."
        )

    async def snapshots(
        self,
    ) -> tuple[list[tuple[DatasetMonitor, Snapshot]], list[schema.Unreadable]]:
        """Returns every dataset's status, and apart from them the datasets that cannot be read."""
        monitors = (await self.folders.get()).values()
        idle = max(len(monitors) / _IDLE_DATASETS_PER_SECOND, 1)
        reads = (
            monitor.snapshot.get(self._pool, lifetimes=1 if monitor.was_running else idle)
            for monitor in monitors
        )
        results = await asyncio.gather(*reads, return_exceptions=True)
        found, unreadable = [], []
        for monitor, result in zip(monitors, results, strict=True):
            if isinstance(result, Snapshot):
                found.append((monitor, result))
            elif not isinstance(result, NotFoundError):  # which is a folder of something else
                cause = str(result) if isinstance(result, PrepError) else repr(result)
                unreadable.append(schema.Unreadable(name=monitor.name, cause=cause))
        return found, unreadable

    async def trainers(self, monitor: DatasetMonitor, snapshot: Snapshot) -> list[TrainerStatus]:
        """Returns the trainers of one of `snapshots()`, with none if they cannot be read."""
        try:
            return snapshot.trainers(await monitor.trainer_reports.get(self._pool))
        except PrepError:  # one dataset's trouble must not hide the others'
            return []

    def _read_folders(self) -> dict[str, DatasetMonitor]:
        known = {monitor.store.url: monitor for monitor in self._monitors.values()}
        self._monitors = {
            name: known.get(store.url) or DatasetMonitor(name, store)
            for name, store in list_root(self.store).items()
        }
        return self._monitors
