"""Finds the settings that a dataset's user asked for, for `prep status` and the page."""

import contextlib
from dataclasses import replace
from typing import Any

from prep.errors import PrepError
from prep.recipes.resolve import chosen_settings
from prep.samples.spec import DEFAULT_QUALITY, SampleSpec, default_shard_size
from prep.shards.manifest import Manifest
from prep.status.origin import Origin


def requested_settings(spec: SampleSpec, origin: Origin) -> dict[str, Any]:
    """Returns the recipe's settings that a run asked for, other than defaults.

    The manifest's were fitted to the source and to the number of epochs, so the record's prevail.
    """
    recorded = {k: value for k, value in origin.settings.items() if hasattr(spec.settings, k)}
    return chosen_settings(spec.recipe, replace(spec.settings, **recorded))


def non_default_settings(manifest: Manifest, origin: Origin) -> dict[str, Any]:
    """Returns all that differs from the defaults, by the names that `prep run` takes."""
    changed: dict[str, Any] = {}
    defaults: dict[str, Any] = {"seed": 0, "quality": DEFAULT_QUALITY, "defer": []}
    with contextlib.suppress(TypeError, ValueError, PrepError):  # a later prep's recipe
        spec = SampleSpec.stored_in(manifest)
        changed = requested_settings(spec, origin)
        defaults["shard_size"] = default_shard_size(spec.recipe, spec.settings)
    if "width" in changed and changed["width"] == changed.get("height"):
        changed = {"imgsz": changed.pop("width")} | changed
        del changed["height"]
    if changed.get("albumentations"):
        changed["albumentations"] = True  # the pipeline itself is pages long
    for name, default in defaults.items():
        if (value := manifest.settings.get(name, default)) != default:
            changed |= {"lossless": True} if value is None else {name: value}
    return changed
