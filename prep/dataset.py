"""A stored dataset, opened for reading."""

import os
from typing import Any

from prep.errors import PrepError
from prep.shards.layout import Split
from prep.shards.manifest import Manifest, read_manifest
from prep.shards.reader import require_planned
from prep.status.state import Status, read_status
from prep.store import Store, open_store


class Dataset:
    """A stored dataset, as `prep.open` and `prep.run` return it.

    Example:
        >>> dataset = prep.open("shards/coco128")
        >>> dataset.manifest.names[0], dataset.status().state
        ('person', 'complete')
    """

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self._store = store
        self.manifest = manifest

    def __repr__(self) -> str:
        sizes = f"{self.manifest.epochs} epochs of {self.manifest.train_samples} samples"
        return f"<Dataset {self.url!r}: {sizes}>"

    @property
    def url(self) -> str:
        return self._store.url

    def status(self) -> Status:
        """Lists the store, and returns the dataset's state and progress as they are now.

        Example:
            >>> dataset.status().epochs_done
            10
        """
        return read_status(self._store, read_manifest(self._store))

    def webdataset(
        self, epoch: int = 0, *, split: Split = "train", stored: bool = False, **options: Any
    ) -> Any:
        """Returns one epoch as a `webdataset.WebDataset`, which is given `options`.

        A pack, or a dataset with deferred steps, holds no finished training samples. Pass
        `stored=True` to read its images as they are stored.

        Example:
            >>> samples = dataset.webdataset(epoch=3).decode("rgb8").to_tuple("jpg", "json")
            >>> image, labels = next(iter(samples))
        """
        from prep.shards.pipeline import ShardPipeline

        if split == "train" and not stored and (self.manifest.pack or self.manifest.deferred):
            raise PrepError(
                f"{self.url} leaves augmentation to the loader, and WebDataset would not apply it.",
                "Train with prep.loader.ShardLoader, or pass stored=True for the stored images.",
            )
        epoch = epoch if split == "train" else 0
        require_planned(self._store, self.manifest, split, epoch)
        return ShardPipeline(self.url, self.manifest.epoch_shards(split, epoch), **options)


def open_dataset(url: str | os.PathLike[str]) -> Dataset:
    """Opens the dataset in a folder, in a bucket or behind HTTP.

    Example:
        >>> prep.open("s3://bucket/coco").manifest.epochs
        100
    """
    store = open_store(url)
    return Dataset(store, read_manifest(store))
