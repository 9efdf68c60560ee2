"""The earlier home of `prep.integrations.ultralytics`, kept for the scripts that import it."""

from prep.integrations.ultralytics import ShardTrainer, ShardValidator

__all__ = ["ShardTrainer", "ShardValidator"]
