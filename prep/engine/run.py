"""The main job: from a source to a whole dataset."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from prep import sources
from prep.catalog import Catalog
from prep.dataset import Dataset
from prep.engine import catalogs, estimate
from prep.engine.claim import claim_output, manifest_to_claim, stored_manifest
from prep.engine.executor import open_executor
from prep.engine.inventory import ShardInventory
from prep.engine.manifest import build_manifest
from prep.engine.missing_shards import write_missing_shards
from prep.engine.output_checks import require_outside, require_writable
from prep.engine.removal import shard_bytes
from prep.errors import PrepError
from prep.events import Listener
from prep.recipes.resolve import resolve
from prep.samples.spec import ALL_STEPS, DEFAULT_QUALITY, build_spec, steps_to_defer
from prep.shards.layout import MANIFEST, eviction_key
from prep.shards.listing import read_evictions
from prep.store import is_remote, open_store

Location = str | os.PathLike[str]

_DEFAULT_TRAINING_EPOCHS = 100


def run(
    src: Location | Sequence[Location],
    out: Location | None = None,
    *,
    epochs: int | None = None,
    recipe: str | None = None,
    hyp: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    imgsz: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    ray_address: str | None = None,
    shard_size: int | None = None,
    quality: int = DEFAULT_QUALITY,
    lossless: bool = False,
    defer: str | Sequence[str] = (),
    ahead: int | None = None,
    evict: bool = False,
    restore: bool = False,
    dry_run: bool = False,
    overwrite: bool = False,
    frozen: bool = False,
    val: Location | None = None,
    val_fraction: float | None = None,
    format: str | None = None,
    kpt_shape: Sequence[int] | None = None,
    flip_idx: Sequence[int] | None = None,
    exif: str | None = None,
    strict: bool = False,
    _listener: Listener | None = None,
    _subset: Callable[[Catalog], Catalog] | None = None,
) -> Dataset:
    """Precomputes `epochs` augmented epochs of `src` into `out`, keeping what is already there.

    The arguments are the flags of `prep run`, with `settings` for its `--set` pairs.
    `defer="all"` makes a pack, for which `epochs` is only a training's default length.
    With `dry_run`, it prints the size and time to expect, and writes nothing.
    Raises `PrepError`, whose text gives the cause and the fix.
    """
    listener = _listener or Listener()
    _require_whole("epochs", 1 if epochs is None else epochs, 1, 1_000_000)
    _require_whole("seed", seed, -(2**63), 2**63 - 1)
    _require_whole("quality", quality, 1, 100)
    _require_whole("workers", workers or 0, 0, 1_000_000)
    _require_whole("shard-size", 1 if shard_size is None else shard_size, 1, 1_000_000)
    _require_whole("ahead", 1 if ahead is None else ahead, 1, 1_000_000)
    if evict and ahead is None:
        raise PrepError("--evict belongs to a rolling window.", "Add --ahead N, such as 2.")
    locations: Sequence[Location] = [src] if isinstance(src, str | os.PathLike) else src
    options = sources.SourceOptions(
        sources=tuple(os.fspath(location) for location in locations),
        val=None if val is None else os.fspath(val),
        val_fraction=val_fraction,
        format=format,
        kpt_shape=kpt_shape,
        flip_idx=flip_idx,
        exif=exif,
        strict=strict,
    )
    hyp = None if hyp is None else os.fspath(hyp)
    recipe, resolved = resolve(recipe, hyp, settings or {}, imgsz, listener.warn)
    deferred = steps_to_defer(recipe, defer)
    store = open_store(out or os.path.join("shards", sources.source_name(options)))
    require_writable(store)
    stored = stored_manifest(store)
    if ALL_STEPS in deferred:
        if ahead is not None:
            raise PrepError(
                "A pack holds each image once, so it has no rolling window.",
                "Leave out --ahead and --evict, or --defer all.",
            )
        kept_pack = stored.pack if stored and not overwrite else None
        epochs = epochs or (kept_pack.epochs if kept_pack else _DEFAULT_TRAINING_EPOCHS)
    elif epochs is None:
        raise PrepError(
            "--epochs is missing.",
            "Say how many epochs to store, or give --defer all to store each image once.",
        )

    with open_executor(workers, ray_address, listener) as executor:
        if frozen and stored:
            loaded = catalogs.load_frozen(store, stored, options, listener)
        else:
            discovery = sources.discover_sources(options, listener)
            require_outside(store, discovery)
            loaded = catalogs.load_current(store, stored, discovery, executor, listener)
        for line in sources.summary(loaded.report):
            listener.note(line)
        if _subset and not loaded.is_stored:  # for Ultralytics' `fraction`
            part = _subset(loaded.catalog)
            loaded = replace(loaded, catalog=part, catalog_id=part.digest())
        spec = build_spec(
            recipe,
            resolved,
            loaded.catalog,
            listener.warn,
            epochs=epochs,
            seed=seed,
            shard_size=shard_size,
            quality=None if lossless else quality,
            defer=deferred,
        )
        wanted = replace(build_manifest(spec, loaded, epochs), ahead=ahead, evicting=evict)
        if dry_run:
            manifest = wanted if overwrite else manifest_to_claim(store, wanted, loaded)
            kept, due = ShardInventory(store, manifest).samples()
            due = manifest.total_samples if restore else due
            samples = manifest.total_samples if overwrite else due - kept
            catalog, cores = loaded.catalog, executor.workers()
            print(estimate.forecast(store, spec, manifest, catalog, samples, cores))
            return Dataset(store, manifest)
        if overwrite or stored is None:  # refuse before anything is removed or claimed
            paths = (*loaded.catalog.roots, *([store.locate(MANIFEST)] if stored else []))
            executor.require_shared([path for path in paths if not is_remote(path)])
            samples, reclaimed = wanted.total_samples, shard_bytes(store)
            estimate.require_room(store, spec, wanted, loaded.catalog, samples, reclaimed)
        manifest = claim_output(store, wanted, loaded, overwrite=overwrite)
        if stored and stored.ahead and not ahead and not overwrite:
            listener.note("Without --ahead, the rolling window is off and every epoch is made.")
        if restore:
            store.delete(map(eviction_key, read_evictions(store)))
            if ahead:
                listener.note("Evicted epochs will be made again as trainers come to them.")
        if manifest.epochs > epochs:
            listener.note(f"The dataset has {manifest.epochs} epochs, and keeps them all.")
        write_missing_shards(store, manifest, spec, loaded.catalog, executor, listener)
    return Dataset(store, manifest)


def _require_whole(flag: str, value: object, low: int, high: int) -> None:
    if type(value) is not int or not low <= value <= high:
        raise PrepError(
            f"--{flag} cannot be {value!r}.", f"Give a whole number from {low:,} to {high:,}."
        )
