"""`prep diff`."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from prep.cli.console import ConsoleListener, printable, shown, table
from prep.cli.options import Json
from prep.cli.source_options import SourceFlags, with_source_flags

_EXAMPLES = 10
_TITLES = {
    "added": "Images added",
    "removed": "Images removed",
    "changed": "Images changed",
    "moved": "Images moved between splits",
    "renamed": "Images renamed",
    "labels_changed": "Labels changed",
    "image_ids_changed": "Image ids changed",
    "weights_changed": "Weights changed",
}
_VALUE_TITLES = {"schema": "Classes and keypoints", "source_options": "Source options"}


@with_source_flags
def diff(
    a: Annotated[str, typer.Argument(metavar="A", help="The earlier dataset or source.")],
    b: Annotated[
        str | None,
        typer.Argument(metavar="B", help="The later one.", show_default="A's source, as it is now"),
    ] = None,
    as_json: Json = False,
    *,
    source_flags: SourceFlags,
) -> None:
    """Compare two datasets or sources: their images, labels, classes and settings."""
    from prep.engine.versions.diff import compare, open_versions

    found = compare(*open_versions(a, b, source_flags, ConsoleListener()))
    print(json.dumps(found, indent=1) if as_json else printable("\n".join(_describe(found))))


def _describe(found: dict[str, Any]) -> Iterator[str]:
    for side in "ab":
        counts = "{train:,} train and {val:,} val images".format(**found[side]["images"])
        yield f"{side.upper()}: {found[side]['location']} ({found[side]['kind']}, {counts})"
    if found["same"]:
        yield "\nNo differences."
    for key, title in _TITLES.items():
        if images := found[key]:
            yield f"\n{title}: {len(images):,}"
            yield from (f"  {_image(image)}" for image in images[:_EXAMPLES])
            if len(images) > _EXAMPLES:
                yield f"  and {len(images) - _EXAMPLES:,} more, which --json lists"
    if classes := [row for row in found["classes"] if row["a"] != row["b"]]:
        yield "\nBoxes by class:"
        rows = [[row["name"], _boxes(row, "train"), _boxes(row, "val")] for row in classes]
        yield from (f"  {line}" for line in table([["class", "train", "val"], *rows]))
    for key, title in (_VALUE_TITLES | {"settings": "Settings"}).items():
        if found[key]:
            yield f"\n{title}:"
            for name, values in found[key].items():
                yield f"  {name}: {shown(values['a'])} -> {shown(values['b'])}"


def _image(image: dict[str, Any]) -> str:
    if "from" in image:
        return f"{_image(image['from'])} -> {_image(image['to'])}"
    return f"{image['split']}: {image['path']}"


def _boxes(row: dict[str, Any], split: str) -> str:
    before, after = ((row[side] or {}).get(split, 0) for side in "ab")
    return f"{before:,}" if before == after else f"{before:,} -> {after:,} ({after - before:+,})"
