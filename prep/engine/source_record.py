"""Turns source options into the plain values that a dataset records, and back."""

import json
import os
from dataclasses import fields
from typing import Any

from prep.errors import PrepError
from prep.sources import SourceOptions
from prep.status.origin import Origin
from prep.store import is_remote

BUILT_IN = ("demo", "coco128")
_NOT_RECORDED = ("sources", "box_filter", "working_folders")


def absolute(location: str) -> str:
    """Returns a source's location in a form that means the same from any folder."""
    if location in BUILT_IN or is_remote(location):
        return location
    return os.path.abspath(os.path.expanduser(location.removeprefix("file://")))


def plain_options(options: SourceOptions) -> dict[str, Any]:
    """Returns the options that were given, but for the sources, as JSON would read them back."""
    given = {
        each.name: value
        for each in fields(options)
        if each.name not in _NOT_RECORDED and (value := getattr(options, each.name)) != each.default
    }
    if options.val:
        given["val"] = absolute(options.val)
    return dict(json.loads(json.dumps(given, default=float)))  # a NumPy number is a number


def recorded_options(origin: Origin) -> dict[str, Any]:
    """Returns a dataset's source options, as keywords of `SourceOptions`."""
    options = origin.source_options or {}
    if unknown := options.keys() - {each.name for each in fields(SourceOptions)}:
        raise PrepError(
            f"The dataset was read with --{min(unknown).replace('_', '-')}, which this prep lacks.",
            "Upgrade mosaic-prep.",
        )
    return options


def overridden(recorded: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Lays the given source options over the recorded ones."""
    rivals = {"val", "val_fraction"}  # either chooses the val split
    dropped = rivals if rivals & given.keys() else set()
    return {name: value for name, value in recorded.items() if name not in dropped} | given
