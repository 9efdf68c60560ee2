"""The flags that several commands share, and the means of adding flags to a command."""

import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Annotated, Any, get_args, get_origin

import typer

from prep.errors import PrepError

Command = Callable[..., None]

RECIPE_NAMES = "yolov5, ultralytics, yolov4 or darknet."


def switch(flag: str, text: str) -> Any:
    return typer.Option(flag, help=text)


def option(metavar: str, text: str, default: str | bool = False, **limits: Any) -> Any:
    """Declares a flag that takes a value. `default` is only shown in the help."""
    return typer.Option(metavar=metavar, help=text, show_default=default, **limits)


_HYP = "A YOLOv5 or Ultralytics YAML, a Darknet .cfg, or the preset low, med or high."
_SET = "One setting, such as degrees=10; `prep settings` lists them. Can be repeated."
_IMGSZ = "The samples' side in pixels, or their height and width, as in 384,640."
_SHARD_SIZE = "The most samples in a shard, and so the pool that partners come from."
_WORKERS = "Ray workers; 0 works in this process."

DatasetUrl = Annotated[str, typer.Argument(help="The dataset's folder or bucket URL.")]
Json = Annotated[bool, switch("--json", "Print everything, as JSON.")]
Recipe = Annotated[str | None, option("NAME", RECIPE_NAMES, "yolov5, or the one that --hyp is for")]
Hyp = Annotated[str | None, option("FILE", _HYP)]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help=_SET)]
Imgsz = Annotated[str | None, option("SIZE", _IMGSZ, "640; 608 for yolov4 and darknet")]
Seed = Annotated[int | None, option("N", "The same seed gives the same bytes.", "0")]
ShardSize = Annotated[int | None, option("N", _SHARD_SIZE, "512 at 640 px, fewer above", min=1)]
Workers = Annotated[int | None, option("N", _WORKERS, "one a CPU", min=0)]
RayAddress = Annotated[str | None, option("ADDRESS", "Join this Ray cluster (HOST:PORT, or auto).")]


def parse_pairs(pairs: list[str] | None) -> dict[str, str]:
    values = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise PrepError(f"--set {pair} has no value.", "Write it as --set KEY=VALUE.")
        values[key.strip()] = value.strip()
    return values


class _UsageError(typer.TyperException):
    """The command line is wrong as a whole, and not in one value."""


def with_both_spellings(command: Command, flag: str) -> Command:
    """Lets a command's first parameter be given bare or after `flag`: `X` or `--src X`."""
    first, *others = inspect.signature(command).parameters.values()
    kind, declared = get_args(first.annotation)
    many = any(get_origin(each) is list for each in (kind, *get_args(kind)))
    is_required = first.default is first.empty
    metavar = "SRC" if flag == "--src" else "URL"

    @functools.wraps(command)
    def either(*, bare: Any, flagged: Any, **arguments: Any) -> None:
        if bare and flagged:
            stray = bare[0] if many else bare
            raise _UsageError(f"{stray!r} is given beside {flag}, and belongs to no flag.")
        if is_required and not (bare or flagged):
            raise _UsageError(f"{metavar} is missing. Give it bare, or after {flag}.")
        command(**{first.name: bare or flagged or first.default}, **arguments)

    kind = list[str] if many else str
    bare = typer.Argument(metavar=metavar, help=declared.help, show_default=False)
    flagged = typer.Option(flag, metavar=metavar, help=f"The same as {metavar}.")
    own = keyword("bare", kind, bare), keyword("flagged", kind, flagged)
    return with_signature(
        either, [*own, *(other.replace(kind=other.KEYWORD_ONLY) for other in others)]
    )


def keyword(name: str, kind: Any, info: Any) -> Parameter:
    """Makes an optional parameter of the type `kind`, with Typer's declaration `info`."""
    annotation: Any = Annotated[kind | None, info]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def with_signature(command: Command, parameters: list[Parameter]) -> Command:
    """Sets the signature from which Typer reads a command's flags."""
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command
