"""Scores a checkpoint on a dataset's val split."""

from itertools import zip_longest
from typing import Any

import orjson

from prep.cli.console import ConsoleListener
from prep.cli.tables import table
from prep.errors import PrepError
from prep.events import Listener
from prep.loader import ShardLoader
from prep.loader.datasets import training_data
from prep.shards.manifest import Manifest, read_manifest
from prep.shards.stored_catalog import read_catalog
from prep.store import Store, open_store
from trainer.device import choose_device
from trainer.evaluate.inference import LOWEST_SCORE, ImageDetector, detect
from trainer.evaluate.scoring import (
    SCORE_TITLES,
    ImageResult,
    enough_detections,
    frame_result,
    image_results,
    score,
    score_samples,
    scored_unit,
)
from trainer.model.checkpoint import Checkpoint, read_checkpoint


def validate(
    weights: str, data: str, *, batch_size: int, limit: int | None, device: str
) -> dict[str, Any]:
    """Scores a checkpoint, and returns the scores as a training's metrics.json holds them."""
    checkpoint, place, listener = read_checkpoint(weights), choose_device(device), ConsoleListener()
    manifest = read_manifest(store := open_store(data))
    augment = _as_trained(checkpoint, manifest)
    dataset = training_data(store, manifest)
    view = dataset.as_trained(dataset.resolve(augment, 1, lambda _: None))
    _require_same_labels(checkpoint, view, data)
    limit = limit or enough_detections(store, manifest)
    if checkpoint.shrink != manifest.val_shrink:
        listener.warn(
            f"The weights expect {checkpoint.shrink} shrinking, which `prep predict` gives them, "
            f"and {data} has {manifest.val_shrink}. These scores may differ from those in use."
        )
    if checkpoint.tiling:
        suppression = {"confidence": LOWEST_SCORE, "limit": limit}
        detector = ImageDetector(checkpoint=checkpoint, device=place, suppression=suppression)
        if scores := _scores_from_source(detector, store, manifest, listener):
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


def _scores_from_source(
    detector: ImageDetector, store: Store, manifest: Manifest, listener: Listener
) -> dict[str, Any] | None:
    """Scores a model of tiles on the source's frames; None if the val shards hold its tiles.

    Any other val sample has been shrunk or cut to a scale that the model never saw.
    """
    assert detector.checkpoint.tiling
    size, names = detector.checkpoint.tiling["size"], detector.checkpoint.names
    if not manifest.val_samples or (manifest.tiling and manifest.tiling["size"] == size):
        return None
    catalog = read_catalog(store, manifest)
    frames = catalog.val_frames or catalog.val
    if not manifest.tiling and max(frames.rows["width"].max(), frames.rows["height"].max()) <= size:
        return None
    mismatch = f"The weights learnt from tiles of {size} px, which {store.url} does not hold"
    listener.note(f"{mismatch}, so its val frames are read from the source.")
    from prep.samples.image_cache import image_reader  # here, since it loads the compiler

    results, tiles = [], 0
    listener.begin("Scoring", len(frames), "frames")
    try:
        read = image_reader(catalog.roots)
        for frame in frames:
            rgb = frame.decode(read(frame))
            if rgb.shape[:2] != (frame.height, frame.width):  # as in a pack
                raise PrepError(f"it holds only a shrunk copy of {frame.path}.")
            results.append(frame_result(frame, detector(rgb), names))
            tiles += len(detector.windows(frame.width, frame.height))
            listener.advance(1)
    except PrepError as error:
        raise PrepError(
            f"{mismatch}, and its source cannot give them: {error.cause}",
            f"Score them on a dataset made with `prep run --tile {size}`.",
        ) from error
    listener.end()
    return score(results, names, manifest.kpt_oks_sigmas) | {"tiles": tiles}


def _as_trained(checkpoint: Checkpoint, manifest: Manifest) -> dict[str, Any]:
    """For a pack, returns the settings that give val the size, fit and classes of the training."""
    if not manifest.pack:
        return {}
    width, height = min(checkpoint.width, manifest.width), min(checkpoint.height, manifest.height)
    is_merged = checkpoint.names == manifest.as_one_class().names
    settings: dict[str, Any] = {"width": width, "height": height, "single_cls": is_merged}
    if width == height:  # the one recipe that has either fit, and never needs more pixels
        settings |= {"recipe": "ultralytics", "stretch": checkpoint.fit == "stretch", "rect": False}
    return settings


def _require_same_labels(checkpoint: Checkpoint, manifest: Manifest, data: str) -> None:
    fix = "Score it on a dataset with the labels that it was trained on."
    for number, (own, stored) in enumerate(zip_longest(checkpoint.names, manifest.names)):
        if own != stored:
            own, stored = ("missing" if name is None else repr(name) for name in (own, stored))
            raise PrepError(f"Class {number} is {own} in the weights, and {stored} in {data}.", fix)
    points = manifest.kpt_shape[0] if manifest.kpt_shape else 0
    if points != checkpoint.keypoints:
        raise PrepError(
            f"The weights predict {checkpoint.keypoints} keypoints, and {data} has {points}.", fix
        )
