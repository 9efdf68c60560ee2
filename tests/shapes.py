"""Small sources with known pixels, and ways to read datasets back without prep's own reader."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

from prep import sources
from prep.catalog import Catalog, ImageTable, SourceImage
from prep.events import Listener
from prep.labels import Labels, Polygons
from prep.locations import ImageLocation
from prep.recipes.resolve import resolve
from prep.samples.spec import build_spec

NO_COLOUR_CHANGE = {
    "yolov5": dict.fromkeys(
        ("hsv_h", "hsv_s", "hsv_v", "blur", "median_blur", "to_gray", "clahe"), 0
    ),
    "yolov4": {"hue": 0, "saturation": 1, "exposure": 1},
    "darknet": {"hue": 0, "saturation": 1, "exposure": 1},
}


def write_source(folder, count=12, val=3, side=96):
    """A YOLO dataset of noisy pictures with one red or blue block each. Returns its YAML."""
    rng = np.random.default_rng(count)
    for split, total in (("train", count), ("val", val)):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for number in range(total):
            width, height = rng.integers(side // 2, side + 1, 2)
            pixels = rng.integers(90, 140, (height, width, 3), np.uint8)
            pixels[height // 4 : 3 * height // 4, width // 4 : 3 * width // 4] = (
                (0, 0, 255) if number % 2 else (255, 0, 0)
            )
            Image.fromarray(pixels).save(folder / f"images/{split}/{number}.jpg", quality=95)
            (folder / f"labels/{split}/{number}.txt").write_text(f"{number % 2} 0.5 0.5 0.5 0.5\n")
    splits = "train: images/train\n" + "val: images/val\n" * bool(val)
    (folder / "data.yaml").write_text(splits + "names: [red, blue]\n")
    return folder / "data.yaml"


def shard_files(folder):
    """The bytes of every tar and index, by key."""
    folder = Path(folder)
    paths = [path for split in ("train", "val") for path in (folder / split).rglob("*")]
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in paths if p.is_file()}


def stored_samples(folder, pattern="train/*/*.tar"):
    """Key, RGB pixels and annotation of each sample, by `tarfile` and Pillow."""
    for path in sorted(Path(folder).glob(pattern)):
        with tarfile.open(path) as archive:
            members = archive.getmembers()
            for image, annotation in zip(members[::2], members[1::2], strict=True):
                pixels = np.asarray(Image.open(io.BytesIO(archive.extractfile(image).read())))
                yield image.name.split(".")[0], pixels, json.load(archive.extractfile(annotation))


def scanned(source):
    discovery = sources.discover_sources(sources.SourceOptions(sources=(str(source),)), Listener())
    return sources.scan_sources(discovery, Listener(), map_tasks=map).catalog


def source_image(width, height, boxes=(), *, classes=None, ignore=None, path="a.png", **more):
    """A catalog entry with no file behind it."""
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    if "polygons" in more:
        more["polygons"] = Polygons.of(more["polygons"])
    labels = Labels(
        boxes,
        np.array(classes or [0] * len(boxes), np.int32),
        np.array(ignore or [False] * len(boxes), bool),
        **more,
    )
    return SourceImage(path, ImageLocation(0, path), width, height, 1, "0" * 32, labels)


def catalog_of(pool, **more):
    return Catalog(
        names=("a", "b", "c"), roots=("",), train=ImageTable.of(pool), val=ImageTable.of([]), **more
    )


def spec_for(
    catalog, recipe="yolov5", imgsz=None, *, warn=lambda message: None, plan=None, **values
):
    recipe, settings = resolve(recipe, None, values, imgsz, warn)
    return build_spec(recipe, settings, catalog, warn, **{"epochs": 1, "seed": 0} | (plan or {}))
