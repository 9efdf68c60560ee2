"""Takes over the output for a run: creates, extends, refuses or overwrites what is there."""

import os
import shlex
import time
from dataclasses import replace

from prep.engine.run.catalogs import LoadedCatalog, was_read_by_earlier_version
from prep.engine.run.manifest import holds_shards_of
from prep.engine.versions import comparison
from prep.engine.versions.remove import remove_dataset, require_no_links
from prep.errors import DamagedError, NotFoundError, PrepError
from prep.samples.spec import SampleSpec
from prep.shards import layout
from prep.shards.layout import own_files
from prep.shards.listing import done_shards, list_shard_files, read_evictions
from prep.shards.manifest import Manifest, read_manifest
from prep.shards.stored_catalog import read_catalog, write_catalog
from prep.status.heartbeat import read_heartbeat
from prep.status.origin import Origin, read_origin, write_origin
from prep.store import Store, is_remote

_START_AFRESH = "add --overwrite to start afresh, or choose another --out."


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


def stored_manifest(store: Store) -> Manifest | None:
    """Reads the output's manifest, with its checksum verified.

    Returns None if there is none, or if prep's own is damaged and a run can write it again.
    """
    try:
        return read_manifest(store, checked=True)
    except NotFoundError:
        return None
    except DamagedError:
        if own_files(store, "catalog"):
            return None
        raise


def claim_output(
    store: Store, wanted: Manifest, loaded: LoadedCatalog, *, overwrite: bool
) -> Manifest:
    """Makes the output this run's, and returns the manifest to work to.

    Nothing stored is touched unless the run may go ahead.
    """
    _require_no_foreign_shards(store)
    if overwrite:
        require_no_links(store)
        remove_dataset(store)
    stored = stored_manifest(store)
    if stored is None:
        _require_no_other_shards(store, wanted)
    else:
        wanted = _continuing(store, stored, wanted, loaded)
    if stored is None or not loaded.is_stored:
        write_catalog(store, loaded.catalog, loaded.catalog_id, loaded.report)
    if stored is None and not store.create(layout.MANIFEST, wanted.to_bytes()):
        if concurrent := stored_manifest(store):
            wanted = _continuing(store, concurrent, wanted, loaded)
        store.write(layout.MANIFEST, wanted.to_bytes())
    elif stored is not None and wanted != stored:
        store.write(layout.MANIFEST, wanted.to_bytes())
    for key, data in loaded.for_reruns.items():
        store.write(key, data)
    return wanted


def record_origin(store: Store, manifest: Manifest, origin: Origin, *, is_new: bool) -> None:
    """Records what a run was given. A dataset that is continued keeps its date."""
    before = read_origin(store, manifest)
    if not is_new:
        origin = replace(origin, created=before.created or origin.created)
    if origin != before:
        write_origin(store, manifest, origin)


def manifest_to_claim(store: Store, wanted: Manifest, loaded: LoadedCatalog) -> Manifest:
    """Returns what `claim_output` would, or raises what it would, and writes nothing."""
    stored = stored_manifest(store)
    return _continuing(store, stored, wanted, loaded) if stored else wanted


def _continuing(
    store: Store, stored: Manifest, wanted: Manifest, scanned: LoadedCatalog
) -> Manifest:
    """Returns the manifest that continues the stored dataset, or raises if it is another one."""
    if stored.mosaic_until is not None and wanted.epochs > stored.epochs:
        raise PrepError(
            f"{store.url} cannot be extended: with close_mosaic, its {stored.epochs} epochs end "
            f"without mosaic from epoch {stored.mosaic_until}, and those would no longer be last.",
            f"Keep --epochs {stored.epochs}, {_START_AFRESH}",
        )
    if changes := comparison.in_tiling(stored, wanted) + comparison.in_settings(
        SampleSpec.stored_in(stored), SampleSpec.stored_in(wanted)
    ):
        raise PrepError(
            f"{store.url} was made with other settings: {'; '.join(changes)}.",
            f"Use the same ones, as --like {shlex.quote(store.url)} does; {_START_AFRESH}",
        )
    if stored.catalog_id != wanted.catalog_id:
        changes = comparison.in_source(read_catalog(store, stored), scanned.catalog)
        is_recorded = read_origin(store, stored).source_options is not None
        cause = "The source has changed"
        if was_read_by_earlier_version(store, stored):
            cause += ", or prep has corrected its reading of it,"
        raise PrepError(
            f"{cause} since {store.url} was made: {'; '.join(changes)}.",
            f"Make the next version with `prep run --like {shlex.quote(store.url)} --out NEW`"
            + ("" if is_recorded else " and your --src flags")
            + "; or add --frozen to go on with the stored labels, or --overwrite to replace them.",
        )
    epochs = _epochs_to_plan(store, stored, wanted.epochs)
    return replace(
        stored,
        sources=wanted.sources,
        epochs=epochs,
        ahead=wanted.ahead,
        evicting=wanted.evicting,
        pack=wanted.pack,
        kpt_oks_sigmas=wanted.kpt_oks_sigmas,
        kpt_names=wanted.kpt_names,
    )


def _epochs_to_plan(store: Store, stored: Manifest, asked: int) -> int:
    """Returns how many epochs to plan. Asking for fewer drops only those that nobody has begun."""
    if asked >= stored.epochs:
        return asked
    heartbeat = read_heartbeat(store)
    if stored.mosaic_until is not None or (heartbeat and heartbeat.is_fresh(time.time())):
        return stored.epochs
    begun = (shard.epoch + 1 for shard in done_shards(store.walk("train")) if stored.plans(shard))
    return max(asked, max(begun, default=0), max(read_evictions(store), default=0) + 1)


def _require_no_other_shards(store: Store, wanted: Manifest) -> None:
    """Refuses shards that have lost their manifest, unless they are this very dataset's."""
    if done_shards(list_shard_files(store)) and not holds_shards_of(store, wanted):
        raise PrepError(
            f"{store.url} holds shards of another dataset, and no valid manifest.",
            f"Use the settings that made them, {_START_AFRESH}",
        )


def _require_no_foreign_shards(store: Store) -> None:
    """Refuses an output with another tool's shards: others also write `val/shard-00000.tar`."""
    if store.stat(layout.MANIFEST) or own_files(store, "catalog"):
        return
    keys = [entry.key for entry in own_files(store, "train", "val")]
    if keys and not done_shards(list_shard_files(store)):
        raise PrepError(
            f"{store.url} holds {min(keys)}, which prep did not write.",
            "Choose another --out, or move those files away.",
        )
