"""Names what differs between a stored dataset and the one that is asked for."""

from typing import Any

from prep.catalog import Catalog
from prep.engine.versions.comparison import compare_images
from prep.samples.spec import SampleSpec
from prep.shards.manifest import Manifest

_EXAMPLES = 3


def in_settings(stored: SampleSpec, wanted: SampleSpec) -> list[str]:
    """Describes each setting that differs."""
    old, new = ({"shrink": spec.shrink} | spec.description() for spec in (stored, wanted))
    if old["recipe"] != new["recipe"]:
        return [f"recipe was {old['recipe']} and is now {new['recipe']}"]
    if stored.is_pack != wanted.is_pack:
        kinds = {True: "a pack", False: "stored epochs"}
        return [f"it holds {kinds[stored.is_pack]}, not {kinds[wanted.is_pack]}"]
    for values in (old, new):
        width, height = values.pop("width"), values.pop("height")
        values["imgsz"] = width if width == height else f"{width}×{height}"
        values["quality"] = values["quality"] or "lossless"
        until = values.pop("mosaic_until")
        values.setdefault("close_mosaic", "off" if until is None else f"from epoch {until}")
    return [_change(key, old[key], new[key]) for key in new if old[key] != new[key]]


def in_tiling(stored: Manifest, wanted: Manifest) -> list[str]:
    """Describes each flag of tiles that differs."""
    old, new = stored.tiling or {}, wanted.tiling or {}
    if old.get("size") != new.get("size"):
        return [_change("--tile", old.get("size", "off"), new.get("size", "off"))]
    flags = {"overlap": "--tile-overlap", "keep_empty": "--keep-empty"}
    return [
        _change(flags[key], old[key], new[key]) for key in flags if old.get(key) != new.get(key)
    ]


def in_source(stored: Catalog, scanned: Catalog) -> list[str]:
    """Describes how the images and labels differ, with a few examples of each kind."""
    found = [
        _change(name, getattr(stored, name), getattr(scanned, name))
        for name in ("names", "kpt_shape", "flip_idx", "category_ids")
        if getattr(stored, name) != getattr(scanned, name)
    ]
    was, now = (catalog.train.labels.corners is not None for catalog in (stored, scanned))
    if was != now:
        found.append("boxes " + ("were oriented, and are not" if was else "are now oriented"))
    images = compare_images(stored, scanned)
    repainted = set(images.changed)
    for what, places in (
        ("images added", images.added),
        ("images removed or now left out", images.removed),
        ("images changed", images.changed),
        ("images moved in from the other split", [new for _, new in images.moved]),
        ("images renamed to", [new for _, new in images.renamed]),
        ("labels changed for", [place for place in images.relabelled if place not in repainted]),
        ("image ids changed for", images.renumbered),
    ):
        for split in ("train", "val"):
            if paths := [place.path for place in places if place.split == split]:
                more = f" and {len(paths) - _EXAMPLES:,} more" if len(paths) > _EXAMPLES else ""
                found.append(f"{split} {what}: {', '.join(paths[:_EXAMPLES])}{more}")
    return found


def _change(name: str, old: Any, new: Any) -> str:
    if max(len(str(old)), len(str(new))) > 60:
        return f"{name} changed"
    return f"{name} was {old} and is now {new}"
