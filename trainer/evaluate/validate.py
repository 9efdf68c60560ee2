"""Scores a checkpoint on a dataset's val shards, or on the val or test images of a source."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import orjson
import torch

from prep.catalog import ImageTable
from prep.cli.console import ConsoleListener, table
from prep.errors import PrepError
from prep.events import Listener
from prep.loader import ShardLoader
from prep.loader.datasets import training_data
from prep.shards.layout import SCAN_MEMORY
from prep.shards.listing import holds_dataset
from prep.shards.manifest import Manifest, read_manifest
from prep.shards.stored_catalog import read_catalog
from prep.sources import SourceOptions, read_sources, summary
from prep.sources.options import BUILT_IN, overridden
from prep.sources.scan.class_edits import renumbered, select_classes
from prep.status.origin import read_origin
from prep.store import Store, open_store
from trainer.device import choose_device
from trainer.evaluate.inference import LOWEST_SCORE, ImageDetector, detect
from trainer.evaluate.scoring import (
    SCORE_TITLES,
    ImageResult,
    enough_detections,
    enough_for,
    frame_result,
    image_results,
    score,
    score_samples,
    scored_unit,
)
from trainer.model.checkpoint import Checkpoint, read_checkpoint


def validate(
    weights: str, data: str, *, batch_size: int, limit: int | None, device: str, split: str = "val"
) -> dict[str, Any]:
    """Scores a checkpoint, and returns the scores as a training's metrics.json holds them."""
    checkpoint, place, listener = read_checkpoint(weights), choose_device(device), ConsoleListener()
    store = open_store(data)
    if split != "val" or not _is_dataset(data, store):
        return _score_source(checkpoint, place, data, split, limit, listener) | {"split": split}
    manifest = read_manifest(store)
    augment = _as_trained(checkpoint, manifest)
    dataset = training_data(store, manifest)
    view = dataset.as_trained(dataset.resolve(augment, 1, lambda _: None))
    _require_same_labels(checkpoint, view.names, view.kpt_shape, data)
    limit = limit or enough_detections(store, manifest)
    if checkpoint.shrink != manifest.val_shrink:
        listener.warn(
            f"The weights expect {checkpoint.shrink} shrinking, which `prep predict` gives them, "
            f"and {data} has {manifest.val_shrink}. These scores may differ from those in use."
        )
    if checkpoint.tiling:
        suppression = {"confidence": LOWEST_SCORE, "limit": limit}
        detector = ImageDetector(checkpoint=checkpoint, device=place, suppression=suppression)
        if scores := _scores_of_other_tiles(detector, store, manifest, listener):
            return scores | {"split": "val"}
    elif manifest.tiling:
        listener.warn(
            f"The weights learnt from whole images, and {data} holds tiles. They are scored tile "
            "by tile, which is not how `prep predict` runs them."
        )
    model, results = checkpoint.detector().to(place).eval(), list[ImageResult]()
    with ShardLoader(
        data, batch_size, split="val", device=place, rank=0, world_size=1, augment=augment
    ) as loader:
        listener.begin("Scoring", manifest.val_samples, "tiles" if manifest.tiling else "images")
        for batch in loader:
            results += image_results(batch, detect(model, batch, limit))
            listener.advance(len(batch.keys))
        listener.end()
    return score_samples(results, store, view) | {"split": "val"}


def print_scores(scores: dict[str, Any], *, as_json: bool) -> None:
    if as_json:
        print(orjson.dumps(scores, option=orjson.OPT_INDENT_2).decode())
        return
    keys = [key for key in SCORE_TITLES if key in scores]
    rows = [["Class", *(SCORE_TITLES[key] for key in keys)]]
    overall = f"all, on {scores['images']:,} {scored_unit(scores)}"
    for row in (scores | {"name": overall}, *scores["classes"]):
        figures = ("-" if row.get(key) is None else f"{row[key]:.3f}" for key in keys)
        rows.append([row["name"], *figures])
    print("\n".join(table(rows, figures=True)))


def _is_dataset(data: str, store: Store) -> bool:
    return data not in BUILT_IN and holds_dataset(store)


def _score_source(
    checkpoint: Checkpoint,
    device: torch.device,
    data: str,
    split: str,
    limit: int | None,
    listener: Listener,
) -> dict[str, Any]:
    """Scores a source's split. For a dataset, its source is read again with the same flags."""
    options, cache = SourceOptions(sources=(data,)), None
    if _is_dataset(data, store := open_store(data)):
        origin, cache = read_origin(store, read_manifest(store)), store.read_if_present(SCAN_MEMORY)
        options = SourceOptions(
            sources=tuple(origin.sources),
            working_folders=tuple(origin.working_folders),
            **overridden(origin.source_options, {}),
        )
    whole = dict.fromkeys(("tile", "tile_overlap", "keep_empty"))  # the detector cuts its own tiles
    flags: dict[str, Any] = whole | {"val_split": split, "pixel_range": checkpoint.pixel_range}
    scanned = read_sources(replace(options, **flags), listener, cache)
    for line in summary(scanned.report):
        listener.note(line)
    catalog, names = scanned.catalog, checkpoint.names
    if names == ["item"]:  # trained under `single_cls`
        catalog = renumbered(catalog, names, [0] * len(catalog.names))
    elif {*names} < {*catalog.names}:  # a class that only this split shows may shift the others
        catalog = select_classes(catalog, names)
    _require_same_labels(checkpoint, catalog.names, catalog.kpt_shape, data)
    if not len(frames := catalog.val_frames or catalog.val):
        raise PrepError(f"{data} has no val split.", "Score on a dataset made with --val-fraction.")
    suppression = {"confidence": LOWEST_SCORE, "limit": limit or enough_for(catalog.val)}
    detector = ImageDetector(checkpoint=checkpoint, device=device, suppression=suppression)
    return _score_frames(
        detector, frames, catalog.roots, scanned.report["kpt_oks_sigmas"], listener
    )


def _score_frames(
    detector: ImageDetector,
    frames: ImageTable,
    roots: Sequence[str],
    sigmas: list[float] | None,
    listener: Listener,
) -> dict[str, Any]:
    """Scores whole images from their source, each as `prep predict` would run it."""
    from prep.samples.source_images import image_reader  # here, since it loads the compiler

    read, names, results, tiles = image_reader(roots), detector.checkpoint.names, [], 0
    listener.begin("Scoring", len(frames), "images")
    for frame in frames:
        rgb = frame.decode(read(frame))
        if rgb.shape[:2] != (frame.height, frame.width):  # as in a pack
            raise PrepError(f"it holds only a shrunk copy of {frame.path}.")
        results.append(frame_result(frame, detector(rgb), names))
        tiles += len(detector.tile_bounds(frame.width, frame.height))
        listener.advance(1)
    listener.end()
    return score(results, names, sigmas) | ({"tiles": tiles} if detector.checkpoint.tiling else {})


def _scores_of_other_tiles(
    detector: ImageDetector, store: Store, manifest: Manifest, listener: Listener
) -> dict[str, Any] | None:
    """Scores a model of tiles on the source's frames; None if the val shards hold its tiles.

    Any other val sample has been shrunk or cut to a scale that the model never saw.
    """
    assert detector.checkpoint.tiling
    size = detector.checkpoint.tiling["size"]
    if not manifest.val_samples or (manifest.tiling and manifest.tiling["size"] == size):
        return None
    catalog = read_catalog(store, manifest)
    frames = catalog.val_frames or catalog.val
    if not manifest.tiling and max(frames.rows["width"].max(), frames.rows["height"].max()) <= size:
        return None
    mismatch = f"The weights learnt from tiles of {size} px, which {store.url} does not hold"
    listener.note(f"{mismatch}, so its val frames are read from the source.")
    try:
        return _score_frames(detector, frames, catalog.roots, manifest.kpt_oks_sigmas, listener)
    except PrepError as error:
        raise PrepError(
            f"{mismatch}, and its source cannot give them: {error.cause}",
            f"Score them on a dataset made with `prep run --tile {size}`.",
        ) from error


def _as_trained(checkpoint: Checkpoint, manifest: Manifest) -> dict[str, Any]:
    """For a pack, returns the settings that give val the size, fit and classes of the training."""
    if not manifest.pack:
        return {}
    width, height = min(checkpoint.width, manifest.width), min(checkpoint.height, manifest.height)
    is_merged = checkpoint.names == ["item"]
    settings: dict[str, Any] = {"width": width, "height": height, "single_cls": is_merged}
    if width == height:  # the one recipe that has either fit, and never needs more pixels
        settings |= {"recipe": "ultralytics", "stretch": checkpoint.fit == "stretch", "rect": False}
    return settings


def _require_same_labels(
    checkpoint: Checkpoint, names: Sequence[str], kpt_shape: Sequence[int] | None, data: str
) -> None:
    fix = "Score it on a dataset with the labels that it was trained on."
    for number, (own, stored) in enumerate(zip_longest(checkpoint.names, names)):
        if own != stored:
            own, stored = ("missing" if name is None else repr(name) for name in (own, stored))
            raise PrepError(f"Class {number} is {own} in the weights, and {stored} in {data}.", fix)
    points = kpt_shape[0] if kpt_shape else 0
    if points != checkpoint.keypoints:
        raise PrepError(
            f"The weights predict {checkpoint.keypoints} keypoints, and {data} has {points}.", fix
        )
