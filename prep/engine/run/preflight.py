"""Checks that a new dataset can be made, before its output is claimed or anything is removed."""

from prep.catalog import Catalog
from prep.engine.executors.executor import Executor
from prep.engine.run import estimate
from prep.engine.versions.remove import shard_bytes
from prep.samples.spec import SampleSpec
from prep.shards.layout import MANIFEST
from prep.shards.manifest import Manifest
from prep.store import Store, is_remote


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
