"""`prep status`."""

import json
import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Annotated, Any, NamedTuple

import typer

from prep.cli.console import shown, table
from prep.cli.options import Json
from prep.errors import PrepError
from prep.samples.requested_settings import non_default_settings
from prep.shards.listing import find_datasets, holds_dataset, read_evictions
from prep.shards.manifest import Manifest, read_manifest
from prep.status.origin import Origin, as_flags, read_origin
from prep.status.state import Status, TrainerStatus, read_status, trainer_status
from prep.status.trainers import read_trainer_reports
from prep.store import Store, open_store
from prep.units import duration, size

_READ_TOGETHER = 8
_IN_THE_RECIPE_ROW = ("imgsz", "width", "height", "seed")


def status(
    url: Annotated[
        str, typer.Argument(help="A dataset's folder or bucket URL, or one that holds datasets.")
    ],
    as_json: Json = False,
) -> None:
    """Show how far a dataset has got, or list the datasets below a folder."""
    store = open_store(url)
    can_list = not store.url.startswith(("http://", "https://"))
    if can_list and not holds_dataset(store) and (names := list(find_datasets(store))):
        _list(store, names, as_json)
        return
    report = _read(store)
    if as_json:
        print(json.dumps(_fields(report), indent=1))
        return
    rows = [("Dataset", store.url), *_origin_rows(report.origin)]
    rows += _dataset_rows(report.manifest, report.status, report.origin)
    rows += [("Trainer", _trainer_line(trainer)) for trainer in report.trainers]
    print("\n".join(table(rows, gap=1)))


class _Report(NamedTuple):
    url: str
    manifest: Manifest
    status: Status
    origin: Origin
    trainers: list[TrainerStatus]


def _read(store: Store) -> _Report:
    manifest = read_manifest(store)
    found, evicted = read_status(store, manifest), read_evictions(store)
    trainers = [trainer_status(manifest, each, evicted) for each in read_trainer_reports(store)]
    return _Report(store.url, manifest, found, read_origin(store, manifest), trainers)


def _fields(report: _Report) -> dict[str, Any]:
    names = ("dataset_id", "settings", "names", "ahead", "evicting")
    return asdict(report.status) | {
        "url": report.url,
        **{name: getattr(report.manifest, name) for name in names},
        "sources": report.origin.sources,
        "source_options": report.origin.source_options,
        "created": report.origin.created,
        "changed_settings": non_default_settings(report.manifest, report.origin),
        "trainers": [asdict(trainer) for trainer in report.trainers],
    }


def _list(root: Store, names: list[str], as_json: bool) -> None:
    """Prints a line for each dataset. One that cannot be read hides no other."""

    def read(name: str) -> _Report | PrepError:
        try:
            return _read(root.child(name))
        except PrepError as error:
            return error

    with ThreadPoolExecutor(_READ_TOGETHER) as threads:
        reports = dict(zip(names, threads.map(read, names), strict=True))
    if as_json:
        datasets = [
            {"name": name, "url": root.locate(name), "state": "unreadable", "cause": str(report)}
            if isinstance(report, PrepError)
            else {"name": name} | _fields(report)
            for name, report in reports.items()
        ]
        print(json.dumps({"url": root.url, "datasets": datasets}, indent=1))
        return
    heading = ["DATASET", "STATE", "EPOCHS", "IMAGES", "SIZE", "CREATED", "SOURCE", "SETTINGS"]
    print("\n".join(table([heading, *([name, *_cells(each)] for name, each in reports.items())])))


def _cells(report: _Report | PrepError) -> list[str]:
    if isinstance(report, PrepError):
        return ["unreadable", *[""] * 5, report.cause]
    manifest, found = report.manifest, report.status
    changed = non_default_settings(manifest, report.origin)
    return [
        found.state,
        "pack" if manifest.pack else f"{found.epochs_done:,}/{found.epochs_total:,}",
        f"{manifest.train_samples + manifest.val_samples:,}",
        size(found.bytes),
        _date(report.origin),
        ", ".join(report.origin.sources),
        f"{manifest.settings.get('recipe')} {_pairs(changed)}",
    ]


def _origin_rows(origin: Origin) -> list[tuple[str, str]]:
    source = ", ".join(origin.sources)
    if origin.source_options:
        source += f" {shlex.join(as_flags(origin.source_options))}"
    return [("Source", source), ("Created", _date(origin))]


def _date(origin: Origin) -> str:
    if origin.created is None:
        return "unknown"
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(origin.created))


def _pairs(settings: dict[str, Any]) -> str:
    return " ".join(f"{name}={shown(value)}" for name, value in settings.items())


def _dataset_rows(manifest: Manifest, found: Status, origin: Origin) -> list[tuple[str, str]]:
    def count(done: int, evicted: int, total: int) -> str:
        return f"{done:,} of {total:,}" + (f", {evicted:,} evicted" if evicted else "")

    recipe, seed = manifest.settings.get("recipe"), manifest.settings.get("seed")
    changed = non_default_settings(manifest, origin)
    changed = {key: changed[key] for key in changed if key not in _IN_THE_RECIPE_ROW}
    shards = count(found.shards_done, found.shards_evicted, found.shards_total)
    shards += f", {found.shards_missing:,} missing" if found.shards_missing else ""
    samples = count(found.samples_done, found.samples_evicted, found.samples_total)
    rows = [
        ("State", found.state + _explanation(manifest, found)),
        ("Recipe", f"{recipe}, {manifest.width}×{manifest.height}, seed {seed}"),
        ("Settings", _pairs(changed) or "the recipe's defaults"),
        ("Classes", f"{len(manifest.names):,}"),
        ("Pack", f"each image once, up to {pack.side} px; {pack.epochs:,} epochs by default")
        if (pack := manifest.pack)
        else ("Epochs", count(found.epochs_done, found.epochs_evicted, found.epochs_total)),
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


def _explanation(manifest: Manifest, found: Status) -> str:
    if found.shards_missing and manifest.ahead is not None and not found.cause:
        return ": `prep verify --repair` makes the missing shards again"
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
            f"{trainer.waiting_share:.0%} waiting in the last minute",
        )
    if trainer.holds_from_epoch is not None:
        is_away = trainer.silent or trainer.state in ("stopped", "failed")
        until = " until it resumes, or `prep release` lets it go" if is_away else ""
        parts.append(f"holds epochs from {trainer.holds_from_epoch}{until}")
    return ", ".join(parts) + (f". {trainer.cause}" if trainer.cause else "")
