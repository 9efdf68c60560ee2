"""Builds the manifest of the dataset that a spec and a catalog make."""

import json
from dataclasses import replace

from prep.catalog import content_digest
from prep.engine.catalogs import LoadedCatalog
from prep.errors import DamagedError
from prep.samples.spec import SampleSpec, working_side
from prep.shards.index import read_index
from prep.shards.listing import done_shards, list_shard_files
from prep.shards.manifest import Manifest, PackInfo
from prep.store import Store
from prep.version import __version__


def build_manifest(spec: SampleSpec, loaded: LoadedCatalog, epochs: int) -> Manifest:
    """Builds a dataset's manifest. For a pack, `epochs` is only a training's default length."""
    catalog, settings = loaded.catalog, spec.description()
    both = catalog.train.labels, catalog.val.labels
    identity = json.dumps([loaded.catalog_id, settings], sort_keys=True)
    partial = {name for one in loaded.report["sources"] for name in one.get("unlabelled", ())}
    manifest = Manifest(
        # An older trainer would teach the unlabelled classes as background.
        format_version=3 if partial else 2 if spec.is_pack else 1,
        partial_labels=[name for name in catalog.names if name in partial] or None,
        dataset_id=content_digest(identity.encode()),
        catalog_id=loaded.catalog_id,
        prep_version=__version__,
        sources=list(catalog.roots),
        settings=settings,
        names=list(catalog.names),
        class_counts=catalog.train.class_counts(len(catalog.names)),
        epochs=epochs,
        train_samples=len(catalog.train) if spec.is_pack else catalog.train.epoch_samples,
        val_samples=len(catalog.val),
        shard_size=spec.shard_size,
        image_format="png" if spec.quality is None else "jpg",
        kpt_shape=list(catalog.kpt_shape) if catalog.kpt_shape else None,
        flip_idx=list(catalog.flip_idx) if catalog.flip_idx else None,
        has_polygons=any(labels.polygons is not None for labels in both),
        has_corners=catalog.train.labels.corners is not None,
        tiling=catalog.tiling.to_json() if catalog.tiling else None,
        has_ignore=any(bool(labels.ignore.any()) for labels in both),
        deferred=spec.deferred or None,
        category_ids=list(catalog.category_ids) if catalog.category_ids else None,
        **{key: loaded.report.get(key) for key in ("pixel_range", "kpt_oks_sigmas", "kpt_names")},
        **spec.shape_fields(),
    )
    if spec.is_pack:
        side, rows = working_side(spec.recipe, spec.settings), catalog.train.rows
        shrunk = bool(max(rows["width"].max(), rows["height"].max()) > side)
        pack = PackInfo(epochs=epochs, side=side, shrunk=shrunk)
        manifest = replace(manifest, epochs=1, pack=pack)
        if catalog.train.weights is None:
            return manifest
        # An older loader would pass over the weights.
        return replace(manifest, format_version=3, weighted_samples=catalog.train.epoch_samples)
    return manifest.as_one_class() if spec.settings.single_cls else manifest


def holds_shards_of(store: Store, manifest: Manifest) -> bool:
    """True if the store's first finished shard belongs to this manifest's dataset."""
    shard = min(done_shards(list_shard_files(store)), default=None)
    try:
        return shard is not None and bool(read_index(store, manifest, shard))
    except DamagedError:
        return False
