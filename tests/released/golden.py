"""What the first release computed, in a form that can be compared with `golden.json`."""

import dataclasses
import hashlib
import json
import math
import random
from unittest import mock

import numpy as np
from PIL import Image

import prep
from prep.loader import ShardLoader
from prep.samples.plan import Pool
from tests.shapes import scanned, spec_for, stored_samples

EVERY_STEP = {
    **dict.fromkeys(("mosaic9", "mixup", "cutmix", "copy_paste", "flipud", "bgr"), 0.5),
    **dict.fromkeys(("blur", "median_blur", "to_gray", "clahe", "gamma"), 0.3),
    **dict.fromkeys(("brightness_contrast", "image_compression"), 0.3),
    "mosaic": 0.7,
    "degrees": 20,
    "shear": 5,
    "perspective": 0.0005,
    "hue_shift": True,
}
# Recipe, settings, and other arguments of `prep.run`.
CASES = {
    "yolov5": ("yolov5", {}, {}),
    "yolov5, every step": ("yolov5", EVERY_STEP, {"seed": 3}),
    "yolov5, closing": ("yolov5", {"close_mosaic": 2, "scale": [0.4, 1.2]}, {}),
    "yolov5, rect": ("yolov5", {"rect": True, "single_cls": True}, {}),
    "yolov5, weighted": ("yolov5", {"image_weights": True}, {"lossless": True}),
    "yolov5, class weights": ("yolov5", {"class_weights": "1,5"}, {"quality": 80}),
    "yolov5, deferred": ("yolov5", {"flipud": 0.5}, {"defer": "flip,hsv"}),
    "yolov4": ("yolov4", {"close_mosaic": 1, "blur": 5, "gaussian": 10}, {}),
    "yolov4, blending": ("yolov4", {"mixup": 1, "letter_box": True, "boxes": 3}, {}),
    "darknet": ("darknet", {"max": 2}, {}),
}
LOADERS = {
    "stored order": ("yolov5", {}),
    "replayed": ("yolov5", {"epochs": 9, "seed": 2}),
    "replayed, closing": ("yolov5, closing", {"epochs": 8}),
    "replayed, rect": ("yolov5, rect", {"epochs": 7}),
    "deferred": ("yolov5, deferred", {"epochs": 6, "seed": 1}),
    "multi_scale and quad": ("yolov5", {"multi_scale": True, "quad": True}),
    "second of three ranks": ("yolov5", {"epochs": 7, "rank": 1, "world_size": 3}),
    "val": ("yolov5", {"split": "val", "epochs": 1}),
}
EPOCHS, SIDE, SHARD_SIZE = 5, 64, 8


def write_source(folder):
    """COCO JSON with polygons, keypoints and crowds. Bitmaps have the same bytes everywhere."""
    rng = random.Random(0)
    (folder / "annotations").mkdir(parents=True)
    for split, count in (("train", 22), ("val", 4)):
        (folder / "images" / split).mkdir(parents=True)
        images, objects = [], []
        for number in range(count):
            width, height = 40 + int(60 * rng.random()), 40 + int(60 * rng.random())
            picture = Image.new("RGB", (width, height), (10 * number, 90, 200))
            picture.save(folder / f"images/{split}/{number}.bmp")
            size = {"width": width, "height": height}
            images.append({"id": number, "file_name": f"{number}.bmp"} | size)
            for _ in range(number % 5):
                own = {"id": len(objects), "image_id": number}
                objects.append(own | _object(rng, width, height))
        categories = [
            {"id": n + 1, "name": name, "keypoints": ["left_eye", "right_eye", "nose"]}
            for n, name in enumerate(("cat", "dog"))
        ]
        body = {"images": images, "annotations": objects, "categories": categories}
        (folder / f"annotations/{split}.json").write_text(json.dumps(body))
    return folder


def _object(rng, width, height):
    w, h = 8 + int(16 * rng.random()), 8 + int(16 * rng.random())
    x, y = int((width - w) * rng.random()), int((height - h) * rng.random())
    return {
        "category_id": 1 + (rng.random() < 0.3),
        "iscrowd": int(rng.random() < 0.1),
        "bbox": [x, y, w, h],
        "segmentation": [[x, y, x + w, y + h // 2, x + w // 2, y + h]] * (rng.random() < 0.8),
        "keypoints": [x + 1, y + 1, 2, x + w - 1, y + 2, 1, 0, 0, 0],
    }


def make_released_dataset(source, out, name):
    """The dataset as a rerun continues it, once a release before 0.3.0 has begun it."""
    with mock.patch("prep.engine.run.main._new_shrink", return_value="area"):
        return make_dataset(source, out, name)


def make_dataset(source, out, name):
    recipe, settings, options = CASES[name]
    sizes = {"epochs": EPOCHS, "imgsz": SIDE, "shard_size": SHARD_SIZE}
    return prep.run(source, out, recipe=recipe, settings=settings, workers=0, **sizes, **options)


def of_recipe(source, name):
    recipe, settings, options = CASES[name]
    catalog = scanned(source)
    plan = {"epochs": EPOCHS, "seed": options.get("seed", 0)}
    spec = spec_for(catalog, recipe, SIDE, plan=plan, **settings)
    pool = Pool(spec, catalog.train, range(0)).images
    made = [spec.compose(pool, n, epoch, n) for epoch in range(EPOCHS) for n in range(len(pool))]
    labels = [each.labels for each in made]
    return {
        "scenes": fingerprint([each.scene for each in made]),
        "labels": fingerprint(
            [(x.boxes, x.classes, x.ignore, x.keypoints, tuple(x.polygons)) for x in labels]
        ),
        "draws": fingerprint(
            [
                (each.context.sources, each.context.draws, dict(each.context.dropped))
                for each in made
            ]
        ),
    }


def of_dataset(dataset):
    samples = [(key, body) for key, _, body in stored_samples(dataset.url, "**/*.tar")]
    return {
        "dataset_id": dataset.manifest.dataset_id,
        "catalog_id": dataset.manifest.catalog_id,
        "samples": fingerprint(
            [(key, body["sources"], body["classes"], list(body)) for key, body in samples]
        ),
    }


def of_loader(dataset, options):
    steps = []
    with ShardLoader(dataset.url, 4, threads=1, **options) as loader:
        for epoch in range(loader.epochs):
            loader.set_epoch(epoch)
            for batch in loader:
                # Which half an object is in shows the deferred flips.
                halves = (batch.targets[:, 2:4] > 0.4999).tolist()
                state = loader.state_dict()
                position = [state[key] for key in ("epoch", "samples", "seed", "order")]
                steps.append((batch.keys, tuple(batch.images.shape), halves, position))
    return fingerprint(steps)


def fingerprint(value):
    """A hash of all but the floats, and a weighted sum of those: their last bits vary by CPU."""
    leaves = list(_leaves(value))
    floats = [leaf for leaf in leaves if isinstance(leaf, float)]
    exact = repr(["." if isinstance(leaf, float) else leaf for leaf in leaves])
    total = math.fsum(leaf * (1 + place % 97 / 97) for place, leaf in enumerate(floats))
    return {"hash": hashlib.sha256(exact.encode()).hexdigest()[:16], "sum": round(total, 5)}


def _leaves(value):
    if dataclasses.is_dataclass(value):
        yield type(value).__name__.replace("Patch", "Tile")  # its name in that release
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        value = sorted(value.items())
    if isinstance(value, list | tuple):
        yield len(value)
        for item in value:
            yield from _leaves(item)
    else:
        yield value
