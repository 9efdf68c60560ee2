"""Draws each val image that has a near-duplicate in train, beside that copy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from prep.catalog import Catalog, ImageTable, SourceImage, frame_of, is_tile
from prep.errors import PrepError
from prep.labels import Labels
from prep.preview.draw import Panel, sheet
from prep.samples.source_images import image_reader
from prep.tiling import parse_tile_path

_SIDE = 800  # pixels at which a picture is kept until it is drawn


def duplicate_pairs(catalog: Catalog, report: Mapping[str, Any], count: int) -> Image.Image:
    """Returns a sheet of the report's first `count` pairs, read from the catalog's source."""
    if not (pairs := report.get("near_duplicates")):
        raise PrepError("The scan found no val image with a near-duplicate in train.")
    read, panels = image_reader(catalog.roots), []
    tables = {"val": catalog.val, "train": catalog.train}
    frames = {
        split: _frames(table, {pair[split] for pair in pairs[:count]})
        for split, table in tables.items()
    }
    for pair in pairs[:count]:
        if all(pair[split] in frames[split] for split in tables):  # a frame may have kept no tile
            for split in tables:
                frame = frames[split][pair[split]]
                picture = Image.fromarray(frame.decode(read(frame)))
                picture.thumbnail((_SIDE, _SIDE))
                panels.append(
                    Panel(np.asarray(picture), Labels.empty(), f"{pair[split]} ({split})")
                )
    total = report["problem_counts"]["near-duplicate"]
    notes = [f"{len(panels) // 2:,} of {total:,} pairs; --count changes that"]
    return sheet(panels, catalog.names, notes, columns=min(max(len(panels), 2), 4))


def _frames(table: ImageTable, paths: set[str]) -> dict[str, SourceImage]:
    """Finds whole images by their paths, in a table that may hold only their tiles."""
    found = {}
    for row, path in enumerate(table.paths):
        tile = parse_tile_path(path)
        if (name := tile[0] if tile else path) in paths:
            image = table[row]
            found[name] = frame_of(image)[0] if is_tile(image.location.member) else image
    return found
