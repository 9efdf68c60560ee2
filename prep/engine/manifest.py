"""Builds the manifest of the dataset that a spec and a catalog make."""

import json

from prep.catalog import content_digest
from prep.engine.catalogs import LoadedCatalog
from prep.samples.spec import SampleSpec
from prep.shards.manifest import Manifest
from prep.version import __version__


def build_manifest(spec: SampleSpec, loaded: LoadedCatalog, epochs: int) -> Manifest:
    catalog, settings = loaded.catalog, spec.description()
    names, counts = list(catalog.names), catalog.train.class_counts(len(catalog.names))
    merges = spec.settings.single_cls and len(names) > 1
    both = catalog.train.labels, catalog.val.labels
    identity = json.dumps([loaded.catalog_id, settings], sort_keys=True)
    return Manifest(
        dataset_id=content_digest(identity.encode()),
        catalog_id=loaded.catalog_id,
        prep_version=__version__,
        sources=list(catalog.roots),
        settings=settings,
        names=["item"] if merges else names,
        class_counts=[sum(counts)] if merges else counts,
        width=spec.settings.width,
        height=spec.settings.height,
        epochs=epochs,
        train_samples=len(catalog.train),
        val_samples=len(catalog.val),
        shard_size=spec.shard_size,
        image_format="png" if spec.quality is None else "jpg",
        fit="stretch" if spec.batching.stretch else "pad",
        rect=spec.batching.rect,
        random_size=spec.batching.random_size,
        mosaic_until=spec.mosaic_until,
        kpt_shape=list(catalog.kpt_shape) if catalog.kpt_shape else None,
        flip_idx=list(catalog.flip_idx) if catalog.flip_idx else None,
        has_polygons=any(labels.polygons is not None for labels in both),
        has_ignore=any(bool(labels.ignore.any()) for labels in both),
        deferred=spec.deferred or None,
        category_ids=list(catalog.category_ids) if catalog.category_ids and not merges else None,
    )
