"""`prep preview`."""

import sys
from typing import Annotated, Literal

import typer

from prep.cli import options as shared
from prep.cli.console import ConsoleListener, printable
from prep.cli.source_options import SourceFlags, with_source_flags
from prep.errors import NotFoundError, PrepError
from prep.sources import SourceOptions, read_sources


@with_source_flags
def preview(
    url: Annotated[
        str | None, typer.Argument(help="A dataset's folder or URL; or give --src instead.")
    ] = None,
    out: Annotated[str, typer.Option(metavar="FILE", help="A .png or .jpg.")] = "preview.png",
    key: Annotated[
        str | None, typer.Option(help="Show this one sample's sources, draws and stages.")
    ] = None,
    duplicates: Annotated[
        bool, typer.Option("--duplicates", help="Show val images beside their copies in train.")
    ] = False,
    split: Annotated[Literal["train", "val"], typer.Option(help="Which split.")] = "train",
    epoch: Annotated[
        int | None,
        typer.Option(min=0, help="Which epoch, counted from 0.", show_default="the first stored"),
    ] = None,
    count: Annotated[int, typer.Option(min=1, max=256, help="How many samples.")] = 16,
    src: Annotated[
        list[str] | None,
        typer.Option("--src", metavar="SRC", help="Paint straight from a source; store nothing."),
    ] = None,
    recipe: shared.Recipe = None,
    hyp: shared.Hyp = None,
    pairs: shared.Set = None,
    imgsz: shared.Imgsz = None,
    seed: shared.Seed = None,
    shard_size: shared.ShardSize = None,
    *,
    source_flags: SourceFlags,
) -> None:
    """Draw a contact sheet with labels, from shards or straight from a source and settings."""
    from prep.preview import draw, stored
    from prep.preview.duplicates import duplicate_pairs
    from prep.shards.manifest import read_manifest
    from prep.shards.stored_catalog import read_catalog, read_report
    from prep.store import open_file, open_store

    if not out.lower().endswith((".png", ".jpg", ".jpeg")):
        raise PrepError(f"--out {out} is not a picture's name.", "End it with .png or .jpg.")
    if bool(url) == bool(src):
        raise PrepError(
            "There is not exactly one thing to show.", "Give a dataset's URL, or --src."
        )
    target, name = open_file(out)
    listener, settings = ConsoleListener(), shared.parse_pairs(pairs)
    warn = listener.warn
    if url:
        store = open_store(url)
        try:
            manifest = read_manifest(store)
        except NotFoundError as error:
            fix = "Check the path; to preview a source, give it as --src."
            raise NotFoundError(error.cause, fix) from error
        makes_samples = manifest.pack and split == "train" and not (key or duplicates)
        has_settings = any((recipe, hyp, pairs, imgsz, seed))
        if shard_size or source_flags or (has_settings and not makes_samples):
            raise PrepError(
                "Stored samples cannot take other settings.",
                "To try settings, give --src, not a URL.",
            )
        if makes_samples:
            from prep.preview.rendered import from_pack
            from prep.samples.pack.settings import Flags, augment_from_flags

            flags = Flags(recipe, hyp, settings, imgsz)
            augment = augment_from_flags(manifest, {}, flags, warn)
            page = from_pack(
                store,
                manifest,
                warn,
                augment=augment,
                seed=seed or 0,
                epoch=epoch or 0,
                count=count,
            )
        elif duplicates:
            page = duplicate_pairs(
                read_catalog(store, manifest), read_report(store, manifest), count
            )
        elif key:
            from prep.preview.rendered import explain

            page, lines = explain(store, manifest, key, warn)
            print(printable("\n".join(lines)))
        else:
            page = stored.from_shards(store, manifest, split, epoch, count)
    elif duplicates:
        options = SourceOptions(sources=tuple(src or ()), **source_flags)
        scanned = read_sources(options, listener)
        page = duplicate_pairs(scanned.catalog, scanned.report, count)
    else:
        from prep.engine.job import resolve_job
        from prep.preview.rendered import from_source
        from prep.samples.plan import SamplePlan

        if key:
            raise PrepError("--key names a stored sample.", "Give a dataset's URL, not --src.")
        wanted = resolve_job(
            None,
            src or (),
            source_flags,
            warn,
            settings=settings,
            recipe=recipe,
            hyp=hyp,
            imgsz=imgsz,
            seed=seed,
            shard_size=shard_size,
        )
        catalog = read_sources(wanted.options, listener).catalog
        spec = wanted.spec(catalog, sys.maxsize, warn)  # so that `close_mosaic` never begins
        page = from_source(SamplePlan(spec, catalog), split, epoch or 0, count)
    target.write(name, draw.encoded(page, name))
    print(printable(f"Wrote {out}"))
