"""The options that say how to read a source.

Each flag is declared once, as a field of `SourceOptions`. The commands, `prep.run` and
Ultralytics' `train` all get theirs from `SOURCE_FLAGS`.
"""

import functools
import inspect
import json
import operator
import os
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, ParamSpec, TypeVar

from prep.errors import PrepError
from prep.sources.annotations import class_name
from prep.sources.limits import MAX_KEYPOINTS
from prep.sources.problems import LabelError, quoted
from prep.store import is_remote
from prep.tiling import DEFAULT_KEEP_EMPTY, DEFAULT_OVERLAP, BoxFilter, Tiling

P = ParamSpec("P")
T = TypeVar("T")

BUILT_IN = ("demo", "coco128")
BOX_FORMATS = ("xywh", "xyxy", "cxcywh")
VAL_CHOICES = ("val", "val_fraction", "fold")  # each chooses the val split

_ANNOTATION_FILE = re.compile(
    r"\.(ya?ml|jsonl?|txt|data|list|lst|xml|[ct]sv|parquet|zip)$", re.IGNORECASE
)
# Names that say nothing of the dataset, so that the folder above names it.
_COMMON_NAME = re.compile(
    r"(data(set)?|obj(ect)?|(.*[_-])?(conf(ig)?|cfg)|result|main|imagesets|(jpeg)?images|labels?|metadata"
    r"|_?annotations?(\.coco)?|(instances|person_keypoints)_.*|(data_)?(train|val(id)?|trainval)\d*)",
    re.IGNORECASE,
)


class Flag(NamedTuple):
    """How one source option is given and checked."""

    kind: type  # on a command line: `list` is a repeated flag, and `tuple` is numbers with commas
    metavar: str | None
    help: str
    parse: Callable[[Any], Any] | None = None  # normalises a value, or raises `ValueError`
    fix: str = ""  # the advice for a value that `parse` refuses
    default: Any = None


def _flag(*arguments: Any, **keywords: Any) -> Any:
    flag = Flag(*arguments, **keywords)
    return field(default=flag.default, metadata={"flag": flag})


def _where(is_valid: Callable[[Any], object], convert: Callable[[Any], Any] | None = None) -> Any:
    """Makes a parser that converts a value, and accepts it where `is_valid` holds."""

    def parse(given: Any) -> Any:
        if not is_valid(value := convert(given) if convert else given):
            raise ValueError(value)
        return value

    return parse


def _choice(names: Sequence[str], help: str) -> Any:
    fix = f"Give {', '.join(f'`{name}`' for name in names[:-1])} or `{names[-1]}`."
    return _flag(str, "|".join(names), help, _where(names.__contains__, str.lower), fix)


def _switch(help: str, default: bool | None = False) -> Any:
    is_bool = _where(lambda value: value in (True, False))
    return _flag(bool, None, help, is_bool, "Give True or False.", default)


def _integers(given: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, given))


def _floats(given: Any) -> tuple[float, ...]:
    return () if isinstance(given, str) else tuple(map(float, given))


def _fold(given: Any) -> str:
    """Reads "K/N", or the pair of those numbers."""
    wanted, count = _integers(map(int, given.split("/")) if isinstance(given, str) else given)
    if not 1 <= wanted <= count > 1:
        raise ValueError(given)
    return f"{wanted}/{count}"


def class_names(given: Any) -> tuple[str, ...]:
    """Normalises one class name, or several."""
    return tuple(class_name(str(name)) for name in ([given] if isinstance(given, str) else given))


def _renames(given: Any) -> tuple[tuple[str, str], ...]:
    """Reads pairs of an old and a new name from a map, from pairs or from "OLD=NEW" texts."""
    given = [given] if isinstance(given, str) else given
    renames: dict[str, str] = {}
    for pair in given.items() if isinstance(given, Mapping) else given:
        old, new = class_names(pair.rpartition("=")[::2] if isinstance(pair, str) else pair)
        if not (old and new):
            raise ValueError(pair)
        if renames.setdefault(old, new) != new:
            raise PrepError(f"--rename-class gives {old!r} two names.", "Give it one.")
    return tuple(renames.items())


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """Which sources to read, and how. Values are checked and normalised; None means the default.

    >>> SourceOptions(sources=("demo",), rename_class="van=car", exif=None).flags
    {'rename_class': [['van', 'car']]}
    """

    sources: tuple[str, ...]
    val: str | None = _flag(
        str, "SRC", "A separate source for the val split.", _where(bool, os.fspath), "Name one."
    )
    val_fraction: float | None = _flag(
        float,
        "SHARE",
        "Hold out this fraction of train as val.",
        _where(lambda fraction: 0 <= fraction < 1),
        "Give a fraction below 1, such as 0.1.",
    )
    fold: str | None = _flag(
        str,
        "K/N",
        "For cross-validation: divide train and val into N folds, and make the Kth val.",
        _fold,
        "Give K/N, with K from 1 and at least 2 folds, as in 1/5.",
    )
    val_split: str | None = _choice(
        ("val", "test"), "The source's split to score on. `test` takes the place of any other val."
    )
    val_group: str | None = _flag(
        str,
        "REGEX",
        "Keep images in one split if this matches the same text in their names, as '(.*)_frame' "
        "does for a video's frames.",
        _where(re.compile),
        "That is not a regular expression. Give one whose group is what siblings' names share.",
    )
    format: str | None = _flag(
        str,
        "NAME",
        "The annotation format, where a folder holds several: {formats}.",
        str.lower,
        "Give a format's name.",
    )
    kpt_shape: tuple[int, int] | None = _flag(
        tuple,
        "K,D",
        "Keypoints in each label row, and numbers for each, as in 17,3 or 5,2.",
        lambda given: checked_kpt_shape(_integers(given), "--kpt-shape"),
        "Give whole numbers, as in (17, 3), or on a command line as in 17,3.",
    )
    flip_idx: tuple[int, ...] | None = _flag(
        tuple,
        "I,J,...",
        "The keypoints' order in a mirrored image, as in 1,0,2,4,3.",
        _integers,
        "Give whole numbers, as in (1, 0, 2), or on a command line as in 1,0,2.",
    )
    box_format: str | None = _choice(
        BOX_FORMATS,
        "What a box's four numbers mean, where a CSV or a Hugging Face dataset does not say.",
    )
    size_mismatch: str | None = _choice(
        ("scale", "ignore"),
        "Whether labels are scaled to an image of another size than their file states.",
    )
    exif: str | None = _choice(("apply", "ignore"), "Whether EXIF orientation turns the images.")
    pixel_range: tuple[float, float] | None = _flag(
        tuple,
        "LOW,HIGH",
        "The values that become black and white in images of more than 8 bits.",
        _where(lambda ends: len(ends) == 2 and -1e30 < ends[0] < ends[1] < 1e30, _floats),
        "Give the value for black and the higher one for white, as in 0,4095.",
    )
    rename_class: tuple[tuple[str, str], ...] = _flag(
        list,
        "OLD=NEW",
        "Rename a class; equal names merge. May be repeated.",
        _renames,
        "Give OLD=NEW, as in van=car.",
        default=(),
    )
    drop_class: tuple[str, ...] = _flag(
        list, "NAME", "Remove a class's objects. May be repeated.", class_names, "Give names.", ()
    )
    oriented: bool | None = _switch(
        "Whether boxes have an angle. By default the labels decide.", default=None
    )
    # `Tiling` checks these three.
    tile: int | None = _flag(
        int,
        "PIXELS",
        "Cut larger images into overlapping tiles of this side, at their own resolution.",
    )
    tile_overlap: float | None = _flag(
        float, "SHARE", f"How much of a tile's side the next shares ({DEFAULT_OVERLAP})."
    )
    keep_empty: float | None = _flag(
        float, "SHARE", f"How many of the tiles with no object train keeps ({DEFAULT_KEEP_EMPTY})."
    )
    allow_empty: bool = _switch("Accept a source with no training box.")
    strict: bool = _switch("Stop where anything would be repaired or left out.")
    # Not a flag: what stands in for the current folder, when an earlier run's source is read again.
    working_folders: tuple[str, ...] = field(default=(), repr=False)
    # Not a flag: the recipe's own, which judges the objects that tiles cut.
    box_filter: BoxFilter | None = None

    def __post_init__(self) -> None:
        for name, flag in SOURCE_FLAGS.items():
            if (given := getattr(self, name)) is None:
                object.__setattr__(self, name, flag.default)
            elif flag.parse:
                try:
                    object.__setattr__(self, name, flag.parse(given))
                except (TypeError, ValueError, OverflowError, re.error, LabelError):
                    raise PrepError(f"{flag_name(name)} is {quoted(given)}.", flag.fix) from None
        if not self.sources or not all(self.sources):
            raise PrepError("No source was given.", "Name a folder or annotation file, or `demo`.")
        for name in VAL_CHOICES if self.val_split == "test" else ():
            object.__setattr__(self, name, None)
        rivals = [flag_name(name) for name in VAL_CHOICES if getattr(self, name) is not None]
        if len(rivals) > 1:
            raise PrepError(f"{rivals[0]} and {rivals[1]} both choose the val split.", "Give one.")
        if not self.tiling and (self.tile_overlap, self.keep_empty) != (None, None):
            name = "--keep-empty" if self.tile_overlap is None else "--tile-overlap"
            raise PrepError(f"{name} belongs to tiles.", "Add --tile PIXELS, such as 640.")

    @property
    def flags(self) -> dict[str, Any]:
        """The flags that differ from their defaults, as a dataset records them in JSON."""
        given = {
            name: value
            for name, flag in SOURCE_FLAGS.items()
            if (value := getattr(self, name)) != flag.default
        }
        if self.val:
            given["val"] = absolute(self.val)
        return dict(json.loads(json.dumps(given, default=float)))  # a NumPy number is a number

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

    @property
    def val_choice(self) -> str | None:
        """The option that chooses the val split, in place of the source's own."""
        return next((name for name in VAL_CHOICES if getattr(self, name) is not None), None)

    @property
    def replaces_val(self) -> bool:
        """Whether the source's own val split is left out. Folds take it in."""
        return self.val_choice not in (None, "fold")

    def under_recipe(self, settings: Mapping[str, Any]) -> "SourceOptions":
        """Returns the options with a recipe's box filter, which judges objects that tiles cut."""
        return replace(self, box_filter=BoxFilter.among(settings))


SOURCE_FLAGS: dict[str, Flag] = {
    each.name: each.metadata["flag"] for each in fields(SourceOptions) if each.metadata
}


def flag_name(name: str) -> str:
    """Spells an option as the command line does: `val_fraction` is `--val-fraction`."""
    return f"--{name.replace('_', '-')}"


def takes_source_flags(function: Callable[P, T]) -> Callable[P, T]:
    """Lists the source flags in place of a function's `**keywords`, and refuses any others."""
    *own, _ = inspect.signature(function).parameters.values()
    flags = (
        inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=None) for n in SOURCE_FLAGS
    )
    signature = inspect.signature(function).replace(parameters=[*own, *flags])

    @functools.wraps(function)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> T:
        signature.bind(*arguments, **keywords)
        return function(*arguments, **keywords)

    checked.__signature__ = signature  # type: ignore[attr-defined]
    return checked


def overridden(recorded: Mapping[str, Any] | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """Lays the flags that were given, which are not None, over those that a dataset records."""
    if unknown := (recorded or {}).keys() - SOURCE_FLAGS.keys():
        raise PrepError(
            f"The dataset was read with {flag_name(min(unknown))}, which this prep lacks.",
            "Upgrade mosaic-prep.",
        )
    given = {name: value for name, value in given.items() if value is not None}
    dropped = VAL_CHOICES if given.keys() & VAL_CHOICES else ()
    return {name: value for name, value in (recorded or {}).items() if name not in dropped} | given


def absolute(location: str) -> str:
    """Returns a source's location in a form that means the same from any folder."""
    if location in BUILT_IN or is_remote(location):
        return location
    return os.path.abspath(os.path.expanduser(location.removeprefix("file://")))


def checked_kpt_shape(shape: Sequence[int], origin: str) -> tuple[int, int]:
    """Validates a keypoint shape. `origin` is the flag or file that an error names."""
    if len(shape) != 2 or not 1 <= shape[0] <= MAX_KEYPOINTS or shape[1] not in (2, 3):
        raise PrepError(
            f"{origin} is {list(shape)}.",
            f"Give the number of keypoints (at most {MAX_KEYPOINTS:,}), then 2 for x y "
            "or 3 for x y visibility, as in 17,3.",
        )
    return shape[0], shape[1]


def source_name(options: SourceOptions) -> str:
    """Names the sources together, in a form that is safe as a folder's name."""
    return "+".join(dict.fromkeys(map(name_of, options.sources)))


def name_of(source: str) -> str:
    """Names a source after its file, or after the nearest folder whose name is not generic.

    >>> name_of("/data/pets/data.yaml")
    'pets'
    """
    path = absolute(source).split("://")[-1].replace("\\", "/")
    *folders, last = posixpath.normpath(path).split("/")
    names = [_ANNOTATION_FILE.sub("", last), *(f.removesuffix(".zip") for f in reversed(folders))]
    name = next((name for name in names[:4] if not _COMMON_NAME.fullmatch(name)), names[0])
    return re.sub(r"[^\w.-]+", "-", name).strip("-.") or "dataset"
