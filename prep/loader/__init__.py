"""Shards to torch batches."""

from prep.errors import explaining_opencv

with explaining_opencv():
    from prep.loader.batch import Batch
    from prep.loader.loader import ShardLoader

__all__ = ["Batch", "ShardLoader"]
