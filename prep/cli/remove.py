"""`prep remove` and `prep release`, which delete a dataset and a trainer's report."""

import sys
from typing import Annotated

import typer

from prep.cli.console import ConsoleListener, printable
from prep.cli.options import DatasetUrl
from prep.errors import PrepError
from prep.units import size


def remove(
    url: DatasetUrl,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Remove it even while a run or a trainer is at work.")
    ] = False,
) -> None:
    """Delete a dataset: the files that prep wrote there, and no others."""
    from prep.engine.versions import remove as removal
    from prep.store import open_store

    store = open_store(url)
    files = removal.removable_files(store)
    amount = f"{len(files):,} files, {size(sum(entry.size for entry in files))}"
    if not yes:
        _confirm(f"Remove the dataset at {store.url} ({amount})?")
    if not force:
        removal.require_unused(store, ConsoleListener())
    removal.remove_dataset(store)
    removal.remove_empty_folders(store)
    left = " What prep did not write is still there." if any(store.children()) else ""
    print(printable(f"Removed {store.url}: {amount}.{left}"))


def _confirm(question: str) -> None:
    print(printable(f"{question} [y/N] "), end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not (answer and sys.stdin.isatty()):
        print(file=sys.stderr)
    if answer.strip().lower() not in ("y", "yes"):
        raise PrepError("Nothing was removed.", "Answer y, or add --yes.")


def release(
    url: DatasetUrl,
    trainer: Annotated[str, typer.Argument(help="The trainer's name, as `prep status` shows it.")],
) -> None:
    """Forget a trainer that will not resume, so that the epochs it holds can be evicted."""
    from prep.shards.manifest import read_manifest
    from prep.status.trainers import read_trainer_reports, trainer_key
    from prep.store import open_store

    store = open_store(url)
    read_manifest(store)
    names = [report.name for report in read_trainer_reports(store)]
    if trainer not in names:
        raise PrepError(
            f"No trainer named {trainer!r} reports to {store.url}.",
            f"Give one of {', '.join(map(repr, names))}." if names else "There is none to release.",
        )
    store.delete([trainer_key(trainer)])
    print(printable(f"Released {trainer}. If it is still training, it will report again."))
