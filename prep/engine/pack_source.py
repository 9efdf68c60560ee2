"""Reads a pack as a source: its stored catalog, with each image found in the pack's own tars."""

import contextlib
from dataclasses import dataclass, replace
from functools import partial

from prep.catalog import Catalog, ImageTable
from prep.engine.catalogs import LoadedCatalog
from prep.engine.executors.executor import Executor
from prep.engine.job import Job
from prep.errors import NotFoundError, PrepError
from prep.events import Listener
from prep.samples.pack.settings import require_pixels
from prep.shards.images import ImageSpan, locate_images, relocated
from prep.shards.index import read_index
from prep.shards.layout import ShardId, Split
from prep.shards.manifest import Manifest, read_manifest
from prep.shards.reader import read_samples
from prep.shards.stored_catalog import read_catalog, read_report
from prep.sources.options import SourceOptions, flag_name
from prep.store import Store, is_remote, open_store

_HARMLESS_FLAGS = ("allow_empty", "strict")  # these change nothing that a pack's catalog holds


@dataclass(frozen=True)
class SourcePack:
    store: Store
    manifest: Manifest

    def load(self, out: Store, job: Job, executor: Executor, listener: Listener) -> LoadedCatalog:
        """Returns the catalog for a run into `out`, if the pack can serve that run."""
        if f"{out.url}/".startswith(f"{self.store.url}/"):
            raise PrepError(
                f"The output, {out.url}, is inside the source {self.store.url}.",
                "prep never writes into a source: give an --out elsewhere.",
            )
        require_pixels(self.store.url, self.manifest, job.recipe, job.settings)
        catalog = self.scan(executor, listener)
        report = read_report(self.store, self.manifest)
        return LoadedCatalog(catalog, catalog.digest(), report, is_stored=False)

    def scan(self, executor: Executor, listener: Listener) -> Catalog:
        """Reads the pack once, to check it and to find its images."""
        listener.note(f"Reading the pack {self.store.url}.")
        if not is_remote(self.store.url):
            executor.require_shared([self.store.url])
        found: dict[Split, dict[str, ImageSpan]] = {"train": {}, "val": {}}
        listener.begin("Scanning", self.manifest.total_samples, "images")
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(listener.end)
            work = partial(_find_images, self.store, self.manifest)
            for split, images in executor.map(work, self.manifest.shards()):
                found[split] |= images
                listener.advance(len(images))
        catalog = read_catalog(self.store, self.manifest)
        return replace(
            catalog,
            roots=(self.store.url,),
            train=_in_pack(catalog.train, found["train"]),
            val=_in_pack(catalog.val, found["val"]),
        )


def find_pack(options: SourceOptions) -> SourcePack | None:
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


def _open_pack(source: str) -> SourcePack | None:
    try:
        store = open_store(source)
        manifest = read_manifest(store)
    except PrepError:  # the scan will say what is wrong with any other source
        return None
    return SourcePack(store, manifest) if manifest.pack else None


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
