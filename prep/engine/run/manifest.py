"""Builds the manifest of the dataset that a spec and a catalog make."""

import json
from dataclasses import replace
from typing import Any

from prep.catalog import ImageTable, content_digest
from prep.engine.run.catalogs import LoadedCatalog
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
    copied = ("pixel_range", "kpt_oks_sigmas", "kpt_names")
    reported: dict[str, Any] = {key: loaded.report.get(key) for key in copied}
    manifest = Manifest(
        # An older trainer would teach the unlabelled classes as background.
        format_version=3 if partial else 1,
        partial_labels=[name for name in catalog.names if name in partial] or None,
        dataset_id=content_digest(identity.encode()),
        catalog_id=loaded.catalog_id,
        prep_version=__version__,
        sources=list(catalog.roots),
        settings=settings,
        names=list(catalog.names),
        class_counts=catalog.train.class_counts(len(catalog.names)),
        epochs=epochs,
        train_samples=catalog.train.epoch_samples,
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
        **reported,
        **spec.shape_fields(),
    )
    if spec.is_pack:
        return _as_pack(manifest, catalog.train, working_side(spec.recipe, spec.settings))
    return manifest.as_one_class() if spec.settings.single_cls else manifest


def _as_pack(manifest: Manifest, train: ImageTable, side: int) -> Manifest:
    """Turns a plan of epochs into one that stores each image once."""
    shrunk = bool(max(train.rows["width"].max(), train.rows["height"].max()) > side)
    is_weighted = train.weights is not None  # which an older loader would pass over
    return replace(
        manifest,
        format_version=max(manifest.format_version, 3 if is_weighted else 2),
        pack=PackInfo(epochs=manifest.epochs, side=side, shrunk=shrunk),
        epochs=1,
        train_samples=len(train),
        weighted_samples=train.epoch_samples if is_weighted else None,
    )


def holds_shards_of(store: Store, manifest: Manifest) -> bool:
    """True if the store's first finished shard belongs to this manifest's dataset."""
    shard = min(done_shards(list_shard_files(store)), default=None)
    try:
        return shard is not None and bool(read_index(store, manifest, shard))
    except DamagedError:
        return False
