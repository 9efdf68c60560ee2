"""The flags that say how to read a source, declared once for `check`, `run` and `preview`."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import typer

from prep.errors import PrepError
from prep.sources.formats import FORMAT_NAMES
from prep.tiling import DEFAULT_KEEP_EMPTY, DEFAULT_OVERLAP

# The flags that were given, as keywords of `SourceOptions` and of `prep.run`.
SourceFlags = dict[str, Any]


class _Flag(NamedTuple):
    type: Any  # as Typer parses it
    metavar: str | None
    help: str
    convert: Callable[[Any], Any] = lambda value: value
    default: Any = None


def _integers(flag: str, example: str) -> Callable[[str], tuple[int, ...]]:
    def convert(text: str) -> tuple[int, ...]:
        words = re.split(r"[\s,x×]+", text.strip("[]() "))
        if not all(re.fullmatch(r"[0-9]{1,9}", word) for word in words):
            raise PrepError(f"{flag} is {text!r}.", f"Give whole numbers, as in {example}.")
        return tuple(map(int, words))

    return convert


# By the field of `SourceOptions` that each one sets.
_FLAGS = {
    "val": _Flag(str | None, "SRC", "A separate source for the val split."),
    "val_fraction": _Flag(float | None, "SHARE", "Hold out this share of train as val."),
    "val_group": _Flag(
        str | None,
        "REGEX",
        "Keep images in one split if this matches the same text in their names, as '(.*)_frame' "
        "does for a video's frames.",
    ),
    "format": _Flag(
        str | None,
        "NAME",
        f"The annotation format, where a folder holds several: {', '.join(FORMAT_NAMES)}.",
        str.lower,
    ),
    "kpt_shape": _Flag(
        str | None,
        "K,D",
        "Keypoints in each label row, and numbers for each, as in 17,3 or 5,2.",
        _integers("--kpt-shape", "17,3"),
    ),
    "flip_idx": _Flag(
        str | None,
        "I,J,...",
        "The keypoints' order in a mirrored image, as in 1,0,2,4,3.",
        _integers("--flip-idx", "1,0,2,4,3"),
    ),
    "box_format": _Flag(
        str | None,
        "xywh|xyxy|cxcywh",
        "What a box's four numbers mean, where a CSV or a Hugging Face dataset does not say.",
        str.lower,
    ),
    "exif": _Flag(
        str | None, "apply|ignore", "Whether EXIF orientation turns the images.", str.lower
    ),
    "pixel_range": _Flag(
        str | None,
        "LOW,HIGH",
        "The values that become black and white in images of more than 8 bits.",
        lambda text: re.split(r"[\s,]+", text.strip("[]() ")),
    ),
    "rename_class": _Flag(
        list[str] | None, "OLD=NEW", "Rename a class; equal names merge. May be repeated."
    ),
    "drop_class": _Flag(list[str] | None, "NAME", "Remove a class's objects. May be repeated."),
    "oriented": _Flag(
        bool | None, None, "Whether boxes have an angle. By default the labels decide."
    ),
    "tile": _Flag(
        int | None,
        "PIXELS",
        "Cut larger images into overlapping tiles of this side, at their own resolution.",
    ),
    "tile_overlap": _Flag(
        float | None, "SHARE", f"How much of a tile's side the next shares ({DEFAULT_OVERLAP})."
    ),
    "keep_empty": _Flag(
        float | None,
        "SHARE",
        f"How many of the tiles with no object train keeps ({DEFAULT_KEEP_EMPTY}).",
    ),
    "allow_empty": _Flag(bool, None, "Accept a source with no training box.", default=False),
    "strict": _Flag(bool | None, None, "Stop where anything would be repaired or left out."),
}


def with_source_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the source flags to a command, which gets those that were given as `source_flags`."""

    @functools.wraps(command)
    def with_flags(**arguments: Any) -> None:
        given: SourceFlags = {}
        for name, flag in _FLAGS.items():
            if (value := arguments.pop(name)) is not flag.default:
                given[name] = flag.convert(value)
        command(**arguments, source_flags=given)

    signature = inspect.signature(command)
    parameters = [own for name, own in signature.parameters.items() if name != "source_flags"]
    parameters += [_parameter(name, flag) for name, flag in _FLAGS.items()]
    with_flags.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags


def _parameter(name: str, flag: _Flag) -> inspect.Parameter:
    word = name.replace("_", "-")
    option = typer.Option(
        f"--{word}/--no-{word}" if flag.type == bool | None else f"--{word}",
        metavar=flag.metavar,
        help=flag.help,
        rich_help_panel="Reading the source",
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=flag.default,
        annotation=Annotated[flag.type, option],
    )
