"""Makes damaged and missing shards again, from the stored catalog."""

from collections.abc import Sequence

from prep.engine.executors.executor import open_executor
from prep.engine.run.missing_shards import write_missing_shards
from prep.events import Listener
from prep.samples.spec import SampleSpec
from prep.shards.manifest import Manifest
from prep.shards.stored_catalog import read_catalog
from prep.shards.verify import Fault
from prep.store import Store


def repair(
    store: Store,
    manifest: Manifest,
    faults: Sequence[Fault],
    listener: Listener,
    *,
    workers: int | None,
    ray_address: str | None,
) -> None:
    """Mends what `verify` found. A damaged shard stays in place until its replacement is ready."""
    spec, catalog = SampleSpec.stored_in(manifest), read_catalog(store, manifest)
    store.delete(fault.epoch_index for fault in faults if fault.epoch_index)
    damaged = {fault.shard for fault in faults if fault.shard}
    with open_executor(workers, ray_address, listener) as executor:
        write_missing_shards(store, manifest, spec, catalog, executor, listener, damaged)
