"""Suggests `--tile` for a source whose objects are lost when its images are shrunk."""

from typing import Any

import numpy as np

from prep.catalog import Catalog
from prep.labels import boxes
from prep.sources.scan.tiles import count_tiles
from prep.tiling import LARGEST_TILE, SMALLEST_TILE, Tiling

_FINEST_STRIDE = 8  # pixels: detectors see little of what is smaller
_LEAST_SHRINKING = 1.5  # below which tiles gain too little for their cost
_ENOUGH_TO_MATTER = 0.2  # of the boxes


def tile_advice(catalog: Catalog, imgsz: int) -> dict[str, Any] | None:
    """What tiles of `imgsz` would give, and a message that says so; None if they would not help."""
    rows, labels = catalog.train.rows, catalog.train.labels
    shrinking = np.repeat(np.maximum(rows["width"], rows["height"]) / imgsz, rows["objects"])
    sizes = np.sqrt(boxes.areas(labels.boxes)) / shrinking
    is_lost = ((sizes < _FINEST_STRIDE) & (shrinking >= _LEAST_SHRINKING))[~labels.ignore]
    if catalog.tiling or not is_lost.any() or is_lost.mean() < _ENOUGH_TO_MATTER:
        return None
    tiling = Tiling(size=min(max(imgsz, SMALLEST_TILE), LARGEST_TILE))
    train = count_tiles(catalog.train, tiling, tiling.keep_empty)
    val = count_tiles(catalog.val, tiling, 1)
    message = (
        f"{is_lost.mean():.0%} of the train boxes would be under {_FINEST_STRIDE} px once their "
        f"images are shrunk to {imgsz}. --tile {tiling.size} keeps them at their own size, in "
        f"{train:,} train tiles" + f" and {val:,} val tiles" * bool(val) + "."
    )
    return {"tile": tiling.size, "train_tiles": train, "val_tiles": val, "message": message}
