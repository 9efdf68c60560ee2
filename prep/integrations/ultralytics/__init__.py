"""Ultralytics, fed from shards. Needs the `ultralytics` extra."""

from prep.errors import explaining_opencv
from prep.extras import require_extra

require_extra("ultralytics")

with explaining_opencv():
    from prep.integrations.ultralytics.models import RTDETR, YOLO
    from prep.integrations.ultralytics.trainer import ShardTrainer
    from prep.integrations.ultralytics.validator import ShardValidator

__all__ = ["RTDETR", "YOLO", "ShardTrainer", "ShardValidator"]
