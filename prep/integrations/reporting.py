"""`ReportingLoader`: how every trainer tells a dataset's status where it is."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Self

from prep.events import log
from prep.loader import Batch, ShardLoader
from prep.status.reporter import Reporter
from prep.store import open_store


class ReportingLoader:
    """Yields a train loader's batches, and reports its position, pace and checkpoints.

    `prep status` shows the report, and a rolling window follows it: epochs behind the last
    reported checkpoint are deleted. So `start` before reading, and call `checkpoint_saved` only
    once a checkpoint is safely stored. Every rank may make one; only the first writes.

    Args:
        loader: The train loader. It may be replaced later by another on the same dataset.
        url: The dataset's folder or URL.
        name: What status calls the training: the same after a resume, and no other training's.
        resumed_at: The epoch and samples of the checkpoint that the training goes on from.
        warn: Called once if reports cannot be written.
    """

    def __init__(
        self,
        loader: ShardLoader,
        url: str | os.PathLike[str],
        *,
        name: str,
        resumed_at: tuple[int, int] | None = None,
        warn: Callable[[str], None] = log.warning,
    ) -> None:
        self.loader, self.name = loader, name
        self._reporter = Reporter(
            open_store(url) if loader.rank == 0 else None,
            loader.manifest,
            name=name,
            epochs=loader.epochs,
            world_size=loader.world_size,
            resumed_at=resumed_at,
            warn=warn,
        )

    def start(self) -> None:
        """Stores the first report, and keeps it fresh from a thread until `stop`."""
        self._reporter.start()

    def stop(self, *, finished: bool) -> None:
        """Stores the last report. An unfinished training keeps the epochs that a resume needs."""
        self._reporter.stop(finished=finished)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.stop(finished=failure is None)

    def __iter__(self) -> Iterator[Batch]:
        """The rest of the loader's epoch."""
        batches, state = iter(self.loader), self.loader.state_dict()
        return self._reported(batches, state["epoch"], state["samples"])

    def checkpoint_saved(self, epoch: int, samples: int = 0) -> None:
        """Reports where a stored checkpoint goes on: after the whole of epoch 3, in epoch 4."""
        self._reporter.saved(epoch, samples)

    def waiting(self) -> contextlib.AbstractContextManager[None]:
        """Counts the time inside as a wait for data. Use it to include the wait for other ranks."""
        return self._reporter.waiting()

    def describe_waiting(self) -> str:
        """Says, for a training's last line, what share of its time it waited for data."""
        share = self._reporter.overall_waiting_share()
        return f"the training waited for data {share:.0%} of the time"

    def _reported(self, batches: Iterator[Batch], epoch: int, offset: int) -> Iterator[Batch]:
        samples = 0
        self._reporter.moved(epoch, offset)
        while True:
            with self.waiting():
                batch = next(batches, None)
            if batch is None:
                return
            samples += batch.global_size
            self._reporter.moved(epoch, offset + samples)
            self._reporter.consumed(batch.global_size)
            yield batch
