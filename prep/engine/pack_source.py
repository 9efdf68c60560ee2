"""Reads a pack as a source: its stored catalog, with each image found in the pack's own tars."""

import contextlib
from dataclasses import replace
from functools import partial

from prep.catalog import Catalog, ImageTable
from prep.engine.executors import Executor
from prep.engine.job import StoredDataset
from prep.errors import NotFoundError, PrepError
from prep.events import Listener
from prep.shards.images import ImageSpan, locate_images, relocated
from prep.shards.index import read_index
from prep.shards.layout import ShardId, Split
from prep.shards.manifest import Manifest
from prep.shards.reader import read_samples
from prep.shards.stored_catalog import read_catalog
from prep.sources.options import SourceOptions, flag_name
from prep.store import Store

_HARMLESS_FLAGS = ("allow_empty", "strict")  # these change nothing that a pack's catalog holds


def find_pack(options: SourceOptions) -> StoredDataset | None:
    """Returns the pack that the options name, if they name one."""
    packs = [pack for source in options.sources if (pack := _open_pack(source))]
    if not packs:
        return None
    given = [flag_name(name) for name in options.flags if name not in _HARMLESS_FLAGS]
    if len(options.sources) > 1:
        given.append("another --src")
    if given:
        raise PrepError(
            f"{packs[0].store.url} is a pack, whose labels are already read, so it cannot take "
            f"{', '.join(given)}.",
            "Give that to the run that makes the pack.",
        )
    return packs[0]


def scan_pack(pack: StoredDataset, executor: Executor, listener: Listener) -> Catalog:
    """Reads a pack once, to check it, and returns a catalog whose images lie in its tars."""
    store, manifest = pack.store, pack.manifest
    listener.note(f"Reading the pack {store.url}.")
    executor.require_shared([store.url])
    found: dict[Split, dict[str, ImageSpan]] = {"train": {}, "val": {}}
    listener.begin("Scanning", manifest.total_samples, "images")
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(listener.end)
        work = partial(_find_images, store, manifest)
        for split, images in executor.map(work, manifest.shards()):
            found[split] |= images
            listener.advance(len(images))
    catalog = read_catalog(store, manifest, roots=(store.url,))
    train, val = _in_pack(catalog.train, found["train"]), _in_pack(catalog.val, found["val"])
    return replace(catalog, train=train, val=val)


def _open_pack(source: str) -> StoredDataset | None:
    try:
        dataset = StoredDataset.at(source)
    except PrepError:  # the scan will say what is wrong with any other source
        return None
    return dataset if dataset.manifest.pack else None


def _find_images(
    store: Store, manifest: Manifest, shard: ShardId
) -> tuple[Split, dict[str, ImageSpan]]:
    positions = manifest.partition(shard.split).positions(shard.number)
    try:
        samples = read_samples(store, manifest, shard.split, 0, positions)
    except NotFoundError as error:
        raise PrepError(f"The pack is not whole: {error.cause}", error.fix) from error
    return shard.split, locate_images(shard.tar, read_index(store, manifest, shard), samples)


def _in_pack(table: ImageTable, spans: dict[str, ImageSpan]) -> ImageTable:
    """Points a table at a pack's upright 8-bit images. Sizes and labels stay as they were."""
    table = relocated(table, spans, root=0)
    table.rows["orientation"] = 1
    return replace(table, pixel_ranges=[None] * len(table))
