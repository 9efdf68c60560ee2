"""The settings of one training from a pack: the pack's own, with the user's on top."""

import shlex
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from prep.errors import PrepError
from prep.recipes.context import hashed_seed
from prep.recipes.recipe import SourceFacts, Warn
from prep.recipes.resolve import adapt_to_source, overridden, read_hyp, require_recipe
from prep.recipes.settings import Settings
from prep.recipes.table import RECIPES
from prep.samples.spec import SampleSpec, working_side
from prep.shards.manifest import Manifest


def training_spec(
    url: str, manifest: Manifest, augment: Mapping[str, Any], epochs: int, warn: Warn
) -> SampleSpec:
    """The spec of a training of `epochs`. `augment` may also name another `recipe`."""
    stored, values = SampleSpec.stored_in(manifest), dict(augment)
    recipe = require_recipe(values.pop("recipe", None) or stored.recipe)
    settings = overridden(recipe, _chosen_settings(stored, recipe), values, "augment", warn)
    require_pixels(url, manifest, recipe, settings, values)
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
    imgsz: int | None,
    warn: Warn,
) -> dict[str, Any]:
    """A loader's `augment` for a command's --recipe, --hyp, --set and --imgsz."""
    augment: dict[str, Any] = {"recipe": require_recipe(recipe)} if recipe else {}
    if hyp:
        augment |= read_hyp(recipe or manifest.settings["recipe"], hyp, warn)[1]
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
    own = "seed", "quality", "shard_size", "mosaic_until", "defer"
    settings = {key: manifest.settings[key] for key in own}
    view = replace(manifest, settings=settings | recorded_settings(spec), **spec.shape_fields())
    return view.as_one_class() if spec.settings.single_cls else view


def recorded_settings(spec: SampleSpec) -> dict[str, Any]:
    """A training's settings as plain JSON values, for a loader's state."""
    return {"recipe": spec.recipe} | asdict(spec.settings)


def _chosen_settings(stored: SampleSpec, recipe: str) -> dict[str, Any]:
    """What was chosen when the pack was made. Defaults are left out, so they yield as usual."""
    kind = type(stored.settings)
    values, defaults = asdict(stored.settings), asdict(kind())
    common = {key: values[key] for key in asdict(Settings())}
    if not issubclass(RECIPES[recipe].settings, kind):  # its other keys would mean other things
        return common
    return common | {key: value for key, value in values.items() if value != defaults[key]}


def require_pixels(
    url: str, manifest: Manifest, recipe: str, settings: Settings, values: Mapping[str, Any]
) -> None:
    """Refuses settings that need larger images than a pack holds. `values` are the user's."""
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
    flags = ["--like", url, "--defer", "all"]
    if recipe != manifest.settings["recipe"]:
        flags += "--recipe", recipe
    for key, value in values.items():
        if isinstance(value, int | float):
            flags += ("--imgsz", str(value)) if key == "imgsz" else ("--set", f"{key}={value}")
    raise PrepError(cause, f"Make a larger one with `prep run {shlex.join(flags)} --out NEW`.")
