"""`prep settings`: the keys that `--set` takes."""

import json
import textwrap
from dataclasses import fields
from typing import Annotated

import typer

from prep.cli.console import ConsoleListener, printable, table
from prep.cli.options import RECIPE_NAMES, Hyp

_WIDEST_VALUE = 24  # a saved pipeline is pages long


def settings(
    recipe: Annotated[
        str | None, typer.Argument(metavar="RECIPE", help=RECIPE_NAMES, show_default="yolov5")
    ] = None,
    hyp: Hyp = None,
) -> None:
    """List the keys that --set takes, with their defaults and meanings."""
    from prep.recipes import RECIPES
    from prep.recipes.resolve import resolve

    recipe, values = resolve(recipe, hyp, {}, None, ConsoleListener().warn)
    aliases = RECIPES[recipe].aliases
    rows = [("key", "value" if hyp else "default", "meaning")]
    for setting in fields(values):
        other_names = "".join(f" Also {a}." for a, key in aliases.items() if key == setting.name)
        value = json.dumps(getattr(values, setting.name)).replace("null", "none")
        value = textwrap.shorten(value, _WIDEST_VALUE, placeholder="...")
        rows.append((setting.name, value, setting.metadata["meaning"] + other_names))
    others = " and ".join(f"`prep settings {name}`" for name in RECIPES if name != recipe)
    lines = [f"The settings of {recipe}, for --set KEY=VALUE:", "", *table(rows, wrap=True), ""]
    lines += [f"imgsz sets both width and height, or takes HEIGHT,WIDTH. See also {others}."]
    print(printable("\n".join(lines)))
