"""Previews painted from the source: of settings not yet run, and of how one sample came about."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from PIL import Image

from prep import images
from prep.catalog import Catalog
from prep.errors import PrepError
from prep.job import Composition, Job
from prep.labels import Labels
from prep.preview.draw import Panel, sheet
from prep.preview.stored import panel_of
from prep.recipes import geometry
from prep.recipes.deal import by_aspect
from prep.render.paint import Source, paint
from prep.render.picture import to_rgb
from prep.samples import SourceCache, read_sources
from prep.scene import Blend, Inset, Scene
from prep.shards.layout import Partition, Split, sample_key
from prep.shards.manifest import Manifest
from prep.shards.reader import locate_sample, read_sample
from prep.shards.stored_catalog import read_catalog
from prep.store import Store


def from_source(job: Job, catalog: Catalog, split: Split, epoch: int, count: int) -> Image.Image:
    """The samples that a run with these settings would store first."""
    names = ["item"] if job.settings.single_cls and len(catalog.names) > 1 else catalog.names
    if split == "val":
        pool = job.pool(catalog.val.take(by_aspect(catalog.val)[:count]))
        panels = []
        for image, data in zip(pool, read_sources(catalog.roots, pool), strict=True):
            size = job.val_size(image)
            rgb = images.decode(data, orientation=image.orientation, size=size, area=True)
            labels = image.labels.mapped(geometry.placement(image, 0, 0, *size))
            panels.append(Panel(rgb, labels, image.path))
        return sheet(panels, names)
    cache, panels = SourceCache(), []
    for position, composition in _compose(
        job, catalog, epoch, range(min(count, len(catalog.train)))
    ):
        rgb = _painted(job, composition.scene, _load(cache, job, catalog, composition))
        panels.append(Panel(rgb, composition.labels, sample_key("train", epoch, position)))
    return sheet(panels, names)


def explain(
    store: Store, manifest: Manifest, key: str, warn: Callable[[str], None]
) -> tuple[Image.Image, list[str]]:
    """A sheet of one sample's sources and stages, and its sources and draws as lines of text."""
    sample = read_sample(store, manifest, key)
    lines = [f"source: {path}" for path in sample.annotation()["sources"]]
    split, epoch, position = locate_sample(manifest, key)
    stored = panel_of(sample, f"stored as {key}")
    if split == "val":
        return sheet([stored], manifest.names, lines), lines
    job, catalog = Job.stored_in(manifest), read_catalog(store, manifest)
    [(_, composition)] = _compose(job, catalog, epoch, range(position, position + 1))
    turn = composition.turn
    try:
        panels = list(_sources_and_stages(job, catalog, composition))
    except PrepError as error:  # shards are often far from their source
        warn(f"{error.cause} The sources and stages cannot be shown without it.")
        panels = []
    lines += [
        f"{name}: {v:.4g}" if isinstance(v, float) else f"{name}: {v}" for name, v in turn.draws
    ]
    lines += [f"objects dropped, {why.replace('_', ' ')}: {n}" for why, n in turn.dropped.items()]
    return sheet([*panels, stored], manifest.names, lines), lines


def _sources_and_stages(job: Job, catalog: Catalog, composition: Composition) -> Iterator[Panel]:
    turn, sources = composition.turn, _load(SourceCache(), job, catalog, composition)
    for place in dict.fromkeys(turn.sources):
        image, rgb = turn.pool[place], to_rgb(sources[place].planes)
        to_panel = geometry.placement(image, 0, 0, rgb.shape[1], rgb.shape[0])
        yield Panel(rgb, image.labels.mapped(to_panel), image.path)
    for number, (name, scene) in enumerate(_stages(composition.scene), 1):
        yield Panel(_painted(job, scene, sources), Labels.empty(), f"{number}. {name}")


def _compose(
    job: Job, catalog: Catalog, epoch: int, positions: range
) -> Iterator[tuple[int, Composition]]:
    partition, order = (
        Partition(len(catalog.train), job.shard_size),
        job.dealt(catalog.train, epoch),
    )
    for number in range(partition.shard_of(positions[0]), partition.shard_of(positions[-1]) + 1):
        held = partition.positions(number)
        pool = job.pool(catalog.train.take(order[held.start : held.stop]))
        for position, image in zip(held, job.turns(epoch, held), strict=True):
            if position in positions:
                yield position, job.compose(pool, image, epoch, position)


def _load(
    cache: SourceCache, job: Job, catalog: Catalog, composition: Composition
) -> dict[int, Source]:
    turn = composition.turn
    return cache.load(job, catalog.roots, {place: turn.pool[place] for place in turn.sources})


def _painted(job: Job, scene: Scene, sources: Mapping[int, Source]) -> images.Pixels:
    return to_rgb(paint(scene, sources, planar=job.is_planar))


def _stages(scene: Scene) -> Iterator[tuple[str, Scene]]:
    if scene.tiles or not scene.steps:
        yield "placed, warped and flipped", replace(scene, steps=())
    for count, step in enumerate(scene.steps, 1):
        name = re.sub(r"\B(?=[A-Z])", " ", type(step).__name__).lower()
        if isinstance(step, Blend | Inset):
            yield f"the picture for the {name}", step.scene
        yield f"after {name}", replace(scene, steps=scene.steps[:count])
