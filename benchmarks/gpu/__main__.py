"""Runs the CUDA tests, and times the loader and two trainers on one GPU. Ends with a table.

It needs Linux, but no Ray and no dataset. Each part is a process of its own, so the others survive
its failure. `--device cpu --images 32 --imgsz 64 --batch-size 4 --seconds 0` is its miniature.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from benchmarks.gpu.data import make_datasets
from benchmarks.gpu.timing import CEILING, Setup

PARTS = {
    "loader": "The loader alone",
    "yolo": "Ultralytics, YOLO11n",
    "detector": "prep train, size n",
}
_CUDA_TESTS = ("tests/loader/test_gpu.py", "tests/trainer/train/test_learner.py")
_LONGEST_PART_SECONDS = 270


def run_part(command: list[str]) -> tuple[bool, str]:
    """Whether a part succeeded, and the last thing that it said."""
    with tempfile.TemporaryFile("w+") as output:
        try:
            code = subprocess.run(
                [sys.executable, "-m", *command],
                stdout=output,
                stderr=output,
                timeout=_LONGEST_PART_SECONDS,
            ).returncode
        except subprocess.TimeoutExpired:
            return False, f"stopped after {_LONGEST_PART_SECONDS} s"
        output.seek(0)
        lines = output.read().strip().splitlines() or [""]
    if code:
        print("\n".join(lines[-60:]), file=sys.stderr)
    return code == 0, lines[-1]


def table(title: str, results: list[dict], cores: list[int]) -> list[str]:
    """Images a second by feed and by cores, with the share of the ceiling on those cores."""
    rates = {(each["feed"], each["cores"]): each["rate"] for each in results}

    def cell(feed: str, count: int) -> str:
        rate, ceiling = rates.get((feed, count)), rates.get((CEILING, count))
        if rate is None:
            return "failed" if (feed, count) in rates else "-"
        return f"{rate:,.0f}" + (f" ({rate / ceiling:.0%})" if ceiling and feed != CEILING else "")

    rows = [[f"{title}, images/s", *(f"{count} cores" for count in cores)]]
    rows += [[feed, *(cell(feed, n) for n in cores)] for feed in dict.fromkeys(f for f, _ in rates)]
    return ["", *(f"{row[0]:<40}" + "".join(f"{text:>15}" for text in row[1:]) for row in rows)]


def parse_setup(folder: str) -> tuple[Setup, list[str]]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--images", type=int, default=2048, help="too many to keep decoded")
    parser.add_argument("--imgsz", type=int, default=640)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=4.0, help="timed for each figure")
    parser.add_argument("--cores", type=int, nargs="+", help="by default 2, 4, 8 and all")
    parser.add_argument("--parts", nargs="+", choices=["tests", *PARTS], default=["tests", *PARTS])
    values, most = vars(parser.parse_args()), len(os.sched_getaffinity(0))
    cores = sorted({min(count, most) for count in values.pop("cores") or (2, 4, 8, most)})
    parts = values.pop("parts")
    return Setup(folder=folder, cores=cores, **values), parts


def main() -> None:
    started, lines, failures = time.monotonic(), [], []
    with tempfile.TemporaryDirectory() as folder:
        setup, parts = parse_setup(folder)
        print(f"Making {setup.images:,} images, a pack and stored epochs.", flush=True)
        make_datasets(setup)
        for part in parts:
            print(f"At {time.monotonic() - started:.0f} s: {part}", flush=True)
            if part == "tests":
                tests = ["pytest", "-q", "-p", "no:cacheprovider", "-m", "cuda", *_CUDA_TESTS]
                succeeded, last = run_part(tests)
                lines += ["", f"CUDA tests: {last}"]
            else:
                succeeded, last = run_part([f"benchmarks.gpu.{part}", json.dumps(asdict(setup))])
                log = Path(folder, f"{part}.jsonl")
                results = map(json.loads, log.read_text().splitlines() if log.exists() else ())
                lines += table(PARTS[part], list(results), setup.cores)
            failures += [f"{part} failed: {last}"] * (not succeeded)
    print(f"\n{setup.describe()}; {time.monotonic() - started:.0f} s", *lines, sep="\n")
    print("\nThe aim is 97% from stored epochs on 2 cores, and from a pack on 4.")
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    main()
