"""Small datasets written straight to a store, whose every sample can be told from the others."""

import cv2
import numpy as np
import orjson
import simplejpeg

from prep.shards.layout import MANIFEST, sample_key
from prep.shards.manifest import Manifest
from prep.shards.sample import Sample
from prep.shards.writer import build_shard, store_shard
from prep.store import open_store

# Width and height, in ascending height over width.
VAL_SIZES = [(128, 41), (128, 48), (128, 100), (110, 128), (80, 128), (64, 128)]
LABELLED = {
    "width": 128,
    "height": 128,
    "train_samples": 16,
    "val_samples": 6,
    "shard_size": 16,
    "kpt_shape": [2, 3],
    "has_polygons": True,
    "has_ignore": True,
}
ALL_DEFERRED = {
    "fliplr": 0.5,
    "flipud": 0.5,
    "hsv_h": 0.015,
    "hsv_s": 0.7,
    "hsv_v": 0.4,
    "hue_shift": 0.0,
}


def plan(url, **fields):
    """Writes only the manifest, as a run does first."""
    defaults = {
        "dataset_id": "d" * 32,
        "catalog_id": "c" * 32,
        "prep_version": "0",
        "sources": [],
        "settings": {},
        "names": ["a", "b", "c"],
        "class_counts": [1, 1, 1],
        "width": 32,
        "height": 32,
        "epochs": 1,
        "train_samples": 12,
        "val_samples": 0,
        "shard_size": 4,
    }
    manifest = Manifest(**defaults | fields)
    open_store(url).write(MANIFEST, manifest.to_bytes())
    return manifest


def shade(epoch, position):
    return (7 * position + 50 * epoch) % 256


def grey_sample(manifest, shard, position):
    """A flat image of `shade`, with `position % 3` boxes."""
    pixels = np.full((manifest.height, manifest.width, 3), shade(shard.epoch, position), np.uint8)
    count = position % 3
    return pixels, {"boxes": [[4, 8, 12, 24]] * count, "classes": list(range(count))}


def marked_sample(manifest, shard, position):
    """Black, with a red object that has a keypoint on its corner, and a blue ignore region."""
    unpadded = shard.split == "val" or manifest.rect
    width, height = VAL_SIZES[position % 6] if unpadded else (manifest.width, manifest.height)
    x1, y1, x2, y2 = 16 + position % 6 * 2, 8, 40 + position % 6 * 2, 24
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[y1:y2, x1:x2, 0] = pixels[28:38, 8:30, 2] = 255
    return pixels, {
        "boxes": [[x1, y1, x2, y2]],
        "classes": [2],
        "keypoints": [[[x1, y1, 2], [0, 0, 0]]],
        "polygons": [[[x1, y1, x2, y1, x1, 12], [x1, 16, x2, 16, x2, y2, x1, y2]]],
        "ignore": {"boxes": [[8, 28, 30, 38]], "classes": [1]},
        "image_id": 100 + position,
    }


def write(url, manifest, shards, draw=grey_sample):
    store = open_store(url)
    for shard in shards:
        positions = manifest.partition(shard.split).positions(shard.number)
        samples = (_sample(manifest, shard, position, draw) for position in positions)
        store_shard(store, shard, *build_shard(manifest.dataset_id, samples, {}))


def build(url, draw=grey_sample, **fields):
    manifest = plan(url, **fields)
    write(url, manifest, manifest.shards(), draw)
    return manifest


def train_keys(epoch, positions):
    return [f"train-{epoch:04d}-{position:08d}" for position in positions]


def keys_of(batches):
    return [key for batch in batches for key in batch.keys]


def _sample(manifest, shard, position, draw):
    pixels, labels = draw(manifest, shard, position)
    height, width = pixels.shape[:2]
    annotation = {"width": width, "height": height, "sources": [f"{position}.jpg", "partner.jpg"]}
    if shard.split == "val":
        annotation["source_size"] = [3 * width, 3 * height]
    if manifest.image_format == "png":
        image = cv2.imencode(".png", pixels[..., ::-1])[1].tobytes()
    else:
        image = simplejpeg.encode_jpeg(pixels, 95, colorsubsampling="420")
    key = sample_key(shard.split, shard.epoch, position)
    return Sample(key, manifest.image_format, image, orjson.dumps(annotation | labels))
