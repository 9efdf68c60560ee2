"""Values and tables as plain text."""

import shutil
import textwrap
from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len

from prep.cli.console import printable

_LONGEST_VALUE = 100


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
    """A setting's value, as `--set` takes it."""
    if isinstance(value, list | tuple):
        text = ",".join(map(shown, value)) or "none"
    elif isinstance(value, str):
        text = value
    else:
        text = str(value).lower().removesuffix(".0")
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
