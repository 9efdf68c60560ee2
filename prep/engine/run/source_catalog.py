"""Gets a run the catalog of its source, and refuses one with nothing to learn."""

from typing import Any

from prep import sources
from prep.causes import CAUSES, NOTED
from prep.engine.catalogs import LoadedCatalog, load_current, was_read_by_earlier_version
from prep.engine.executors.executor import Executor
from prep.engine.run.preflight import require_outside
from prep.errors import PrepError, StoreError
from prep.events import Listener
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
    """Returns a run's catalog. `manifest` is that of the dataset to continue, if any."""
    try:
        discovery = sources.discover_sources(options, listener)
        require_outside(store, discovery)
        current = load_current(store, manifest, discovery, executor, listener, cache)
    except StoreError:
        raise
    except PrepError as error:
        if not (manifest and was_read_by_earlier_version(store, manifest)):
            raise
        raise PrepError(
            error.cause,
            f"{error.fix} Or, since an earlier version of prep read it for {store.url}, add "
            "--frozen to go on with the stored labels.",
        ) from error
    if manifest is None and not options.allow_empty and current.catalog.train.labels.ignore.all():
        raise PrepError(
            f"No training image has a box{_why_no_boxes(current.report)}.",
            "`prep check` lists all that was left out. To train on backgrounds alone, "
            "give --allow-empty.",
        )
    return current


def _why_no_boxes(report: dict[str, Any]) -> str:
    """Describes the problem that most likely left train without a box, to end a sentence."""
    counts = report["problem_counts"]
    losses = [cause for cause in counts if CAUSES[cause][1] != NOTED or cause in _HIDE_BOXES]
    if not losses:
        return ": its labels are empty"
    cause = max(losses, key=lambda cause: (cause in _HIDE_BOXES, counts[cause]))
    entry = next(entry for entry in report["problems"] if entry["cause"] == cause)
    example = Problem(*(entry[field] for field in Problem._fields))
    return f" ({counts[cause]:,} × {CAUSES[cause][0]}: {example})"
