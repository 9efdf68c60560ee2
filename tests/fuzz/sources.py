"""Fuzzes one of the source parsers, with atheris (`pip install atheris`).

    python -m tests.fuzz.sources rows -max_total_time=60

Any input must give a `PrepError`, or labels that lie within their image, and no warning.
"""

import contextlib
import functools
import json
import sys
import tempfile
import warnings
from pathlib import Path

import atheris
import numpy as np

# NumPy and the decoders come first, so that only the parsers are instrumented.
import prep.images  # noqa: F401
from prep.errors import PrepError
from prep.events import Listener

with atheris.instrument_imports(include=["prep.sources", "prep.store"]):
    from prep.sources import SourceOptions, discover_sources
    from prep.sources.annotations import LabelSchema
    from prep.sources.formats.common.drawing import KeypointLayout
    from prep.sources.formats.dota import parse_dota
    from prep.sources.formats.labelme import parse_labelme
    from prep.sources.formats.visdrone import parse_visdrone
    from prep.sources.formats.voc.parsing import parse_xml
    from prep.sources.formats.yolo.rows import parse_rows
    from prep.sources.scan.repair import fit_labels
    from prep.store import open_readable
    from tests.fuzz import exports
    from tests.sources.support import HEIGHT, ROW, WIDTH, coco, pairs, voc, voc_object, write

SHAPE = {"segmentation": [[1, 2, 30, 4, 5, 60]], "keypoints": [9, 9, 2], "iscrowd": 0}
FACE = "80 40 40 20" + " 90 45 0" * 5 + " 0.8"
SIZE = WIDTH, HEIGHT
WORDS = [
    "1e308",
    "-1e308",
    "1e39",
    "nan",
    "inf",
    "NaN",
    "null",
    "[]",
    "{}",
    "../",
    "~",
    "\\\\ud800",
]


def label_file(parse, kpt_shape=None):
    schema = LabelSchema.of(("cat", "dog"), kpt_shape)
    return lambda data, folder: check(parse(data, "a", schema), kpt_shape)


def dataset_file(name, format):
    def target(data, folder):
        # A dataset YAML may name a bucket, and nothing here is to reach the network.
        if name.endswith(".yaml") and (b":/" in data or b"\\" in data):
            return
        (folder / name).write_bytes(data)
        found = discover_sources(
            SourceOptions(sources=(str(folder / name),), format=format), Listener()
        )
        for batch in found.packed:
            schema = LabelSchema.of(found.sources[0].subsets[batch.subset].names)
            for item in batch.unpack():
                if not isinstance(item.labels, str | None):
                    check(item.labels.parse(schema), found.kpt_shape)

    return target


def archive(data, folder):
    (folder / "in.zip").write_bytes(data)
    store = open_readable(str(folder / "in.zip"))
    for entry in store.walk():
        assert ".." not in entry.key.split("/")
        assert not entry.key.startswith("/")
        whole = store.read(entry.key)
        assert (len(whole), store.read_range(entry.key, 2, 5)) == (entry.size, whole[2:7])


def hub_card(data, folder):
    (folder / "README.md").write_bytes(data)
    dataset_file("in.jsonl", None)(exports.IMAGEFOLDER.encode(), folder)


NOSE = KeypointLayout({("", "nose"): 0}, joins_loose=True)

# Each with a sound example to start from.
TARGETS = {
    "rows": (label_file(parse_rows), ROW + "cat 0.1 0.1 0.3 0.1 0.2 0.4\n1,0.5,0.5,0.2,0.2,0.9"),
    "pose": (label_file(parse_rows, (2, 3)), ROW[:-1] + " 0.5 0.5 2 -1 -1 0"),
    "voc": (label_file(parse_xml), voc(voc_object())),
    "list": (dataset_file("in", "yolo"), "./images/a.jpg\nC:\\x\\images\\b.jpg\n~/x/%61.jpg"),
    "data": (
        dataset_file("in.data", None),
        "classes=2\ntrain=/x/list\nvalid=list\nnames=classes.txt",
    ),
    "lines": (dataset_file("in", "lines"), "a.jpg 1,2,30,40,0 5.5,6,70,80,dog\n/x/b.jpg"),
    "retinaface": (dataset_file("in", "retinaface"), f"# a.jpg\n{FACE}\n# b.jpg\n1 2 30 40"),
    "yaml": (dataset_file("in.yaml", None), "path: x\ntrain: [images]\nval: list\nnames: {0: a}"),
    "coco": (dataset_file("in.json", None), json.dumps(coco([SHAPE]))),
    "coco-masks": (dataset_file("in.json", "coco"), exports.COCO_MASKS),
    "cvat": (dataset_file("in.xml", "cvat"), exports.CVAT),
    "label-studio": (dataset_file("in.json", "label-studio"), exports.LABEL_STUDIO),
    "label-studio-min": (dataset_file("in.json", "label-studio"), exports.LABEL_STUDIO_MIN),
    "label-studio-csv": (dataset_file("in.csv", "label-studio"), exports.LABEL_STUDIO_CSV),
    "labelme": (label_file(functools.partial(parse_labelme, NOSE), (1, 3)), exports.LABELME),
    "csv": (dataset_file("in.csv", None), exports.CSV),
    "csv-sizes": (dataset_file("in.csv", None), exports.CSV_SIZES),
    "dota": (label_file(parse_dota), "gsd:0.5\n100 10 130 40 110 60 80 30 small vehicle 1"),
    "visdrone": (label_file(parse_visdrone), "80,40,40,20,1,4,0,0,\n1,1,9,9,0,0,0,0"),
    "imagefolder": (dataset_file("in.jsonl", None), exports.IMAGEFOLDER),
    "imagefolder-csv": (dataset_file("metadata.csv", "imagefolder"), exports.IMAGEFOLDER_CSV),
    "hub-card": (hub_card, exports.HUB_CARD),
    "parquet": (dataset_file("in.parquet", None), exports.parquet()),
    "zip": (archive, exports.archive()),
}


def check(annotation, kpt_shape):
    scale = SIZE if annotation.normalised else (1, 1)
    labels = fit_labels(annotation, SIZE, scale, kpt_shape[0] if kpt_shape else 0, {}, [])
    points = [labels.boxes, *(part for parts in labels.polygons or () for part in parts)]
    points += [] if labels.keypoints is None else [labels.keypoints[..., :2]]
    for xy in points:
        assert np.all((xy.reshape(-1, 2) >= 0) & (xy.reshape(-1, 2) <= SIZE))
    assert np.all(labels.boxes[:, :2] < labels.boxes[:, 2:])


def main():
    target, example = TARGETS[sys.argv[1]]
    # libFuzzer leaves by `_exit`, so this folder stays, with the corpus and any finding in it.
    top = Path(tempfile.mkdtemp(prefix="prep-fuzz-"))
    files = pairs("a", "b") | {"classes.txt": "cat\ndog", "list": "images/a.jpg"}
    folder = write(top / "data/set", files)
    write(top, {"corpus/example": example, "words": "".join(f'"{word}"\n' for word in WORDS)})
    warnings.simplefilter("error")

    def run(data):
        with contextlib.suppress(PrepError):
            target(data, folder)

    flags = [
        f"-dict={top}/words",
        f"-artifact_prefix={top}/",
        f"-max_len={len(example) + 600}",
        "-timeout=20",
    ]
    atheris.Setup([sys.argv[0], *flags, *sys.argv[2:], str(top / "corpus")], run)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
