"""A preview of the samples that a training makes from a pack."""

import functools
from collections.abc import Mapping
from typing import Any

from PIL import Image

from prep.preview.draw import Panel, sheet
from prep.recipes.recipe import Warn
from prep.render.picture import to_rgb
from prep.samples.pack.images import PackImage
from prep.samples.pack.plan import PackPlan, sampler_table
from prep.samples.pack.renderer import painted
from prep.samples.pack.requests import StoredImage
from prep.samples.pack.settings import sample_spec, training_settings
from prep.shards.layout import sample_key
from prep.shards.manifest import Manifest
from prep.shards.reader import read_samples
from prep.store import Store


def from_pack(
    store: Store,
    manifest: Manifest,
    warn: Warn,
    *,
    augment: Mapping[str, Any] | None = None,
    seed: int = 0,
    epoch: int = 0,
    count: int = 16,
) -> Image.Image:
    """Draws an epoch's first batch, as a loader with a batch size of `count` gives it."""
    epochs = manifest.training_epochs
    training = training_settings(store.url, manifest, augment or {}, epochs, warn)
    spec = sample_spec(manifest, training, seed)
    table = sampler_table(store, manifest, spec)
    plan = PackPlan(spec, manifest, table, global_batch=count, seed=seed)

    @functools.cache
    def image(number: int) -> PackImage:
        [sample] = read_samples(store, manifest, "train", 0, range(number, number + 1))
        return PackImage(number, StoredImage(bytes(sample.image), bytes(sample.json)), spec, None)

    order, panels = plan.order(epoch), []
    for position in range(min(count, manifest.epoch_samples)):
        pool = [image(number) for number in plan.images(epoch, order, position)]
        composition = spec.compose_in_turn([each.source for each in pool], epoch, position)
        planes, labels = painted(spec, composition, pool)
        panels.append(Panel(to_rgb(planes), labels, sample_key("train", epoch, position)))
    return sheet(panels, (manifest.as_one_class() if training.single_cls else manifest).names)
