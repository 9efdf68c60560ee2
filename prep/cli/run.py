"""`prep pack` and `prep run`, which write a dataset and then say what to do with it."""

import contextlib
import json
import os
import shlex
import shutil
import sys
from importlib.util import find_spec
from typing import Annotated, Any

import typer

from prep.cli import options as shared
from prep.cli.console import ConsoleListener, printable
from prep.cli.options import option, switch
from prep.cli.source_options import SourceFlags, with_source_flags
from prep.errors import PrepError
from prep.events import log
from prep.shards.manifest import Manifest
from prep.units import counted, size

_PAIRS_DRAWN = 16
_SRC = "demo, coco128, or the path or URL of a folder, zip or annotation file. Several are merged."
_LIKE = (
    "Take this dataset's source and settings, under any other flags. With --out, make its next "
    "version; without, extend it."
)
_DEFER = "Steps that the loader applies afresh instead: flip, hsv or flip,hsv. `all` makes a pack."

Src = Annotated[list[str] | None, option("SRC", _SRC)]
Like = Annotated[str | None, option("URL", _LIKE)]
Out = Annotated[
    str | None, option("URL", "A folder, or an s3://, gs:// or az:// URL.", "shards/<source name>")
]
Quality = Annotated[int | None, option("N", "JPEG quality.", "90", min=1, max=100)]
Lossless = Annotated[bool, switch("--lossless", "Store PNG, not JPEG.")]
DryRun = Annotated[bool, switch("--dry-run", "Print the size and time to expect; write nothing.")]
Overwrite = Annotated[bool, switch("--overwrite", "Remove the dataset at --out, and start anew.")]
Force = Annotated[bool, switch("--force", "Overwrite even while a run or a trainer is at work.")]
Frozen = Annotated[bool, switch("--frozen", "Go on with the stored labels, whatever was edited.")]


@with_source_flags
def pack(
    src: Src = None,
    out: Out = None,
    like: Like = None,
    epochs: Annotated[int | None, option("N", "A training's default length.", "100", min=1)] = None,
    recipe: Annotated[
        str | None, option("NAME", "A training's default: " + shared.RECIPE_NAMES, "ultralytics")
    ] = None,
    hyp: shared.Hyp = None,
    pairs: shared.Set = None,
    imgsz: shared.Imgsz = None,
    seed: shared.Seed = None,
    quality: Quality = None,
    lossless: Lossless = False,
    shard_size: shared.ShardSize = None,
    workers: shared.Workers = None,
    ray_address: shared.RayAddress = None,
    dry_run: DryRun = False,
    overwrite: Overwrite = False,
    force: Force = False,
    frozen: Frozen = False,
    *,
    source_flags: SourceFlags,
) -> None:
    """Store each image once, for trainings with any augmentation. Run it again to resume."""
    if not (recipe or like or (hyp or "").lower().endswith(".cfg")):
        recipe = "ultralytics"
    _write_dataset(**locals(), defer="all")


@with_source_flags
def run(
    src: Src = None,
    out: Out = None,
    like: Like = None,
    epochs: Annotated[int | None, option("N", "How many augmented epochs to store.", min=1)] = None,
    recipe: shared.Recipe = None,
    hyp: shared.Hyp = None,
    pairs: shared.Set = None,
    imgsz: shared.Imgsz = None,
    seed: shared.Seed = None,
    defer: Annotated[str | None, option("STEPS", _DEFER, "none")] = None,
    quality: Quality = None,
    lossless: Lossless = False,
    shard_size: shared.ShardSize = None,
    workers: shared.Workers = None,
    ray_address: shared.RayAddress = None,
    ahead: Annotated[
        int | None, option("N", "A rolling window: stay N epochs ahead of the trainers.", min=1)
    ] = None,
    evict: Annotated[
        bool, switch("--evict", "Delete the epochs behind every trainer's last checkpoint.")
    ] = False,
    restore: Annotated[bool, switch("--restore", "Make evicted epochs again.")] = False,
    dry_run: DryRun = False,
    overwrite: Overwrite = False,
    force: Force = False,
    frozen: Frozen = False,
    *,
    source_flags: SourceFlags,
) -> None:
    """Store augmented epochs as shards. Run it again to resume, or to add epochs."""
    _write_dataset(**locals())


def _write_dataset(
    src: list[str] | None,
    pairs: list[str] | None,
    lossless: bool,
    source_flags: SourceFlags,
    **flags: Any,
) -> None:
    """Calls `prep.run`, whose keywords the other flags are, and shows the result."""
    from prep.engine.run.main import run as run_job

    listener = ConsoleListener()
    flags |= {"settings": shared.parse_pairs(pairs), "lossless": lossless or None}
    try:
        dataset = run_job(src or (), _listener=listener, **flags, **source_flags)
    except KeyboardInterrupt:
        again = "the same command" + (" without --overwrite" if flags["overwrite"] else "")
        listener.note(f"Stopped. Finished shards are kept: run {again} to go on.")
        raise typer.Exit(130) from None
    finally:
        listener.end()
    if not flags["dry_run"]:
        _show_result(dataset.url)


def _show_result(url: str) -> None:
    from prep.preview import draw, stored
    from prep.shards.layout import DUPLICATES, PREVIEW
    from prep.shards.listing import done_shards
    from prep.shards.manifest import read_manifest
    from prep.shards.stored_catalog import read_catalog, read_report
    from prep.status.state import read_status
    from prep.store import is_remote, open_store

    store = open_store(url)
    manifest = read_manifest(store)
    if not store.stat(PREVIEW):
        if manifest.pack:
            from prep.preview.rendered import from_pack

            page = from_pack(store, manifest, warn=lambda _: None)  # the run has given them
        else:
            epoch = min(shard.epoch for shard in done_shards(store.walk("train")))
            page = stored.from_shards(store, manifest, epoch=epoch)
        store.write(PREVIEW, draw.encoded(page, PREVIEW))
        # For the page, which cannot read the source. With --frozen, the source may be gone.
        with contextlib.suppress(PrepError):
            if (report := read_report(store, manifest)).get("near_duplicates"):
                from prep.preview.duplicates import duplicate_pairs  # it loads the compiler

                page = duplicate_pairs(read_catalog(store, manifest), report, _PAIRS_DRAWN)
                store.write(DUPLICATES, draw.encoded(page, DUPLICATES))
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
    if not manifest.val_samples:
        log.warning(
            "This dataset has no val split, so `prep train` will score only training samples, and "
            "Ultralytics will refuse it. For one, make it again with --val-fraction 0.1 or --val."
        )


def next_steps(place: str, manifest: Manifest) -> list[str]:
    """Returns the lines under "Next:", for the dataset at the path or URL `place`."""
    command, argument = _own_command(), _quoted(place)
    data = json.dumps(place, ensure_ascii=False)  # which Python reads too
    return [
        "Next: train with Ultralytics, in Python,",
        f"  from prep.integrations.ultralytics import YOLO{_needs('ultralytics', 'ultralytics')}",
        f'  YOLO("{_model_for(manifest)}").train(data={data})',
        "or with the built-in detector; or look at the samples in a browser:",
        f"  {command} train --data {argument}{_needs('torch', 'train')}",
        f"  {command} serve {argument}",
    ]


def _model_for(manifest: Manifest) -> str:
    labels = {
        "-pose": manifest.kpt_shape,
        "-obb": manifest.has_corners,
        "-seg": manifest.has_polygons,
    }
    task = next((task for task, is_there in labels.items() if is_there), "")
    return f"yolo11n{task}.pt"


def _needs(module: str, extra: str) -> str:
    return "" if find_spec(module) else f"   # needs the extra `{extra}`"


def _own_command() -> str:
    """Returns the command as the user has to type it: its environment may not be the active one."""
    program = sys.argv[0]
    if os.path.basename(program) != "prep" or shutil.which("prep") == program:
        return "prep"
    return _quoted(program)


def _quoted(word: str) -> str:
    return shlex.quote(word) if os.name == "posix" else f'"{word}"'
