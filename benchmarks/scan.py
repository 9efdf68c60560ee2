"""CPU time of listing and scanning a source, beside that of another checkout of prep.

    python -m benchmarks.scan --against PATH_TO_CHECKOUT

Each checkout has a process of its own, and they take turns. The generated sources have tiny
images, so that reading the labels is most of the cost.
"""

import argparse
import json
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks import peer

_OBJECTS, _WIDTH, _HEIGHT = 7, 64, 48
# Runs in either checkout: version 0.1.0 had other names for the two steps.
_TIMER = """
import gc, sys, time
from prep import sources
from prep.events import Listener
discover = getattr(sources, "discover_sources", None) or sources.survey
scan = getattr(sources, "scan_sources", None) or sources.scan
for line in sys.stdin:
    gc.collect()
    started = time.process_time()
    scan(discover(sources.SourceOptions(sources=(line.strip(),)), Listener()), Listener())
    print(time.process_time() - started, flush=True)
"""

Outline = list[tuple[float, float]]  # in fractions of the image
Writer = Callable[[Path, list[list[Outline]]], None]


def _outline(rng: random.Random, points: int) -> Outline:
    x, y, radius, turn = rng.uniform(0.2, 0.8), rng.uniform(0.2, 0.8), rng.uniform(0.05, 0.15), 0.3
    angles = (turn + 2 * math.pi * point / points for point in range(points))
    return [(x + radius * math.cos(a) * _HEIGHT / _WIDTH, y + radius * math.sin(a)) for a in angles]


def _extent(outline: Outline, width: float = 1, height: float = 1) -> list[float]:
    xs, ys = zip(*outline, strict=True)
    return [min(xs) * width, min(ys) * height, max(xs) * width, max(ys) * height]


def _yolo(numbers: Callable[[Outline], list[float]]) -> Writer:
    def write(folder: Path, images: list[list[Outline]]) -> None:
        for name, outlines in enumerate(images):
            rows = ("0 " + " ".join(f"{n:.6f}" for n in numbers(each)) for each in outlines)
            (folder / f"labels/{name}.txt").write_text("\n".join(rows))

    return write


def _centred(outline: Outline) -> list[float]:
    x1, y1, x2, y2 = _extent(outline)
    return [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]


def _flat(outline: Outline) -> list[float]:
    return [value for point in outline for value in point]


def _coco(folder: Path, images: list[list[Outline]]) -> None:
    annotations = []
    for name, outlines in enumerate(images):
        for outline in outlines:
            pixels = [(round(x * _WIDTH, 2), round(y * _HEIGHT, 2)) for x, y in outline]
            x1, y1, x2, y2 = _extent(pixels)
            shape = {"bbox": [x1, y1, x2 - x1, y2 - y1], "segmentation": [_flat(pixels)]}
            annotations.append({"image_id": name, "category_id": 1, "iscrowd": 0} | shape)
    document = {
        "images": [{"id": name, "file_name": f"{name}.jpg"} for name in range(len(images))],
        "annotations": annotations,
        "categories": [{"id": 1, "name": "cat"}],
    }
    (folder / "train.json").write_text(json.dumps(document))


def _voc(folder: Path, images: list[list[Outline]]) -> None:
    box = "<xmin>{:.0f}</xmin><ymin>{:.0f}</ymin><xmax>{:.0f}</xmax><ymax>{:.0f}</ymax>"
    text = f"<object><name>cat</name><difficult>0</difficult><bndbox>{box}</bndbox></object>"
    for name, outlines in enumerate(images):
        objects = "".join(text.format(*_extent(each, _WIDTH, _HEIGHT)) for each in outlines)
        (folder / f"labels/{name}.xml").write_text(f"<annotation>{objects}</annotation>")


# Each with the points in an outline.
_GENERATED: dict[str, tuple[Writer, int]] = {
    "YOLO boxes": (_yolo(_centred), 4),
    "YOLO polygons": (_yolo(_flat), 24),
    "YOLO oriented": (_yolo(_flat), 4),
    "COCO polygons": (_coco, 24),
    "VOC": (_voc, 4),
}


def _sources(scratch: Path, count: int) -> Iterator[tuple[str, Path]]:
    for name in ("coco128", "coco128/annotations/instances_train2017.json", "bccd", "yolo-obb"):
        dataset, _, file = name.partition("/")
        yield dataset + " as JSON" * bool(file), peer.real_dataset(dataset) / file
    jpeg = cv2.imencode(".jpg", np.full((_HEIGHT, _WIDTH, 3), 90, np.uint8))[1].tobytes()
    for title, (write, points) in _GENERATED.items():
        folder, rng = scratch / title, random.Random(0)
        for kind in ("images", "labels"):
            (folder / kind).mkdir(parents=True)
        for number in range(count):
            (folder / f"images/{number}.jpg").write_bytes(jpeg)
        write(folder, [[_outline(rng, points) for _ in range(_OBJECTS)] for _ in range(count)])
        yield f"{title}, {_WIDTH} px", folder


def _timer(checkout: Path) -> "subprocess.Popen[str]":
    return subprocess.Popen(
        [sys.executable, "-c", _TIMER],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def _seconds(timer: "subprocess.Popen[str]", source: Path) -> float:
    assert timer.stdin
    assert timer.stdout
    print(source.resolve(), file=timer.stdin, flush=True)
    return float(timer.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, required=True, help="Another checkout of prep.")
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    print("source | this, CPU s | the other, CPU s | median ratio (least to most)")
    with (
        tempfile.TemporaryDirectory() as scratch,
        _timer(Path(__file__).parents[1]) as this,
        _timer(options.against.resolve()) as other,
    ):
        for title, source in _sources(Path(scratch), options.images):
            rounds = range(options.rounds + 1)  # the first warms the caches
            pairs = [(_seconds(this, source), _seconds(other, source)) for _ in rounds][1:]
            ours, theirs = map(statistics.median, zip(*pairs, strict=True))
            ratios = sorted(one / another for one, another in pairs)
            spread = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
            print(f"{title} | {ours:.3f} | {theirs:.3f} | {spread}", flush=True)


if __name__ == "__main__":
    main()
