"""The settings of one training from a pack: the pack's own, with the user's on top."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from prep.errors import PrepError
from prep.recipes import RECIPES
from prep.recipes.context import hashed_seed
from prep.recipes.recipe import SourceFacts, Warn
from prep.recipes.resolve import (
    adapt_to_source,
    carried_over,
    chosen_settings,
    completed_values,
    read_hyp,
    require_recipe,
)
from prep.recipes.settings import ImageSize, Settings
from prep.recipes.training import TrainingSettings
from prep.samples.spec import SampleSpec, working_side
from prep.shards.manifest import Manifest


class Flags(NamedTuple):
    """A command's --recipe, --hyp, --set and --imgsz."""

    recipe: str | None
    hyp: str | None
    values: Mapping[str, Any]
    imgsz: ImageSize | None


def training_settings(
    url: str, manifest: Manifest, augment: Mapping[str, Any], epochs: int, warn: Warn
) -> TrainingSettings:
    """Resolves a training's `augment`, which may also name another `recipe`."""
    stored, values = SampleSpec.stored_in(manifest), dict(augment)
    recipe = require_recipe(values.pop("recipe", None) or stored.recipe)
    given = completed_values(recipe, values, "augment", warn)
    settings = RECIPES[recipe].build_settings(_pack_defaults(stored, recipe) | given, warn)
    require_pixels(url, manifest, recipe, settings)
    source = SourceFacts(
        names=tuple(manifest.names),
        has_polygons=manifest.has_polygons,
        can_mirror=not manifest.kpt_shape or manifest.flip_idx is not None,
    )
    settings = adapt_to_source(recipe, settings, source, warn)
    if pipeline := given.get("albumentations"):  # as text, it would be read as a file's name
        given["albumentations"] = json.loads(pipeline)
    return TrainingSettings(
        epochs=epochs,
        width=settings.width,
        height=settings.height,
        batching=RECIPES[recipe].batching(settings),
        mosaic_until=min(RECIPES[recipe].schedule(settings, epochs, warn), default=None),
        augment=given | ({"recipe": recipe} if augment.get("recipe") else {}),
        recipe=recipe,
        settings=settings,
    )


def sample_spec(manifest: Manifest, training: TrainingSettings, seed: int = 0) -> SampleSpec:
    """Returns what a training's samples are made by. Its draws follow both seeds."""
    stored, closing = SampleSpec.stored_in(manifest), training.mosaic_until
    assert training.recipe
    assert training.settings
    return replace(
        stored,
        recipe=training.recipe,
        settings=training.settings,
        seed=hashed_seed(stored.seed, "training", seed),
        stage_starts=() if closing is None else (closing,),
        defer=(),
    )


def augment_from_flags(
    manifest: Manifest, before: Mapping[str, Any], flags: Flags, warn: Warn
) -> dict[str, Any]:
    """Returns a loader's `augment`: a command's flags on top of an earlier one."""
    recipe, hyp = flags.recipe or before.get("recipe"), flags.hyp
    augment: dict[str, Any] = {"recipe": require_recipe(recipe)} if recipe else {}
    if hyp:
        own = manifest.settings["recipe"]
        names_its_recipe = hyp.lower().endswith(".cfg")  # as for `prep run`
        chosen, from_file = read_hyp(recipe or (None if names_its_recipe else own), hyp, warn)
        augment |= ({"recipe": chosen} if chosen != own else {}) | dict(from_file)
    augment = overlaid(before, augment | dict(flags.values))
    return augment if flags.imgsz is None else overlaid(augment, {"imgsz": flags.imgsz})


def overlaid(augment: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    """Puts `more` on top of `augment`. A new `imgsz` replaces an earlier `width` and `height`."""
    replaced = ("width", "height") if "imgsz" in more else ()
    return {key: value for key, value in augment.items() if key not in replaced} | dict(more)


def _pack_defaults(stored: SampleSpec, recipe: str) -> dict[str, Any]:
    """Returns the settings chosen when the pack was made, without those derived from them."""
    values = asdict(stored.settings)
    common = {key: values[key] for key in asdict(Settings())}
    chosen = chosen_settings(stored.recipe, stored.settings)
    return common | carried_over(stored.recipe, chosen, recipe)


def require_pixels(url: str, manifest: Manifest, recipe: str, settings: Settings) -> None:
    """Refuses settings that need larger images than a pack holds."""
    assert manifest.pack
    side, stored = working_side(recipe, settings), manifest.pack.side
    if settings.width > manifest.width or settings.height > manifest.height:
        cause = (
            f"The pack {url} was made for {manifest.width}×{manifest.height}, and has too few "
            f"pixels for {settings.width}×{settings.height}."
        )
    elif side > stored and manifest.pack.shrunk:
        cause = (
            f"These settings zoom in far enough to need images of {side} px, and the pack {url} "
            f"holds them at {stored}."
        )
    else:
        return
    flags = ["--like", url, "--defer", "all", *_enlarging_flags(manifest, recipe, settings)]
    raise PrepError(cause, f"Make a larger one with `prep run {shlex.join(flags)} --out NEW`.")


def _enlarging_flags(manifest: Manifest, recipe: str, settings: Settings) -> list[str]:
    """Lists the flags to give with `--like` for a pack that is large enough for `settings`."""
    stored = SampleSpec.stored_in(manifest)
    flags = ["--recipe", recipe] if recipe != stored.recipe else []
    flags += "--imgsz", ",".join(map(str, dict.fromkeys((settings.height, settings.width))))
    inherited = asdict(type(settings)(**_pack_defaults(stored, recipe)))
    side = working_side(recipe, settings)
    for key, value in asdict(settings).items():
        if key in ("width", "height"):
            continue
        if working_side(recipe, replace(settings, **{key: inherited[key]})) != side:
            flags += "--set", f"{key}={value}"
    return flags
