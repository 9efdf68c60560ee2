"""Times whatever consumes batches, with each feed and on each number of cores."""

import contextlib
import json
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch

CEILING = "Batches already on the device"
MOST_WORKERS = 8  # Ultralytics' default, and ours
# A DataLoader's workers deliver in bursts, so whole rounds of them are timed.
_STEPS_TOGETHER = MOST_WORKERS


@dataclass(frozen=True, kw_only=True)
class Setup:
    folder: str
    device: str
    images: int
    imgsz: int
    batch_size: int
    seconds: float
    cores: list[int]

    @staticmethod
    def from_command_line() -> "Setup":
        return Setup(**json.loads(sys.argv[1]))

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    def describe(self) -> str:
        has_gpu = self.on_gpu and torch.cuda.is_available()
        name = torch.cuda.get_device_name(self.device) if has_gpu else self.device
        return f"{name}, torch {torch.__version__}, {self.imgsz} px, batches of {self.batch_size}"


@dataclass(frozen=True)
class Feed:
    """An endless run of batches."""

    batches: Iterator[Any]
    drained: int = 0  # thrown away first: all that it prefetches, and its slow first steps
    close: Callable[[], object] = lambda: None


Feeds = Mapping[str, Callable[[int], Feed]]  # each is opened for a number of cores


def timed_batches(setup: Setup, part: str, feeds: Feeds, warm_steps: int = 2) -> Iterator[Any]:
    """Yields every feed's batches in turn, and logs the pace at which they were consumed."""
    allowed, failed = sorted(os.sched_getaffinity(0)), []
    for cores in setup.cores:
        _hold_to(allowed[:cores])
        for name, open_feed in feeds.items():
            rate = None
            try:
                feed = open_feed(cores)
                try:
                    rate = yield from _timed(setup, feed, warm_steps)
                finally:
                    feed.close()
            except Exception as error:  # the other feeds are still worth timing
                traceback.print_exc()
                failed.append(f"{name} on {cores} cores: {error}")
            with Path(setup.path(f"{part}.jsonl")).open("a") as log:
                print(json.dumps({"feed": name, "cores": cores, "rate": rate}), file=log)
            warm_steps = min(warm_steps, 2)
    if failed:
        raise SystemExit("; ".join(failed))


def _timed(setup: Setup, feed: Feed, warm_steps: int) -> Any:
    def clock() -> float:
        if setup.on_gpu:
            torch.cuda.synchronize(setup.device)
        return time.perf_counter()

    yield from islice(feed.batches, warm_steps)
    for _ in islice(feed.batches, feed.drained):
        pass
    steps, started = 0, clock()
    while not steps or time.perf_counter() - started < setup.seconds:
        yield from islice(feed.batches, _STEPS_TOGETHER)
        steps += _STEPS_TOGETHER
    return steps * setup.batch_size / (clock() - started)


def _hold_to(cores: list[int]) -> None:
    """Every thread, and so every process that one starts later."""
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)
