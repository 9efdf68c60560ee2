"""Refuses a bare `ShardLoader` in the frameworks whose loops would misread it."""

from types import FrameType

from prep.errors import PrepError

NOT_INDEXABLE = (
    "A ShardLoader yields whole batches, so it cannot be indexed like a dataset.",
    "Iterate over it in place of a DataLoader. For transformers, use "
    "prep.integrations.transformers.DetrTrainer in place of Trainer.",
)


def refuse_lightning(caller: FrameType) -> None:
    """Raises if Lightning is the caller: it counts steps by itself, and would resume wrongly."""
    if caller.f_globals.get("__name__", "").startswith(
        ("lightning.pytorch.", "pytorch_lightning.")
    ):
        raise PrepError(
            "Lightning's Trainer cannot drive a bare ShardLoader: it would repeat or skip samples.",
            "Give it prep.integrations.lightning.ShardDataModule(url, batch_size=...) instead.",
        )
