"""The options that say how to read the sources."""

import contextlib
import operator
import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from prep.errors import PrepError
from prep.sources.limits import MAX_KEYPOINTS
from prep.sources.text import class_name
from prep.store import is_remote
from prep.tiling import DEFAULT_KEEP_EMPTY, DEFAULT_OVERLAP, BoxFilter, Tiling

_ANNOTATION_FILE = re.compile(
    r"\.(ya?ml|jsonl?|txt|data|list|lst|xml|[ct]sv|parquet|zip)$", re.IGNORECASE
)
# Names that say nothing of the dataset, so that the folder above names it.
_COMMON_NAME = re.compile(
    r"(data(set)?|obj(ect)?|(.*[_-])?(conf(ig)?|cfg)|result|main|imagesets|(jpeg)?images|labels?|metadata"
    r"|_?annotations?(\.coco)?|(instances|person_keypoints)_.*|(data_)?(train|val(id)?|trainval)\d*)",
    re.IGNORECASE,
)

BOX_FORMATS = ("xywh", "xyxy", "cxcywh")

# As a map, as pairs, or as the flag has them: "OLD=NEW".
Renames = str | Mapping[str, str] | Sequence[str | Sequence[str]]


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """Which sources to read, and how. The fields are named like the flags."""

    sources: tuple[str, ...]
    val: str | None = None
    val_fraction: float | None = None
    format: str | None = None
    kpt_shape: Sequence[int] | None = None
    flip_idx: Sequence[int] | None = None
    box_format: str | None = None  # one of `BOX_FORMATS`, where a format leaves it open
    exif: str | None = None  # "apply" or "ignore"; by default the format decides
    pixel_range: Sequence[float] | None = None
    rename_class: Renames = ()  # becomes pairs of an old and a new name
    drop_class: str | Sequence[str] = ()  # becomes a tuple
    val_group: str | None = None
    oriented: bool | None = None  # by default the labels decide
    tile: int | None = None
    tile_overlap: float | None = None
    keep_empty: float | None = None
    allow_empty: bool = False
    strict: bool = False
    # Not a flag: what stands in for the current folder, when an earlier run's source is read again.
    working_folders: tuple[str, ...] = field(default=(), repr=False)
    # Not a flag: the recipe's own, which judges the objects that tiles cut.
    box_filter: BoxFilter | None = None

    def __post_init__(self) -> None:
        for name, example in (("kpt_shape", (17, 3)), ("flip_idx", (1, 0, 2, 4, 3))):
            object.__setattr__(self, name, _whole_numbers(name, getattr(self, name), example))
        object.__setattr__(self, "pixel_range", self.given_range)
        object.__setattr__(self, "rename_class", tuple(self.renames.items()))
        object.__setattr__(self, "drop_class", self.dropped_classes)
        try:
            re.compile(self.val_group or "")
        except (re.error, TypeError, OverflowError) as error:
            raise PrepError(
                f"--val-group {self.val_group!r} is not a regular expression: {error}.",
                "Give one whose group is what siblings' names share, as in '(.*)_frame'.",
            ) from None
        if not self.sources or not all(self.sources) or self.val == "":
            raise PrepError("No source was given.", "Name a folder or annotation file, or `demo`.")
        if self.val is not None and self.val_fraction is not None:
            raise PrepError("--val and --val-fraction both choose the val split.", "Give one.")
        if self.val_fraction is not None and not 0 <= self.val_fraction < 1:
            raise PrepError(
                f"--val-fraction is {self.val_fraction}.", "Give a share below 1, such as 0.1."
            )
        if self.exif not in (None, "apply", "ignore"):
            raise PrepError(f"--exif is {self.exif!r}.", "Give `apply` or `ignore`.")
        if self.box_format not in (None, *BOX_FORMATS):
            fix = f"Give one of {', '.join(BOX_FORMATS)}."
            raise PrepError(f"--box-format is {self.box_format!r}.", fix)
        if self.kpt_shape is not None:
            checked_kpt_shape(self.kpt_shape, "--kpt-shape")
        if not isinstance(self.oriented, bool | None):
            raise PrepError(f"oriented is {self.oriented!r}.", "Give True, False or None.")
        if not self.tiling and (self.tile_overlap, self.keep_empty) != (None, None):
            flag = "--keep-empty" if self.tile_overlap is None else "--tile-overlap"
            raise PrepError(f"{flag} belongs to tiles.", "Add --tile PIXELS, such as 640.")

    @property
    def tiling(self) -> Tiling | None:
        if self.tile is None:
            return None
        return Tiling(
            size=self.tile,
            overlap=DEFAULT_OVERLAP if self.tile_overlap is None else self.tile_overlap,
            keep_empty=DEFAULT_KEEP_EMPTY if self.keep_empty is None else self.keep_empty,
            box_filter=self.box_filter or BoxFilter(),
        )

    def under_recipe(self, settings: Mapping[str, Any]) -> "SourceOptions":
        """The options with the box filter of a recipe's settings, if there are tiles to use it."""
        return replace(self, box_filter=BoxFilter.among(settings)) if self.tile else self

    @property
    def keypoint_shape(self) -> tuple[int, int] | None:
        return checked_kpt_shape(self.kpt_shape, "--kpt-shape") if self.kpt_shape else None

    @property
    def given_range(self) -> tuple[float, float] | None:
        if self.pixel_range is None:
            return None
        with contextlib.suppress(TypeError, ValueError):
            low, high = map(float, self.pixel_range)
            if not isinstance(self.pixel_range, str) and -1e30 < low < high < 1e30:
                return low, high
        raise PrepError(
            f"--pixel-range is {self.pixel_range!r}.",
            "Give the value for black and the higher one for white, as in 0,4095.",
        )

    @property
    def renames(self) -> dict[str, str]:
        """Each class's new name, by its old one."""
        given = [self.rename_class] if isinstance(self.rename_class, str) else self.rename_class
        renames: dict[str, str] = {}
        for pair in given.items() if isinstance(given, Mapping) else given or ():
            words = pair.rpartition("=")[::2] if isinstance(pair, str) else pair
            names = [class_name(str(word)) for word in words]
            if len(names) != 2 or not all(names):
                raise PrepError(f"--rename-class is {pair!r}.", "Give OLD=NEW, as in van=car.")
            if renames.setdefault(*names) != names[1]:
                raise PrepError(f"--rename-class gives {names[0]!r} two names.", "Give it one.")
        return renames

    @property
    def dropped_classes(self) -> tuple[str, ...]:
        given = [self.drop_class] if isinstance(self.drop_class, str) else self.drop_class
        return tuple(class_name(str(name)) for name in given or ())

    @property
    def replaces_val(self) -> bool:
        return self.val is not None or self.val_fraction is not None


def _whole_numbers(
    name: str, given: Sequence[int] | None, example: tuple[int, ...]
) -> tuple[int, ...] | None:
    try:
        return None if given is None else tuple(map(operator.index, given))
    except TypeError:
        raise PrepError(f"{name} is {given!r}.", f"Give whole numbers, as in {example}.") from None


def checked_kpt_shape(shape: Sequence[int], origin: str) -> tuple[int, int]:
    """The shape as a pair, or an error that names its `origin`."""
    if len(shape) != 2 or not 1 <= shape[0] <= MAX_KEYPOINTS or shape[1] not in (2, 3):
        raise PrepError(
            f"{origin} is {list(shape)}.",
            f"Give the number of keypoints (at most {MAX_KEYPOINTS:,}), then 2 for x y "
            "or 3 for x y visibility, as in 17,3.",
        )
    return shape[0], shape[1]


def source_name(options: SourceOptions) -> str:
    """A name for the sources that is safe as a folder's."""
    return "+".join(dict.fromkeys(map(name_of, options.sources)))


def name_of(source: str) -> str:
    """A short name for a source: that of its file, or of the nearest folder that says more."""
    if not is_remote(source):
        source = os.path.abspath(os.path.expanduser(source.removeprefix("file://")))
    *folders, last = posixpath.normpath(source.split("://")[-1].replace("\\", "/")).split("/")
    names = [_ANNOTATION_FILE.sub("", last), *(f.removesuffix(".zip") for f in reversed(folders))]
    name = next((name for name in names[:4] if not _COMMON_NAME.fullmatch(name)), names[0])
    return re.sub(r"[^\w.-]+", "-", name).strip("-.") or "dataset"
