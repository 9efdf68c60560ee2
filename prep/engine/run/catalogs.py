"""Gets a run its catalog: the stored one where the source has not changed, or a new scan."""

import contextlib
import json
from dataclasses import dataclass, field
from typing import Any

from prep import sources
from prep.catalog import Catalog
from prep.causes import CAUSES, NOTED
from prep.engine.executors import Executor
from prep.engine.job import ELSEWHERE, Job, StoredDataset, real_folder, require_outside
from prep.engine.pack_source import find_pack, scan_pack
from prep.errors import DamagedError, NotFoundError, PrepError, StoreError
from prep.events import Listener
from prep.samples.pack.settings import require_pixels
from prep.shards.layout import LAST_SCAN, SCAN_MEMORY
from prep.shards.manifest import Manifest
from prep.shards.stored_catalog import read_catalog, read_report
from prep.sources.problems import Problem
from prep.store import Store
from prep.version import READER_VERSION

_HIDE_BOXES = ("only-ignored", "dropped-class")


@dataclass(frozen=True)
class LoadedCatalog:
    """A run's catalog and its report, read from the dataset or newly scanned."""

    catalog: Catalog
    catalog_id: str
    report: dict[str, Any]
    is_stored: bool
    for_reruns: dict[str, bytes] = field(default_factory=dict)  # files that spare the next scan


def load_current(
    store: Store,
    manifest: Manifest | None,
    job: Job,
    template: StoredDataset | None,
    executor: Executor,
    listener: Listener,
) -> LoadedCatalog:
    """Reads a run's source as it is now, and refuses a new one with nothing to learn.

    `manifest` is that of the dataset to continue, if any. A new version of `template` reuses that
    one's scan results.
    """
    if pack := find_pack(job.options):
        require_outside(store.url, [pack.store.url])
        require_pixels(pack.store.url, pack.manifest, job.recipe, job.settings)
        catalog = scan_pack(pack, executor, listener)
        report = read_report(pack.store, pack.manifest)
        return LoadedCatalog(catalog, catalog.digest(), report, is_stored=False)
    cache = template.store.read_if_present(SCAN_MEMORY) if template and not manifest else None
    try:
        discovery = sources.discover_sources(job.options, listener)
        if real_folder(store.url) in map(real_folder, discovery.roots):
            raise PrepError(f"The output, {store.url}, is the source's own folder.", ELSEWHERE)
        for folder in ("", "train", "val"):  # an output beside the source's images is fine
            require_outside(store.locate(folder), discovery.folders)
        current = _stored_or_scanned(store, manifest, discovery, executor, listener, cache)
    except StoreError:
        raise
    except PrepError as error:
        if not (manifest and was_read_by_earlier_version(store, manifest)):
            raise
        raise PrepError(
            error.cause,
            f"{error.fix} Or, since an earlier version of prep read it for {store.url}, add "
            "--frozen to go on with the stored labels.",
        ) from error
    if (
        manifest is None
        and not job.options.allow_empty
        and current.catalog.train.labels.ignore.all()
    ):
        raise PrepError(
            f"No training image has a box{_why_no_boxes(current.report)}.",
            "`prep check` lists all that was left out. To train on backgrounds alone, "
            "give --allow-empty.",
        )
    return current


def _stored_or_scanned(
    store: Store,
    manifest: Manifest | None,
    discovery: sources.Discovery,
    executor: Executor,
    listener: Listener,
    cache: bytes | None,
) -> LoadedCatalog:
    """Loads the stored catalog if the source is unchanged, and scans the source otherwise."""
    if manifest and store.read_if_present(LAST_SCAN) == _last_scan(discovery, manifest.catalog_id):
        with contextlib.suppress(DamagedError, NotFoundError):
            return load_stored(store, manifest, discovery.roots)
    executor.require_shared(discovery.roots)
    cache = cache or store.read_if_present(SCAN_MEMORY)
    scan = sources.scan_sources(discovery, listener, map_tasks=executor.map, cache=cache)
    catalog_id = scan.catalog.digest()
    for_reruns = {SCAN_MEMORY: scan.cache, LAST_SCAN: _last_scan(discovery, catalog_id)}
    return LoadedCatalog(scan.catalog, catalog_id, scan.report, False, for_reruns)


def was_read_by_earlier_version(store: Store, manifest: Manifest) -> bool:
    """True if a dataset's source was read before the readers were last corrected."""
    with contextlib.suppress(DamagedError, NotFoundError):
        return bool(read_report(store, manifest).get("reader_version") != READER_VERSION)
    return False


def load_stored(store: Store, manifest: Manifest, roots: tuple[str, ...]) -> LoadedCatalog:
    """Loads a dataset's own catalog, with its images under `roots`."""
    catalog = read_catalog(store, manifest, roots)
    return LoadedCatalog(catalog, manifest.catalog_id, read_report(store, manifest), is_stored=True)


def _last_scan(discovery: sources.Discovery, catalog_id: str) -> bytes:
    body = {
        "fingerprint": discovery.fingerprint,
        "roots": discovery.roots,
        "catalog_id": catalog_id,
    }
    return json.dumps(body).encode()


def _why_no_boxes(report: dict[str, Any]) -> str:
    """Describes the problem that most likely left train without a box, to end a sentence."""
    counts = report["problem_counts"]
    losses = [cause for cause in counts if CAUSES[cause][1] != NOTED or cause in _HIDE_BOXES]
    if not losses:
        return ": its labels are empty"
    cause = max(losses, key=lambda cause: (cause in _HIDE_BOXES, counts[cause]))
    entry = next(entry for entry in report["problems"] if entry["cause"] == cause)
    example = Problem(*(entry[field] for field in Problem._fields))
    return f" ({counts[cause]:,} × {CAUSES[cause][0]}: {example})"
