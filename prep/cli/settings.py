"""`prep settings`: the keys that `--set` takes."""

import json
import shutil
import textwrap
from dataclasses import fields
from typing import Annotated

import typer

from prep.cli import job_options as job
from prep.cli.console import ConsoleListener, printable

_WIDEST_VALUE = 24  # a saved pipeline is pages long


def settings(
    recipe: Annotated[
        str | None,
        typer.Argument(
            metavar="RECIPE", help="yolov5, ultralytics, yolov4 or darknet.", show_default="yolov5"
        ),
    ] = None,
    hyp: job.Hyp = None,
) -> None:
    """List the keys that --set takes, with their defaults and meanings."""
    from prep.recipes.resolve import resolve
    from prep.recipes.table import RECIPES

    recipe, values = resolve(recipe, hyp, {}, None, ConsoleListener().warn)
    aliases = RECIPES[recipe].aliases
    rows = [("key", "value" if hyp else "default", "meaning")]
    for setting in fields(values):
        other_names = "".join(f" Also {a}." for a, key in aliases.items() if key == setting.name)
        value = json.dumps(getattr(values, setting.name)).replace("null", "none")
        value = textwrap.shorten(value, _WIDEST_VALUE, placeholder="...")
        rows.append((setting.name, value, setting.metadata["meaning"] + other_names))
    others = " and ".join(f"`prep settings {name}`" for name in RECIPES if name != recipe)
    lines = [f"The settings of {recipe}, for --set KEY=VALUE:", "", *_table(rows), ""]
    lines += [f"imgsz sets both width and height. See also {others}."]
    print(printable("\n".join(lines)))


def _table(rows: list[tuple[str, str, str]]) -> list[str]:
    """Aligns the rows, and wraps their last column where a terminal is too narrow for it."""
    key_width, value_width = (max(len(row[column]) for row in rows) + 2 for column in (0, 1))
    indent = " " * (key_width + value_width)
    room = max(shutil.get_terminal_size((1000, 0)).columns - len(indent), 30)
    return [
        f"{key:<{key_width}}{value:<{value_width}}" + f"\n{indent}".join(textwrap.wrap(text, room))
        for key, value, text in rows
    ]
