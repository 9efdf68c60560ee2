"""Adds the flags that say how to read a source to a command."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any

import typer

from prep.sources.formats import FORMAT_NAMES
from prep.sources.options import SOURCE_FLAGS, Flag, flag_name

# The flags that were given, as keywords of `SourceOptions` and of `prep.run`.
SourceFlags = dict[str, Any]

_TYPER_TYPES: dict[type, Any] = {tuple: str, list: list[str]}


def with_source_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the source flags to a command, which gets those that were given as `source_flags`."""

    @functools.wraps(command)
    def with_flags(**arguments: Any) -> None:
        given: SourceFlags = {}
        for name, flag in SOURCE_FLAGS.items():
            if (value := arguments.pop(name)) is not None:
                given[name] = _numbers(value) if flag.kind is tuple else value
        command(**arguments, source_flags=given)

    signature = inspect.signature(command)
    parameters = [own for name, own in signature.parameters.items() if name != "source_flags"]
    parameters += [_parameter(name, flag) for name, flag in SOURCE_FLAGS.items()]
    with_flags.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags


def _numbers(text: str) -> list[int | float] | str:
    """Reads "17,3" or "[17, 3]". Any other text is left for `SourceOptions` to refuse."""
    words = re.split(r"[\s,x×]+", text.strip("[]() "))
    try:
        return [int(word) if word.isdecimal() else float(word) for word in words]
    except ValueError:
        return text


def _parameter(name: str, flag: Flag) -> inspect.Parameter:
    spelling = flag_name(name)
    option = typer.Option(
        f"{spelling}/--no-{spelling[2:]}" if flag.kind is bool else spelling,
        metavar=flag.metavar,
        help=flag.help.format(formats=", ".join(FORMAT_NAMES)),
    )
    kind = _TYPER_TYPES.get(flag.kind, flag.kind) | None
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option]
    )
