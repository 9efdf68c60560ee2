"""yolov5-face: YOLO rows with five landmarks. They look like polygons, so `--format` must say."""

import dataclasses

from prep.sources.annotations import Subset
from prep.sources.discover.source import Source
from prep.sources.formats import yolo
from prep.sources.formats.yolo import dataset_yaml

TITLE = "yolov5-face"
FLIP_IDX = (1, 0, 2, 4, 3)


def recognises(source: Source) -> bool:
    return False


def find(source: Source) -> list[str]:
    return (dataset_yaml.find(source) or yolo.find(source)) if source.options.format else []


def read(source: Source, files: list[str]) -> list[Subset]:
    reader = dataset_yaml.read if files[0].lower().endswith((".yaml", ".yml")) else yolo.read
    return [
        dataclasses.replace(
            subset, names=subset.names or ("face",), kpt_shape=(5, 2), flip_idx=FLIP_IDX
        )
        for subset in reader(source, files)
    ]
