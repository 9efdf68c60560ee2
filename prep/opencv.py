"""Says how to mend an OpenCV that cannot be imported.

Ultralytics depends on the desktop OpenCV, which pip installs over prep's headless one, and which
needs libGL. A package cannot forbid that, so the ways into prep explain it.
"""

import contextlib
import shlex
import sys
from collections.abc import Iterator

from prep.errors import PrepError


class OpenCvError(PrepError, ImportError):
    """`import cv2` failed."""


@contextlib.contextmanager
def explaining_opencv() -> Iterator[None]:
    """Turns a failure to import cv2 into one line that gives the fix."""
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
