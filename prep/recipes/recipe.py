"""`Recipe`: all that the rest of prep asks of a kind of augmentation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from prep.labels import Labels
from prep.recipes.context import SampleContext
from prep.recipes.samplers import Sampler, Shuffled
from prep.recipes.settings import Settings
from prep.scene import Scene

S = TypeVar("S", bound=Settings)
Warn = Callable[[str], None]


@dataclass(frozen=True, kw_only=True)
class Batching:
    """How the loader puts a recipe's samples into batches."""

    stretch: bool = False  # val samples are stretched to the batch's size, and not padded
    rect: bool = False  # train samples are unpadded, and come in aspect order
    random_size: bool = False  # Darknet's `random=1`


@dataclass(frozen=True, kw_only=True)
class SourceFacts:
    """What settings may depend on in a source."""

    names: tuple[str, ...]
    has_polygons: bool
    can_mirror: bool  # false for keypoints with no flip_idx


@dataclass(frozen=True, kw_only=True)
class Recipe(Generic[S]):
    """A kind of augmentation: its settings, and functions of them."""

    settings: type[S]
    # Checks the user's values against each other, and makes settings of them.
    build_settings: Callable[[Mapping[str, Any], Warn], S]
    # Makes one sample's scene and labels.
    compose: Callable[[S, SampleContext], tuple[Scene, Labels]]
    # The settings that mirror a picture, and so must be off where keypoints cannot be mirrored.
    reflections: tuple[str, ...]
    # The most images besides its primary that a sample can draw, in a stage of the schedule.
    most_partners: Callable[[S, int], int] = lambda settings, stage: 0
    adapt_to_source: Callable[[S, SourceFacts, Warn], S] = lambda settings, facts, warn: settings
    sampler: Callable[[S], Sampler] = lambda settings: Shuffled()
    batching: Callable[[S], Batching] = lambda settings: Batching()
    # For a training of so many epochs, the epochs at which the stages after the first begin.
    # `compose` finds its stage in the context.
    schedule: Callable[[S, int, Warn], tuple[int, ...]] = lambda settings, epochs, warn: ()
    # The settings that count only through the schedule, and so are no part of a dataset's id.
    schedule_keys: tuple[str, ...] = ()
    # How much larger than the output a source image is kept, at most. None resizes every image to
    # the output's side first, which is part of YOLOv5's look.
    detail: Callable[[S], float] | None = None
    # The steps that `--defer` can leave to the loader, each with its settings.
    deferrable: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # for `--hyp NAME`
    reads_cfg: bool = False  # whether a Darknet .cfg can give its settings
    aliases: Mapping[str, str] = field(default_factory=dict)  # other names of its settings


def closing_schedule(close_mosaic: int, epochs: int, warn: Warn) -> tuple[int, ...]:
    """The schedule whose second stage is the last `close_mosaic` epochs."""
    if close_mosaic >= epochs:
        warn(
            f"No epoch will have mosaic: close_mosaic is {close_mosaic}, and there are {epochs} "
            "epochs. Lower it with --set close_mosaic=N."
        )
    return (max(epochs - close_mosaic, 0),) if close_mosaic else ()
