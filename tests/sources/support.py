"""Writes small datasets, and reads them as `prep check` does."""

import functools
import io
import json
from dataclasses import dataclass

import numpy as np
from PIL import Image

from prep.catalog import Catalog
from prep.events import Listener
from prep.sources import SourceOptions, discover_sources, scan_sources

WIDTH, HEIGHT = 200, 100
ROW = "0 0.5 0.5 0.2 0.2\n"
BOX = [80, 40, 120, 60]  # what ROW means in a WIDTH×HEIGHT image


@functools.cache
def picture(width=WIDTH, height=HEIGHT, orientation=None, shade=0):
    file, exif = io.BytesIO(), Image.Exif()
    if orientation is not None:
        exif[0x0112] = orientation
    Image.new("RGB", (width, height), (200, shade, 0)).save(file, "JPEG", exif=exif)
    return file.getvalue()


def write(folder, files):
    """Each value is text, bytes, a JSON document, or None for a picture of its own."""
    for number, (name, content) in enumerate(files.items()):
        if content is None:
            content = picture(shade=8 * number % 256) + (number // 32) * b"\0"  # no two are equal
        elif isinstance(content, dict):
            content = json.dumps(content)
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def pairs(*stems, images="images", labels="labels", row=ROW):
    """A picture and a label file for each stem."""
    kinds = ((images, "jpg", None), (labels, "txt", row))
    return {f"{top}/{stem}.{end}": content for stem in stems for top, end, content in kinds}


def coco(annotations, images=None, categories=None):
    return {
        "images": images or [{"id": 1, "file_name": "a.jpg", "width": WIDTH, "height": HEIGHT}],
        "annotations": [
            {"id": number, "image_id": 1, "category_id": 1, "bbox": [80, 40, 40, 20]} | entry
            for number, entry in enumerate(annotations)
        ],
        "categories": categories or [{"id": 1, "name": "cat"}],
    }


def voc_object(name="cat", box=BOX, before=""):
    tags = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
    return f"<object><name>{name}</name>{before}<bndbox>{corners}</bndbox></object>\n"


def voc(*objects, size=(WIDTH, HEIGHT)):
    head = "<filename>other.jpg</filename><size><width>{}</width><height>{}</height></size>\n"
    return f"<annotation>{head.format(*size)}{''.join(objects)}</annotation>"


class Notes(Listener):
    def __init__(self):
        self.said = []

    def note(self, message):
        self.said.append(message)

    warn = note


@dataclass
class Reading:
    catalog: Catalog
    report: dict
    cache: bytes
    fingerprint: str
    notes: str

    @property
    def causes(self):
        return sorted(problem["cause"] for problem in self.report["problems"])

    @property
    def counts(self):
        splits = self.report["splits"]
        return {split: (splits[split]["images"], splits[split]["boxes"]) for split in splits}

    @property
    def labels(self):
        return self.catalog.train.labels

    @property
    def boxes(self):
        return rounded(self.labels.boxes)

    @property
    def classes(self):
        return [self.catalog.names[number] for number in self.labels.classes]

    def problem(self, cause):
        (found,) = (problem for problem in self.report["problems"] if problem["cause"] == cause)
        return found


def rounded(values):
    return np.asarray(values, np.float64).round(2).tolist()


def read(*sources, cache=None, map_tasks=map, val=None, **options):
    notes = Notes()
    chosen = SourceOptions(sources=tuple(map(str, sources)), val=val and str(val), **options)
    discovery = discover_sources(chosen, notes)
    found = scan_sources(discovery, notes, cache=cache, map_tasks=map_tasks)
    said = "\n".join(notes.said)
    return Reading(found.catalog, found.report, found.cache, discovery.fingerprint, said)
