"""`prep release`."""

from typing import Annotated

import typer

from prep.cli.console import printable
from prep.errors import PrepError


def release(
    url: Annotated[str, typer.Argument(help="The dataset's folder or bucket URL.")],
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
