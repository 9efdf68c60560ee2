"""`Recipe`, the interface between a kind of augmentation and the rest of prep."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from prep.labels import Labels
from prep.recipes.context import SampleContext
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
    """The properties of a source that settings depend on."""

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
    batching: Callable[[S], Batching] = lambda settings: Batching()
    # The settings that mix images, and that `close_mosaic` ends.
    mixing: tuple[str, ...] = ()
    # How much larger than the output a source image is kept, at most. None resizes every image to
    # the output's side first, which is part of YOLOv5's look.
    detail: Callable[[S], float] | None = None
    # The steps that `--defer` can leave to the loader, each with its settings.
    deferrable: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # for `--hyp NAME`
    reads_cfg: bool = False  # whether a Darknet .cfg can give its settings
    aliases: Mapping[str, str] = field(default_factory=dict)  # other names of its settings

    def schedule(self, settings: S, epochs: int, warn: Warn) -> tuple[int, ...]:
        """Returns the epoch from which a training of `epochs` mixes no images, if there is one."""
        closing = getattr(settings, "close_mosaic", 0)
        if not (closing > 0 and any(getattr(settings, key) for key in self.mixing)):
            return ()
        if closing >= epochs:
            warn(
                f"No epoch will have mosaic: close_mosaic is {closing}, and there are {epochs} "
                "epochs. Lower it with --set close_mosaic=N."
            )
        return (max(epochs - closing, 0),)
