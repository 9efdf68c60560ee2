"""`TrainingSettings`: what one training chose, as opposed to what its dataset stores."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from prep.recipes.recipe import Batching
from prep.recipes.settings import Settings

_LONGEST_SHOWN = 60


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """A training's length, augmentation and batch shapes, checked and with defaults filled in.

    Example:
        >>> loader = ShardLoader("packs/coco", 16, epochs=50, augment={"close_mosaic": 10})
        >>> loader.settings.mosaic_until, loader.settings.recorded()["fliplr"]
        (40, 0.5)
    """

    epochs: int
    width: int
    height: int
    batching: Batching
    mosaic_until: int | None = None  # the first epoch of a pack's training that has no mosaic
    multi_scale: bool = False
    quad: bool = False
    # Only what was chosen, as JSON values that name no file. It resolves to these settings again.
    augment: Mapping[str, Any] = field(default_factory=dict)
    recipe: str | None = None  # for a pack, as is `settings`
    settings: Settings | None = None
    strengths: Mapping[str, float] = field(default_factory=dict)  # of stored epochs' deferred steps

    @property
    def single_cls(self) -> bool:
        return self.settings is not None and self.settings.single_cls

    def recorded(self) -> dict[str, Any]:
        """Returns all that a resume must keep, as JSON values for a loader's state."""
        own = {"recipe": self.recipe} | asdict(self.settings) if self.settings else {}
        sizes = {"multi_scale": self.multi_scale, "quad": self.quad}
        return {**own, **self.strengths, **sizes, "random_size": self.batching.random_size}


def changed_settings(was: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Describes each setting that both have with different values: "shear was 5 and is now 2"."""
    return [
        f"{key} was {was[key]} and is now {now[key]}"
        if max(len(str(was[key])), len(str(now[key]))) <= _LONGEST_SHOWN
        else f"{key} changed"
        for key in was
        if key in now and was[key] != now[key]
    ]
