"""The main job: from a source to a whole dataset."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from prep import sources
from prep.catalog import Catalog
from prep.dataset import Dataset
from prep.engine.executors import Executor, open_executor
from prep.engine.job import Job, StoredDataset, resolve_job
from prep.engine.pack_source import find_pack
from prep.engine.run import claim, estimate
from prep.engine.run.catalogs import load_current
from prep.engine.run.frozen import load_frozen, require_unchanged
from prep.engine.run.inventory import ShardInventory
from prep.engine.run.manifest import build_manifest, holds_shards_of
from prep.engine.run.missing_shards import write_missing_shards
from prep.engine.versions.like import EarlierVersion
from prep.engine.versions.remove import require_unused
from prep.errors import PrepError
from prep.events import Listener
from prep.recipes.samplers import describe_balance
from prep.recipes.settings import ImageSize
from prep.shards.manifest import Shrink
from prep.sources.options import takes_source_flags
from prep.status.window import forget_evictions
from prep.store import open_store

Location = str | os.PathLike[str]


@takes_source_flags
def run(
    src: Location | Sequence[Location] = (),
    out: Location | None = None,
    *,
    like: Location | None = None,
    epochs: int | None = None,
    recipe: str | None = None,
    hyp: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    imgsz: ImageSize | None = None,
    seed: int | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    shard_size: int | None = None,
    quality: int | None = None,
    lossless: bool | None = None,
    defer: str | Sequence[str] | None = None,
    ahead: int | None = None,
    evict: bool = False,
    restore: bool = False,
    dry_run: bool = False,
    overwrite: bool = False,
    force: bool = False,
    frozen: bool = False,
    _listener: Listener | None = None,
    _executor: Executor | None = None,
    _subset: Callable[[Catalog], Catalog] | None = None,
    **source_flags: Any,
) -> Dataset:
    """Stores augmented epochs of `src` in `out`, or a pack of it, keeping what is already there.

    The arguments are the flags of `prep run`, with `settings` for its `--set` pairs. One that is
    None has the flag's default, or its value in the dataset that `like` names.
    `defer="all"` makes a pack, for which `epochs` is only a training's default length.
    With `dry_run`, it prints the size and time to expect, and writes nothing.
    Raises `PrepError`, whose text gives the cause and the fix.

    Example:
        >>> dataset = prep.run("coco128", "shards/coco128", epochs=10, settings={"degrees": 10})
        >>> dataset.status().state
        'complete'
    """
    listener = _listener or Listener()
    _require_whole("epochs", epochs, 1, 1_000_000)
    _require_whole("seed", seed, -(2**63), 2**63 - 1)
    _require_whole("quality", quality, 1, 100)
    _require_whole("workers", workers, 0, 1_000_000)
    _require_whole("shard-size", shard_size, 1, 1_000_000)
    _require_whole("ahead", ahead, 1, 1_000_000)
    if evict and ahead is None:
        raise PrepError("--evict belongs to a rolling window.", "Add --ahead N, such as 2.")
    if force and not overwrite:
        raise PrepError("--force belongs to --overwrite.", "Add that, or leave --force out.")
    template = None if like is None else StoredDataset.at(like, checked=True)
    resolve = partial(
        resolve_job,
        template,
        [os.fspath(each) for each in ([src] if isinstance(src, str | os.PathLike) else src)],
        source_flags,
        listener.warn,
        hyp=None if hyp is None else os.fspath(hyp),
        settings=settings or {},
        imgsz=imgsz,
        seed=seed,
        shard_size=shard_size,
        quality=quality,
        lossless=lossless,
        defer=defer,
    )
    job = resolve(recipe=recipe)
    if job.is_pack and ahead is not None:
        raise PrepError(
            "A pack holds each image once, so it has no rolling window.",
            "Leave out --ahead and --evict, or --defer all.",
        )
    store = open_store(out or like or os.path.join("shards", sources.source_name(job.options)))
    claim.require_writable(store)
    stored = claim.stored_manifest(store)
    kept = None if overwrite else stored
    if kept and hyp and not recipe and (kept.settings["recipe"], kept.shrink) == ("yolov5", "area"):
        # Before 0.3.0, Ultralytics' args.yaml did not choose its own recipe.
        job = resolve(recipe="yolov5") if job.recipe == "ultralytics" else job
    epochs = job.epochs(epochs, kept, template.manifest if template else None)
    must_be_unused = overwrite and not (force or dry_run)
    if must_be_unused:
        require_unused(store, listener)
    frozen_from = (StoredDataset(store, stored) if stored else template) if frozen else None

    with open_executor(workers, ray_address, listener) as usual_executor:
        executor = _executor or usual_executor
        if not job.is_pack:
            executor.start_compiling()
        if frozen_from:
            loaded = load_frozen(frozen_from, job.options, listener)
        else:
            loaded = load_current(store, kept, job, template, executor, listener)
        for line in sources.summary(loaded.report):
            listener.note(line)
        if _subset and not loaded.is_stored:  # to hold what Ultralytics' own dataset would
            part, report = _subset(loaded.catalog), loaded.report
            if not any(part.train.pixel_ranges):
                report = report | {"pixel_range": None}
            loaded = replace(loaded, catalog=part, catalog_id=part.digest(), report=report)
        catalog = loaded.catalog
        spec = job.spec(catalog, epochs, listener.warn)
        averaged = replace(spec, shrink="area")
        if kept:
            spec = replace(spec, shrink=kept.shrink)
        elif not overwrite and holds_shards_of(store, build_manifest(averaged, loaded, epochs)):
            spec = averaged  # a dataset from before 0.3.0 that has lost its manifest
        else:
            spec = replace(spec, shrink=_new_shrink(job, template, listener))
        wanted = replace(build_manifest(spec, loaded, epochs), ahead=ahead, evicting=evict)
        if dry_run:
            manifest = wanted if overwrite else claim.manifest_to_claim(store, wanted, loaded)
            done, due = ShardInventory(store, manifest).samples()
            due = manifest.total_samples if restore else due
            samples = manifest.total_samples if overwrite else due - done
            print(estimate.forecast(store, spec, manifest, catalog, samples, executor.workers()))
            return Dataset(store, manifest)
        if frozen_from and overwrite and stored:
            require_unchanged(catalog, executor, listener)
        if kept is None:
            estimate.require_feasible(store, spec, wanted, catalog, executor)
        if spec.sampler.balance:
            listener.note(describe_balance(catalog.train, spec.sampler, catalog.names))
        if must_be_unused:  # once more, as a trainer may have started during the scan
            require_unused(store, listener)
        manifest = claim.claim_output(store, wanted, loaded, overwrite=overwrite)
        # With --frozen, flags that could not be checked may not be those that made the catalog.
        if not (frozen_from and frozen_from.origin.source_options is None):
            origin = job.origin(store)
            if frozen_from and frozen_from.manifest.sources == manifest.sources:
                origin = replace(origin, working_folders=frozen_from.origin.working_folders)
            claim.record_origin(store, manifest, origin, is_new=kept is None)
        if kept and kept.ahead and not ahead:
            listener.note("Without --ahead, the rolling window is off and every epoch is made.")
        if restore:
            forget_evictions(store, manifest)
            if ahead:
                listener.note("Evicted epochs will be made again as trainers come to them.")
        if manifest.epochs > epochs:
            listener.note(f"The dataset has {manifest.epochs} epochs, and keeps them all.")
        earlier = None
        if template and template.store.url != store.url:
            earlier = EarlierVersion(template.store, template.manifest)
        write_missing_shards(store, manifest, spec, catalog, executor, listener, earlier=earlier)
    return Dataset(store, manifest)


def _new_shrink(job: Job, template: StoredDataset | None, listener: Listener) -> Shrink:
    """Chooses how a new dataset shrinks images, and says so if an older dataset is involved."""
    if (pack := find_pack(job.options)) and pack.manifest.shrink == "area":
        listener.warn(
            f"The pack {pack.store.url} shrank its images by averaging, as prep did before 0.3.0, "
            "so this dataset does too. For bilinear shrinking, start from the original images."
        )
        return "area"
    if template and template.manifest.shrink == "area":
        listener.warn(
            f"{template.store.url} shrank its images by averaging, as prep did before 0.3.0. The "
            "new version shrinks them bilinearly, so none is copied, and scores may differ."
        )
    return "bilinear"


def _require_whole(flag: str, value: object, low: int, high: int) -> None:
    if value is not None and (type(value) is not int or not low <= value <= high):
        raise PrepError(
            f"--{flag} cannot be {value!r}.", f"Give a whole number from {low:,} to {high:,}."
        )
