"""Splits text into numbered lines, and tidies class names."""

import re
import unicodedata
from collections.abc import Iterator

from prep.sources.limits import MAX_NAME_LENGTH
from prep.sources.problems import LabelError

# `StringIO` would copy the text at four times its size.
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)?")


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, trimmed."""
    for number, line in enumerate(_LINE.finditer(text), 1):
        # Files joined end to end leave byte-order marks inside; DOS tools end theirs with Ctrl-Z.
        if trimmed := line[0].strip().strip("\ufeff\x1a").strip():
            yield number, trimmed


def class_name(text: str) -> str:
    """Normalises a class name's spacing and Unicode form, so that names which look equal are."""
    if len(text) > MAX_NAME_LENGTH and len(text := text.strip()) > MAX_NAME_LENGTH:
        message = f"the name {text[:20]!r}... is past the limit of {MAX_NAME_LENGTH:,} characters"
        raise LabelError("unknown-class", message)
    return unicodedata.normalize("NFC", " ".join(text.split()))


def is_named(category: object) -> bool:
    """Returns whether a class is given by a name, and not by a number."""
    return isinstance(category, str) and not category.strip().isdecimal()
