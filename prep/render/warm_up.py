"""Fills Numba's cache of the renderer's kernels: `python -m prep.render.warm_up`.

Importing this module does not load Numba.
"""

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from prep.subprocesses import child_environment

_FOLDER = Path(__file__).parent


@contextlib.contextmanager
def warming_up() -> Iterator[Callable[[], object]]:
    """Compiles in another process, if Numba's cache is empty or stale. Yields a wait for that.

    Otherwise the compiling would begin only once Ray had started.
    """
    if not _is_worth_it():
        yield lambda: None
        return
    quiet = subprocess.DEVNULL  # if it fails, a worker will meet the same fault and report it
    command = [sys.executable, "-P", "-m", __name__]
    environment = child_environment()
    with subprocess.Popen(command, stdin=quiet, stderr=quiet, env=environment) as process:
        try:
            yield process.wait
        finally:
            process.kill()


def _is_worth_it() -> bool:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        indexes = Path(chosen).glob(f"{_FOLDER.name}_*/*.nbi")
    elif os.access(_FOLDER, os.W_OK):
        indexes = _FOLDER.glob("__pycache__/*.nbi")
    else:
        return False  # there may be nowhere to keep the result
    # An index is named after its kernel's module, as in `resample.stretch-26.py311.nbi`.
    modules = ((index, _FOLDER / f"{index.name.partition('.')[0]}.py") for index in indexes)
    return not any(m.exists() and m.stat().st_mtime <= i.stat().st_mtime for i, m in modules)


def _paint_a_sample() -> None:
    import numpy as np

    from prep.labels import Labels
    from prep.render import picture
    from prep.render.paint import DecodedImage, paint
    from prep.scene import Colour, Patch, Scene

    side = 32
    image = DecodedImage(picture.from_rgb(np.zeros((side, side, 3), np.uint8), True), side, side)
    patch = Patch(0, np.eye(3), (0, 0, side, side))
    colour = Colour(saturation=1.1, value=1.1, in_bytes=True)
    paint(Scene(side, side, 0, (patch,), (colour,)), {0: image}, planar=True)
    Labels.empty().mapped(patch.matrix).clipped(patch.bounds)


if __name__ == "__main__":
    _paint_a_sample()
