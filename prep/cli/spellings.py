"""Lets a command's main input be given bare or after its flag: `check X` or `check --src X`."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_origin

import typer

Command = Callable[..., None]


class _UsageError(typer.TyperException):
    """The command line is wrong as a whole, and not in one value."""


def with_both_spellings(command: Command, flag: str) -> Command:
    """Returns `command`, taking its first parameter as an argument or as `flag`."""
    signature = inspect.signature(command)
    first, *others = signature.parameters.values()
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

    def parameter(name: str, info: Any) -> inspect.Parameter:
        annotation = Annotated[list[str] | None, info] if many else Annotated[str | None, info]
        return inspect.Parameter(name, first.KEYWORD_ONLY, default=None, annotation=annotation)

    parameters = [
        parameter("bare", typer.Argument(metavar=metavar, help=declared.help, show_default=False)),
        parameter("flagged", typer.Option(flag, metavar=metavar, help=f"The same as {metavar}.")),
        *(other.replace(kind=other.KEYWORD_ONLY) for other in others),
    ]
    either.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    either.__annotations__ = {each.name: each.annotation for each in parameters}
    return either
