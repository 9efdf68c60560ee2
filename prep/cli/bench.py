"""`prep bench`."""

import contextlib
import json
import os
import sys
from collections.abc import Mapping
from dataclasses import asdict
from typing import Annotated

import typer

from prep.cli.console import ConsoleListener, printable, table
from prep.cli.options import Json, parse_pairs
from prep.cli.source_options import SourceFlags, with_source_flags
from prep.extras import require_extra
from prep.sources import SourceOptions
from prep.units import counted

_TITLES = {
    "ultralytics": "Ultralytics' loader",
    "pack": "A pack (the changed line)",
    "stored_epochs": "Stored epochs",
    "ceiling": "The ceiling (no loading)",
}
_WORTHWHILE = 1.1  # a smaller gain is within the noise of so short a timing


@with_source_flags
def bench(
    data: Annotated[
        str | None,
        typer.Option(metavar="SRC", help="Your source.", show_default="generated photos"),
    ] = None,
    model: Annotated[
        str, typer.Option(metavar="FILE", help="An Ultralytics checkpoint or model YAML.")
    ] = "yolo26n.yaml",
    imgsz: Annotated[int | None, typer.Option(min=32, metavar="N", help="As in train().")] = None,
    batch: Annotated[int | None, typer.Option(metavar="N", help="As in train().")] = None,
    device: Annotated[str | None, typer.Option(metavar="D", help="One: 0, mps or cpu.")] = None,
    pairs: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Any other argument of train()."),
    ] = None,
    images: Annotated[int, typer.Option(min=1, metavar="N", help="The most images to use.")] = 512,
    seconds: Annotated[
        float, typer.Option(min=0, metavar="N", help="How long to time each loader.")
    ] = 12,
    as_json: Json = False,
    *,
    source_flags: SourceFlags,
) -> None:
    """Time your own training with and without prep, in about two minutes."""
    require_extra("ultralytics")
    source = SourceOptions(sources=(data,), **source_flags) if data else None
    os.environ.setdefault("YOLO_VERBOSE", "false")
    with contextlib.redirect_stdout(sys.stderr):
        from ultralytics.cfg import smart_value

        from prep.integrations.bench.training import measure

        arguments = {key: smart_value(text) for key, text in parse_pairs(pairs).items()}
        flags = {"imgsz": imgsz, "batch": batch, "device": device}
        arguments |= {key: value for key, value in flags.items() if value is not None}
        found = measure(model, source, arguments, ConsoleListener(), images=images, seconds=seconds)
    rates = found.images_per_second
    said = advice(rates, None if found.workers else found.waiting_share)
    if as_json:
        print(json.dumps(asdict(found) | {"model": model, "advice": said}, indent=1))
        return
    used = f"{found.images:,} of {found.source_images:,} images" if data else "generated photos"
    heading = (
        f"{model} on {found.device} at {found.imgsz} px, in batches of {found.batch}, "
        f"with {counted(found.workers, 'worker')} and {used}"
    )
    rows = [["Fed by", "Images/s", "Speed-up", "Of the ceiling"]]
    for name, rate in rates.items():
        shares = f"{rate / rates['ultralytics']:.2f}×", f"{rate / rates['ceiling']:.0%}"
        rows.append([_TITLES[name], f"{rate:,.1f}", *shares])
    print(printable("\n".join([heading, "", *table(rows, figures=True), "", said])))


def advice(rates: Mapping[str, float], loading_share: float | None = None) -> str:
    """Says in one sentence what to train from, given each feed's images a second.

    With no workers, the share of the time that Ultralytics spent loading is all that a loader can
    save. That is far surer than the rates of a device that takes seconds for a step.
    """
    theirs, ceiling = rates["ultralytics"], rates["ceiling"]
    if loading_share is not None:
        ceiling = min(ceiling, theirs / (1 - loading_share))
    # No loader can beat the ceiling, so anything above it is noise.
    pack, stored = (min(rates[name], ceiling) / theirs for name in ("pack", "stored_epochs"))
    if ceiling < _WORTHWHILE * theirs:
        return "The model is the limit here, and no loader will help."
    if stored >= _WORTHWHILE * max(pack, 1):
        return (
            f"Train from stored epochs, which `prep run` makes, to be {stored:.1f} times as fast; "
            f"the changed import alone makes it {pack:.1f} times."
        )
    if pack >= _WORTHWHILE:
        return (
            f"Use `from prep.integrations.ultralytics import YOLO` to be {pack:.1f} times as fast."
        )
    return (
        f"Ultralytics' loader reaches {theirs / ceiling:.0%} of the ceiling, and prep does no "
        "better here, so try more workers or cores."
    )
