"""The options that say how to read the sources."""

import operator
import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass

from prep.errors import PrepError
from prep.sources.limits import MAX_KEYPOINTS
from prep.store import is_remote

_ANNOTATION_FILE = re.compile(r"\.(ya?ml|json|txt|data|list|lst)$", re.IGNORECASE)
# Names that say nothing of the dataset, so that the folder above names it.
_COMMON_NAME = re.compile(
    r"(data(set)?|obj(ect)?|(.*[_-])?(conf(ig)?|cfg)|result|main|imagesets|(jpeg)?images|labels?"
    r"|_?annotations?(\.coco)?|(instances|person_keypoints)_.*|(data_)?(train|val(id)?|trainval)\d*)",
    re.IGNORECASE,
)


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """Which sources to read, and how. The fields are named like the flags."""

    sources: tuple[str, ...]
    val: str | None = None
    val_fraction: float | None = None
    format: str | None = None
    kpt_shape: Sequence[int] | None = None
    flip_idx: Sequence[int] | None = None
    exif: str | None = None  # "apply" or "ignore"; by default the format decides
    strict: bool = False
    # Not a flag: reads as version 0.1.0 did, to tell that the source of its dataset is unchanged.
    legacy: bool = False

    def __post_init__(self) -> None:
        for name, example in (("kpt_shape", (17, 3)), ("flip_idx", (1, 0, 2, 4, 3))):
            object.__setattr__(self, name, _whole_numbers(name, getattr(self, name), example))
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
        if self.kpt_shape is not None:
            checked_kpt_shape(self.kpt_shape, "--kpt-shape")

    @property
    def keypoint_shape(self) -> tuple[int, int] | None:
        return checked_kpt_shape(self.kpt_shape, "--kpt-shape") if self.kpt_shape else None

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
    names = [_ANNOTATION_FILE.sub("", last), *reversed(folders)]
    name = next((name for name in names[:4] if not _COMMON_NAME.fullmatch(name)), names[0])
    return re.sub(r"[^\w.-]+", "-", name).strip("-.") or "dataset"
