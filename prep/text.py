"""Decodes users' text files, and parses their YAML within limits. Every reader shares these."""

import functools
import re
from collections.abc import Iterator
from typing import Any

import webencodings
import yaml

from prep.errors import PrepError

NOT_UTF8 = "is not UTF-8 text"
MAX_ALIAS_CHARACTERS = 1_000_000  # that a YAML file's aliases may add to it
# `StringIO` would copy the text at four times its size.
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)?")


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Decodes UTF-8, or the UTF-16 that a byte-order mark names; or raises `UnicodeError`."""
    text: str = webencodings.decode(data, webencodings.UTF8, errors)[0]
    if errors == "strict" and "\0" in text:  # valid, but only seen in other encodings and binaries
        raise UnicodeError(NOT_UTF8)
    return text


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yields each line that is not blank, trimmed, with its number from 1."""
    for number, line in enumerate(_LINE.finditer(text), 1):
        # Files joined end to end leave byte-order marks inside; DOS tools end theirs with Ctrl-Z.
        if trimmed := line[0].strip().strip("\ufeff\x1a").strip():
            yield number, trimmed


def load_yaml(
    text: str, place: str, kind: type[yaml.BaseLoader | yaml.SafeLoader] = yaml.SafeLoader
) -> tuple[Any, yaml.Node | None]:
    """Returns a YAML document's value, and its root node, which keeps lines and repeated keys.

    `place` names the file in errors. With `yaml.BaseLoader`, every value stays text.

    >>> load_yaml("scale: 0.5", "hyp.yaml")[0]
    {'scale': 0.5}
    """
    try:
        loader = kind(text)
        if not (root := loader.get_single_node()):
            return None, None
        if _expanded_length(root) > 2 * len(text) + MAX_ALIAS_CHARACTERS:
            raise PrepError(
                f"The aliases in {place} expand past the limit of {MAX_ALIAS_CHARACTERS:,} "
                "characters.",
                "Write the values out, without aliases inside aliases.",
            )
        return loader.construct_document(root), root
    except (yaml.YAMLError, ValueError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        if mark:  # quoting the lines shows what an editor hides, such as tabs and no-break spaces
            lines = text.splitlines()[max(mark.line - 1, 0) : mark.line + 1]
            place = f"{place}:{mark.line + 1}"
            problem = f"{str(problem)[:200]}, near {' and '.join(repr(x[:80]) for x in lines)}"
        raise PrepError(
            f"{place} is not valid YAML: {problem}.",
            "Correct it; use plain spaces, and put Windows paths in single quotes.",
        ) from error
    except RecursionError:
        cause = f"{place} is not valid YAML: it is nested past the limit of Python's parser."
        raise PrepError(cause, "Check the file.") from None


def _expanded_length(root: yaml.Node) -> int:
    """Counts a document's characters as if each alias were written out, visiting each node once."""

    @functools.cache
    def length(node: yaml.Node) -> int:
        if isinstance(node, yaml.ScalarNode):
            return 1 + len(node.value)
        is_map = isinstance(node, yaml.MappingNode)
        children = [each for pair in node.value for each in pair] if is_map else node.value
        return 1 + sum(map(length, children))

    return length(root)
