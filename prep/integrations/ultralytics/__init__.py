"""Ultralytics, fed from shards. Needs the `ultralytics` extra."""

from importlib.util import find_spec

from prep.opencv import explaining_opencv

if find_spec("ultralytics") is None:
    raise ModuleNotFoundError(
        "Ultralytics is not installed. Add it with: pip install 'mosaic-prep[ultralytics]'",
        name="ultralytics",
    )

with explaining_opencv():
    from prep.integrations.ultralytics.models import RTDETR, YOLO
    from prep.integrations.ultralytics.trainer import ShardTrainer
    from prep.integrations.ultralytics.validator import ShardValidator

__all__ = ["RTDETR", "YOLO", "ShardTrainer", "ShardValidator"]
