"""`prep run`."""

import os
from typing import Annotated

import typer

from prep.cli import job_options as job
from prep.cli.console import ConsoleListener, printable
from prep.cli.next_steps import next_steps, no_val_warning
from prep.cli.source_options import SourceFlags, with_source_flags
from prep.units import counted, size

_WINDOW = "Rolling window"


@with_source_flags
def run(
    src: Annotated[
        list[str] | None,
        typer.Option(
            "--src",
            metavar="SRC",
            help="demo, coco128, or the path or URL of a dataset's folder, zip or annotation "
            "file. Repeat it to merge sources.",
        ),
    ] = None,
    like: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Take this dataset's source and settings, under any other flags. With --out, "
            "make its next version; without, extend it.",
        ),
    ] = None,
    epochs: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="How many augmented epochs to store. For a pack, only a training's default "
            "length (100).",
        ),
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="A folder, or an s3://, gs:// or az:// URL.",
            show_default="shards/<source name>, or --like",
        ),
    ] = None,
    recipe: job.Recipe = None,
    hyp: job.Hyp = None,
    pairs: job.Set = None,
    imgsz: job.Imgsz = None,
    seed: job.Seed = None,
    workers: job.Workers = None,
    ray_address: job.RayAddress = None,
    shard_size: job.ShardSize = None,
    quality: Annotated[
        int | None, typer.Option(min=1, max=100, help="JPEG quality.", show_default="90")
    ] = None,
    lossless: Annotated[bool, typer.Option("--lossless", help="Store PNG, not JPEG.")] = False,
    defer: Annotated[
        str | None,
        typer.Option(
            metavar="STEPS",
            help="Steps that the loader applies afresh instead: flip, hsv or flip,hsv. "
            "`all` makes a pack, which stores each image once.",
            show_default="none",
        ),
    ] = None,
    ahead: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Stay N epochs ahead of the trainers that report to --out.",
            rich_help_panel=_WINDOW,
        ),
    ] = None,
    evict: Annotated[
        bool,
        typer.Option(
            "--evict",
            help="Delete the epochs behind every trainer's last checkpoint.",
            rich_help_panel=_WINDOW,
        ),
    ] = False,
    restore: Annotated[
        bool, typer.Option("--restore", help="Make evicted epochs again.", rich_help_panel=_WINDOW)
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the size and time to expect; write nothing.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Remove the dataset at --out, and start afresh.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Overwrite even while a run or a trainer is at work.")
    ] = False,
    frozen: Annotated[
        bool, typer.Option("--frozen", help="Go on with the stored labels, whatever was edited.")
    ] = False,
    *,
    source_flags: SourceFlags,
) -> None:
    """Store augmented epochs, or a pack, as shards. Run it again to resume, or to add epochs."""
    from prep.engine.run.main import run as run_job

    listener = ConsoleListener()
    try:
        dataset = run_job(
            src or (),
            out,
            like=like,
            epochs=epochs,
            recipe=recipe,
            hyp=hyp,
            settings=job.parse_pairs(pairs),
            imgsz=imgsz,
            seed=seed,
            workers=workers,
            ray_address=ray_address,
            shard_size=shard_size,
            quality=quality,
            lossless=lossless or None,
            defer=defer,
            ahead=ahead,
            evict=evict,
            restore=restore,
            dry_run=dry_run,
            overwrite=overwrite,
            force=force,
            frozen=frozen,
            _listener=listener,
            **source_flags,
        )
    except KeyboardInterrupt:
        again = "the same command without --overwrite" if overwrite else "the same command"
        listener.note(f"Stopped. Finished shards are kept: run {again} to go on.")
        raise typer.Exit(130) from None
    finally:
        listener.end()
    if not dry_run:
        _show_result(dataset.url)


def _show_result(url: str) -> None:
    from prep.preview import draw, stored
    from prep.shards.layout import PREVIEW
    from prep.shards.listing import done_shards
    from prep.shards.manifest import read_manifest
    from prep.status.state import read_status
    from prep.store import is_remote, open_store

    store = open_store(url)
    manifest = read_manifest(store)
    if not store.stat(PREVIEW):
        if manifest.pack:
            from prep.preview.pack import from_pack

            page = from_pack(store, manifest, warn=lambda _: None)  # the run has given them
        else:
            epoch = min(shard.epoch for shard in done_shards(store.walk("train")))
            page = stored.from_shards(store, manifest, epoch=epoch)
        store.write(PREVIEW, draw.encoded(page, PREVIEW))
    status = read_status(store, manifest)
    place = url if is_remote(url) else url.removeprefix(os.path.join(os.getcwd(), ""))
    train = (
        f"a pack of {manifest.train_samples:,} train images"
        if manifest.pack
        else f"{status.epochs_done:,} × {manifest.train_samples:,} train samples"
    )
    lines = [
        f"Done: {train} and "
        f"{manifest.val_samples:,} val, in {counted(status.shards_done, 'shard')}, "
        f"{size(status.bytes)}.",
        f"  Shards:   {place}",
        f"  Preview:  {place}/{PREVIEW}",
        *next_steps(place, manifest),
    ]
    print(printable("\n".join(lines)), flush=True)
    if warning := no_val_warning(manifest):
        ConsoleListener().warn(warning)
