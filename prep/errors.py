"""The errors that reach users. Each says what went wrong and what to do about it."""

import contextlib
import re
import shlex
import sys
from collections.abc import Iterator

# A URL that has been through `pathlib` has one slash after its scheme, or a backslash.
_START = r"(?:://|\b(?:https?|s3|gs):[/\\])"
# A password may hold a slash. In az://container@account, the first word is no secret.
_CREDENTIALS = re.compile(rf"({_START})(?:[^\s/@:]*:(?!\d+[/\\])\S*|(?<!az://)[^\s/]+)(?=@)")
# In a URL, any query, or a fragment with a token. After a space in a URL, as in its path or in a
# signed link's file name, whatever has a name and a value.
_QUERY = re.compile(
    rf"""({_START}[^\s?'"]*(?:\?|#(?=\w*token=))|[^\s(][?&](?=[\w.%-]+=))\S*[^\s'".,:;)]"""
)


def redact(text: str) -> str:
    """Hides the credentials and the query of every URL in a text that is to be shown or stored.

    >>> redact("https://me:hunter2@host/a.jpg?token=abc was not found")
    'https://***@host/a.jpg?*** was not found'
    """
    # The usual case; a report may have a million texts.
    if ":/" not in text and ":\\" not in text and "?" not in text:
        return text
    return _QUERY.sub(r"\1***", _CREDENTIALS.sub(r"\1***", text))


class PrepError(Exception):
    """A failure that the user can act on; `str()` gives cause and fix on one line.

    >>> str(PrepError("There is no val split.", "Give --val-fraction."))
    'There is no val split. Give --val-fraction.'
    """

    def __init__(self, cause: str, fix: str = "") -> None:
        self.cause, self.fix = redact(cause), redact(fix)
        super().__init__(self.cause, self.fix)

    def __str__(self) -> str:
        return " ".join(f"{self.cause} {self.fix}".splitlines()).strip()


class StoreError(PrepError):
    """A folder or bucket could not be read or written."""


class NotFoundError(StoreError):
    """The store answered, and has no such file."""


class AccessDeniedError(StoreError):
    """A bucket refused the credentials, or they lack a right."""


class StoppedError(PrepError):
    """The work was stopped on purpose, by a signal."""


class DamagedError(PrepError):
    """A stored file is not what prep wrote."""


def describe_error(error: Exception) -> str:
    """Returns one short line about any error, with no secret in it, to be stored and served."""
    text = str(error if isinstance(error, PrepError) else f"{type(error).__name__}: {error}")
    return redact(" ".join(text.split()))[:1000].encode(errors="backslashreplace").decode()


class OpenCvError(PrepError, ImportError):
    """`import cv2` failed."""


@contextlib.contextmanager
def explaining_opencv() -> Iterator[None]:
    """Turns a failure to import cv2 into one line that gives the fix.

    Ultralytics depends on the desktop OpenCV, which needs libGL, and which pip installs over prep's
    headless one. A package cannot forbid that, so the ways into prep explain it.
    """
    try:
        yield
    except ImportError as error:
        if error.name != "cv2":
            raise
        pip = f"{shlex.quote(sys.executable)} -m pip"
        raise OpenCvError(
            f"OpenCV cannot be imported ({error}), as when Ultralytics has put the desktop build "
            "over the headless one.",
            f"Put that back with: {pip} uninstall --yes opencv-python && "
            f"{pip} install --force-reinstall --no-deps opencv-python-headless",
        ) from error
