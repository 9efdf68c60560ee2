"""Resolves a run's arguments into a job. `--like` supplies those that were not given."""

import json
import os
import shlex
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from prep.catalog import Catalog
from prep.errors import PrepError
from prep.recipes import DEFAULT_RECIPE, RECIPES
from prep.recipes.recipe import Warn
from prep.recipes.resolve import resolve
from prep.recipes.settings import ImageSize, Settings
from prep.samples.requested_settings import requested_settings
from prep.samples.spec import (
    ALL_STEPS,
    DEFAULT_QUALITY,
    SampleSpec,
    build_spec,
    default_shard_size,
    steps_to_defer,
)
from prep.shards.manifest import Manifest, read_manifest
from prep.sources.options import SourceOptions, absolute, overridden
from prep.status.origin import Origin, read_origin
from prep.store import Store, is_remote, open_store

ELSEWHERE = "prep never writes into a source: give an --out elsewhere."
_DEFAULT_TRAINING_EPOCHS = 100


@dataclass(frozen=True)
class StoredDataset:
    """An existing dataset: one that `--like` names or `--frozen` continues, or a source pack."""

    store: Store
    manifest: Manifest

    @staticmethod
    def at(url: str | os.PathLike[str], *, checked: bool = False) -> "StoredDataset":
        store = open_store(url)
        return StoredDataset(store, read_manifest(store, checked=checked))

    @cached_property
    def origin(self) -> Origin:
        return read_origin(self.store, self.manifest)


@dataclass(frozen=True, kw_only=True)
class Job:
    """The resolved settings of a run. With the source's contents, they determine the dataset."""

    options: SourceOptions
    recipe: str
    settings: Settings
    seed: int
    shard_size: int | None
    quality: int | None  # None for lossless
    defer: tuple[str, ...]

    @property
    def is_pack(self) -> bool:
        return ALL_STEPS in self.defer

    def spec(self, catalog: Catalog, epochs: int, warn: Warn) -> SampleSpec:
        own = {name: getattr(self, name) for name in ("seed", "shard_size", "quality", "defer")}
        return build_spec(self.recipe, self.settings, catalog, warn, epochs=epochs, **own)

    def epochs(self, given: int | None, *earlier: Manifest | None) -> int:
        """Returns the epochs to plan: those given, or an earlier dataset's of the same kind."""
        alike = (m.training_epochs for m in earlier if m and bool(m.pack) == self.is_pack)
        if epochs := given or next(alike, _DEFAULT_TRAINING_EPOCHS if self.is_pack else None):
            return epochs
        raise PrepError(
            "--epochs is missing.",
            "Say how many epochs to store, or use `prep pack` to store each image once.",
        )

    def origin(self, store: Store) -> Origin:
        """Returns the record of this job, dated now."""
        # Class weights may have been given as a NumPy array.
        settings = json.dumps(asdict(self.settings), default=lambda array: array.tolist())
        return Origin(
            sources=[absolute(source) for source in self.options.sources],
            created=round(time.time() + store.clock_offset()),
            source_options=self.options.flags,
            settings=json.loads(settings),
            working_folders=list(self.options.working_folders or [os.getcwd()]),
        )


def resolve_job(
    like: StoredDataset | None,
    locations: Sequence[str],
    source_options: Mapping[str, Any],
    warn: Warn,
    *,
    recipe: str | None,
    hyp: str | None,
    settings: Mapping[str, Any],
    imgsz: ImageSize | None,
    seed: int | None,
    shard_size: int | None,
    quality: int | None = None,
    lossless: bool | None = None,
    defer: str | Sequence[str] | None = None,
) -> Job:
    """Fills in what was not given, which is None, from `like` or else from the defaults."""
    options = _source_options(like, locations, source_options)
    tile = options.tile or (None if like else _size_of_pack(options.sources[0]))
    base: tuple[str, Mapping[str, Any]] = DEFAULT_RECIPE, {}
    if like:
        spec = SampleSpec.stored_in(like.manifest)
        base = spec.recipe, requested_settings(spec, like.origin)
        seed = spec.seed if seed is None else seed
        defer = spec.defer if defer is None else defer
        if spec.shard_size != default_shard_size(spec.recipe, spec.settings):
            shard_size = shard_size or spec.shard_size
        if lossless is None:
            lossless = spec.quality is None and quality is None
        quality = quality or spec.quality
        if not _size_follows_tile(spec, like.origin):
            tile = None
    recipe, resolved = resolve(recipe, hyp, settings, imgsz, warn, base, tile=tile)
    return Job(
        options=options.under_recipe(asdict(resolved)),
        recipe=recipe,
        settings=resolved,
        seed=seed or 0,
        shard_size=shard_size,
        quality=None if lossless else quality or DEFAULT_QUALITY,
        defer=steps_to_defer(recipe, defer or ()),
    )


def _size_of_pack(source: str) -> int | None:
    """Returns the default sample size for a source that is a tiled or small pack, or None."""
    try:
        manifest = StoredDataset.at(source).manifest
    except PrepError:  # the scan will say what is wrong with any other source
        return None
    side = min(manifest.width, manifest.height)
    if manifest.tiling:
        return min(side, int(manifest.tiling["size"]))
    return side if side < RECIPES[DEFAULT_RECIPE].settings().width else None


def _size_follows_tile(spec: SampleSpec, origin: Origin) -> bool:
    """True if a dataset has the default sample size, which is its tiles' if it has any."""
    tile = (origin.source_options or {}).get("tile")
    _, usual = resolve(spec.recipe, None, {}, None, lambda _: None, tile=tile)
    return (usual.width, usual.height) == (spec.settings.width, spec.settings.height)


def _source_options(
    like: StoredDataset | None, locations: Sequence[str], given: Mapping[str, Any]
) -> SourceOptions:
    if like and like.origin.source_options is None and not locations:
        raise PrepError(
            f"{like.store.url} does not record how its source was read.",
            "Give --src and its flags once more; its images were in "
            f"{shlex.join(like.manifest.sources)}.",
        )
    if not (like or locations):
        raise PrepError("No source was given.", "Give --src, or --like and an earlier dataset.")
    return SourceOptions(
        sources=tuple(locations or (like.origin.sources if like else ())),
        working_folders=tuple(like.origin.working_folders if like and not locations else ()),
        **overridden(like.origin.source_options if like else None, given),
    )


def require_outside(output: str, sources: Iterable[str]) -> None:
    """Refuses an output that lies in one of a source's folders, even by way of a link."""
    for folder in sources:
        if real_folder(output).startswith(real_folder(folder)):
            raise PrepError(f"The output, {output}, is inside the source {folder}.", ELSEWHERE)


def real_folder(url: str) -> str:
    """Returns a folder's path or URL with links resolved and a separator at its end."""
    return f"{url.rstrip('/')}/" if is_remote(url) else os.path.join(os.path.realpath(url), "")
