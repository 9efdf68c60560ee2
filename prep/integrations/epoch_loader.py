"""`EpochLoader`: a `ShardLoader` as frameworks expect a torch `DataLoader` to behave."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from prep.integrations.reporting import ReportingLoader
from prep.loader import Batch, ShardLoader


class EpochLoader:
    """Yields converted batches of the epoch that the framework last set.

    Its length is always a whole epoch's. Its iterators read nothing until they are first advanced,
    since frameworks make them before they set the epoch, or never use them.
    """

    batch_sampler = None  # Lightning expects one wherever there is a `sampler`

    def __init__(self, loader: ShardLoader, convert: Callable[[Batch], dict[str, Any]]) -> None:
        self.loader, self._convert = loader, convert
        self._batches: Iterable[Batch] = loader
        self._steps, self._epoch = len(loader), 0

    @property
    def sampler(self) -> Self:
        """Where frameworks look for `set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def report_through(self, reporting: ReportingLoader) -> None:
        """From now on, a training's report follows this loader."""
        reporting.loader, self._batches = self.loader, reporting

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self.loader.set_epoch(self._epoch)  # keeps a state just loaded for that epoch
        yield from map(self._convert, self._batches)

    def close(self) -> None:
        self.loader.close()
