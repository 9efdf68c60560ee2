"""Previews of samples as they are stored."""

from PIL import Image

from prep import images
from prep.labels import Labels
from prep.preview.draw import Panel, sheet
from prep.shards.layout import Split, eviction_key
from prep.shards.manifest import Manifest
from prep.shards.reader import read_samples
from prep.shards.sample import Sample
from prep.store import Store


def panel_of(sample: Sample, caption: str | None = None) -> Panel:
    rgb = images.decode(bytes(sample.image))
    return Panel(rgb, Labels.from_json(sample.annotation()), caption or sample.key)


def from_shards(
    store: Store,
    manifest: Manifest,
    split: Split = "train",
    epoch: int | None = None,
    count: int = 16,
) -> Image.Image:
    """Draws the first samples of an epoch: by default, the first that is not evicted."""
    if epoch is None:  # asked one by one, as plain HTTP cannot list
        epoch = next((e for e in range(manifest.epochs) if not store.stat(eviction_key(e))), 0)
    samples = read_samples(store, manifest, split, epoch if split == "train" else 0, range(count))
    return sheet([panel_of(sample) for sample in samples], manifest.names)
