"""Splits text into numbered lines, and tidies class names."""

import re
import unicodedata
from collections.abc import Iterator

# `StringIO` would copy the text at four times its size.
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)?")


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, trimmed."""
    for number, line in enumerate(_LINE.finditer(text), 1):
        # Files joined end to end leave byte-order marks inside; DOS tools end theirs with Ctrl-Z.
        if trimmed := line[0].strip().strip("\ufeff\x1a").strip():
            yield number, trimmed


def class_name(text: str) -> str:
    """A class name in one spacing and Unicode form, so that names which look equal are equal."""
    return unicodedata.normalize("NFC", " ".join(text.split()))
