"""Copies a few hundred images of a source into a YOLO folder, which stands in for all of it.

A copy reads alike for prep and for Ultralytics whatever the source's format, and it keeps
Ultralytics from writing its caches and repairs into the source.
"""

import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import yaml

from prep.catalog import Catalog, ImageTable
from prep.engine.convert.images import file_stems, write_images
from prep.engine.convert.writers import WRITERS
from prep.engine.pack_source import find_pack
from prep.errors import PrepError
from prep.events import Listener
from prep.samples.pack.system import usable_cores
from prep.samples.source_images import image_reader
from prep.sources import SourceOptions, discover_sources, scan_sources
from prep.sources.builtin.photos import write_photos

# Ultralytics keeps up to 1,000 images decoded, so a short list would flatter it.
_LONGEST_LIST = 4096
_FEWEST_GROUPS = 4
_GENERATED = 128


@dataclass(frozen=True)
class Excerpt:
    """Some of a source's train images, as a YOLO folder."""

    folder: Path
    files: list[str]
    source_images: int  # in the whole source's train split

    @property
    def epoch_length(self) -> int:
        return min(self.source_images, _LONGEST_LIST)

    def listed(self, length: int) -> Path:
        """Writes a dataset YAML that repeats the images until an epoch has `length` of them."""
        described = yaml.safe_load((self.folder / "data.yaml").read_bytes())
        for split, count in (("train", length), ("val", 1)):
            files = itertools.islice(itertools.cycle(self.files), count)
            described[split] = f"{split}-{length}.txt"
            lines = "".join(f"./images/train/{file}\n" for file in files)
            (self.folder / described[split]).write_bytes(lines.encode())
        (path := self.folder / f"{length}.yaml").write_bytes(yaml.safe_dump(described).encode())
        return path


def write_excerpt(
    folder: Path, options: SourceOptions | None, task: str, count: int, listener: Listener
) -> Excerpt:
    """Copies up to `count` images from all over a source. With no source, it generates photos."""
    if is_generated := options is None:
        if task == "pose":
            raise PrepError("Generated photos have no keypoints.", "Give --data for a pose model.")
        listener.note("Generating photos. Give --data to time your own.")
        photos = write_photos(folder / "photos", min(count, _GENERATED))
        options = SourceOptions(sources=(str(photos),))
    assert options
    if find_pack(options):
        raise PrepError(
            f"{options.sources[0]} is a pack, which Ultralytics' loader cannot read.",
            "Give the source that it was made from.",
        )
    catalog, total = _scan_part(replace(options, oriented=task == "obb"), count, listener)
    rows = np.linspace(0, len(catalog.train) - 1, min(count, len(catalog.train))).astype(int)
    table = replace(catalog.train.take(rows), weights=None)
    labels = table.labels if task == "pose" else replace(table.labels, keypoints=None)
    if is_generated and task == "detect":
        labels = replace(labels, polygons=None)
    needed = {"segment": labels.polygons, "pose": labels.keypoints}
    if needed.get(task, labels) is None:
        lacking = "keypoints" if task == "pose" else "polygons"
        raise PrepError(
            f"A {task} model needs {lacking}, and the data has none.", "Use a detection model."
        )
    files = _write_yolo(folder / "excerpt", catalog, replace(table, labels=labels))
    return Excerpt(folder / "excerpt", files, _LONGEST_LIST if is_generated else total)


def _scan_part(options: SourceOptions, count: int, listener: Listener) -> tuple[Catalog, int]:
    """Scans about `count` train images, and returns them with the number that there are."""
    discovery = discover_sources(options, listener)
    subsets = discovery.subsets
    groups = [group for group in discovery.packed if subsets[group.subset].split == "train"]
    total = sum(len(group.versions) for group in groups)
    wanted = max(-(-count * len(groups) // total), _FEWEST_GROUPS)
    part = replace(discovery, packed=groups[:: max(len(groups) // wanted, 1)])
    with ThreadPoolExecutor(min(usable_cores(), 8)) as threads:
        catalog = scan_sources(part, listener, map_tasks=threads.map).catalog
    # Some of the images may have been left out, held out as val, or cut into tiles.
    scanned = sum(len(group.versions) for group in part.packed)
    return catalog, round(total * len(catalog.train) / scanned)


def _write_yolo(folder: Path, catalog: Catalog, table: ImageTable) -> list[str]:
    writer, read = WRITERS["yolo"], image_reader(catalog.roots)
    (place := folder / writer.image_folders["train"]).mkdir(parents=True)
    rows, stems = range(len(table)), file_stems(table.paths)
    images, _ = write_images(table, stems, read, place, writer.applies_exif, rows)
    list(writer.write_labels(folder, catalog, {"sources": []}, {"train": ImageTable.of(images)}))
    return [image.path for image in images]
