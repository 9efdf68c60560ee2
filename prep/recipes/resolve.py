"""Resolves a recipe's name, a hyp file and single values into one set of settings."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from typing import Any

from prep import user_pipeline
from prep.errors import PrepError
from prep.recipes import DEFAULT_RECIPE, RECIPES, hyp_files
from prep.recipes.recipe import SourceFacts, Warn
from prep.recipes.settings import STRIDE, ImageSize, Settings, checked, split_imgsz, suggestion


def resolve(
    recipe: str | None,
    hyp: str | None,
    values: Mapping[str, Any],
    imgsz: ImageSize | None,
    warn: Warn,
    base: tuple[str, Mapping[str, Any]] = (DEFAULT_RECIPE, {}),
    *,
    tile: int | None = None,
) -> tuple[str, Settings]:
    """Returns the recipe's name and its settings.

    In order of precedence, they come from `imgsz`, `values`, the hyp file, `tile` and `base`,
    which is a recipe with values that were resolved before.
    """
    if recipe is not None:
        require_recipe(recipe)
    if hyp and not recipe and not hyp.lower().endswith(".cfg") and base[0] != DEFAULT_RECIPE:
        recipe = base[0]
    recipe, from_file = read_hyp(recipe, hyp, warn) if hyp else (recipe or base[0], {})
    for key in values:
        _require_known(recipe, key)
    given = _typed(recipe, {"imgsz": tile}, "--tile") if tile else {}
    given |= _typed(recipe, from_file, hyp or "") | _typed(recipe, values, "--set")
    if imgsz is not None:
        given |= _typed(recipe, {"imgsz": imgsz}, "--imgsz")
    given = carried_over(*base, recipe) | _completed(given, warn)
    return recipe, RECIPES[recipe].build_settings(given, warn)


def carried_over(recipe: str, values: Mapping[str, Any], other: str) -> dict[str, Any]:
    """Selects those of a recipe's values that mean the same in `other`."""
    is_related = issubclass(RECIPES[other].settings, RECIPES[recipe].settings)
    known = {item.name for item in fields(RECIPES[other].settings if is_related else Settings)}
    return {key: value for key, value in values.items() if key in known}


def completed_values(
    recipe: str, values: Mapping[str, Any], origin: str, warn: Warn
) -> dict[str, Any]:
    """Checks a user's values, and returns them by their settings' names, with files read."""
    for key in values:
        _require_known(recipe, key)
    return _completed(_typed(recipe, values, origin), warn)


def require_recipe(name: str) -> str:
    if name not in RECIPES:
        raise PrepError(f"There is no recipe {name!r}.", f"Choose {', '.join(RECIPES)}.")
    return name


def adapt_to_source(recipe: str, settings: Settings, source: SourceFacts, warn: Warn) -> Settings:
    """Completes the settings that depend on the source, and turns off those that it rules out."""
    values = asdict(settings)
    if not source.can_mirror and (on := [k for k in RECIPES[recipe].reflections if values[k]]):
        warn(
            f"The keypoints have no flip_idx, so these are off: {', '.join(on)}. "
            "Give --flip-idx to say which points swap in a mirror."
        )
        settings = replace(settings, **{key: type(values[key])(0) for key in on})
    adapted: Settings = RECIPES[recipe].adapt_to_source(settings, source, warn)
    return adapted


def chosen_settings(recipe: str, settings: Settings) -> dict[str, Any]:
    """Returns the fewest values that build `settings`: no default, and none that others imply."""

    def built(given: dict[str, Any]) -> Settings | None:
        try:
            made: Settings = RECIPES[recipe].build_settings(given, lambda message: None)
        except PrepError:
            return None
        return made

    chosen, defaults = asdict(settings), asdict(type(settings)())
    if (wanted := built(chosen)) is None:
        return {key: value for key, value in chosen.items() if value != defaults[key]}
    # Defaults go first: one may stand in for another key, as yolov4's mixup=0 does for mosaic=0.
    for key in sorted(chosen, key=lambda key: chosen[key] != defaults[key]):
        fewer = {other: value for other, value in chosen.items() if other != key}
        if built(fewer) == wanted:
            chosen = fewer
    return chosen


def _completed(given: Mapping[str, Any], warn: Warn) -> dict[str, Any]:
    """Rounds the size up to the stride, and reads a pipeline's file."""
    asked = {side: given[side] for side in ("width", "height") if side in given}
    rounded = {side: -(-length // STRIDE) * STRIDE for side, length in asked.items()}
    if rounded != asked:
        sizes = " by ".join(map(str, dict.fromkeys(rounded.values())))
        warn(f"The size is rounded up to {sizes}, a multiple of the stride, {STRIDE}.")
    completed = {**given, **rounded}
    if "albumentations" in given:
        pipeline = given["albumentations"]
        completed["albumentations"] = _read_pipeline(pipeline) if pipeline else None
    if isinstance(weights := given.get("class_weights"), str) and not weights:
        completed["class_weights"] = None
    return completed


def _keys(recipe: str) -> set[str]:
    return {item.name for item in fields(RECIPES[recipe].settings)} | {
        "imgsz",
        *RECIPES[recipe].aliases,
    }


def _require_known(recipe: str, key: str) -> None:
    if key in _keys(recipe):
        return
    if owners := [name for name in RECIPES if key in _keys(name)]:
        fix = f"It belongs to --recipe {' or '.join(owners)}."
    elif key in ("epochs", "seed", "quality", "lossless", "shard_size", "workers"):
        fix = f"Give it as --{key.replace('_', '-')}."
    elif meant := suggestion(key, _keys(recipe)):
        fix = f"Did you mean {meant}?"
    else:
        fix = f"Its settings are {', '.join(sorted(_keys(recipe)))}."
    raise PrepError(f"The {recipe} recipe has no setting {key!r}.", fix)


def _typed(recipe: str, values: Mapping[str, Any], origin: str) -> dict[str, Any]:
    named = {RECIPES[recipe].aliases.get(key, key): value for key, value in values.items()}
    if "imgsz" in named:
        named = split_imgsz(named.pop("imgsz"), origin) | named
    return checked(RECIPES[recipe].settings, named, origin)


def read_hyp(recipe: str | None, hyp: str, warn: Warn) -> tuple[str, Mapping[str, Any]]:
    """Reads a preset or a file. Returns the recipe, which it may choose, and its values."""
    preset = hyp.removeprefix("scratch-")
    if owners := [name for name in RECIPES if preset in RECIPES[name].presets]:
        if recipe and recipe not in owners:
            raise PrepError(
                f"--hyp {hyp} is a preset of {owners[0]}, not of {recipe}.", "Drop one."
            )
        return recipe or owners[0], RECIPES[recipe or owners[0]].presets[preset]
    try:
        text = hyp_files.read_text(hyp)
    except PrepError as error:
        presets = dict.fromkeys(name for each in RECIPES.values() for name in each.presets)
        raise PrepError(
            error.cause, f"{error.fix} The presets are {', '.join(presets)}."
        ) from error
    if not hyp.lower().endswith(".cfg"):
        is_ultralytics = {"task", "mode"} <= hyp_files.parse_yaml(text, hyp).keys()
        recipe = recipe or ("ultralytics" if is_ultralytics else DEFAULT_RECIPE)
        others = {key for name in RECIPES for key in _keys(name)} - _keys(recipe)
        return recipe, hyp_files.yaml_settings(text, hyp, _keys(recipe), others, warn)
    if recipe and not RECIPES[recipe].reads_cfg:
        readers = [name for name in RECIPES if RECIPES[name].reads_cfg]
        raise PrepError(
            f"{hyp} is a Darknet file, which the {recipe} recipe cannot use.",
            f"Leave --recipe out, or choose {' or '.join(readers)}.",
        )
    return hyp_files.cfg_settings(text, hyp, recipe, warn)


def _read_pipeline(given: Any) -> str:
    """Returns a pipeline as canonical JSON, so that the dataset id follows its contents."""
    if not isinstance(given, str | os.PathLike | Mapping):
        given = user_pipeline.description(given)
    place = "albumentations" if isinstance(given, Mapping) else str(given)
    try:
        if not isinstance(given, Mapping):
            text = hyp_files.read_text(place)
            # YAML would read JSON's 1e-05 as text.
            is_json = place.lower().endswith(".json")
            given = json.loads(text) if is_json else hyp_files.parse_yaml(text, place)
        saved = json.dumps({"transform": given["transform"]}, sort_keys=True)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise PrepError(
            f"{place} is not a saved Albumentations pipeline ({type(error).__name__}: {error}).",
            "Save one with `albumentations.save(pipeline, 'pipeline.json')`.",
        ) from error
    user_pipeline.check(saved, place)
    return saved
