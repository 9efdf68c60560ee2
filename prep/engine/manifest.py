"""Builds the manifest of the dataset that a job and a catalog make."""

import json

from prep.catalog import content_digest
from prep.engine.catalogs import LoadedCatalog
from prep.job import Job
from prep.shards.manifest import Manifest
from prep.version import __version__


def build_manifest(job: Job, loaded: LoadedCatalog, epochs: int) -> Manifest:
    catalog, settings = loaded.catalog, job.description()
    names, counts = list(catalog.names), catalog.train.class_counts(len(catalog.names))
    merges = job.settings.single_cls and len(names) > 1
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
        width=job.settings.width,
        height=job.settings.height,
        epochs=epochs,
        train_samples=len(catalog.train),
        val_samples=len(catalog.val),
        shard_size=job.shard_size,
        image_format="png" if job.quality is None else "jpg",
        fit="stretch" if job.stretches else "pad",
        rect=job.rect,
        random_size=getattr(job.settings, "random", False),
        mosaic_until=job.mosaic_until,
        kpt_shape=list(catalog.kpt_shape) if catalog.kpt_shape else None,
        flip_idx=list(catalog.flip_idx) if catalog.flip_idx else None,
        has_polygons=any(labels.polygons is not None for labels in both),
        has_ignore=any(bool(labels.ignore.any()) for labels in both),
        deferred=job.deferred or None,
        category_ids=list(catalog.category_ids) if catalog.category_ids and not merges else None,
    )
