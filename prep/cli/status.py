"""`prep status`."""

import json
import time
from dataclasses import asdict
from typing import Annotated

import typer

from prep.cli.console import printable
from prep.shards.listing import read_evictions
from prep.shards.manifest import Manifest, read_manifest
from prep.status.state import Status, read_status
from prep.status.trainers import TrainerReport, read_trainer_reports
from prep.status.window import first_held_epoch
from prep.store import open_store
from prep.units import duration, size


def status(
    url: Annotated[str, typer.Argument(help="The dataset's folder or bucket URL.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show how far a dataset has got."""
    store = open_store(url)
    manifest = read_manifest(store)
    found, reports, now = read_status(store, manifest), read_trainer_reports(store), time.time()
    evicted = read_evictions(store)
    if as_json:
        fields = ("dataset_id", "settings", "names", "ahead", "evicting")
        about = {"url": store.url} | {field: getattr(manifest, field) for field in fields}
        trainers = [
            asdict(each)
            | {"silent": each.is_silent(now)}
            | {"holds_from_epoch": first_held_epoch(manifest, each, evicted)}
            for each in reports
        ]
        print(json.dumps(asdict(found) | about | {"trainers": trainers}, indent=1))
        return
    rows = [("Dataset", store.url), *_dataset_rows(manifest, found)]
    rows += [("Trainer", _trainer_line(manifest, report, evicted, now)) for report in reports]
    print(printable("\n".join(f"{name:<9}{value}" for name, value in rows)))


def _dataset_rows(manifest: Manifest, found: Status) -> list[tuple[str, str]]:
    def count(done: int, evicted: int, total: int) -> str:
        return f"{done:,} of {total:,}" + (f", {evicted:,} evicted" if evicted else "")

    advice = {"stalled": ": run the same `prep run` command to go on", "failed": f": {found.cause}"}
    recipe, seed = manifest.settings.get("recipe"), manifest.settings.get("seed")
    shards = count(found.shards_done, found.shards_evicted, found.shards_total)
    samples = count(found.samples_done, found.samples_evicted, found.samples_total)
    rows = [
        ("State", found.state + advice.get(found.state, "")),
        ("Recipe", f"{recipe}, {manifest.width}×{manifest.height}, seed {seed}"),
        ("Classes", f"{len(manifest.names):,}"),
        ("Epochs", count(found.epochs_done, found.epochs_evicted, found.epochs_total)),
        ("Shards", f"{shards}, {size(found.bytes)}"),
        ("Samples", f"{samples}, with {manifest.val_samples:,} val"),
    ]
    if manifest.ahead is not None:
        behind = ", evicting behind their checkpoints" if manifest.evicting else ""
        rows.append(("Window", f"{manifest.ahead:,} ahead of the trainers{behind}"))
    if found.samples_per_second and found.seconds_left is not None:
        speed = f"{found.samples_per_second:,.0f} samples/s, {duration(found.seconds_left)} left"
        rows.append(("Speed", speed))
    return rows


def _trainer_line(manifest: Manifest, report: TrainerReport, evicted: set[int], now: float) -> str:
    state = f"silent for {duration(now - report.time)}" if report.is_silent(now) else report.state
    parts = [
        f"{report.name}: {state}",
        f"{report.epochs} of {report.epochs} epochs"
        if report.state == "finished"
        else f"epoch {report.epoch} of {report.epochs}",
        f"{report.waiting_share:.0%} waiting",
    ]
    if (held := first_held_epoch(manifest, report, evicted)) is not None:
        until = " until it resumes, or `prep release` lets it go" if report.is_silent(now) else ""
        parts.append(f"holds epochs from {held}{until}")
    return ", ".join(parts)
