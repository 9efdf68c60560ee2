"""Rates over the last minute, so that a figure follows what is happening now."""

import time
from collections import deque

RATE_SECONDS = 60.0


class RecentRate:
    """How fast a running total has grown lately."""

    def __init__(self, total: float = 0) -> None:
        self._history = deque([(time.monotonic(), total)])

    def update(self, total: float) -> float:
        """Notes the total as it is now, and returns its growth in a second."""
        now = time.monotonic()
        self._history.append((now, total))
        while now - self._history[1][0] > RATE_SECONDS:
            self._history.popleft()
        then, before = self._history[0]
        return (total - before) / max(now - then, 1e-3)
