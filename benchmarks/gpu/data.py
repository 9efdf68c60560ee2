"""The benchmark's photo-like source, and the pack and stored epochs that are made from it."""

from pathlib import Path

import numpy as np

import prep
from benchmarks.generated import marked
from benchmarks.gpu.timing import Setup
from prep.loader import ShardLoader
from tests.photos import write_photos

CLASSES = 80
_DISTINCT_PICTURES = 128


def make_datasets(setup: Setup) -> None:
    count = setup.images - setup.images % setup.batch_size  # so that every batch is whole
    originals = write_photos(Path(setup.path("originals")), min(count, _DISTINCT_PICTURES), "all")
    photos, source = sorted(originals.glob("images/all/*.jpg")), Path(setup.path("source"))
    for kind in ("images", "labels"):
        (source / kind).mkdir(parents=True)
    for number in range(count):
        photo = photos[number % len(photos)]
        outlines = (originals / f"labels/all/{photo.stem}.txt").read_text().splitlines()
        (source / f"images/{number}.jpg").write_bytes(marked(photo.read_bytes(), number))
        (source / f"labels/{number}.txt").write_text("".join(map(_box_row, outlines)))
    (source / "train.yaml").write_text(f"train: images\nnc: {CLASSES}\n")
    # Ultralytics insists on a val split, though none is scored.
    (source / "peer.yaml").write_text(f"train: images\nval: images\nnc: {CLASSES}\n")
    options = {"recipe": "ultralytics", "imgsz": setup.imgsz, "workers": 0}
    options["settings"] = {"close_mosaic": 0}
    prep.run(source / "train.yaml", setup.path("pack"), defer="all", **options)
    prep.run(source / "train.yaml", setup.path("epochs"), epochs=1, **options)
    with ShardLoader(setup.path("pack"), 1, workers=0) as loader:
        next(iter(loader))  # compiles the renderer once, and not in each worker


def _box_row(outline_row: str) -> str:
    label, *values = outline_row.split()
    points = np.array(values, float).reshape(-1, 2).clip(0, 1)
    low, high = points.min(0), points.max(0)
    return f"{label} {' '.join(f'{value:.5f}' for value in (*(low + high) / 2, *high - low))}\n"
