"""How a recipe declares its settings, and how users' values are checked against them."""

import contextlib
import difflib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import Field, asdict, dataclass, field, fields
from typing import Any, TypeVar

from prep.errors import PrepError
from prep.recipes.box_filter import BoxLimits
from prep.recipes.samplers import Sampler

T = TypeVar("T")
# One side, or the height and then the width, as Ultralytics takes them: (384, 640) or "384,640".
ImageSize = int | str | Sequence[int]

STRIDE = 32
LARGEST_SIDE = 8192
ANY = (-math.inf, math.inf)  # the range of a setting that Ultralytics does not limit
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def setting(default: T, meaning: str, low: float = 0, high: float = 1, *, span: bool = False) -> T:
    """Declares a setting. With `span`, it may also be a range, [low, high]."""
    metadata = {"meaning": meaning, "range": (low, high)} | ({"span": span} if span else {})
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings that every recipe has. A boolean takes true and false, or 1 and 0."""

    width: int = setting(608, "A sample's width in pixels.", 1, LARGEST_SIDE)
    height: int = setting(608, "A sample's height in pixels.", 1, LARGEST_SIDE)
    single_cls: bool = setting(False, "Make every class 0.")
    balance: float = setting(0.0, "Show images of rare classes more often; try 0.5.", 0, 2)

    def recorded(self) -> dict[str, Any]:
        """Returns the values that ids are hashed from, and that manifests and states hold."""
        values = asdict(self)
        if not self.balance:  # datasets from before this setting keep their ids
            del values["balance"]
        return values

    def sampler(self) -> Sampler:
        return Sampler(balance=self.balance)

    def box_limits(self) -> BoxLimits:
        """Returns the limits beyond which these settings drop a box."""
        return BoxLimits(width=self.width, height=self.height)


def suggestion(key: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Returns the known key that a misspelt one most resembles."""
    matches = difflib.get_close_matches(key.lower().replace("-", "_"), list(known), 1, cutoff)
    return matches[0] if matches else None


def split_imgsz(imgsz: Any, origin: str) -> dict[str, int]:
    """Returns the `width` and `height` that an `imgsz` stands for."""
    sides = imgsz if isinstance(imgsz, list | tuple) else str(imgsz).strip("[]() ").split(",")
    with contextlib.suppress(PrepError):
        if len(sides) in (1, 2):
            return checked(Settings, {"width": sides[-1], "height": sides[0]}, origin)
    raise PrepError(
        f"{origin}: imgsz cannot be {str(imgsz)[:40]!r}.",
        f"Give a side from 1 to {LARGEST_SIDE}, or the height and the width, as in 384,640.",
    )


def checked(kind: type[Settings], values: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """Converts each value to its setting's type, and checks its range."""
    declared = {item.name: item for item in fields(kind)}
    return {key: _checked(declared[key], value, origin) for key, value in values.items()}


def _checked(declared: Field[Any], value: Any, origin: str) -> Any:
    kind = float if "span" in declared.metadata else declared.type
    if kind not in (bool, int, float):
        return value
    if "span" in declared.metadata and (isinstance(value, list | tuple) or "," in str(value)):
        return _span(declared, value, origin)
    low, high = declared.metadata["range"]
    try:
        amount = float(_TRUTH.get(str(value).strip().lower(), value))
    except (TypeError, ValueError, OverflowError):
        amount = math.nan
    if low <= amount <= high and math.isfinite(amount) and (kind is float or amount.is_integer()):
        return kind(amount)
    limits = "" if (low, high) == ANY else f" from {low} to {high}"
    expected = {bool: "true or false", int: f"a whole number{limits}", float: f"a number{limits}"}
    shown = repr(value) if isinstance(value, str | int | float) else f"a {type(value).__name__}"
    raise PrepError(f"{origin}: {declared.name} cannot be {shown}.", f"Give {expected[kind]}.")


def _span(declared: Field[Any], value: Any, origin: str) -> list[float]:
    ends = value if isinstance(value, list | tuple) else str(value).strip("[]() ").split(",")
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        low, high = map(float, ends)
        if math.isfinite(low + high):
            return [low, high]
    raise PrepError(f"{origin}: {declared.name} is not a range.", "Give a number or [low, high].")
