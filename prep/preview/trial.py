"""A preview of settings on a source, with nothing stored."""

import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

from PIL import Image

from prep import sources
from prep.errors import PrepError
from prep.events import Listener
from prep.preview.rendered import from_source
from prep.recipes.resolve import resolve
from prep.samples.plan import SamplePlan
from prep.samples.spec import build_spec
from prep.shards.layout import Split


def try_settings(
    options: sources.SourceOptions,
    listener: Listener,
    *,
    recipe: str | None,
    hyp: str | None,
    values: Mapping[str, Any],
    imgsz: int | None,
    seed: int,
    shard_size: int | None,
    split: Split,
    epoch: int,
    count: int,
) -> Image.Image:
    recipe, settings = resolve(recipe, hyp, values, imgsz, listener.warn, tile=options.tile)
    options = options.under_recipe(asdict(settings))
    discovery = sources.discover_sources(options, listener)
    threads = ThreadPoolExecutor()
    try:
        catalog = sources.scan_sources(discovery, listener, map_tasks=threads.map).catalog
    finally:
        threads.shutdown(cancel_futures=True)
    if split == "val" and not len(catalog.val):
        raise PrepError("The source has no val split.", "Give --val or --val-fraction.")
    # With no last epoch, `close_mosaic` never begins.
    spec = build_spec(
        recipe,
        settings,
        catalog,
        listener.warn,
        epochs=sys.maxsize,
        seed=seed,
        shard_size=shard_size,
    )
    return from_source(SamplePlan(spec, catalog), split, epoch, count)
