"""Reads a mix: a YAML that names several sources, each with its weight and its own flags.

For example:

    sources:
      - src: coco.yaml
        weight: 0.25
      - src: ours.zip
        rename_class: {van: car}
        complete: true
    names: [person, car, forklift]
"""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

from prep.errors import PrepError
from prep.sources.discover.tree import open_tree
from prep.sources.limits import MAX_MIX_SOURCES, MAX_SETTINGS_BYTES, MAX_WEIGHT
from prep.sources.options import BUILT_IN, SOURCE_FLAGS, SourceOptions, class_names, overridden
from prep.sources.problems import LabelError, quoted
from prep.store import open_readable
from prep.text import load_yaml

_ENTRY_KEYS = ("src", "weight", "complete", *SOURCE_FLAGS)
_OF_THE_WHOLE = ("val", "rename_class", "drop_class")  # flags that a mix's members do not inherit
_ABSOLUTE = re.compile(r"[/\\~]|[a-zA-Z]:[/\\]|[a-zA-Z0-9+]+://")


@dataclass(frozen=True, kw_only=True)
class MixMember:
    """One source of a mix, with the flags that it is read by."""

    options: SourceOptions  # of this source alone
    weight: float = 1.0  # how many samples each of its images leads in an epoch
    complete: bool = False  # the classes that it does not name are absent, not just unlabelled
    kept: frozenset[str] | None = None  # the `names` of a mix that it comes from, inside another
    is_val: bool = False  # it is the `--val` of the whole

    @property
    def edits_classes(self) -> bool:
        return bool(self.options.rename_class or self.options.drop_class) or self.kept is not None


@dataclass(frozen=True)
class Mix:
    """All the sources that are read together. A single source is a mix of one."""

    members: tuple[MixMember, ...]
    names: tuple[str, ...] | None = None  # the classes to keep, in order


def is_mix(location: str) -> bool:
    """Whether a path or URL names a mix file, as opposed to a dataset's own YAML."""
    return _load(location) is not None


def read_mix(options: SourceOptions) -> Mix:
    """Lists the members that the options' sources stand for, followed by those of `--val`.

    Every member inherits the options' flags, which take precedence over its own.
    """
    flags = {name: value for name, value in options.flags.items() if name not in _OF_THE_WHOLE}
    defaults: dict[str, Any] = dict.fromkeys(SOURCE_FLAGS)
    plain = replace(options, **defaults)
    own_val = {"val_fraction": 0} if options.val else {}  # `--val` replaces each member's
    members = [
        member
        for location in options.sources
        for member in _members(location, {}, flags | own_val, plain, ())
    ]
    if options.val:
        val = [replace(one, is_val=True) for one in _members(options.val, {}, flags, plain, ())]
        if len(members) == len(val) == 1:  # two splits of one dataset, whatever classes each shows
            members, val = ([replace(one, complete=True)] for [one] in (members, val))
        members += val
    body = _load(options.sources[0]) if len(options.sources) == 1 else None
    return Mix(tuple(members), _names(body, options.sources[0]) if body else None)


def _members(
    location: str,
    own: Mapping[str, Any],
    inherited: Mapping[str, Any],
    plain: SourceOptions,
    ancestors: tuple[str, ...],
) -> Iterator[MixMember]:
    """Yields a source as one member, or each member of a mix, which may hold other mixes."""
    flags = overridden(own, inherited)
    if (body := _load(location)) is None:
        yield MixMember(options=replace(plain, sources=(location,), **flags))
        return
    if (place := open_readable(location).url) in ancestors:
        raise PrepError(f"The mix {place} contains itself.", "Remove that entry.")
    if misplaced := [name for name in _OF_THE_WHOLE if name in flags]:
        cause = f"In {ancestors[-1]}, {misplaced[0]} is given for a whole mix, {place}."
        raise PrepError(cause, "Give it to that mix's own sources.")
    is_outermost = not ancestors and plain.sources == (location,)  # its names are `Mix.names`
    names, count = None if is_outermost else _names(body, place), 0
    for number, entry in enumerate(body["sources"], 1):
        try:
            source, weight, complete, entry_flags = _entry(entry, place, plain)
        except PrepError as error:
            raise PrepError(f"In {place}, source {number}: {error.cause}", error.fix) from None
        for member in _members(source, entry_flags, flags, plain, (*ancestors, place)):
            if (count := count + 1) > MAX_MIX_SOURCES:
                cause = f"{place} is past the limit of {MAX_MIX_SOURCES:,} sources."
                raise PrepError(cause, "Give the folder that holds them as one source.")
            kept = member.kept
            if names:
                kept = frozenset(names) if kept is None else kept.intersection(names)
            yield replace(
                member,
                weight=member.weight * weight,
                complete=member.complete or complete,
                kept=kept,
            )


def _load(location: str) -> dict[str, Any] | None:
    """Returns the contents of a mix file, and None for any other source."""
    if not location.lower().endswith((".yaml", ".yml")):
        return None
    try:
        tree, path = open_tree(location)
        body, _ = load_yaml(tree.text(path, MAX_SETTINGS_BYTES), location)
    except PrepError:  # the reader of dataset YAMLs says what is wrong
        return None
    if not isinstance(body, dict) or "sources" not in body or "train" in body:
        return None
    if unknown := body.keys() - {"sources", "names"}:
        cause = f"The mix {location} has the key {quoted(unknown.pop())}."
        raise PrepError(cause, "A mix has `sources` and `names`. Put a flag under its source.")
    if not (isinstance(body["sources"], list) and body["sources"]):
        raise PrepError(f"The mix {location} lists no source.", "Begin each with `- src: PATH`.")
    return body


def _entry(entry: Any, mix: str, plain: SourceOptions) -> tuple[str, float, bool, dict[str, Any]]:
    """Checks one of a mix's `sources`. Returns its location, weight, `complete` and flags."""
    entry = entry if isinstance(entry, dict) else {"src": entry}
    flags = {str(key).replace("-", "_"): value for key, value in entry.items()}
    if unknown := sorted(flags.keys() - _ENTRY_KEYS):
        [nearest] = get_close_matches(unknown[0], _ENTRY_KEYS, 1, cutoff=0)
        raise PrepError(f"{quoted(unknown[0])} is not a key.", f"The nearest is `{nearest}`.")
    weight, complete = flags.pop("weight", 1), flags.pop("complete", False)
    if type(weight) not in (int, float) or not 0 < weight <= MAX_WEIGHT:
        fix = f"Give a number above 0 and up to {MAX_WEIGHT:,}, such as 0.25."
        raise PrepError(f"weight is {quoted(weight)}.", fix)
    if not isinstance(complete, bool):
        raise PrepError(f"complete is {quoted(complete)}.", "Give true or false.")
    source = _located("src", flags.pop("src", None), mix)
    if flags.get("val") is not None:
        flags["val"] = _located("val", flags["val"], mix)
    return source, weight, complete, replace(plain, **flags).flags


def _located(key: str, written: Any, mix: str) -> str:
    """Resolves a path in a mix file, which starts from that file's folder."""
    if type(written) not in (str, int) or not (written := str(written).strip()):
        raise PrepError(f"{key} is {quoted(written)}.", "Give one path or URL.")
    if written in BUILT_IN or _ABSOLUTE.match(written):
        return str(written)
    tree, path = open_tree(mix)
    relative = written.replace("\\", "/")
    return tree.locate(posixpath.normpath(posixpath.join(posixpath.dirname(path), relative)))


def _names(body: Mapping[str, Any], mix: str) -> tuple[str, ...] | None:
    """Reads a mix's `names`: a list, or a map from class numbers as in a dataset YAML."""
    if (given := body.get("names")) is None:
        return None
    try:
        listed = [given[n] for n in range(len(given))] if isinstance(given, dict) else given
        names = class_names(listed)
    except (TypeError, KeyError, LabelError):
        names = ()
    if not names or len(set(names)) < len(names):
        raise PrepError(f"In {mix}, names is {quoted(given)}.", "List each class to keep once.")
    return names
