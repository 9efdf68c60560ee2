"""Makes whichever of a dataset's shards are missing, or were found damaged."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from prep.catalog import Catalog
from prep.engine.executors import Executor, open_executor
from prep.engine.run import estimate, staging, tasks
from prep.engine.run.inventory import ShardInventory
from prep.engine.run.rolling import follow_trainers
from prep.engine.run.tasks import schedule
from prep.engine.versions.like import EarlierVersion
from prep.errors import PrepError
from prep.events import Listener
from prep.locations import ImageChangedError
from prep.samples.plan import SamplePlan
from prep.samples.spec import SampleSpec
from prep.shards.layout import MANIFEST, ShardId, Split
from prep.shards.manifest import Manifest
from prep.shards.stored_catalog import read_catalog
from prep.shards.verify import Fault
from prep.shards.writer import require_same_dataset
from prep.status.heartbeat import HeartbeatThread
from prep.store import Store, is_remote

# Objects that a crop leaves out, which shards count as "outside", are no loss.
_REASONS = {
    "too_small": "too small",
    "too_thin": "too thin",
    "mostly_cut": "mostly cut off",
    "over_limit": "over the box limit",
}


def write_missing_shards(
    store: Store,
    manifest: Manifest,
    spec: SampleSpec,
    catalog: Catalog,
    executor: Executor,
    listener: Listener,
    damaged: Collection[ShardId] | None = None,
    earlier: EarlierVersion | None = None,
) -> None:
    """Renders and stores the planned shards that the store lacks.

    With `damaged`, it is a repair: those shards are replaced, whatever the rolling window says.
    Whole images are copied from `earlier`, where it has them as they are wanted.
    """
    discarded = set()
    while True:
        try:
            return _write(store, manifest, spec, catalog, executor, listener, damaged, earlier)
        except ImageChangedError as error:
            part = error.location.key
            if error.location.root < len(catalog.roots) or part in discarded:
                raise
            listener.warn(f"{store.locate(part)} is damaged or gone, so it is made again.")
            staging.discard_part(store, part)
            discarded.add(part)


def _write(
    store: Store,
    manifest: Manifest,
    spec: SampleSpec,
    catalog: Catalog,
    executor: Executor,
    listener: Listener,
    damaged: Collection[ShardId] | None,
    earlier: EarlierVersion | None,
) -> None:
    inventory = ShardInventory(store, manifest, damaged or ())
    inventory.finish_interrupted()
    inventory.record_written()
    missing, (stored, due) = inventory.missing_epochs(), inventory.samples()
    heartbeat = HeartbeatThread(store, manifest)
    rounds: Iterable[set[int]] = [missing]
    if damaged is not None:
        rounds = [{shard.epoch for shard in damaged if shard.split == "train"}]
    elif manifest.ahead is not None:
        lost = inventory.lost_epochs()
        rounds = follow_trainers(
            store, manifest, missing - lost, listener, heartbeat.set_waiting_for
        )
        # Every round also makes val, which a trainer may be waiting for.
        if inventory.sizes or lost:
            rounds = itertools.chain([lost], rounds)
    if inventory.evicted and damaged is None:
        listener.note(
            f"{len(inventory.evicted):,} epochs were evicted; --restore makes them again."
        )
    if stored == due:
        list(rounds)  # a window may have something to evict
        staging.remove_spent_parts(store, manifest, catalog)
        listener.note(
            f"Nothing to do: {len(inventory.sizes):,} shards are there, and none is missing."
        )
        inventory.remove_drafts()
        return
    if inventory.sizes:
        listener.note(f"Keeping {len(inventory.sizes):,} finished shards.")
    dropped: Counter[str] = Counter()
    with heartbeat, contextlib.ExitStack() as cleanup:
        cleanup.callback(tasks.process_cache.cache_clear)
        cleanup.callback(listener.end)
        cleanup.push(lambda kind, *_: _record_after_failure(store, manifest) if kind else None)
        executor.require_shared([*catalog.roots, store.locate(MANIFEST)])
        lacking: dict[Split, bool] = {
            "train": bool(missing),
            "val": not inventory.is_whole("val", 0),
        }
        splits = [split for split in lacking if lacking[split]]
        readable = staging.with_staged_images(
            store, manifest, spec, catalog, splits, executor, listener
        )
        executor.await_compiling()
        estimate.require_room(store, spec, manifest, readable, due - stored)
        listener.begin("Packing" if manifest.pack else "Rendering", due, "samples", stored)
        plan = SamplePlan(spec, readable)
        for epochs in rounds:
            done = set(inventory.sizes)
            pieces = schedule(plan, manifest, epochs, done, executor.workers, heartbeat.awaited)
            if earlier:
                pieces = ((earlier.offered_to(pool, s[0].split), s) for pool, s in pieces)
            work = (
                tasks.Task(store, manifest, readable.roots, pool, shards, damaged is not None)
                for pool, shards in pieces
            )
            for written in executor.map(tasks.render, work):
                inventory.add(written.sizes)
                dropped += written.dropped
                samples = sum(map(manifest.samples_in, written.sizes))
                heartbeat.samples += samples
                listener.advance(samples)
            inventory.record_written()
    staging.remove_spent_parts(store, manifest, catalog)
    if counts := [f"{dropped[key]:,} {text}" for key, text in _REASONS.items() if dropped[key]]:
        listener.note(f"The box filter dropped from these samples: {', '.join(counts)}.")
    if not is_remote(store.url):  # looks again, as a worker may have been killed in mid-write
        ShardInventory(store, manifest).remove_drafts()


def _record_after_failure(store: Store, manifest: Manifest) -> None:
    """Records every stored shard, also those of tasks that never returned."""
    with contextlib.suppress(PrepError):  # the store may be what failed
        require_same_dataset(store.impatient(), manifest.dataset_id)
        ShardInventory(store.impatient(), manifest).record_written()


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
