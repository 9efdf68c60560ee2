"""Adds a training's record to an export, and gives INT8 calibration its images."""

from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from ultralytics.utils import LOGGER

from prep.integrations.ultralytics import internals, own_loader
from prep.integrations.ultralytics.data import ShardData
from prep.integrations.ultralytics.record import TrainingRecord
from prep.integrations.ultralytics.source import locate_data
from prep.shards.reader import read_samples

_READ_TOGETHER = 64


def prepare_exporter(
    record: TrainingRecord, flags: dict[str, Any], scratch: Path, exporter: Any
) -> None:
    """A callback for `on_export_start`. The data is opened only if the format asks for it."""
    exporter.metadata |= record.export_metadata()
    exporter.get_int8_calibration_dataloader = partial(
        _calibration_loader, exporter, flags, scratch
    )


def _calibration_loader(
    exporter: Any, flags: dict[str, Any], scratch: Path, prefix: str = ""
) -> Any:
    """Ultralytics' own loader. Some formats open its image files, so they must exist."""
    given, args = exporter.args, copy(exporter.args)
    args.split, args.fraction = args.split or "val", 1.0
    located = locate_data(args, flags)
    exporter.args = copy(given)
    try:
        if not located.plain_yaml:
            args.imgsz = max(exporter.imgsz)
            args.task = "obb" if args.task == "obb" else "detect"  # no label is read
            data = ShardData(located, args, for_training=False)
            exporter.args.data = _val_as_files(data, given.fraction, scratch)
            exporter.args.fraction, exporter.args.task = 1.0, "detect"
            data.release()
        build = partial(type(exporter).get_int8_calibration_dataloader, exporter, prefix)
        return own_loader.built_read_only(build, exporter.args)
    finally:
        exporter.args = given


def _val_as_files(data: ShardData, fraction: Any, folder: Path) -> str:
    """Writes the first val images into a folder, and returns its dataset YAML."""
    data.require_val()
    # Here, unlike in training, a single fraction is of val.
    share = internals.get_split_fraction(fraction, "val" if isinstance(fraction, list) else "train")
    stored = data.manifest.val_samples
    count = min(share, stored) if isinstance(share, int) else max(round(stored * share), 1)
    LOGGER.info(f"prep: calibrating on {count} val images of {data.name}")
    for kind in ("images", "labels"):
        (folder / kind).mkdir(exist_ok=True)
    for start in range(0, count, _READ_TOGETHER):
        positions = range(start, min(start + _READ_TOGETHER, count))
        for sample in read_samples(data.store, data.manifest, "val", 0, positions):
            (folder / "images" / f"{sample.key}.{sample.extension}").write_bytes(sample.image)
            (folder / "labels" / f"{sample.key}.txt").write_text("0 0.5 0.5 1 1")  # or it warns
    (folder / "data.yaml").write_text(yaml.safe_dump({"train": "images", "val": "images", "nc": 1}))
    return str(folder / "data.yaml")
