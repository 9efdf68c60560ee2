"""Reads stored samples by position or by key, and explains the ones that are absent."""

from prep.errors import NotFoundError, PrepError
from prep.shards.index import read_index
from prep.shards.layout import ShardId, Split, eviction_key, parse_sample_key, sample_key
from prep.shards.manifest import Manifest
from prep.shards.sample import Sample
from prep.store import Store


def require_planned(store: Store, manifest: Manifest, split: Split, epoch: int) -> None:
    """Raises unless the dataset plans this split and epoch."""
    if split not in ("train", "val"):
        raise PrepError(f"There is no split {split!r}.", "Choose 'train' or 'val'.")
    if split == "val" and not manifest.val_samples:
        raise NotFoundError(
            f"{store.url} has no val split.", "Make it with --val or --val-fraction to get one."
        )
    if split == "train" and not 0 <= epoch < manifest.epochs:
        raise NotFoundError(
            f"{store.url} has epochs 0 to {manifest.epochs - 1}, and no epoch {epoch}.",
            "Choose one of those, or add more with a larger `prep run --epochs`.",
        )


def not_there_yet(store: Store, shard: ShardId) -> NotFoundError:
    """Returns the error for an absent shard: evicted, or still to be written."""
    if shard.split == "train" and store.stat(eviction_key(shard.epoch)):
        return NotFoundError(
            f"Epoch {shard.epoch} of {store.url} was evicted.",
            "Choose a later one, or add --restore to the `prep run` command to make it again.",
        )
    return NotFoundError(
        f"{store.locate(shard.tar)} is not there yet.",
        "Wait for the run, or start the same `prep run` command again.",
    )


def read_samples(
    store: Store, manifest: Manifest, split: Split, epoch: int, positions: range
) -> list[Sample]:
    """Reads and verifies consecutive samples of an epoch, with one ranged read a shard."""
    require_planned(store, manifest, split, epoch)
    partition = manifest.partition(split)
    samples: list[Sample] = []
    position, stop = positions.start, min(positions.stop, partition.samples)
    while position < stop:
        shard = ShardId(split, epoch, partition.shard_of(position))
        held = partition.positions(shard.number)
        first, last = position - held.start, min(stop, held.stop) - held.start
        try:
            index = read_index(store, manifest, shard)
            data = store.read_range(shard.tar, *index.span(first, last))
        except NotFoundError as error:
            raise not_there_yet(store, shard) from error
        samples += index.checked(data, first, last, store.locate(shard.tar))
        position = held.stop
    return samples


def locate_sample(manifest: Manifest, key: str) -> tuple[Split, int, int]:
    """Returns the split, epoch and position of a sample that the dataset plans."""
    if parsed := parse_sample_key(key):
        split, epoch, position = parsed
        if epoch < manifest.epochs and position < manifest.partition(split).samples:
            return parsed
    last = sample_key("train", manifest.epochs - 1, manifest.train_samples - 1)
    keys = f"from {sample_key('train', 0, 0)} to {last} (epoch, position)"
    if manifest.val_samples:
        keys += f", and up to {sample_key('val', 0, manifest.val_samples - 1)}"
    raise NotFoundError(f"The dataset has no sample {key!r}.", f"Its keys run {keys}.")


def read_sample(store: Store, manifest: Manifest, key: str) -> Sample:
    split, epoch, position = locate_sample(manifest, key)
    return read_samples(store, manifest, split, epoch, range(position, position + 1))[0]
