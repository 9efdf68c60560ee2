"""The `prep` command: arguments, progress and tables."""

import importlib
import os
import sys
from importlib.metadata import entry_points

import typer

from prep.cli.console import printable
from prep.cli.options import with_both_spellings
from prep.errors import PrepError, explaining_opencv
from prep.version import __version__

# Each command's module in this package, in the order of the help.
_OWN_COMMANDS = {
    "bench": "bench",
    "check": "check",
    "convert": "convert",
    "pack": "run",
    "run": "run",
    "status": "status",
    "verify": "verify",
    "preview": "preview",
    "settings": "settings",
    "diff": "diff",
    "remove": "remove",
    "release": "remove",
}
# The commands whose first parameter may be given bare, or after this flag.
_INPUT_FLAGS = dict.fromkeys(("check", "convert", "pack", "run"), "--src") | dict.fromkeys(
    ("bench", "train", "val"), "--data"
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


def _build_app(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        rich_markup_mode=None,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
    )

    @app.callback()
    def prep(
        version: bool = typer.Option(
            False, "--version", callback=_show_version, is_eager=True, help="Print the version."
        ),
    ) -> None:
        """A faster data loader for YOLO training.

        To speed up an Ultralytics script, change one line:

          from prep.integrations.ultralytics import YOLO

        `prep bench` times what that would gain you. The other commands check your data, store it
        ahead of time as a pack or as augmented epochs, and train on it.
        """

    # Only the command in use is imported; with none, or a misspelt one, all are, for the help.
    added = {point.name: point for point in entry_points(group="prep.commands")}
    known = [*_OWN_COMMANDS, *sorted(added)]
    for name in arguments[:1] if arguments and arguments[0] in known else known:
        if name in _OWN_COMMANDS:
            command = getattr(importlib.import_module(f"prep.cli.{_OWN_COMMANDS[name]}"), name)
        else:
            command = added[name].load()
        if name in _INPUT_FLAGS:
            command = with_both_spellings(command, _INPUT_FLAGS[name])
        app.command(name, short_help=command.__doc__)(command)
    return app


def main() -> None:
    try:
        arguments = sys.argv[1:] or ["--help"]
        with explaining_opencv():
            sys.exit(_build_app(arguments)(arguments, prog_name="prep", standalone_mode=False))
    except typer.TyperException as error:
        print(printable(f"Error: {error.format_message()} (See --help.)"), file=sys.stderr)
        sys.exit(2)
    except Exception as error:
        if os.environ.get("PREP_DEBUG"):
            raise
        text = str(error)
        if not isinstance(error, PrepError):
            cause = f"Unexpected {type(error).__name__}: {error}."
            text = str(PrepError(cause, "Set PREP_DEBUG=1 to see where, and please report it."))
        sys.exit(printable(f"Error: {text}"))
