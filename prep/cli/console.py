"""What commands print: tables, and on standard error their messages and progress."""

import logging
import shutil
import sys
import textwrap
import time
from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from prep.errors import redact
from prep.events import Listener, log
from prep.units import duration

_LONGEST_VALUE = 100
_console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def printable(text: str) -> str:
    """Hides the secrets in URLs, and escapes the control characters that a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in redact(text))


class _LogPrinter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            _console.print(printable(record.getMessage()))
        else:
            _console.print(printable(f"Warning: {record.getMessage()}"), style="yellow")


_log_printer = _LogPrinter(logging.INFO)


class ConsoleListener(Listener):
    """Prints a command's notes and progress, and from then on all that prep logs."""

    seconds_between_lines = 5.0  # of progress, where there is no terminal for a bar

    def __init__(self, *, silent: bool = False) -> None:
        log.addHandler(_log_printer)
        log.setLevel(logging.WARNING if silent else logging.INFO)
        self._silent = silent
        self._bar: Progress | None = None
        self._activity = self._unit = ""
        self._total = self._done = self._done_before = 0
        self._started = self._last_line = time.monotonic()

    def note(self, message: str) -> None:
        self._last_line = time.monotonic()
        if not self._silent:
            _console.print(printable(message))

    def warn(self, message: str) -> None:
        if not self._silent:
            log.warning(message)

    def begin(self, activity: str, total: int, unit: str, done: int = 0) -> None:
        self.end()
        self._activity, self._unit, self._total = activity, unit, total
        self._done = self._done_before = done
        self._started = self._last_line = time.monotonic()
        self.advance(0)

    def advance(self, count: int) -> None:
        self._done += count
        self.show_progress(self._activity, self._done, self._total, self._figures())

    def show_progress(self, title: str, done: int, total: int, figures: str) -> None:
        """Moves the bar, or prints a line if one is due. The last line is left to the caller."""
        if sys.stderr.isatty() and not self._silent:
            if self._bar is None:
                columns = TextColumn(title), BarColumn(20), TextColumn("{task.description}")
                self._bar = Progress(*columns, console=_console, transient=True)
                self._bar.add_task(figures, total=total, completed=done)
                self._bar.start()
            self._bar.update(self._bar.task_ids[0], completed=done, description=figures)
        elif done < total and time.monotonic() - self._last_line >= self.seconds_between_lines:
            self.note(f"{title}: {figures}")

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
            text += f", {rate:,.{0 if rate >= 10 else 1}f} {self._unit}/s"
            if self._done < self._total:
                text += f", {duration((self._total - self._done) / rate)} left"
        return text


def table(
    rows: Sequence[Sequence[str]], *, figures: bool = False, wrap: bool = False, gap: int = 2
) -> list[str]:
    """Lines up the cells of `rows` in columns, and returns the lines.

    With `figures`, all columns but the first are aligned on the right. With `wrap`, the last column
    takes more lines where the terminal is too narrow for it.
    """
    cells = [[printable(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    if wrap:
        taken = sum(width + gap for width in widths[:-1])
        room = max(shutil.get_terminal_size((1000, 0)).columns - taken, 30)
        for row in cells:
            row[-1] = f"\n{' ' * taken}".join(textwrap.wrap(row[-1], room))

    def padded(column: int, cell: str) -> str:
        space = " " * (widths[column] - cell_len(cell))
        return space + cell if figures and column else cell + space

    return [(" " * gap).join(padded(*each) for each in enumerate(row)).rstrip() for row in cells]


def shown(value: Any) -> str:
    """Writes a setting's value as `--set` takes it."""
    if isinstance(value, list | tuple):
        text = ",".join(map(shown, value)) or "none"
    elif isinstance(value, str):
        text = value
    else:
        text = str(value).lower().removesuffix(".0")
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
