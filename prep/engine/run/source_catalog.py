"""Decides which reading of its source a run goes by, and refuses one with nothing to learn.

Version 0.1.0 read some sources wrongly. A dataset that it began keeps that reading, and so its
id, for as long as the source is unchanged.
"""

from dataclasses import replace
from typing import Any

from prep import sources
from prep.causes import CAUSES, NOTED
from prep.engine.versions import differences
from prep.engine.catalogs import LoadedCatalog, legacy_options, load_current
from prep.engine.executors.executor import Executor
from prep.engine.run.output_checks import require_outside
from prep.errors import PrepError, StoreError
from prep.events import Listener
from prep.shards.layout import SCAN_MEMORY
from prep.shards.manifest import Manifest
from prep.sources.problems import Problem
from prep.store import Store

_HIDE_BOXES = ("only-ignored", "dropped-class")


def load_source(
    store: Store,
    manifest: Manifest | None,
    options: sources.SourceOptions,
    executor: Executor,
    listener: Listener,
    cache: bytes | None = None,
) -> LoadedCatalog:
    """The catalog for a run. `manifest` is that of the dataset to be continued, if there is one."""
    try:
        discovery = sources.discover_sources(options, listener)
        require_outside(store, discovery)
        current = load_current(store, manifest, discovery, executor, listener, cache)
    except StoreError:
        raise
    except PrepError as error:
        earlier = manifest and _earlier_reading(store, manifest, options, executor)
        if not (manifest and earlier and earlier.catalog_id == manifest.catalog_id):
            raise
        listener.warn(_notice(f"This version would refuse the source: {error.cause}"))
        return earlier
    if manifest is None and not options.allow_empty and current.catalog.train.labels.ignore.all():
        raise PrepError(
            f"No training image has a box{_why_no_boxes(current.report)}.",
            "`prep check` lists all that was left out. To train on backgrounds alone, "
            "give --allow-empty.",
        )
    if manifest is None or current.catalog_id == manifest.catalog_id:
        return current
    earlier = _earlier_reading(store, manifest, options, executor, current.for_reruns[SCAN_MEMORY])
    if earlier and earlier.catalog_id == manifest.catalog_id:
        changes = "; ".join(differences.in_source(earlier.catalog, current.catalog))
        listener.warn(_notice(f"This version reads the source differently: {changes}."))
    # Where neither reading matches, the refusal should name only what the user changed.
    return earlier or current


def _earlier_reading(
    store: Store,
    manifest: Manifest,
    options: sources.SourceOptions,
    executor: Executor,
    cache: bytes | None = None,
) -> LoadedCatalog | None:
    """The source as version 0.1.0 read it; None if that cannot have made this dataset."""
    if not (legacy := legacy_options(store, manifest, options)):
        return None
    try:
        discovery = sources.discover_sources(legacy, Listener())
        require_outside(store, discovery)
        earlier = load_current(store, manifest, discovery, executor, Listener(), cache)
    except StoreError:
        raise
    except PrepError:
        return None
    # Its verdicts on short JPEGs and deep images must not reach a later scan.
    files = {key: data for key, data in earlier.for_reruns.items() if key != SCAN_MEMORY}
    return replace(earlier, for_reruns=files | ({SCAN_MEMORY: cache} if cache else {}))


def _why_no_boxes(report: dict[str, Any]) -> str:
    """The end of a sentence: the problem that most likely left the train split without a box."""
    counts = report["problem_counts"]
    losses = [cause for cause in counts if CAUSES[cause][1] != NOTED or cause in _HIDE_BOXES]
    if not losses:
        return ": its labels are empty"
    cause = max(losses, key=lambda cause: (cause in _HIDE_BOXES, counts[cause]))
    entry = next(entry for entry in report["problems"] if entry["cause"] == cause)
    example = Problem(*(entry[field] for field in Problem._fields))
    return f" ({counts[cause]:,} × {CAUSES[cause][0]}: {example})"


def _notice(difference: str) -> str:
    return (
        "An earlier version of prep began this dataset, which goes on with that version's "
        f"reading of its source. {difference} To take the new reading, add --overwrite or "
        "choose another --out."
    )
