"""Wall time of the whole headline command, beside a bare Ray and the rendering; and its memory.

Also times a first run, which compiles the renderer; a rerun with nothing to do; and Ctrl-C. The
machine must be otherwise idle.
"""

import argparse
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import peer
from benchmarks.processes import PREP, watch

BARE_RAY = """
from prep.engine.executors.ray_session import ray_session
with ray_session(None, None) as ray:
    ray.get(ray.remote(lambda: None).remote())
"""


def headline(out: Path, epochs: int = 10) -> list[str]:
    return [*PREP, "run", "--src", "coco128", "--epochs", str(epochs), "--out", str(out)]


def whole_and_rendering(out: Path) -> tuple[float, float]:
    """The rendering's time is from the command's own last progress line."""
    started = time.perf_counter()
    said = subprocess.run(headline(out), capture_output=True, text=True, check=True).stderr
    seconds = time.perf_counter() - started
    samples, rate = re.findall(r"Rendering: (\d+)/\d+ samples (\d+) ", said.replace(",", ""))[-1]
    return seconds, int(samples) / int(rate)


def first_run(folder: Path) -> float:
    """The whole command's time with an empty cache of compiled kernels, as after an install."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    started = time.perf_counter()
    subprocess.run(headline(folder / "out"), capture_output=True, check=True, env=environment)
    return time.perf_counter() - started


def interruption(out: Path) -> float:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(headline(out, 60), stderr=quiet, start_new_session=True) as process:
        while not any(out.glob("train/*/*.tar")):
            time.sleep(0.05)
        started = time.perf_counter()
        os.killpg(process.pid, signal.SIGINT)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    peer.real_dataset("coco128")
    peer.WORK_DIR.mkdir(exist_ok=True)
    rows = []
    with tempfile.TemporaryDirectory(dir=peer.WORK_DIR) as scratch:
        memory = watch(headline(Path(scratch, "memory")))  # also compiles the kernels
        for number in range(rounds):
            out = Path(scratch, str(number))
            bare = watch([sys.executable, "-c", BARE_RAY], memory=False).seconds
            whole, rendering = whole_and_rendering(out)
            rerun = watch(headline(out), memory=False).seconds
            first = first_run(Path(scratch, f"first-{number}"))
            rows.append((whole, bare, rendering, whole - bare - rendering, first, rerun))
        stopping = interruption(Path(scratch, "stopped"))
    names = "whole command", "bare Ray", "rendering", "the rest", "first run", "finished rerun"
    for name, seconds in zip(names, zip(*rows, strict=True), strict=True):
        print(f"{name:16}{statistics.median(seconds):6.1f} s")
    print(f"{'Ctrl-C':16}{stopping:6.1f} s")
    print(f"peak memory: driver {memory.driver_mb:.0f} MB, worker {memory.worker_mb:.0f} MB")


if __name__ == "__main__":
    main()
