"""`prep check`: what a source holds, before any work is spent on it."""

import json
from typing import Annotated, Any

import typer

from prep.catalog import Catalog
from prep.cli.console import ConsoleListener, printable, table
from prep.cli.options import Json
from prep.cli.source_options import SourceFlags, with_source_flags
from prep.recipes import DEFAULT_RECIPE, RECIPES
from prep.recipes.box_filter import loss_warnings
from prep.recipes.canvas import size_advice
from prep.recipes.samplers import Sampler, class_shares
from prep.recipes.settings import split_imgsz
from prep.sources import SourceOptions, read_sources
from prep.sources.scan.report import box_sizes, count_lines, problem_lines
from prep.sources.scan.tiles import tile_advice

_EXAMPLES = 10
_USUAL_SIDE = 640
_USUAL_BALANCE = 0.5


@with_source_flags
def check(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SRC...", help="demo, coco128, a folder, a zip, an annotation file or a mix."
        ),
    ],
    imgsz: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE",
            help="The size at which boxes are judged.",
            show_default="640, or --tile",
        ),
    ] = None,
    balance: Annotated[
        float,
        typer.Option(min=0, max=2, help="Show each class's share of an epoch under this setting."),
    ] = _USUAL_BALANCE,
    as_json: Json = False,
    *,
    source_flags: SourceFlags,
) -> None:
    """Say what a source holds, and all that would be repaired or left out."""
    listener = ConsoleListener()
    options = SourceOptions(sources=tuple(sources), **source_flags)
    size = split_imgsz(imgsz or options.tile or _USUAL_SIDE, "--imgsz")
    side = max(size.values())
    scanned = read_sources(options, listener)
    report = scanned.report | {
        "box_sizes": box_sizes(scanned.catalog, side),
        "class_shares": _class_shares(scanned.catalog, balance),
        "size_advice": size_advice(scanned.catalog.train, side)
        if min(size.values()) == side
        else None,
        "tile_advice": tile_advice(scanned.catalog, side),
    }
    print(json.dumps(report, indent=2) if as_json else printable("\n".join(_describe(report))))
    usual = RECIPES[DEFAULT_RECIPE].settings(**size)
    for warning in loss_warnings(usual.box_limits(), scanned.catalog.train, scanned.catalog.names):
        listener.warn(warning)


def _class_shares(catalog: Catalog, balance: float) -> dict[str, Any]:
    """Returns the fraction of an epoch's images that hold each class, before and after balance."""
    before, after = (
        class_shares(catalog.train, Sampler(balance=power), len(catalog.names)).tolist()
        for power in (0, balance)
    )
    samples = catalog.train.epoch_samples
    return {"epoch_samples": samples, "balance": balance, "before": before, "after": after}


def _describe(report: dict[str, Any]) -> list[str]:
    sizes = report["box_sizes"]
    samples = report["class_shares"]["epoch_samples"]
    is_weighted = samples != report["splits"]["train"]["images"]
    problems = problem_lines(report, _EXAMPLES)
    if any(count > _EXAMPLES for count in report["problem_counts"].values()):
        problems.append(f"Up to {_EXAMPLES} of each are shown; --json gives them all.")
    return [
        *_class_table(report),
        "",
        *count_lines(report),
        *([f"An epoch has {samples:,} samples, by the images' weights."] if is_weighted else []),
        f"train boxes at {sizes['imgsz']} px: {sizes['small']:,} small (under 32 px), "
        f"{sizes['medium']:,} medium, {sizes['large']:,} large (96 px and over)",
        *([report["size_advice"]] if report["size_advice"] else []),
        *([report["tile_advice"]["message"]] if report["tile_advice"] else []),
        "",
        *(problems or ["Nothing was repaired or left out."]),
    ]


def _class_table(report: dict[str, Any]) -> list[str]:
    sizes = report["box_sizes"]
    names = [(str(number), name) for number, name in enumerate(report["names"])]
    columns = {"class": [name if name == number else f"{number} {name}" for number, name in names]}
    for split, counts in report["splits"].items():
        for unit in ("images", "boxes"):
            columns[f"{split} {unit}"] = [f"{count:,}" for count in counts[f"class_{unit}"]]
    columns["median px"] = [
        "-" if size is None else f"{size:.0f}" for size in sizes["class_median"]
    ]
    columns["too small"] = [f"{share:.1%}" if share else "-" for share in sizes["class_too_small"]]
    shares = report["class_shares"]
    if shares["before"] != shares["after"]:
        columns["of epoch"] = [f"{share:.1%}" for share in shares["before"]]
        columns[f"balance={shares['balance']:g}"] = [f"{share:.1%}" for share in shares["after"]]
    unlabelled = {source["name"]: {*source.get("unlabelled", ())} for source in report["sources"]}
    if any(unlabelled.values()):
        columns["labelled by"] = [
            ", ".join(source for source, lacking in unlabelled.items() if name not in lacking)
            for name in report["names"]
        ]
    return table([list(columns), *zip(*columns.values(), strict=True)], figures=True)
