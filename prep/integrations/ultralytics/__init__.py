"""Ultralytics' own trainer and validator, fed from shards. Needs the `ultralytics` extra."""

from importlib.util import find_spec

if find_spec("ultralytics") is None:
    raise ModuleNotFoundError(
        "Ultralytics is not installed. Add it with: pip install 'mosaic-prep[ultralytics]'",
        name="ultralytics",
    )

from prep.integrations.ultralytics.trainer import ShardTrainer
from prep.integrations.ultralytics.validator import ShardValidator

__all__ = ["ShardTrainer", "ShardValidator"]
