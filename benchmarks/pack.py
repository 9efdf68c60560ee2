"""A loader on a pack: its memory, and its CPU time on large photos with nothing kept decoded.

CPU time is that of all processes, through to collated batches, at 640 px with default settings.
The contenders take turns, so that a machine's drift reaches them all alike.
"""

import argparse
import itertools
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
import torch

from benchmarks import generated, peer
from benchmarks.processes import PREP
from prep.loader import ShardLoader

BATCH = 16
WORKERS = 2
UNCACHED_IMAGES = 1536  # more than Ultralytics' buffer holds
LARGE_SIDE = 1920  # a pack shrinks such photos once, and Ultralytics on every read
WARM_STEPS, TIMED_STEPS = 24, 48


def packed(source: Path) -> str:
    """Made by another process, so that its freed memory cannot hide growth in this one."""
    out = peer.WORK_DIR / "packs" / source.name
    command = [*PREP, "run", f"--src={source}", f"--out={out}", "--defer=all", "--workers=0"]
    subprocess.run(command, check=True, capture_output=True)
    return str(out)


def endless(loader: Any) -> Iterator[Any]:
    while True:
        yield from loader


class Contender:
    """A running loader, and the processes that it started."""

    def __init__(self, start: Any, warm_steps: int = WARM_STEPS) -> None:
        others, started = set(psutil.Process().children()), time.process_time()
        self._batches = endless(start())
        self._take(warm_steps)
        self._workers = set(psutil.Process().children()) - others
        self.warm_up_cost = (sum(self._when_idle()) - started) * 1000 / (warm_steps * BATCH)

    def cost(self, steps: int = TIMED_STEPS) -> tuple[float, float, float]:
        """CPU ms for a sample: in all processes, in this one, and on this thread."""
        workers, own = self._when_idle()
        thread = time.thread_time()
        self._take(steps)
        thread = time.thread_time() - thread
        workers_after, own_after = self._when_idle()
        to_ms, own = 1000 / (steps * BATCH), own_after - own
        return (workers_after - workers + own) * to_ms, own * to_ms, thread * to_ms

    def _take(self, steps: int) -> None:
        for _ in itertools.islice(self._batches, steps):
            pass

    def _when_idle(self) -> tuple[float, float]:
        """The clocks once prefetching has caught up, so that a round pays for what it took."""
        seconds = -1.0
        while seconds != (seconds := sum(sum(each.cpu_times()[:2]) for each in self._workers)):
            time.sleep(0.3)
        return seconds, time.process_time()


def speed(source: Path, rounds: int) -> None:
    dataset, pack = peer.training_dataset(source, cache=False), packed(source)
    from ultralytics.data import build_dataloader

    theirs = Contender(lambda: build_dataloader(dataset, BATCH, WORKERS))
    ours = Contender(lambda: ShardLoader(pack, BATCH, workers=WORKERS, cache_bytes=0))
    costs = [(theirs.cost()[0], *ours.cost()[:2]) for _ in range(rounds)]
    ratios = [peers / total for peers, total, _ in costs]
    peers, total, own = map(statistics.median, zip(*costs, strict=True))
    print(
        f"{len(dataset):,} images, CPU ms a sample, medians of {rounds} rounds\n"
        f"  Ultralytics: {peers:.2f}\n"
        f"  pack: {total:.2f}, of which {own:.2f} in the training's process\n"
        f"  ratio: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    )


def summed_pss() -> float:
    """In MB, of this process and its workers. Shared pages count once."""
    processes = [psutil.Process(), *psutil.Process().children()]
    return sum(process.memory_full_info().pss for process in processes) / 1e6


def memory(source: Path, epochs: int) -> None:
    pack, before = packed(source), summed_pss()
    with ShardLoader(pack, 64, workers=4, epochs=epochs) as loader:
        print(f"{loader.manifest.train_samples:,} images; {before:,.0f} MB before the loader")
        steps, batches = epochs * len(loader), endless(loader)
        for tenth in range(10):
            some = enumerate(itertools.islice(batches, steps // 10))
            peak = max(summed_pss() for step, _ in some if step % 8 == 7 or steps < 80)
            print(f"  to epoch {(tenth + 1) * epochs / 10:g}: {peak:,.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["large", "memory"])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--images", type=int, default=UNCACHED_IMAGES)
    parser.add_argument("--epochs", type=int, default=100, help="for `memory`")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.case == "large":
        folder = peer.WORK_DIR / f"large-photos-{options.images}"
        if not folder.exists():
            generated.enlarged_photos(folder, options.images, LARGE_SIDE)
        speed(folder, options.rounds)
    else:
        memory(generated.distinct_photos(options.images), options.epochs)


if __name__ == "__main__":
    main()
