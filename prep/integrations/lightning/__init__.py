"""A Lightning data module that reads shards. Needs the `lightning` extra."""

from prep.integrations.extras import require_extra

require_extra("lightning", "lightning")

from prep.integrations.lightning.datamodule import ShardDataModule  # noqa: E402

__all__ = ["ShardDataModule"]
