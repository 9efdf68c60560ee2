"""How prep tells its user what is going on: one logger for warnings, and progress listeners."""

import logging

# Every warning goes through this logger. The command prints it, and a program can filter it.
log = logging.getLogger("prep")


class Listener:
    """Receives the notes and progress of long work. This one passes on only the warnings."""

    def note(self, message: str) -> None:
        """Reports something that the user would want to know, and that needs no action."""

    def warn(self, message: str) -> None:
        log.warning(message)

    def begin(self, activity: str, total: int, unit: str, done: int = 0) -> None:
        """Starts counted work, ending any before it. `done` of it was finished earlier."""

    def advance(self, count: int) -> None:
        """Counts `count` more units as done."""

    def end(self) -> None:
        """Ends the counted work, if there is any."""


class ProgressOnly(Listener):
    """Passes all but the notes on to another listener."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def warn(self, message: str) -> None:
        self._listener.warn(message)

    def begin(self, activity: str, total: int, unit: str, done: int = 0) -> None:
        self._listener.begin(activity, total, unit, done)

    def advance(self, count: int) -> None:
        self._listener.advance(count)

    def end(self) -> None:
        self._listener.end()
