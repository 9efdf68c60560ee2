"""`--frozen` continues a dataset whose source an earlier version read otherwise.

The datasets hold version 0.1.0's readings, and the ids are those that it gave. Never remake them.
"""

import io
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import prep
from prep.errors import PrepError
from prep.shards.manifest import read_manifest
from prep.store import open_store
from tests.shapes import shard_files
from tests.sources.support import ROW, Notes, write


def bitmap(values, kind):
    """A file whose bytes depend on no compressor."""
    file = io.BytesIO()
    Image.fromarray(values).save(file, kind)
    return file.getvalue()


PLAIN = bitmap(np.full((100, 200, 3), 90, np.uint8), "PPM")
DEEP = b"P5\n200 100\n65535\n" + np.arange(20_000).clip(0, 4095).astype(">u2").tobytes()


def yolo(*rows, yaml="train: images\nnames: [cat]", image=PLAIN):
    files = {"data.yaml": yaml}
    for stem, row in zip("ab", rows, strict=False):
        files |= {f"images/{stem}.ppm": image, f"labels/{stem}.txt": row}
    return files


SOURCES = {
    "utf-16": yolo(ROW, ROW.encode("utf-16")),
    "12-bits": yolo(ROW, image=DEEP),
    "repeated-key": yolo(ROW, yaml="train: images\nnames: {0: cat, 0: dog}"),
}
IDS = {
    "utf-16": "5268b0e6e6805eb748f69ffc386a1a6c",
    "12-bits": "9fad9ac2d8f7158557c76efc8c073d05",
    "repeated-key": "b22a747e26f710683829fb0c74b123ee",
}
SMALL = {"imgsz": 32, "workers": 0}


@pytest.fixture
def begun(tmp_path):
    """Puts a stored dataset and its source in place, and returns a function that runs it again."""

    def begin(name):
        source, out = write(tmp_path / "source", SOURCES[name]), tmp_path / "out"
        shutil.copytree(Path(__file__).parent / "earlier-readings" / name, out)
        manifest = replace(read_manifest(open_store(out)), sources=(str(source),))
        (out / "manifest.json").write_bytes(manifest.to_bytes())
        return lambda **more: prep.run(source, out, _listener=Notes(), **SMALL | more)

    return begin


@pytest.mark.parametrize("name", SOURCES)
def test_the_refusal_names_frozen_which_mends_and_extends_it(begun, tmp_path, name):
    run, out = begun(name), tmp_path / "out"
    shards = shard_files(out)
    next(out.glob("train/*/*.tar")).unlink()
    with pytest.raises(PrepError, match=r"(corrected its reading|earlier version).*add --frozen"):
        run(epochs=2)
    run(epochs=2, frozen=True)
    assert read_manifest(open_store(out)).dataset_id == IDS[name]
    assert shards.items() < shard_files(out).items()


def test_overwrite_takes_the_new_reading(begun, tmp_path):
    begun("utf-16")(epochs=1, overwrite=True)
    assert read_manifest(open_store(tmp_path / "out")).train_samples == 2
