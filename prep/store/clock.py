"""A store's own clock: the one clock that all the machines which use the store can read."""

import time
from collections.abc import Callable

TOLERANCE_SECONDS = 2.0  # HTTP dates have whole seconds, and FAT's are even
_SECONDS_BETWEEN_READINGS = 60.0

_readings: dict[str, tuple[float, float]] = {}  # by store: the monotonic time, and the store's


def offset_of(url: str, read_clock: Callable[[], float | None]) -> float:
    """Returns how far a store's clock is ahead of this machine's, reading it once a minute.

    It is 0 where they agree as far as can be told, or where the store's cannot be read.
    """
    last = _readings.get(url)
    if last is None or time.monotonic() - last[0] > _SECONDS_BETWEEN_READINGS:
        reading, now = read_clock(), time.monotonic()
        if reading is None:
            reading = last[1] + now - last[0] if last else time.time()
        last = _readings[url] = now, reading
    offset = last[1] + time.monotonic() - last[0] - time.time()
    return round(offset) if abs(offset) > TOLERANCE_SECONDS else 0.0
