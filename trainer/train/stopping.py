"""Turns SIGTERM and Ctrl-C into a request that the loop grants between two steps."""

import contextlib
import signal
from collections.abc import Callable, Iterator

from prep.errors import PrepError, StoppedError


class LostRankError(PrepError):
    """Raised on the surviving ranks when another has died. That one's error is the cause."""


class StopRequest:
    """Remembers a signal until the training loop is ready to stop."""

    def __init__(self) -> None:
        self._signal: signal.Signals | None = None

    def record(self, number: int) -> None:
        self._signal = self._signal or signal.Signals(number)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C does not wait

    def raise_if_requested(self) -> None:
        if self._signal:
            raise StoppedError(f"Stopped by {self._signal.name}.")


@contextlib.contextmanager
def handling_signals(handler: Callable[[int], None]) -> Iterator[None]:
    """Sends SIGTERM and SIGINT to `handler` while the context is entered."""
    numbers = signal.SIGTERM, signal.SIGINT
    before = [signal.signal(number, lambda got, _: handler(got)) for number in numbers]
    try:
        yield
    finally:
        for number, previous in zip(numbers, before, strict=True):
            signal.signal(number, previous)
