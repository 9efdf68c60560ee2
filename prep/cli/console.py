"""Progress and messages on standard error: a bar on a terminal, and plain lines elsewhere."""

import sys
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from prep.events import Listener
from prep.units import duration

_SECONDS_BETWEEN_LINES = 5.0


def printable(text: str) -> str:
    """Escapes control characters, so that a terminal does not obey those in a user's names."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


class ConsoleListener(Listener):
    """Prints a command's notes, warnings and progress."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._bar: Progress | None = None
        self._activity = self._unit = ""
        self._total = self._done = self._done_before = 0
        self._started = self._last_line = 0.0

    def note(self, message: str) -> None:
        self._console.print(printable(message), soft_wrap=True)

    def warn(self, message: str) -> None:
        self._console.print(printable(f"Warning: {message}"), style="yellow", soft_wrap=True)

    def begin(self, activity: str, total: int, unit: str, done: int = 0) -> None:
        self.end()
        self._activity, self._unit, self._total = activity, unit, total
        self._done = self._done_before = done
        self._started = self._last_line = time.monotonic()
        if sys.stderr.isatty():
            columns = TextColumn(activity), BarColumn(), TextColumn("{task.description}")
            self._bar = Progress(*columns, console=self._console, transient=True)
            self._bar.add_task(self._figures(), total=total, completed=done)
            self._bar.start()

    def advance(self, count: int) -> None:
        self._done += count
        if self._bar:
            task = self._bar.task_ids[0]
            self._bar.update(task, completed=self._done, description=self._figures())
        elif self._done >= self._total:
            return  # `end` prints the last line
        elif time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self.note(f"{self._activity}: {self._figures()}")

    def end(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
        if self._activity and self._done > self._done_before:
            self.note(f"{self._activity}: {self._figures()}")
        self._activity = ""

    def _figures(self) -> str:
        text = f"{self._done:,}/{self._total:,} {self._unit}"
        if self._done > self._done_before:
            rate = (self._done - self._done_before) / max(time.monotonic() - self._started, 1e-3)
            text += f", {rate:,.0f} {self._unit}/s"
            if self._done < self._total:
                text += f", {duration((self._total - self._done) / rate)} left"
        return text
