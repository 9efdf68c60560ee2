"""Values and tables as plain text."""

from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size

from prep.cli.console import printable

_LONGEST_VALUE = 100


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lines up the cells of `rows` in columns."""
    cells = [[printable(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells]


def shown(value: Any) -> str:
    """A setting's value, as `--set` takes it."""
    if isinstance(value, list | tuple):
        text = ",".join(map(shown, value)) or "none"
    elif isinstance(value, str):
        text = value
    else:
        text = str(value).lower().removesuffix(".0")
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
