"""Opens a dataset or a source as one version of the data, and compares two such."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from prep import sources
from prep.catalog import Catalog
from prep.engine.executors import Executor
from prep.engine.pack_source import find_pack, scan_pack
from prep.engine.versions.comparison import ImageName, compare_images
from prep.errors import PrepError, StoreError
from prep.events import Listener
from prep.shards.layout import SCAN_MEMORY
from prep.shards.listing import holds_dataset
from prep.shards.manifest import Manifest, read_manifest
from prep.shards.stored_catalog import read_catalog
from prep.sources.options import BUILT_IN, absolute, flag_name, overridden
from prep.status.origin import close_mosaic, read_origin
from prep.store import Store, open_store

_SPLITS = ("train", "val")


@dataclass(frozen=True)
class Version:
    """A catalog, and how it was read. A source has no manifest."""

    location: str
    catalog: Catalog
    source_options: Mapping[str, Any] | None  # None where a dataset does not record them
    manifest: Manifest | None = None


def open_versions(
    first: str, second: str | None, flags: dict[str, Any], listener: Listener
) -> tuple[Version, Version]:
    """Opens two datasets or sources. With no `second`, it is the first's source as it is now.

    Beside a dataset, a source is read with that dataset's source options, under `flags`.
    """
    stores = [_dataset_at(first), None if second is None else _dataset_at(second)]
    stored = [_stored(store) if store else None for store in stores]
    if stored[0] and stored[1]:
        if flags:
            raise PrepError(
                f"{flag_name(min(flags))} says how to read a source, and both of these "
                "are datasets.",
                "Leave it out.",
            )
        return stored[0], stored[1]
    locations: list[tuple[str, ...]] = [(first,), (second or "",)]
    cache = None
    if store := stores[0] or stores[1]:
        origin, cache = read_origin(store, read_manifest(store)), store.read_if_present(SCAN_MEMORY)
        flags = overridden(origin.source_options, flags)
        if second is None and origin.source_options is not None:
            locations[1], second = tuple(origin.sources), origin.sources[0]
            flags["working_folders"] = tuple(origin.working_folders)
    if second is None:
        cause = "does not record how its source was read" if store else "is not a dataset"
        raise PrepError(f"{first} {cause}.", "Give a second dataset or source to compare it with.")
    recipe = next((each.manifest.settings for each in stored if each and each.manifest), {})
    old, new = (
        version
        or _scanned(
            sources.SourceOptions(sources=where, **flags).under_recipe(recipe), cache, listener
        )
        for version, where in zip(stored, locations, strict=True)
    )
    return old, new


def compare(old: Version, new: Version) -> dict[str, Any]:
    """Returns what `prep diff --json` prints."""
    images = compare_images(old.catalog, new.catalog)
    settings = [_settings(version.manifest) for version in (old, new)]
    if all(settings) and settings[0]["recipe"] != settings[1]["recipe"]:
        shared = settings[0].keys() & settings[1].keys()
        settings = [{key: value for key, value in s.items() if key in shared} for s in settings]
    both_known = old.source_options is not None and new.source_options is not None
    differences = {
        **{kind: list(map(_as_json, found)) for kind, found in vars(images).items()},
        "schema": _differing(old.catalog.schema(), new.catalog.schema()),
        "settings": _differing(*settings) if all(settings) else {},
        "source_options": _differing(old.source_options, new.source_options) if both_known else {},
    }
    return {
        "a": _summary(old),
        "b": _summary(new),
        "same": not any(differences.values()),
        **differences,
        "classes": _class_counts(old.catalog, new.catalog),
    }


def _as_json(change: ImageName | tuple[ImageName, ImageName]) -> dict[str, Any]:
    if isinstance(change, ImageName):
        return change._asdict()
    return {"from": change[0]._asdict(), "to": change[1]._asdict()}


def _dataset_at(location: str) -> Store | None:
    store = open_store(location)
    try:
        return store if location not in BUILT_IN and holds_dataset(store) else None
    except StoreError:  # the reader of sources will say what is wrong
        return None


def _stored(store: Store) -> Version:
    manifest = read_manifest(store)
    options = read_origin(store, manifest).source_options
    return Version(store.url, read_catalog(store, manifest), options, manifest)


def _scanned(options: sources.SourceOptions, cache: bytes | None, listener: Listener) -> Version:
    if pack := find_pack(options):  # the source of stored epochs
        return Version(pack.store.url, scan_pack(pack, Executor(), listener), None)
    scan = sources.read_sources(options, listener, cache)
    location = ", ".join(map(absolute, options.sources))
    return Version(location, scan.catalog, options.flags)


def _summary(version: Version) -> dict[str, Any]:
    return {
        "location": version.location,
        "kind": "dataset" if version.manifest else "source",
        "images": {split: len(getattr(version.catalog, split)) for split in _SPLITS},
    }


def _settings(manifest: Manifest | None) -> dict[str, Any]:
    if manifest is None:
        return {}
    schedule = {"epochs": manifest.training_epochs, "close_mosaic": close_mosaic(manifest)}
    values = manifest.settings | schedule | {"shrink": manifest.shrink}
    values["lossless"] = values.get("quality") is None
    return {key: value for key, value in values.items() if key != "mosaic_until"}


def _differing(old: Any, new: Any) -> dict[str, dict[str, Any]]:
    keys = (key for key in {**old, **new} if old.get(key) != new.get(key))
    return {key: {"a": old.get(key), "b": new.get(key)} for key in keys}


def _class_counts(old: Catalog, new: Catalog) -> list[dict[str, Any]]:
    """Counts each class's boxes by version and split, with None where a version lacks it."""
    counts: dict[str, dict[str, Any]] = {}
    for side, catalog in (("b", new), ("a", old)):
        for split in _SPLITS:
            found = getattr(catalog, split).class_counts(len(catalog.names))
            for name, count in zip(catalog.names, found, strict=True):
                row = counts.setdefault(name, {"name": name, "a": None, "b": None})
                row[side] = row[side] or dict.fromkeys(_SPLITS, 0)
                row[side][split] += count
    return list(counts.values())
