"""How large frames are divided into overlapping tiles, and how a tile is named."""

import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from prep.errors import PrepError

TileBounds = tuple[int, int, int, int]  # x1, y1, x2, y2, in pixels of the upright frame

DEFAULT_OVERLAP, DEFAULT_KEEP_EMPTY = 0.2, 0.1
SMALLEST_TILE, LARGEST_TILE = 32, 8192
_MOST_OVERLAP = 0.9  # which already makes a hundred copies of each pixel
_TILE_PATH = re.compile(r"(.*)#xywh=([0-9]+),([0-9]+),([0-9]+),([0-9]+)", re.DOTALL)


@dataclass(frozen=True, kw_only=True)
class BoxFilter:
    """The thresholds for keeping an object that a tile has cut, named as in the yolov5 recipe."""

    min_box_side: float = 2.0
    max_box_aspect: float = 100.0
    min_box_area: float = 0.1
    min_polygon_area: float = 0.01

    @staticmethod
    def among(settings: Mapping[str, Any]) -> "BoxFilter":
        """Takes the thresholds from a recipe's settings, with defaults for those that it lacks."""
        names = [item.name for item in fields(BoxFilter)]
        return BoxFilter(**{name: float(settings[name]) for name in names if name in settings})


@dataclass(frozen=True, kw_only=True)
class Tiling:
    """The values of `--tile`, `--tile-overlap` and `--keep-empty`."""

    size: int
    overlap: float = DEFAULT_OVERLAP  # as a fraction of `size`
    keep_empty: float = DEFAULT_KEEP_EMPTY
    box_filter: BoxFilter = BoxFilter()

    def __post_init__(self) -> None:
        if type(self.size) is not int or not SMALLEST_TILE <= self.size <= LARGEST_TILE:
            raise PrepError(
                f"--tile cannot be {self.size!r}.",
                f"Give a side in pixels from {SMALLEST_TILE} to {LARGEST_TILE}, such as 640.",
            )
        for name, flag, most, meaning in (
            ("overlap", "--tile-overlap", _MOST_OVERLAP, "the tile's side"),
            ("keep_empty", "--keep-empty", 1, "the empty tiles"),
        ):
            value = getattr(self, name)
            if isinstance(value, bool) or not (
                isinstance(value, int | float) and 0 <= value <= most
            ):
                raise PrepError(
                    f"{flag} cannot be {value!r}.", f"Give a share of {meaning}, from 0 to {most}."
                )
            object.__setattr__(self, name, float(value))  # 1 and 1.0 must give one id

    @property
    def overlap_pixels(self) -> int:
        """The overlap in pixels. An object no larger than this is whole in some tile."""
        return math.ceil(round(self.size * self.overlap, 6))

    def starts(self, length: int) -> list[int]:
        """Returns the tiles' offsets along one side of a frame. The last is moved inward to fit."""
        last = max(length - self.size, 0)
        return [*range(0, last, self.size - self.overlap_pixels), last]

    def tile_bounds(self, width: int, height: int) -> list[TileBounds]:
        """Returns the bounds of a frame's tiles, row by row. A small frame is one tile."""
        across, down = min(self.size, width), min(self.size, height)
        columns = self.starts(width)
        return [(x, y, x + across, y + down) for y in self.starts(height) for x in columns]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(body: Mapping[str, Any]) -> "Tiling":
        return Tiling(**{**body, "box_filter": BoxFilter(**body["box_filter"])})


def tile_path(frame: str, bounds: TileBounds) -> str:
    """Returns a tile's name in samples: its frame's, with the W3C's media fragment for a region."""
    x1, y1, x2, y2 = bounds
    return f"{frame}#xywh={x1},{y1},{x2 - x1},{y2 - y1}"


def parse_tile_path(path: str) -> tuple[str, TileBounds] | None:
    """Returns the frame's path and the bounds in a tile's name; None for any other name."""
    if not (match := _TILE_PATH.fullmatch(path)):
        return None
    x, y, width, height = map(int, match.groups()[1:])
    return match[1], (x, y, x + width, y + height)
