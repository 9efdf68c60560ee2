"""`SampleSpec`: everything but the images that decides what a dataset's samples are."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import cycle
from typing import TYPE_CHECKING, Any

from prep import user_pipeline
from prep.caching import cached_property
from prep.catalog import Catalog, SourceImage
from prep.errors import PrepError
from prep.labels import Labels
from prep.recipes import RECIPES, geometry
from prep.recipes.box_filter import loss_warnings
from prep.recipes.context import SampleContext, hashed_seed
from prep.recipes.recipe import Batching, Recipe, SourceFacts, Warn
from prep.recipes.resolve import adapt_to_source
from prep.recipes.samplers import Sampler
from prep.recipes.settings import Settings
from prep.recipes.unknown import unknown_regions
from prep.scene import Scene
from prep.shards.manifest import Manifest, Shrink, val_shrink

if TYPE_CHECKING:
    from prep.images import ResizeMethod

DEFAULT_QUALITY = 90
ALL_STEPS = "all"  # deferring them makes a pack
_LARGEST_DEFAULT_SHARD = 512
_SIDE_OF_THAT_SHARD = 640
_MOST_DETAIL = 2.0
_OWN_KEYS = ("recipe", "seed", "shard_size", "quality")


@dataclass(frozen=True, slots=True)
class Composition:
    """A sample that is ready to paint."""

    position: int
    scene: Scene
    labels: Labels
    context: SampleContext  # the images, draws and drops that made it


@dataclass(frozen=True, kw_only=True)
class SampleSpec:
    recipe: str
    settings: Settings
    seed: int
    shard_size: int
    quality: int | None  # of JPEG; None for lossless
    stage_starts: tuple[int, ...]  # the epochs at which the recipe's later stages begin
    flip_idx: tuple[int, ...] | None
    defer: tuple[str, ...] = ()  # the steps that are left to the loader
    shrink: Shrink = "bilinear"

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, type]]:
        """Sends a worker the user's own transform classes too, which settings hold by name."""
        saved = getattr(self.settings, "albumentations", None)
        return vars(self), user_pipeline.own_classes(saved or "")

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, type]]) -> None:
        vars(self).update(state[0])
        user_pipeline.register(state[1])

    @property
    def is_pack(self) -> bool:
        """True if the images themselves are stored, and the loader makes the samples."""
        return ALL_STEPS in self.defer

    @property
    def deferred(self) -> dict[str, float]:
        """The settings of the deferred steps."""
        if self.is_pack:
            return {}
        values, steps = asdict(self.settings), self._recipe.deferrable
        return {key: float(values[key]) for step in self.defer for key in steps[step]}

    @property
    def mosaic_until(self) -> int | None:
        """The epoch at which the schedule's second stage begins, if it has one."""
        return self.stage_starts[0] if self.stage_starts else None

    @property
    def sampler(self) -> Sampler:
        return self.settings.sampler()

    @property
    def batching(self) -> Batching:
        return self._recipe.batching(self.settings)

    @property
    def is_planar(self) -> bool:
        """Whether pictures are painted on YCbCr planes, and not in RGB."""
        return self.quality is not None

    def description(self) -> dict[str, Any]:
        """Returns the manifest's `settings`, which are hashed into the dataset's id."""
        own = {name: getattr(self, name) for name in _OWN_KEYS}
        own |= {"mosaic_until": self.mosaic_until, "defer": list(self.defer)}
        if self.shrink != "area":  # the ids of datasets that have it were hashed without the key
            own["shrink"] = self.shrink
        # A pack has no schedule yet: each training makes its own from this key.
        left_out = () if self.is_pack else ("close_mosaic",)
        return own | {
            k: value for k, value in self.settings.recorded().items() if k not in left_out
        }

    def shape_fields(self) -> dict[str, Any]:
        """Returns the manifest's fields that tell a loader the shape of its batches."""
        return {
            "width": self.settings.width,
            "height": self.settings.height,
            "fit": "stretch" if self.batching.stretch else "pad",
            "rect": self.batching.rect,
            "random_size": self.batching.random_size,
            "mosaic_until": self.mosaic_until,
        }

    @staticmethod
    def stored_in(manifest: Manifest) -> "SampleSpec":
        """Reads the spec that a dataset was made with."""
        values = dict(manifest.settings)
        try:
            own = {name: values.pop(name) for name in _OWN_KEYS}
            closing = values.pop("mosaic_until")
            defer = tuple(values.pop("defer"))
            values.pop("shrink", None)
            settings = RECIPES[own["recipe"]].settings(**values)
        except (KeyError, TypeError) as error:
            raise PrepError(
                f"The dataset has settings that this prep does not know ({error}).",
                f"Use mosaic-prep {manifest.prep_version}, which made it, or a later one.",
            ) from error
        return SampleSpec(
            settings=settings,
            stage_starts=() if closing is None else (closing,),
            flip_idx=None if manifest.flip_idx is None else tuple(manifest.flip_idx),
            defer=defer,
            shrink=manifest.shrink,
            **own,
        )

    def compose(
        self,
        pool: Sequence[SourceImage],
        primary: int,
        epoch: int,
        position: int,
        partners: Iterator[int] | None = None,
    ) -> Composition:
        """Composes the sample at a position, whose primary image is `pool[primary]`."""
        context = SampleContext(
            pool,
            primary,
            hashed_seed(self.seed, epoch, position),
            flip_idx=self.flip_idx,
            stage=bisect_right(self.stage_starts, epoch),
            partners=partners,
        )
        scene, labels = self._recipe.compose(self._applied, context)
        if context.unknown:
            labels = Labels.join([labels, unknown_regions(scene, context.unknown)])
        return Composition(position, scene, labels, context)

    def compose_in_turn(
        self, pool: Sequence[SourceImage], epoch: int, position: int
    ) -> Composition:
        """Like `compose`, where the pool is the primary image and then its partners in order."""
        return self.compose(pool, 0, epoch, position, cycle(range(1, len(pool)) or [0]))

    def most_partners(self, epoch: int) -> int:
        return self._recipe.most_partners(self.settings, bisect_right(self.stage_starts, epoch))

    def relabelled(self, labels: Labels) -> Labels:
        """Applies `single_cls` to an image's labels. A pack keeps the true classes."""
        if self.shrink == "area":  # the samples of a dataset from before 0.3.0 have no such marks
            labels = replace(labels, difficult=None)
        merges = self.settings.single_cls and not self.is_pack
        return replace(labels, classes=labels.classes * 0) if merges else labels

    def working_size(self, image: SourceImage) -> tuple[int, int]:
        """Returns the size to which a train image is decoded for painting."""
        side = working_side(self.recipe, self.settings)
        if self._recipe.detail and max(image.width, image.height) <= side:
            return image.width, image.height
        if self.stretches_whole_images:
            return self.settings.width, self.settings.height
        return geometry.fitted_size(image, side, side)

    def packed_size(self, image: SourceImage) -> tuple[int, int]:
        """Returns the size at which a pack stores a train image. Nothing is enlarged."""
        side = working_side(self.recipe, self.settings)
        if self.stretches_whole_images:  # so that stretching it later invents no pixels
            side = math.ceil(side * max(image.width, image.height) / min(image.width, image.height))
        return packed_size(image, side)

    def val_size(self, image: SourceImage) -> tuple[int, int]:
        """Returns the size at which a val image is stored."""
        width, height = self.settings.width, self.settings.height
        if self.batching.stretch and self.shrink == "bilinear" and not self.is_pack:
            return width, height  # in one step, as a predictor stretches
        if self.batching.stretch:  # cover the output, so that stretching invents no pixels
            side = math.ceil(
                max(width / image.width, height / image.height) * max(image.width, image.height)
            )
            width = height = min(side, max(image.width, image.height, width, height))
        return geometry.fitted_size(image, width, height)

    @property
    def train_method(self) -> "ResizeMethod":
        """How train images are resized to their working or packed size."""
        return "bilinear" if self.shrink == "bilinear" else "reduced"

    def val_method(self, *, oriented: bool) -> Shrink:
        """Returns the method by which val images are resized."""
        return val_shrink(self.shrink, self.recipe, oriented=oriented)

    @property
    def stretches_whole_images(self) -> bool:
        """True if train images are stretched to the output in one step, as RT-DETR's are."""
        return self.batching.stretch and not self._recipe.detail and self.shrink == "bilinear"

    @property
    def _recipe(self) -> Recipe[Any]:
        return RECIPES[self.recipe]

    @cached_property
    def _applied(self) -> Settings:
        """The settings, with the deferred steps off."""
        return replace(self.settings, **dict.fromkeys(self.deferred, 0))  # type: ignore[arg-type]


def build_spec(
    recipe: str,
    settings: Settings,
    catalog: Catalog,
    warn: Warn,
    *,
    epochs: int,
    seed: int,
    shard_size: int | None = None,
    quality: int | None = DEFAULT_QUALITY,
    defer: tuple[str, ...] = (),
) -> SampleSpec:
    """Fits a recipe's settings to a catalog and to a number of epochs."""
    source = SourceFacts(
        names=catalog.names,
        has_polygons=catalog.train.labels.polygons is not None,
        can_mirror=not catalog.kpt_shape or catalog.flip_idx is not None,
    )
    settings = adapt_to_source(recipe, settings, source, warn)
    for warning in loss_warnings(settings.box_limits(), catalog.train, catalog.names):
        warn(warning)
    return SampleSpec(
        recipe=recipe,
        settings=settings,
        seed=seed,
        shard_size=shard_size or default_shard_size(recipe, settings),
        quality=quality,
        stage_starts=() if ALL_STEPS in defer else RECIPES[recipe].schedule(settings, epochs, warn),
        flip_idx=catalog.flip_idx,
        defer=defer,
    )


def default_shard_size(recipe: str, settings: Settings) -> int:
    """Chooses a shard size at which a pool's decoded images take a fixed amount of memory."""
    share = min(_SIDE_OF_THAT_SHARD / working_side(recipe, settings), 1) ** 2
    return max(int(_LARGEST_DEFAULT_SHARD * share), 8)


def steps_to_defer(recipe: str, given: str | Sequence[str]) -> tuple[str, ...]:
    """Checks the value of `--defer`: `none`, `all` or `flip,hsv`, or the same as a list."""
    names = given.split(",") if isinstance(given, str) else given
    steps = {name.strip() for name in names} - {"", "none"}
    if ALL_STEPS in steps:
        return (ALL_STEPS,)
    for step in sorted(steps - RECIPES[recipe].deferrable.keys()):
        if owners := [name for name in RECIPES if step in RECIPES[name].deferrable]:
            raise PrepError(
                f"The {recipe} recipe has no steps to defer like {step}.",
                f"Give --defer all, leave it out, or use --recipe {' or '.join(owners)}.",
            )
        known = dict.fromkeys(name for each in RECIPES.values() for name in each.deferrable)
        raise PrepError(f"{step!r} cannot be deferred.", f"Give all, or some of {','.join(known)}.")
    return tuple(sorted(steps))


def working_side(recipe: str, settings: Settings) -> int:
    """Returns the longest side of a source image that a recipe can make use of."""
    detail = RECIPES[recipe].detail
    factor = min(max(detail(settings), 1), _MOST_DETAIL) if detail else 1
    return math.ceil(factor * max(settings.width, settings.height))


def packed_size(image: SourceImage, side: int) -> tuple[int, int]:
    """Fits an image within `side` pixels, without enlarging it."""
    if max(image.width, image.height) <= side:
        return image.width, image.height
    return geometry.fitted_size(image, side, side)
