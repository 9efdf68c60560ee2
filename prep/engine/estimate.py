"""Estimates a run's size and time from a few samples, and checks that it fits the disk."""

import os
import shutil
import time
from collections import Counter
from dataclasses import dataclass

from prep.catalog import Catalog
from prep.engine.tasks import one_thread
from prep.errors import PrepError
from prep.job import Job
from prep.recipes.deal import EPOCHS_PER_DEAL
from prep.shards.manifest import Manifest
from prep.shards.sample import sample_to_tar
from prep.store import Store, is_remote
from prep.units import duration, size

_TRIAL_IMAGES = 48
_MOST_BYTES_PER_PIXEL = 4


@dataclass(frozen=True)
class Cost:
    bytes: float
    seconds: float  # on one core


def forecast(
    store: Store, job: Job, manifest: Manifest, catalog: Catalog, samples: int, workers: int
) -> str:
    """Words the size and time that making `samples` will take, for `--dry-run`."""
    if not samples:
        return f"Nothing would be made: {store.url} lacks no shard."
    cost = _cost(job, manifest, catalog, samples)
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
        lines.append(f"Free:     {size(free)}" + (", which is too little" * (free < at_once)))
    return "\n".join(lines)


def require_room(
    store: Store, job: Job, manifest: Manifest, catalog: Catalog, samples: int, reclaimed: int = 0
) -> None:
    """Refuses a run that will not fit its disk, once `reclaimed` bytes are deleted."""
    if is_remote(store.url):
        return
    free = _free_bytes(store) + reclaimed
    if samples * manifest.width * manifest.height * _MOST_BYTES_PER_PIXEL < free:
        return
    needed = _cost_at_once(manifest, samples, _cost(job, manifest, catalog, samples))
    if needed > free:
        raise PrepError(
            f"{store.url} has {size(free)} free, and the {samples:,} samples still to make need "
            f"about {size(needed)}.",
            "Free some space, ask for fewer --epochs or add --ahead 2 --evict, and run again; "
            "or choose another --out.",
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


def _cost(job: Job, manifest: Manifest, catalog: Catalog, samples: int) -> Cost:
    """Estimates the cost of `samples`. Val is made early, so it counts only if all is to make."""
    val = manifest.val_samples * (samples == manifest.total_samples)
    with one_thread():
        parts = [(samples - val, _train_sample(job, manifest, catalog))]
        if val:
            parts.append((val, _val_sample(job, manifest, catalog)))
    return Cost(
        sum(n * each.bytes for n, each in parts), sum(n * each.seconds for n, each in parts)
    )


def _train_sample(job: Job, manifest: Manifest, catalog: Catalog) -> Cost:
    from prep import samples

    order = job.dealt(catalog.train, 0)
    pool = job.pool(catalog.train.take(order[:: max(len(order) // _TRIAL_IMAGES, 1)]))
    started = time.perf_counter()
    sources = samples.SourceCache().load(job, catalog.roots, dict(enumerate(pool)))
    decoding = time.perf_counter() - started
    # A source that is all one pool stays decoded; any other is decoded again for each deal.
    is_kept = manifest.partition("train").shards == 1
    decoding /= manifest.epochs if is_kept else min(manifest.epochs, EPOCHS_PER_DEAL)
    for _ in range(2):  # the first time loads the compiled kernels
        started = time.perf_counter()
        made = samples.train_samples(job, manifest, pool, sources, 0, range(len(pool)), Counter())
        total = sum(len(sample_to_tar(sample)) for sample in made)
    return Cost(total / len(pool), (decoding + time.perf_counter() - started) / len(pool))


def _val_sample(job: Job, manifest: Manifest, catalog: Catalog) -> Cost:
    from prep import samples

    count = len(catalog.val)
    pool = job.pool(catalog.val.take(range(0, count, max(2 * count // _TRIAL_IMAGES, 1))))
    started = time.perf_counter()
    made = samples.val_samples(job, manifest, catalog.roots, pool, range(len(pool)))
    total = sum(len(sample_to_tar(sample)) for sample in made)
    return Cost(total / len(pool), (time.perf_counter() - started) / len(pool))
