"""The loader's random numbers. They have no state, so every rank and every resume agrees."""

import hashlib

import numpy as np
from numpy.typing import NDArray


def fractions(count: int, *purpose: str | int) -> NDArray[np.float64]:
    """Numbers uniform in [0, 1). Saved states rely on their staying the same in every release."""
    stream = hashlib.shake_128(" ".join(map(str, purpose)).encode()).digest(8 * count)
    return np.asarray((np.frombuffer(stream, "<u8") >> 11) * 2.0**-53, np.float64)


def shuffled(items: list[range], *purpose: str | int) -> list[range]:
    return [items[at] for at in np.argsort(fractions(len(items), *purpose), kind="stable")]
