"""Adds the flags that say how to read a source to a command. Importing this loads the readers."""

import functools
import inspect
import re
from inspect import Parameter
from typing import Any

import typer

from prep.cli.options import Command, keyword, with_signature
from prep.sources.formats import FORMAT_NAMES
from prep.sources.options import SOURCE_FLAGS, Flag, flag_name

# The flags that were given, as keywords of `SourceOptions` and of `prep.run`.
SourceFlags = dict[str, Any]

_TYPER_TYPES: dict[type, Any] = {tuple: str, list: list[str]}


def with_source_flags(command: Command) -> Command:
    """Adds the source flags to a command, which gets those that were given as `source_flags`."""

    @functools.wraps(command)
    def with_flags(**arguments: Any) -> None:
        given: SourceFlags = {}
        for name, flag in SOURCE_FLAGS.items():
            if (value := arguments.pop(name)) is not None:
                given[name] = _numbers(value) if flag.kind is tuple else value
        command(**arguments, source_flags=given)

    own = inspect.signature(command).parameters
    parameters = [parameter for name, parameter in own.items() if name != "source_flags"]
    parameters += [_parameter(name, flag) for name, flag in SOURCE_FLAGS.items()]
    return with_signature(with_flags, parameters)


def _numbers(text: str) -> list[int | float] | str:
    """Reads "17,3" or "[17, 3]". Any other text is left for `SourceOptions` to refuse."""
    words = re.split(r"[\s,x×]+", text.strip("[]() "))
    try:
        return [int(word) if word.isdecimal() else float(word) for word in words]
    except ValueError:
        return text


def _parameter(name: str, flag: Flag) -> Parameter:
    spelling = flag_name(name)
    info = typer.Option(
        f"{spelling}/--no-{spelling[2:]}" if flag.kind is bool else spelling,
        metavar=flag.metavar,
        help=flag.help.format(formats=", ".join(FORMAT_NAMES)),
    )
    return keyword(name, _TYPER_TYPES.get(flag.kind, flag.kind), info)
