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
from prep.status.trainer_status import TrainerStatus, trainer_status
from prep.status.trainers import read_trainer_reports
from prep.store import open_store
from prep.units import duration, size


def status(
    url: Annotated[str, typer.Argument(help="The dataset's folder or bucket URL.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show how far a dataset has got."""
    store = open_store(url)
    manifest = read_manifest(store)
    found, evicted = read_status(store, manifest), read_evictions(store)
    trainers = [trainer_status(manifest, each, evicted) for each in read_trainer_reports(store)]
    if as_json:
        fields = ("dataset_id", "settings", "names", "ahead", "evicting")
        about = {"url": store.url} | {field: getattr(manifest, field) for field in fields}
        about["trainers"] = [asdict(trainer) for trainer in trainers]
        print(json.dumps(asdict(found) | about, indent=1))
        return
    rows = [("Dataset", store.url), *_dataset_rows(manifest, found)]
    rows += [("Trainer", _trainer_line(trainer)) for trainer in trainers]
    print(printable("\n".join(f"{name:<9}{value}" for name, value in rows)))


def _dataset_rows(manifest: Manifest, found: Status) -> list[tuple[str, str]]:
    def count(done: int, evicted: int, total: int) -> str:
        return f"{done:,} of {total:,}" + (f", {evicted:,} evicted" if evicted else "")

    recipe, seed = manifest.settings.get("recipe"), manifest.settings.get("seed")
    shards = count(found.shards_done, found.shards_evicted, found.shards_total)
    shards += f", {found.shards_missing:,} missing" if found.shards_missing else ""
    samples = count(found.samples_done, found.samples_evicted, found.samples_total)
    rows = [
        ("State", found.state + _explanation(found)),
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


def _explanation(found: Status) -> str:
    if found.waiting_for:
        return f": waiting for {found.waiting_for}"
    if found.epochs_unneeded:
        return f": every trainer has finished, without {found.epochs_unneeded:,} of the epochs"
    advice = {"stalled": ": run the same `prep run` command to go on", "failed": f": {found.cause}"}
    return advice.get(found.state, "")


def _trainer_line(trainer: TrainerStatus) -> str:
    state, since = trainer.state, duration(time.time() - trainer.time)
    if trainer.silent:
        state = f"silent for {since}"
    elif not trainer.at_work and state in ("training", "waiting"):
        state = f"overdue, with no report for {since}"
    parts = [
        f"{trainer.name}: {state}",
        f"{trainer.epochs} of {trainer.epochs} epochs"
        if trainer.state == "finished"
        else f"epoch {trainer.epoch + 1}/{trainer.epochs}",  # as `prep train` counts
    ]
    if trainer.at_work:
        parts += (
            f"{trainer.samples_per_second:,.0f} samples/s",
            f"{trainer.waiting_share:.0%} waiting",
        )
    if trainer.holds_from_epoch is not None:
        until = " until it resumes, or `prep release` lets it go" if trainer.silent else ""
        parts.append(f"holds epochs from {trainer.holds_from_epoch}{until}")
    return ", ".join(parts)
