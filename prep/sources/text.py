"""Turns users' text files into strings and numbered lines."""

import re
import unicodedata
from collections.abc import Iterator

NOT_UTF8 = "is not UTF-8 text"
_LINE = re.compile(
    r"[^\r\n]*(?:\r\n?|\n)?"
)  # `StringIO` would copy the text at four times its size


def decode(data: bytes) -> str:
    """A file's text. Raises `UnicodeError` unless it is UTF-8."""
    if b"\0" in data:  # valid UTF-8, but only ever seen in UTF-16 and binary files
        raise UnicodeError(NOT_UTF8)
    return data.decode("utf-8-sig")


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, trimmed."""
    for number, line in enumerate(_LINE.finditer(text), 1):
        # Files joined end to end leave byte-order marks inside; DOS tools end theirs with Ctrl-Z.
        if trimmed := line[0].strip().strip("\ufeff\x1a").strip():
            yield number, trimmed


def class_name(text: str) -> str:
    """A class name in one spacing and Unicode form, so that names which look equal are equal."""
    return unicodedata.normalize("NFC", " ".join(text.split()))
