"""Keeps the status of the datasets under ROOT current, for as long as clients ask for it."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass

from pydantic import TypeAdapter

from prep.errors import DamagedError, NotFoundError, PrepError
from prep.shards.layout import MANIFEST
from prep.shards.listing import read_evictions
from prep.shards.manifest import Manifest, read_manifest
from prep.shards.stored_catalog import read_report
from prep.status.heartbeat import read_failure, read_heartbeat
from prep.status.state import EpochId, summarise_epochs
from prep.status.trainers import read_trainer_reports
from prep.status.window import first_held_epoch
from prep.store import Entry, Store
from service import schema
from service.cache import TimedCache
from service.epochs import StoredEpoch, evicted_epochs
from service.listing import EpochLister
from service.stores import list_root

_MOST_SAMPLES = 2**53  # beyond this, JSON's readers cannot count
_SPLITS = TypeAdapter(dict[str, schema.SplitCounts])
_COUNTS = TypeAdapter(dict[str, int])
_PROBLEMS = TypeAdapter(list[schema.Problem])


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A dataset's status at one moment."""

    store: Store
    manifest: Manifest
    epochs: Mapping[EpochId, StoredEpoch]
    dataset: schema.Dataset
    body: str  # `dataset` as JSON: the answer that is asked for most


@dataclass(frozen=True)
class SourceReport:
    splits: dict[str, schema.SplitCounts]
    problems: list[schema.Problem]
    causes: dict[str, int]  # also those past the most that a report lists


class DatasetMonitor:
    """Reads and caches one dataset's status, its trainers and its source's report."""

    def __init__(self, name: str, store: Store) -> None:
        self.name, self.store = name, store
        self.snapshot = TimedCache(self._read_snapshot)
        self._trainer_reports = TimedCache(lambda: read_trainer_reports(store))
        self.report = TimedCache(self._read_report)
        self._lister: EpochLister | None = None
        self._report: tuple[Entry | None, SourceReport] | None = None

    async def trainers(self) -> list[schema.Trainer]:
        manifest = (await self.snapshot.get()).manifest
        return [
            schema.Trainer(
                silent=report.is_silent(time.time()),
                stored_epoch=manifest.stored_epoch(report.epoch, report.epochs),
                holds_from_epoch=first_held_epoch(manifest, report),
                **asdict(report),
            )
            for report in await self._trainer_reports.get()
        ]

    def _read_snapshot(self) -> Snapshot:
        store = self.store
        try:
            manifest = read_manifest(store)
        except NotFoundError:
            self._lister = None
            raise
        with _as_damage(store, MANIFEST):
            if manifest.epochs * manifest.train_samples + manifest.val_samples > _MOST_SAMPLES:
                raise ValueError("it plans an impossible number of samples")
        if not self._lister or self._lister.manifest != manifest:
            self._lister = EpochLister(store, manifest)
        # In the order of `read_status`, and for its reason.
        heartbeat, failure, now = read_heartbeat(store), read_failure(store), time.time()
        listed, evicted = self._lister.refresh(), read_evictions(store)
        epochs = {**listed, **evicted_epochs(manifest, evicted)}
        tallies = {epoch: stored.done for epoch, stored in epochs.items()}
        status = summarise_epochs(manifest, tallies, heartbeat, failure, now, evicted)
        found = {
            "name": self.name,
            "url": store.url,
            "shards_missing": sum(stored.count("missing") for stored in epochs.values()),
            "updated": max(filter(None, (e.updated for e in epochs.values())), default=None),
        }
        with _as_damage(store, MANIFEST):
            dataset = schema.Dataset.model_validate(vars(manifest) | asdict(status) | found)
            body = dataset.model_dump_json()
        return Snapshot(store=store, manifest=manifest, epochs=epochs, dataset=dataset, body=body)

    def _read_report(self) -> SourceReport:
        """Reads the source's report. It may be large, so it is read again only once it changes."""
        manifest = read_manifest(self.store)
        key = f"catalog/{manifest.catalog_id}/report.json"
        entry = self.store.stat(key)
        if not self._report or self._report[0] != entry:
            report = read_report(self.store, manifest)
            with _as_damage(self.store, key):
                splits = _SPLITS.validate_python(report.get("splits"))
                problems = _PROBLEMS.validate_python(report.get("problems"))
                causes = _COUNTS.validate_python(report.get("problem_counts", {}))
            listed = Counter(problem.cause for problem in problems)
            counts = dict((listed | Counter(causes)).most_common())
            self._report = entry, SourceReport(splits, problems, counts)
        return self._report[1]


class RootMonitor:
    """Finds the datasets under ROOT, and keeps a monitor for each."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._monitors: dict[str, DatasetMonitor] = {}
        self.folders = TimedCache(self._read_folders)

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
        results = await asyncio.gather(
            *(monitor.snapshot.get() for monitor in monitors), return_exceptions=True
        )
        found, unreadable = [], []
        for monitor, result in zip(monitors, results, strict=True):
            if isinstance(result, Snapshot):
                found.append((monitor, result))
            elif not isinstance(result, NotFoundError):  # which is a folder of something else
                cause = str(result) if isinstance(result, PrepError) else repr(result)
                unreadable.append(schema.Unreadable(name=monitor.name, cause=cause))
        return found, unreadable

    def _read_folders(self) -> dict[str, DatasetMonitor]:
        known = {monitor.store.url: monitor for monitor in self._monitors.values()}
        self._monitors = {
            name: known.get(store.url) or DatasetMonitor(name, store)
            for name, store in list_root(self.store).items()
        }
        return self._monitors


@contextlib.contextmanager
def _as_damage(store: Store, key: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        reason = " ".join(line.strip() for line in str(error).splitlines()[:3])
        raise DamagedError(
            f"{store.locate(key)} is damaged ({reason}).", "Restore it from a copy."
        ) from error
