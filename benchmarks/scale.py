"""Time and memory of a run on Ray as the source grows; and rendering from afar, and on two cores.

`sizes` and `task` use 64 px pictures, so that they measure the catalog and not the decoder. The
other cases compare wall times, so the machine must be otherwise idle.
"""

import argparse
import json
import os
import pickle
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import prep
from benchmarks import generated, latency_proxy, peer, service_data
from benchmarks.processes import PREP, watch
from prep.engine.run import tasks
from prep.events import Listener
from prep.store import open_store

PHOTOS = 1024


def sizes(scratch: Path, options: argparse.Namespace) -> None:
    print("images | to the first shard, s | driver CPU s | again, s | driver MB | worker MB")
    for count in options.images:
        out = scratch / str(count)
        source = generated.thumbnails(count)
        command = [*PREP, "run", "--src", source, "--out", out, "--epochs", 300]
        command += ["--ahead", 1, "--evict", "--quality", 10]  # so that it fits a disk

        def has_more_than(count: int, out: Path = out) -> Callable[[], bool]:
            return lambda: len(list(out.glob("train/*/shard-*.index.json"))) > count

        first = watch(command, has_more_than(0))
        again = watch(command, has_more_than(len(list(out.glob("train/*/*.tar")))))
        scanned = (out / "manifest.json").stat().st_mtime
        shard = min(path.stat().st_mtime for path in out.glob("train/*/*.tar"))
        print(
            f"{count:,} | {first.seconds:.0f} ({shard - scanned:.1f} after the scan) | "
            f"{first.driver_cpu_seconds:.0f} | {again.seconds:.0f} | "
            f"{max(first.driver_mb, again.driver_mb):.0f} | "
            f"{max(first.worker_mb, again.worker_mb):.0f}",
            flush=True,
        )


class Stopwatch(Listener):
    """Times the rendering alone."""

    def begin(self, activity: str, total: int, unit: str, done: int = 0) -> None:
        self._started, self._count = time.perf_counter(), 0
        self._cpu_at_start, self._tasks = time.process_time(), 0

    def advance(self, count: int) -> None:
        self._count += count
        self.rate = self._count / (time.perf_counter() - self._started)
        self._tasks += 1
        self.cpu_a_task = (time.process_time() - self._cpu_at_start) / self._tasks


def task(scratch: Path, options: argparse.Namespace) -> None:
    """What a task costs the driver. Ray's workers get real tasks, and answer without rendering."""

    def answer(task: tasks.Task) -> tasks.Written:
        return tasks.Written(dict.fromkeys(task.shards, len(pickle.dumps(task))), Counter())

    for count in options.images:
        out, watch = scratch / str(count), Stopwatch()
        with mock.patch.object(tasks, "render", answer):
            source = generated.thumbnails(count)
            prep.run(source, out, epochs=16, imgsz=64, shard_size=512, _listener=watch)
        listed = json.loads((out / "train/epoch-0000/index.json").read_text())["shardlist"]
        size = max(shard["filesize"] for shard in listed)
        print(f"{count:,} images: {watch.cpu_a_task * 1e3:.1f} ms of CPU and {size / 1e3:.0f} KB")


def latency(scratch: Path, options: argparse.Namespace) -> None:
    """One process, with both its source and its output in the same kind of store."""
    source, bucket = generated.distinct_photos(PHOTOS // 2), f"s3://{service_data.BUCKET}"
    with service_data.minio(scratch) as port, latency_proxy.delayed(port, 0.030) as far:
        files = open_store(source)
        for entry in files.walk():
            open_store(f"{bucket}/source").write(entry.key, files.read(entry.key))
        places = {
            "folder": (source, scratch / "out", port),
            "MinIO": (f"{bucket}/source", f"{bucket}/out", port),
            "MinIO, 30 ms away": (f"{bucket}/source", f"{bucket}/out", far),
        }

        def rate(name: str) -> float:
            src, out, endpoint = places[name]
            os.environ["AWS_ENDPOINT_URL"], watch = f"http://127.0.0.1:{endpoint}", Stopwatch()
            prep.run(src, out, epochs=4, workers=0, overwrite=True, _listener=watch)
            return watch.rate

        prep.run("demo", scratch / "warm", epochs=1, imgsz=64, workers=0)
        _print_rates({name: lambda name=name: rate(name) for name in places}, options.rounds)


def workers(scratch: Path, options: argparse.Namespace) -> None:
    """Each rate is the command's own, of its rendering."""
    source = generated.distinct_photos(PHOTOS)

    def rate(name: str, workers: int, epochs: int) -> float:
        flags = ["--out", scratch / name, "--workers", workers, "--epochs", epochs, "--overwrite"]
        command = [*PREP, "run", "--src", *map(str, [source, *flags])]
        said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        last = said.rpartition("Rendering: ")[2].partition(" samples/s")[0]
        return float(last.split()[-1].replace(",", ""))

    def independent() -> float:
        with ThreadPoolExecutor(2) as threads:
            return sum(threads.map(lambda name: rate(name, 0, 4), "ab"))

    rates = {"two processes": independent, "two Ray workers": lambda: rate("a", 2, 8)}
    _print_rates(rates, options.rounds)


def _print_rates(contenders: dict[str, Callable[[], float]], rounds: int) -> None:
    table = [[measure() for measure in contenders.values()] for _ in range(rounds)]
    for place, name in enumerate(contenders):
        rate = statistics.median(row[place] for row in table)
        shares = sorted(row[place] / row[0] for row in table)
        spread = f"{statistics.median(shares):.0%} ({shares[0]:.0%} to {shares[-1]:.0%})"
        print(f"{name:20}{rate:6.0f} samples/s  {spread}")


def main() -> None:
    cases = {case.__name__: case for case in (sizes, task, latency, workers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--images", type=int, nargs="+", default=[12_000, 120_000, 1_200_000])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    peer.WORK_DIR.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=peer.WORK_DIR) as scratch:
        cases[options.case](Path(scratch), options)


if __name__ == "__main__":
    main()
