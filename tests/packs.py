"""Small packs, and ways to compare what loaders make of them."""

import numpy as np
import torch
from PIL import Image

import prep
from prep.loader import ShardLoader
from tests.shapes import write_source

GROUND = 114


def make_pack(folder, count=12, val=3, side=96, imgsz=64, **options):
    source = write_source(folder / "source", count, val, side)
    prep.run(source, folder / "pack", defer="all", imgsz=imgsz, workers=0, **options)
    return folder / "pack"


def loader_for(pack, batch_size=None, **options):
    return ShardLoader(pack, batch_size, **{"workers": 0, "read_concurrency": 2} | options)


def samples_of(batches):
    """Each sample's path, pixels and targets, by key."""
    samples = {}
    for batch in batches:
        for number, key in enumerate(batch.keys):
            assert key not in samples
            targets = batch.targets[batch.targets[:, 0] == number, 1:]
            pixels = batch.images[number].numpy().tobytes()
            samples[key] = batch.paths[number], pixels, targets.numpy().tobytes()
    return samples


def epochs_of(loader, epochs):
    with loader:
        return [batch for _ in range(epochs) for batch in loader]


def corners_of(batch, number):
    """One image's boxes as x1, y1, x2, y2 in pixels."""
    boxes = batch.targets[batch.targets[:, 0] == number, 2:]
    corners = torch.cat([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], 1)
    return corners.numpy() * (2 * [*batch.images.shape[:1:-1]])


def write_blocks(folder, rows, count=24, header=""):
    """Grey pictures of many sizes, each with a white block from 0.3 to 0.7 and the same labels."""
    rng = np.random.default_rng(0)
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True)
    for number in range(count):
        width, height = 10 * rng.integers(9, 30, 2)
        pixels = np.full((height, width, 3), GROUND, np.uint8)
        pixels[3 * height // 10 : 7 * height // 10, 3 * width // 10 : 7 * width // 10] = 255
        Image.fromarray(pixels).save(folder / f"images/{number}.jpg", quality=98)
        (folder / f"labels/{number}.txt").write_text(rows)
    (folder / "data.yaml").write_text(f"train: images\nval: images\nnames: [a, b]\n{header}")
    return folder / "data.yaml"
