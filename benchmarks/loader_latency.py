"""The loader's rate from a distant bucket, as a share of its rate from a local folder.

The bucket is MinIO on loopback, behind a proxy that delays every request. Each round opens a new
loader on coco128, so its start counts too. The places take turns.

Where cores are few, the server and the proxy take some of the loader's. `--imgsz 96 --step 0.016`
takes the cores out of it: decoding is then nearly free, and a sleep stands in for a GPU's step.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import cv2

from benchmarks import generated, peer
from benchmarks.latency_proxy import LOOPBACK, delayed
from benchmarks.loader import BATCH, prepared
from benchmarks.pack import packed
from benchmarks.service_data import BUCKET, minio
from prep.loader import ShardLoader
from prep.shards.layout import MANIFEST
from prep.store import open_store

EPOCHS = 16
PASSES = {"stored order": 0, "replay": EPOCHS}  # the first epoch of each
PACK_IMAGES = 1536  # too many to keep decoded

Pass = Callable[[str], float]  # reads from a URL, and returns the samples a second


def upload(folder: str, url: str) -> None:
    source, bucket = open_store(folder), open_store(url)
    for key in (MANIFEST, *(entry.key for entry in source.walk("train"))):
        bucket.write(key, source.read(key))


def rate(url: str, first_epoch: int, threads: int, step: float) -> float:
    """Samples a second, by the clock."""
    with ShardLoader(url, BATCH, epochs=first_epoch + EPOCHS, threads=threads) as loader:
        loader.set_epoch(first_epoch)
        started = time.perf_counter()
        samples = 0
        for _ in range(EPOCHS):
            for batch in loader:
                samples += len(batch.images)
                time.sleep(step)
        return samples / (time.perf_counter() - started)


def pack_rate(url: str, workers: int, step: float) -> float:
    """Samples a second in a pack's second epoch, by the clock. The first starts the workers."""
    with ShardLoader(url, BATCH, workers=workers, cache_bytes=0) as loader:
        for _ in range(2):
            started = time.perf_counter()
            for _ in loader:
                time.sleep(step)
        return PACK_IMAGES / (time.perf_counter() - started)


def round_trip(url: str) -> float:
    store, times = open_store(url), []
    for _ in range(9):
        started = time.perf_counter()
        store.read(MANIFEST)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def compare(places: dict[str, tuple[str, int]], passes: Mapping[str, Pass], rounds: int) -> None:
    """Each place is a URL and the S3 port to use; the first is the yardstick."""
    rates: dict[tuple[str, str], list[float]] = {(o, name): [] for o in passes for name in places}
    trips = {}
    for _ in range(rounds):
        for order, name in rates:
            url, port = places[name]
            os.environ["AWS_ENDPOINT_URL"] = f"http://{LOOPBACK}:{port}"
            trips[name] = round_trip(url)
            rates[order, name].append(passes[order](url))
    print(f"\n{f'Medians of {rounds} rounds':<32}ms a request  samples/s  of local (range)")
    for (order, name), found in rates.items():
        local = rates[order, next(iter(places))]
        shares = [ours / theirs for ours, theirs in zip(found, local, strict=True)]
        print(
            f"{f'{name}, {order}':<32}{1000 * trips[name]:>12.0f}{statistics.median(found):>11.0f}"
            f"  {statistics.median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--latency", type=float, default=0.030, help="seconds")
    parser.add_argument("--threads", type=int, default=1, help="leave a core for the server")
    parser.add_argument("--imgsz", type=int, default=640)
    parser.add_argument("--step", type=float, default=0.0, help="seconds to sleep for each batch")
    parser.add_argument("--pack", action="store_true", help="with `--threads` workers")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    passes: dict[str, Pass]
    if options.pack:
        folder = packed(generated.distinct_photos(PACK_IMAGES))
        passes = {"pack": partial(pack_rate, workers=options.threads, step=options.step)}
    else:
        folder = prepared(peer.WORK_DIR / f"loader/far-{options.imgsz}", EPOCHS, options.imgsz)
        passes = {
            name: partial(rate, first_epoch=first, threads=options.threads, step=options.step)
            for name, first in PASSES.items()
        }
    bucket = f"s3://{BUCKET}/coco128"
    with (
        tempfile.TemporaryDirectory() as scratch,
        minio(Path(scratch)) as port,
        delayed(port, options.latency) as far_port,
    ):
        upload(folder, bucket)
        places = {"Folder": (folder, port), "Bucket": (bucket, port)}
        places["Delayed bucket"] = (bucket, far_port)
        compare(places, passes, options.rounds)


if __name__ == "__main__":
    main()
