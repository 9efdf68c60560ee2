"""Checks that a dataset can be made at its output, before anything there is changed."""

import os

from prep.catalog import Catalog
from prep.engine.executors.executor import Executor
from prep.engine.run import estimate
from prep.engine.versions.remove import shard_bytes
from prep.errors import PrepError
from prep.samples.spec import SampleSpec
from prep.shards.layout import MANIFEST
from prep.shards.manifest import Manifest
from prep.sources import Discovery
from prep.store import Store, is_remote


def require_outside(store: Store, discovery: Discovery) -> None:
    """Refuses an output in the source's own folders. One beside its images is fine."""
    fix = "prep never writes into a source: give an --out elsewhere."
    if _comparable(store.url) in map(_comparable, discovery.roots):
        raise PrepError(f"The output, {store.url}, is the source's own folder.", fix)
    places = {url: _comparable(url) for url in map(store.locate, ("", "train", "val"))}
    for folder in discovery.folders:
        top = _comparable(folder)
        for url, place in places.items():
            if place.startswith(top):
                raise PrepError(f"The output, {url}, is inside the source folder {folder}.", fix)


def require_writable(store: Store) -> None:
    """Refuses a missing bucket, or a folder that cannot be created or written."""
    if is_remote(store.url):
        store.children("status")  # a missing bucket looks like a missing file until it is listed
        return
    nearest = store.url
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if not os.path.isdir(nearest) or not os.access(nearest, os.W_OK | os.X_OK):
        raise PrepError(
            f"Cannot write {store.url}: {nearest} is not a folder that can be written to.",
            "Choose another --out.",
        )


def _comparable(url: str) -> str:
    return f"{url.rstrip('/')}/" if is_remote(url) else os.path.join(os.path.realpath(url), "")


def require_feasible(
    store: Store, spec: SampleSpec, manifest: Manifest, catalog: Catalog, executor: Executor
) -> None:
    """Raises what the run would raise later. With shards at stake, it makes the slow checks too."""
    spec.sampler.weights(catalog.train)  # a pack's would fail only in the trainer
    paths = (*catalog.roots, *([store.locate(MANIFEST)] if store.stat(MANIFEST) else []))
    executor.require_shared([path for path in paths if not is_remote(path)])
    at_stake = shard_bytes(store)
    estimate.require_room(store, spec, manifest, catalog, manifest.total_samples, at_stake)
    if at_stake:
        estimate.try_samples(spec, manifest, catalog)
        executor.workers()  # which starts Ray, or joins it
