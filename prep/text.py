"""Turns the bytes of a user's text file into a string. Every reader shares this one call."""

import webencodings

NOT_UTF8 = "is not UTF-8 text"


def decode_text(data: bytes, errors: str = "strict") -> str:
    """UTF-8, or the UTF-16 that a byte-order mark names. Anything else raises `UnicodeError`."""
    text: str = webencodings.decode(data, webencodings.UTF8, errors)[0]
    if errors == "strict" and "\0" in text:  # valid, but only seen in other encodings and binaries
        raise UnicodeError(NOT_UTF8)
    return text
