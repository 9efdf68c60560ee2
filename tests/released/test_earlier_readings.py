"""A dataset that version 0.1.0 began goes on, though its source is now read otherwise.

The ids are those that 0.1.0 gave these sources. Never compute them anew.
"""

import io
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import prep
from prep import sources
from prep.errors import PrepError
from prep.shards.layout import SCAN_MEMORY
from tests.shapes import shard_files
from tests.sources.support import ROW, Notes, coco, voc, voc_object, write


def bitmap(values, kind):
    """A file whose bytes depend on no compressor."""
    file = io.BytesIO()
    Image.fromarray(values).save(file, kind)
    return file.getvalue()


PLAIN = bitmap(np.full((100, 200, 3), 90, np.uint8), "PPM")
DEEP = b"P5\n200 100\n65535\n" + np.arange(20_000).clip(0, 4095).astype(">u2").tobytes()


def yolo(*rows, yaml="train: images\nnames: [cat]", image=PLAIN, stems="abcd"):
    files = {"data.yaml": yaml}
    for stem, row in zip(stems, rows, strict=False):
        files |= {f"images/{stem}.ppm": image, f"labels/{stem}.txt": row}
    return files


def as_coco(annotation):
    return {"a.ppm": PLAIN, "train.json": coco([{}, annotation], [{"id": 1, "file_name": "a.ppm"}])}


MASK = {"size": [100, 200], "counts": [8000, 4000, 8000]}
COPIES = [f"{photo}_jpg.rf.{copy}" for photo in "abcd" for copy in "012"]
TRIANGLE = "<polygon><x1>1</x1><y1>1</y1><x2>50</x2><y2>1</y2><x3>9</x3><y3>40</y3></polygon>"
SOURCES = {
    "UTF-16": (yolo(ROW, ROW.encode("utf-16")), {}),
    "12 bits": (yolo(ROW, image=DEEP), {}),
    "tracked": (yolo("0 0.5 0.5 0.2 0.2 0.9 1", "0 0.5 0.5 0.2 0.2 0.9 3"), {}),
    "oriented": (yolo("0 0.4 0.4 0.6 0.4 0.6 0.6 0.4 0.6"), {}),
    "past the edge": (yolo("0 0.5 0.5 1.5 0.1 1.5 0.9"), {}),
    "names alone": (yolo(ROW, yaml="names: [cat]"), {}),
    "repeated key": (yolo(ROW, yaml="train: images\nnames: {0: cat, 0: dog}"), {}),
    "copies": (yolo(*[ROW] * 12, stems=COPIES), {"val_fraction": 0.4}),
    "placeholder": (as_coco({"segmentation": [[0] * 8]}), {"strict": True}),
    "mask": (as_coco({"segmentation": MASK, "bbox": [80, 0, 40, 100]}), {}),
    "VOC polygon": (
        {"a.ppm": PLAIN, "a.xml": voc(voc_object(box=[1, 1, 50, 40], before=TRIANGLE))},
        {},
    ),
}
IDS = {
    "UTF-16": "5268b0e6e6805eb748f69ffc386a1a6c",
    "12 bits": "9fad9ac2d8f7158557c76efc8c073d05",
    "tracked": "e855ad08fcff83f4fc79604f488fe4cd",
    "oriented": "ad7eeefbf51615ca149eb60a6bfbe389",
    "past the edge": "f3cd915856b1b995d78c79d75afb67d4",
    "names alone": "f361e38b220b465f9244fcc601d933c5",
    "repeated key": "b22a747e26f710683829fb0c74b123ee",
    "copies": "0fe0c71fec77ce5cb6f11b6a8db8eb40",
    "placeholder": "d80184eadd97db53b8d794c3ac1bf43f",
    "mask": "28795e63e808b78c88763b904ff403a3",
    "VOC polygon": "31d4513ff384655c61b0044d797a3db7",
}
SMALL = {"imgsz": 32, "workers": 0}


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


@pytest.fixture
def begun(tmp_path, monkeypatch):
    """Begins a dataset as 0.1.0 did, and returns a function that runs it again."""

    def begin(name):
        files, options = SOURCES[name]
        source = write(tmp_path / "source", files)

        def run(**more):
            notes = Notes()
            prep.run(source, tmp_path / "out", _listener=notes, **SMALL | options | more)
            return "\n".join(notes.said)

        with monkeypatch.context() as patch:
            discover = sources.discover_sources
            patch.setattr(
                sources, "discover_sources", lambda o, to: discover(replace(o, legacy=True), to)
            )
            run(epochs=1)
        (tmp_path / "out" / SCAN_MEMORY).unlink()  # that of 0.1.0 is never used
        assert manifest(tmp_path / "out")["dataset_id"] == IDS[name]
        return run

    return begin


@pytest.mark.parametrize("name", SOURCES)
def test_it_resumes_and_extends_with_its_id_and_says_so(begun, tmp_path, name):
    run, out = begun(name), tmp_path / "out"
    shards = shard_files(out)
    next(out.glob("train/*/*.tar")).unlink()
    assert "To take the new reading, add --overwrite" in run(epochs=2)
    assert manifest(out)["dataset_id"] == IDS[name]
    assert shards.items() < shard_files(out).items()


def test_overwrite_takes_the_new_reading(begun, tmp_path):
    said = begun("UTF-16")(epochs=1, overwrite=True)
    assert "earlier version" not in said
    assert manifest(tmp_path / "out")["train_samples"] == 2


def test_an_edit_is_refused_and_only_the_edit_is_named(begun, tmp_path):
    run = begun("UTF-16")
    write(tmp_path / "source", {"labels/a.txt": "0 0.3 0.3 0.2 0.2"})
    with pytest.raises(PrepError, match=r"a\.ppm") as raised:
        run(epochs=2)
    assert "b.ppm" not in str(raised.value)
