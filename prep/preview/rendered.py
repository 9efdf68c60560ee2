"""Previews that are painted anew: from a source, from a pack, and of one sample's stages."""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from PIL import Image

from prep.catalog import Catalog
from prep.errors import PrepError
from prep.images import Pixels
from prep.labels import Labels
from prep.preview.draw import Panel, sheet
from prep.preview.stored import panel_of
from prep.recipes.recipe import Warn
from prep.render.paint import DecodedImage, paint_sample
from prep.render.picture import to_rgb
from prep.samples.pack.images import PackImage
from prep.samples.pack.plan import PackPlan, sampler_table
from prep.samples.pack.renderer import paint_rgb
from prep.samples.pack.requests import StoredImage
from prep.samples.pack.settings import sample_spec, training_settings
from prep.samples.plan import Pool, SamplePlan, resized_labels
from prep.samples.source_images import ImageCache, read_images
from prep.samples.spec import Composition, SampleSpec
from prep.samples.whole_images import val_pixels
from prep.scene import Blend, Inset, Scene
from prep.shards.layout import Split, sample_key
from prep.shards.manifest import Manifest
from prep.shards.reader import locate_sample, read_sample, read_samples
from prep.shards.stored_catalog import read_catalog
from prep.store import Store


def from_source(plan: SamplePlan, split: Split, epoch: int, count: int) -> Image.Image:
    """Draws the samples that a run with these settings would store first."""
    spec, catalog = plan.spec, plan.catalog
    if split == "val" and not len(catalog.val):
        raise PrepError("The source has no val split.", "Give --val or --val-fraction.")
    names = ["item"] if spec.settings.single_cls and len(catalog.names) > 1 else catalog.names
    if split == "val":
        table = catalog.val.take(plan.order("val", 0)[:count])
        images = Pool(spec, table, range(len(table))).images
        panels = []
        for image, data in zip(images, read_images(catalog.roots, images), strict=True):
            size = spec.val_size(image)
            rgb = val_pixels(spec, image, data)
            panels.append(Panel(rgb, resized_labels(image, *size), image.path))
        return sheet(panels, names)
    cache, panels = ImageCache(), []
    compositions = list(plan.compose(epoch, range(min(count, plan.partition("train").samples))))
    if catalog.tiling:  # all at once, so that a frame is decoded once for all of its tiles
        used = (each.context.pool[place] for each in compositions for place in each.context.sources)
        cache.load(spec, catalog.roots, dict(enumerate(used)))
    for composition in compositions:
        sources = _load(cache, spec, catalog, composition)
        rgb, labels = _painted(spec, composition.scene, composition.labels, sources)
        key = sample_key("train", epoch, composition.position)
        panels.append(Panel(rgb, labels, key))
    return sheet(panels, names)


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
        rgb = np.empty((composition.scene.height, composition.scene.width, 3), np.uint8)
        labels = paint_rgb(spec, composition, pool, rgb)
        panels.append(Panel(rgb, labels, sample_key("train", epoch, position)))
    return sheet(panels, (manifest.as_one_class() if training.single_cls else manifest).names)


def explain(
    store: Store, manifest: Manifest, key: str, warn: Warn
) -> tuple[Image.Image, list[str]]:
    """Draws one sample's sources and stages, and lists its sources and random draws."""
    sample = read_sample(store, manifest, key)
    lines = [f"source: {path}" for path in sample.annotation()["sources"]]
    split, epoch, position = locate_sample(manifest, key)
    stored = panel_of(sample, f"stored as {key}")
    if split == "train" and manifest.pack:
        warn(
            f"This is the image that the pack stores as {key}. A batch's sample of that key is "
            "another picture: leave out --key to see such samples."
        )
    if split == "val" or manifest.pack:  # nothing was drawn for these
        return sheet([stored], manifest.names, lines), lines
    spec, catalog = SampleSpec.stored_in(manifest), read_catalog(store, manifest)
    [composition] = SamplePlan(spec, catalog).compose(epoch, range(position, position + 1))
    context = composition.context
    try:
        panels = list(_sources_and_stages(spec, catalog, composition))
    except PrepError as error:  # shards are often far from their source
        warn(f"{error.cause} The sources and stages cannot be shown without it.")
        panels = []
    lines += [
        f"{name}: {v:.4g}" if isinstance(v, float) else f"{name}: {v}" for name, v in context.draws
    ]
    lines += [
        f"objects dropped, {why.replace('_', ' ')}: {n}" for why, n in context.dropped.items()
    ]
    return sheet([*panels, stored], manifest.names, lines), lines


def _sources_and_stages(
    spec: SampleSpec, catalog: Catalog, composition: Composition
) -> Iterator[Panel]:
    context, sources = composition.context, _load(ImageCache(), spec, catalog, composition)
    for place in dict.fromkeys(context.sources):
        image, rgb = context.pool[place], to_rgb(sources[place].planes)
        yield Panel(rgb, resized_labels(image, rgb.shape[1], rgb.shape[0]), image.path)
    for number, (name, scene) in enumerate(_stages(composition.scene), 1):
        rgb, _ = _painted(spec, scene, composition.labels, sources)
        yield Panel(rgb, Labels.empty(), f"{number}. {name}")


def _load(
    cache: ImageCache, spec: SampleSpec, catalog: Catalog, composition: Composition
) -> dict[int, DecodedImage]:
    context = composition.context
    return cache.load(
        spec, catalog.roots, {place: context.pool[place] for place in context.sources}
    )


def _painted(
    spec: SampleSpec, scene: Scene, labels: Labels, sources: Mapping[int, DecodedImage]
) -> tuple[Pixels, Labels]:
    planes, labels = paint_sample(scene, labels, sources, planar=spec.is_planar)
    return to_rgb(planes), labels


def _stages(scene: Scene) -> Iterator[tuple[str, Scene]]:
    if scene.patches or not scene.operations:
        yield "placed, warped and flipped", scene.with_operations([])
    for count, operation in enumerate(scene.operations, 1):
        name = re.sub(r"\B(?=[A-Z])", " ", type(operation).__name__).lower()
        if isinstance(operation, Blend | Inset):
            yield f"the picture for the {name}", operation.scene
        yield f"after {name}", scene.with_operations(scene.operations[:count])
