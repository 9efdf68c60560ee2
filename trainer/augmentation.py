"""The augmentation that a training chooses: a pack's settings, or deferred steps' strengths."""

import json
from collections.abc import Mapping
from typing import Any

from prep.errors import PrepError
from prep.recipes.recipe import Warn
from prep.recipes.settings import split_imgsz
from prep.samples.pack.settings import (
    augment_from_flags,
    recorded_settings,
    training_manifest,
    training_spec,
)
from prep.shards.manifest import Manifest
from trainer.train.options import TrainOptions


def chosen_augment(
    options: TrainOptions, manifest: Manifest, before: Mapping[str, Any], warn: Warn
) -> dict[str, Any]:
    """The loader's `augment`: the flags on top of a checkpoint's, as values that name no file."""
    values = options.settings.get("augment", {})
    if not manifest.pack:
        _refuse_pack_flags(options, manifest)
        return {**before, **{key: _strength(key, value) for key, value in values.items()}}
    recipe = options.recipe or before.get("recipe")
    given = augment_from_flags(manifest, recipe, options.hyp, values, options.imgsz, warn)
    sides = ("width", "height") if "imgsz" in given else ()
    given = {key: value for key, value in before.items() if key not in sides} | given
    spec = training_spec(options.data, manifest, given, 1, lambda _: None)
    resolved = recorded_settings(spec)
    if pipeline := resolved.get("albumentations"):
        resolved["albumentations"] = json.loads(pipeline)
    keys = (key for key in (*given, *sides) if key != "imgsz")
    augment = {key: resolved.get(key, given.get(key)) for key in keys}
    # A value may resolve into another key's, as yolov4's mixup=3 does into mosaic.
    again = recorded_settings(training_spec(options.data, manifest, augment, 1, lambda _: None))
    wanted = recorded_settings(spec)
    return augment | {key: resolved[key] for key in wanted if again[key] != wanted[key]}


def training_view(
    url: str, manifest: Manifest, augment: Mapping[str, Any], epochs: int
) -> Manifest:
    """The manifest with a training's own size and classes, as its loaders will have it."""
    if not manifest.pack:
        return manifest
    return training_manifest(
        manifest, training_spec(url, manifest, augment, epochs, lambda _: None)
    )


def _refuse_pack_flags(options: TrainOptions, manifest: Manifest) -> None:
    size = {"width": manifest.width, "height": manifest.height}
    differs = {
        "hyp": options.hyp is not None,
        "recipe": options.recipe not in (None, manifest.settings.get("recipe")),
        "imgsz": options.imgsz is not None and split_imgsz(options.imgsz, "--imgsz") != size,
    }
    for flag in differs:
        if differs[flag]:
            raise PrepError(
                f"--{flag} cannot take effect: {options.data} holds stored epochs.",
                "Leave it out, or train from a pack, which `prep pack` makes.",
            )


def _strength(key: str, value: Any) -> float:
    try:
        return float({"true": 1, "false": 0}.get(str(value).lower(), value))
    except ValueError:
        raise PrepError(
            f"--set {key}={value} gives no number.", "Write it as in --set hsv_s=0.4."
        ) from None
