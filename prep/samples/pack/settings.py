"""The settings of one training from a pack: the pack's own, with the user's on top."""

import shlex
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from prep.errors import PrepError
from prep.recipes import RECIPES
from prep.recipes.context import hashed_seed
from prep.recipes.recipe import SourceFacts, Warn
from prep.recipes.resolve import (
    adapt_to_source,
    carried_over,
    chosen_settings,
    overridden,
    read_hyp,
    require_recipe,
)
from prep.recipes.settings import ImageSize, Settings
from prep.samples.spec import SampleSpec, working_side
from prep.shards.manifest import Manifest


def training_spec(
    url: str, manifest: Manifest, augment: Mapping[str, Any], epochs: int, warn: Warn
) -> SampleSpec:
    """The spec of a training of `epochs`. `augment` may also name another `recipe`."""
    stored, values = SampleSpec.stored_in(manifest), dict(augment)
    recipe = require_recipe(values.pop("recipe", None) or stored.recipe)
    settings = overridden(recipe, _pack_defaults(stored, recipe), values, "augment", warn)
    require_pixels(url, manifest, recipe, settings)
    source = SourceFacts(
        names=tuple(manifest.names),
        has_polygons=manifest.has_polygons,
        can_mirror=not manifest.kpt_shape or manifest.flip_idx is not None,
    )
    settings = adapt_to_source(recipe, settings, source, warn)
    stage_starts = RECIPES[recipe].schedule(settings, epochs, warn)
    return replace(stored, recipe=recipe, settings=settings, stage_starts=stage_starts, defer=())


def augment_from_flags(
    manifest: Manifest,
    recipe: str | None,
    hyp: str | None,
    values: Mapping[str, Any],
    imgsz: ImageSize | None,
    warn: Warn,
) -> dict[str, Any]:
    """A loader's `augment` for a command's --recipe, --hyp, --set and --imgsz."""
    augment: dict[str, Any] = {"recipe": require_recipe(recipe)} if recipe else {}
    if hyp:
        own = manifest.settings["recipe"]
        names_its_recipe = hyp.lower().endswith(".cfg")  # as for `prep run`
        chosen, from_file = read_hyp(recipe or (None if names_its_recipe else own), hyp, warn)
        augment |= ({"recipe": chosen} if chosen != own else {}) | dict(from_file)
    augment |= values
    if imgsz is not None:
        augment = {key: augment[key] for key in augment.keys() - {"width", "height"}} | {
            "imgsz": imgsz
        }
    return augment


def seeded(spec: SampleSpec, seed: int) -> SampleSpec:
    """The spec whose draws follow a training's seed as well as the pack's."""
    return replace(spec, seed=hashed_seed(spec.seed, "training", seed))


def training_manifest(manifest: Manifest, spec: SampleSpec) -> Manifest:
    """A pack's manifest as a training sees it: with that training's size, classes and settings."""
    own = "seed", "quality", "shard_size", "mosaic_until", "defer", "shrink"
    settings = {key: manifest.settings[key] for key in own if key in manifest.settings}
    view = replace(manifest, settings=settings | recorded_settings(spec), **spec.shape_fields())
    return view.as_one_class() if spec.settings.single_cls else view


def recorded_settings(spec: SampleSpec) -> dict[str, Any]:
    """A training's settings as plain JSON values, for a loader's state."""
    return {"recipe": spec.recipe} | spec.settings.recorded()


def _pack_defaults(stored: SampleSpec, recipe: str) -> dict[str, Any]:
    """What was chosen when the pack was made, without the values that only followed from that."""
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
    """The flags that, beside `--like` this pack, make one with the pixels that `settings` need."""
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
