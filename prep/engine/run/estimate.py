"""Estimates a run's size and time from a few samples, and checks that it can be done."""

import os
import shutil
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from prep.catalog import Catalog
from prep.engine.executors import Executor
from prep.engine.run import staging
from prep.engine.run.tasks import new_cache, one_thread
from prep.errors import PrepError
from prep.events import Listener
from prep.samples.plan import Pool, SamplePlan
from prep.samples.spec import SampleSpec, working_side
from prep.shards.layout import MANIFEST, STAGED, ShardId, Split, own_files
from prep.shards.manifest import Manifest
from prep.shards.sample import sample_to_tar
from prep.store import Store, is_remote, open_store
from prep.units import duration, size

if TYPE_CHECKING:  # it loads the compiler, which most runs' drivers can do without
    from prep.samples.source_images import ImageCache

_TRIAL_IMAGES = 48
_MOST_BYTES_PER_PIXEL = 4


@dataclass(frozen=True)
class Cost:
    bytes: float
    seconds: float  # on one core


def forecast(
    store: Store, spec: SampleSpec, manifest: Manifest, catalog: Catalog, samples: int, workers: int
) -> str:
    """Describes the size and time that making `samples` will take, for `--dry-run`."""
    if not samples:
        return f"Nothing would be made: {store.url} lacks no shard."
    cost = _cost(spec, manifest, catalog, samples)
    lines = [
        f"To make:  {samples:,} samples in {store.url}",
        f"Size:     about {size(cost.bytes)}",
        f"Time:     about {duration(cost.seconds / workers)} with {workers:,} at work, "
        f"or {duration(cost.seconds)} of one core, without the scan and the writing",
    ]
    at_once = _cost_at_once(manifest, samples, cost)
    if at_once < cost.bytes:
        lines.insert(2, f"At once:  about {size(at_once)}, within the window")
    if not is_remote(store.url):
        free = _free_bytes(store)
        lines.append(
            f"Free:     {size(free)}" + (", which is too little" if free < at_once else "")
        )
    return "\n".join(lines)


def require_feasible(
    store: Store, spec: SampleSpec, manifest: Manifest, catalog: Catalog, executor: Executor
) -> None:
    """Raises what the run would raise later. With shards at stake, it makes the slow checks too."""
    spec.sampler.weights(catalog.train)  # a pack's would fail only in the trainer
    output = [store.locate(MANIFEST)] if store.stat(MANIFEST) else []
    executor.require_shared([*catalog.roots, *output])
    at_stake = sum(entry.size for entry in own_files(store, "train", "val"))
    require_room(store, spec, manifest, catalog, manifest.total_samples, at_stake)
    if at_stake:
        _cost(spec, manifest, catalog, manifest.total_samples)  # makes a few samples of each split
        executor.workers()  # which starts Ray, or joins it


def require_room(
    store: Store,
    spec: SampleSpec,
    manifest: Manifest,
    catalog: Catalog,
    samples: int,
    reclaimed: int = 0,
) -> None:
    """Refuses a run that will not fit its disk, once `reclaimed` bytes are deleted."""
    # A trial would decode frames once more, so unless something is at stake it waits for the tiles.
    if is_remote(store.url) or (not reclaimed and staging.needs_staging(catalog.train)):
        return
    free = _free_bytes(store) + reclaimed
    pixels = working_side(spec.recipe, spec.settings) ** 2
    if samples * pixels * _MOST_BYTES_PER_PIXEL < free:
        return
    needed = _cost_at_once(manifest, samples, _cost(spec, manifest, catalog, samples))
    if needed > free:
        fewer = "" if manifest.epochs == 1 else ", ask for fewer --epochs or add --ahead 2 --evict,"
        raise PrepError(
            f"{store.url} has {size(free)} free, and the {samples:,} samples still to make need "
            f"about {size(needed)}.",
            f"Free some space{fewer} and run again; or choose another --out.",
        )


def _free_bytes(store: Store) -> int:
    nearest = store.url
    while not os.path.isdir(nearest):
        nearest = os.path.dirname(nearest)
    return shutil.disk_usage(nearest).free


def _cost_at_once(manifest: Manifest, samples: int, cost: Cost) -> float:
    if not manifest.evicting:
        return cost.bytes
    # Beside those ahead: the trainer's own epoch, and the one before until its checkpoint.
    window = ((manifest.ahead or 0) + 2) * manifest.train_samples + manifest.val_samples
    return cost.bytes * min(window / samples, 1)


def _cost(spec: SampleSpec, manifest: Manifest, catalog: Catalog, samples: int) -> Cost:
    """Estimates the cost of `samples`. Val is made early, so it counts only if all is to make."""
    val = manifest.val_samples * (samples == manifest.total_samples)
    with one_thread(), tempfile.TemporaryDirectory(prefix="prep-") as folder:
        parts = []
        splits: list[Split] = ["train", "val"] if val else ["train"]
        for split in splits:
            images = len(getattr(catalog, split))
            if staging.needs_staging(getattr(catalog, split)):
                catalog, each = _staged_trial(open_store(folder), spec, manifest, catalog, split)
                parts += [(images, each)] * (samples == manifest.total_samples)
        plan = SamplePlan(spec, catalog)
        parts.append((samples - val, _train_sample(plan, manifest)))
        if val:
            pool = _trial_pool(plan, "val", _TRIAL_IMAGES // 2)
            parts.append((val, _timed(plan, manifest, pool, "val", new_cache())))
    return Cost(
        sum(n * each.bytes for n, each in parts), sum(n * each.seconds for n, each in parts)
    )


def _staged_trial(
    scratch: Store, spec: SampleSpec, manifest: Manifest, catalog: Catalog, split: Split
) -> tuple[Catalog, Cost]:
    """Stages a few of a split's images, and returns their catalog and what each one cost."""
    few = staging.few_groups(getattr(catalog, split))
    catalog = replace(catalog, train=few) if split == "train" else replace(catalog, val=few)
    started, here, quiet = time.perf_counter(), Executor(), Listener()
    catalog = staging.with_staged_images(scratch, manifest, spec, catalog, [split], here, quiet)
    seconds = time.perf_counter() - started
    total = sum(entry.size for entry in scratch.walk(f"{STAGED}/{split}"))
    return catalog, Cost(total / len(few), seconds / len(few))


def _train_sample(plan: SamplePlan, manifest: Manifest) -> Cost:
    pool, cache = _trial_pool(plan, "train", _TRIAL_IMAGES), new_cache()
    if manifest.pack:
        return _timed(plan, manifest, pool, "train", cache)
    started = time.perf_counter()
    cache.load(plan.spec, plan.catalog.roots, dict(enumerate(pool.images)))
    decoding = (time.perf_counter() - started) / len(pool.images)
    # A source that is all one pool stays decoded; any other is decoded again for each pool.
    is_kept = manifest.partition("train").shards == 1
    decoding /= manifest.epochs if is_kept else min(manifest.epochs, plan.epochs_per_pool)
    _timed(plan, manifest, pool, "train", cache)  # loads the compiled kernels
    cost = _timed(plan, manifest, pool, "train", cache)
    return Cost(cost.bytes, decoding + cost.seconds)


def _trial_pool(plan: SamplePlan, split: Split, count: int) -> Pool:
    """Returns a pool of about `count` images from all over a split."""
    order = plan.order(split, 0)
    table = plan.table(split).take(order[:: max(len(order) // count, 1)])
    return Pool(plan.spec, table, range(len(table)))


def _timed(
    plan: SamplePlan, manifest: Manifest, pool: Pool, split: Split, cache: "ImageCache"
) -> Cost:
    """Makes a pool's samples, and returns the mean cost of one."""
    from prep.samples.encode import shard_samples

    started, shard = time.perf_counter(), ShardId(split, 0, 0)
    made = shard_samples(pool, manifest, plan.catalog.roots, shard, cache, Counter())
    total = sum(len(sample_to_tar(sample)) for sample in made)
    return Cost(total / len(pool.images), (time.perf_counter() - started) / len(pool.images))
