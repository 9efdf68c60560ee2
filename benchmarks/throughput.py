"""CPU time for one training sample: prep beside Ultralytics' dataset, in turns, on one thread.

Unless a case says otherwise, prep's figure is the CPU of added epochs with
`workers=0`: composing, painting, encoding, hashing and writing. Ultralytics only augments.
"""

import argparse
import random
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2

import prep
from benchmarks import generated, peer

ADDED_EPOCHS = 8
UNCACHED_IMAGES = 1536  # more than a worker keeps, or Ultralytics' buffer holds

Contenders = dict[str, Callable[[], float]]


def prep_rounds(source: Path, out: Path, **options: Any) -> Callable[[], float]:
    """Each call extends a dataset by one epoch and then by more, and takes the difference."""

    def one_round() -> float:
        shutil.rmtree(out, ignore_errors=True)
        seed, costs = random.randrange(1000), []
        for epochs in (1, 2, 3 + ADDED_EPOCHS):
            start = time.process_time()
            dataset = prep.run(source, out, epochs=epochs, workers=0, seed=seed, **options)
            costs.append(time.process_time() - start)
        return (costs[2] - costs[1]) / (ADDED_EPOCHS * dataset.manifest.train_samples)

    return one_round


def peer_rounds(dataset: Any, samples: int = 512) -> Callable[[], float]:
    for index in range(min(len(dataset), 128)):  # fills the buffer that partners come from
        dataset[index]

    def one_round() -> float:
        start = time.process_time()
        for _ in range(samples):
            dataset[random.randrange(len(dataset))]
        return (time.process_time() - start) / samples

    return one_round


def compare(contenders: Contenders, rounds: int) -> None:
    """Prints medians. A ratio is to the first contender in the same round."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, one_round in contenders.items():
            times[name].append(one_round())
    first = next(iter(times.values()))
    print(f"{'':34}CPU ms a sample   speed against the first (range)")
    for name, seconds in times.items():
        ratios = [theirs / ours for theirs, ours in zip(first, seconds, strict=True)]
        spread = f"{statistics.median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"{name:34}{statistics.median(seconds) * 1e3:15.2f}   {spread}")


def cached(out: Path) -> Contenders:
    """coco128, with every source decoded in memory."""
    source = peer.real_dataset("coco128")
    return {
        "Ultralytics, cache=ram": peer_rounds(peer.training_dataset(source)),
        "prep": prep_rounds(source, out),
    }


def uncached(out: Path) -> Contenders:
    """Eight epochs of a source that neither keeps in memory. prep's whole run counts, scan too."""
    source = generated.distinct_photos(UNCACHED_IMAGES)

    def whole_run() -> float:
        shutil.rmtree(out, ignore_errors=True)
        cost = _cpu_seconds(lambda: prep.run(source, out, epochs=8, workers=0))
        return cost / (8 * UNCACHED_IMAGES)

    prep.run("demo", out, epochs=1, imgsz=64, workers=0)  # loads the compiled kernels
    return {
        "Ultralytics, default": peer_rounds(peer.training_dataset(source, cache=False), 1536),
        "prep": whole_run,
    }


def recipes(out: Path) -> Contenders:
    source = peer.real_dataset("coco128")
    return {
        f"{recipe}, 640 px": prep_rounds(source, out, recipe=recipe, imgsz=640)
        for recipe in ("yolov5", "yolov4", "darknet")
    }


def boxes(out: Path) -> Contenders:
    return {
        f"{count:,} boxes an image": prep_rounds(generated.thumbnails(16, count, 640), out)
        for count in (7, 300, 1000, 3000)
    }


def _cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def main() -> None:
    cases = {case.__name__: case for case in (cached, uncached, recipes, boxes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", choices=cases, default="cached")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    peer.WORK_DIR.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=peer.WORK_DIR) as scratch:
        compare(cases[arguments.case](Path(scratch, "shards")), arguments.rounds)


if __name__ == "__main__":
    main()
