"""Gets a run its catalog: the stored one where the source has not changed, or a new scan."""

import contextlib
import json
from dataclasses import dataclass, field
from typing import Any

from prep import sources
from prep.catalog import Catalog
from prep.engine.executors.executor import Executor
from prep.errors import DamagedError, NotFoundError
from prep.events import Listener
from prep.shards.layout import LAST_SCAN, SCAN_MEMORY
from prep.shards.manifest import Manifest
from prep.shards.stored_catalog import read_catalog, read_report
from prep.store import Store, is_remote
from prep.version import READER_VERSION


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
    discovery: sources.Discovery,
    executor: Executor,
    listener: Listener,
    cache: bytes | None = None,
) -> LoadedCatalog:
    """Loads the stored catalog if the source is unchanged, and scans the source otherwise."""
    if manifest and store.read_if_present(LAST_SCAN) == _last_scan(discovery, manifest.catalog_id):
        with contextlib.suppress(DamagedError, NotFoundError):
            return load_stored(store, manifest, discovery.roots)
    executor.require_shared([root for root in discovery.roots if not is_remote(root)])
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
