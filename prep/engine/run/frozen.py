"""`--frozen`: goes on from the stored catalog, once the flags are known to mean the same source."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from prep import sources
from prep.catalog import Catalog, ImageTable
from prep.engine.executors import Executor
from prep.engine.job import StoredDataset
from prep.engine.pack_source import find_pack
from prep.engine.run.catalogs import LoadedCatalog, load_stored
from prep.errors import PrepError
from prep.events import Listener
from prep.sources.options import BUILT_IN, absolute, flag_name
from prep.status.origin import Origin, as_flags
from prep.store import Store, is_remote, open_file, open_store

_CHECKS_ONLY = ("strict", "allow_empty")  # these options refuse a source, but change no catalog
_IMAGES_TRIED = 16  # of each split
_IMAGES_IN_A_TASK = 256
_FIX = "Give the same ones, or --like in their place; or leave out --frozen."


def load_frozen(
    dataset: StoredDataset, options: sources.SourceOptions, listener: Listener
) -> LoadedCatalog:
    """Loads the stored catalog, and finds where its images now lie."""
    store, manifest, origin = dataset.store, dataset.manifest, dataset.origin
    has_moved = _has_moved(store, origin, options)
    loaded = load_stored(store, manifest, tuple(manifest.sources))
    before = ", ".join(manifest.sources)
    try:
        pack = find_pack(options)
        roots = (pack.store.url,) if pack else sources.discover_sources(options, Listener()).roots
    except PrepError as error:  # its labels may be in any state now
        if has_moved:
            raise
        listener.warn(f"{error.cause} Images are read from {before}, as before.")
        roots = loaded.catalog.roots
    if roots != loaded.catalog.roots:
        moved = replace(loaded.catalog, roots=roots)
        given = [absolute(source) for source in options.sources]
        if len(roots) == len(manifest.sources) and _holds_its_images(moved):
            loaded = replace(loaded, catalog=moved)
        elif has_moved or (origin.source_options is None and given != list(manifest.sources)):
            raise PrepError(
                f"--frozen needs the images that {store.url} was made from, which were in "
                f"{before}. This --src has others.",
                "Give the --src that made it, or leave out --frozen.",
            )
    if origin.source_options is None:
        listener.warn(
            f"{store.url} does not record how its source was read, so --frozen cannot check these "
            "source flags. The stored splits and labels hold, whatever the flags say."
        )
    listener.note("Going on from the stored catalog; the source's labels are not read.")
    return loaded


def require_unchanged(catalog: Catalog, executor: Executor, listener: Listener) -> None:
    """Reads every image, and raises for the first that is not the one in the catalog."""
    tables = (
        table.take(range(start, min(start + _IMAGES_IN_A_TASK, len(table))))
        for table in (catalog.train, catalog.val)
        for start in range(0, len(table), _IMAGES_IN_A_TASK)
    )
    listener.begin("Checking", len(catalog.train) + len(catalog.val), "images")
    try:
        for count in executor.map(partial(_read_all, catalog.roots), tables):
            listener.advance(count)
    except PrepError as error:
        raise PrepError(
            f"{error.cause} Nothing was removed.", "Put it back, or leave out --frozen."
        ) from error
    finally:
        listener.end()


def _has_moved(store: Store, origin: Origin, options: sources.SourceOptions) -> bool:
    """True if a source is given in place of one that is gone. Refuses any other difference."""
    if origin.source_options is None:
        return False
    given = [absolute(source) for source in options.sources]
    old = {"src": origin.sources} | origin.source_options
    new = {"src": given} | options.flags
    differing = [n for n in {**old, **new} if old.get(n) != new.get(n) and n not in _CHECKS_ONLY]
    if changes := [name for name in differing if not _is_a_move(name, old, new)]:
        was, now = (_flags(values, changes) for values in (old, new))
        raise PrepError(
            f"--frozen keeps the stored labels, but {store.url} was made with {was}, not {now}.",
            _FIX,
        )
    return bool(differing)


def _is_a_move(name: str, old: dict[str, Any], new: dict[str, Any]) -> bool:
    if name not in ("src", "val") or name not in old or name not in new:
        return False
    was, now = ([values[name]] if name == "val" else values[name] for values in (old, new))
    return len(was) == len(now) and all(
        a == b or not _exists(a) for a, b in zip(was, now, strict=True)
    )


def _exists(location: str) -> bool:
    if not is_remote(location):
        return location in BUILT_IN or os.path.exists(location)
    try:
        folder, name = open_file(location)
        if folder.stat(name):
            return True
    except PrepError:  # a whole bucket has no folder above it
        pass
    try:
        return any(open_store(location).children())
    except PrepError:
        return False


def _flags(values: dict[str, Any], names: Sequence[str]) -> str:
    return ", ".join(
        shlex.join(as_flags({name: values[name]})) if name in values else f"no {flag_name(name)}"
        for name in names
    )


def _holds_its_images(catalog: Catalog) -> bool:
    try:
        for table in (catalog.train, catalog.val):
            spread = range(0, len(table), max(len(table) // _IMAGES_TRIED, 1))
            _read_all(catalog.roots, table.take(spread))
    except PrepError:
        return False
    return True


def _read_all(roots: Sequence[str], table: ImageTable) -> int:
    from prep.samples.source_images import read_images

    return sum(1 for _ in read_images(roots, table))
