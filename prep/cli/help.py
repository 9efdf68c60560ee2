"""Lays out `--help` in two plain columns.

Typer's own has six, which leave a fifth of an 80-column terminal for the text, and it names
Python's types: `<bool>`, `<list[str]>`, `<int range>`.
"""

from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

_WIDEST_NAME = 24  # a longer one gets a line to itself
_PLACEHOLDERS = {"int": "N", "float": "NUMBER", "str": "TEXT", "path": "PATH"}


class Group(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, each.help) for name, each in self.commands.items()])


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (each for each in self.params if isinstance(each, TyperArgument))
        return ["[OPTIONS]", *(_name(a) if a.required else f"[{_name(a)}]" for a in arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for each in self.get_params(ctx):
            if isinstance(each, TyperArgument):
                sections["Arguments"].append((_name(each), _meaning(each)))
            elif isinstance(each, TyperOption) and not each.hidden:
                rows = sections.setdefault(each.rich_help_panel or "Options", [])
                rows.append((_spelling(each, ctx), _meaning(each)))
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows, col_max=_WIDEST_NAME)


def _name(argument: TyperArgument) -> str:
    name = (argument.metavar or argument.name or "").upper()
    return name if argument.nargs == 1 else f"{name}..."


def _spelling(option: TyperOption, ctx: Any) -> str:
    flags = ", ".join([*sorted(option.opts, key=len), *option.secondary_opts])
    if option.is_flag:
        return flags
    kind = (option.display_type(ctx) or "").strip("<>").removesuffix(" range")
    return f"{flags} {option.metavar or _PLACEHOLDERS.get(kind, kind)}"


def _meaning(parameter: TyperArgument | TyperOption) -> str:
    text, default = parameter.help or "", parameter.default
    if isinstance(parameter, TyperOption) and parameter.required:
        return f"{text} Required."
    if isinstance(parameter.show_default, str):
        default = parameter.show_default
    elif isinstance(default, bool):  # a switch is off, unless it has a flag that turns it off
        default = parameter.opts[0] if default else None
    elif isinstance(default, float):
        default = f"{default:g}"
    return text if default in (None, "") else f"{text} Default: {default}."
