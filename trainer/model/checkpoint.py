"""Checkpoints: tensors and plain values only, so that they load with `weights_only=True`."""

import io
import warnings
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

from prep.errors import DamagedError, PrepError
from prep.shards.manifest import Shrink
from prep.store import Store, open_file
from trainer.model.network import Detector

FORMAT = "mosaic-prep detector"
VERSION = 1
LAST, BEST, METRICS = "last.pt", "best.pt", "metrics.json"
_USUAL_LIMIT = 300


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    model: str  # its size
    names: list[str]
    keypoints: int  # for each box
    width: int  # of the samples that it learnt from
    height: int
    fit: str  # how an image is brought to that size: "pad" or "stretch"
    weights: dict[str, Tensor]  # the running average
    shrink: Shrink = "area"  # how an image is made smaller; older checkpoints do not say
    max_det: int = 0  # the detections that were scored in an image
    tiling: dict[str, Any] | None = None  # `Tiling.to_json`, if it learnt from tiles of frames
    pixel_range: list[float] | None = None  # black and white in its source's deep images
    training: dict[str, Any] | None = None  # what a resume needs; best.pt has none

    def detection_limit(self, given: int | None) -> int:
        """Chooses how many detections to keep: by default, at least as many as were scored."""
        return given or max(self.max_det, _USUAL_LIMIT)

    def detector(self) -> Detector:
        detector = Detector(self.model, len(self.names), self.keypoints)
        detector.load_state_dict(self.weights)
        return detector


def write_checkpoint(store: Store, key: str, checkpoint: Checkpoint) -> None:
    body = {item.name: getattr(checkpoint, item.name) for item in fields(checkpoint)}
    file = io.BytesIO()
    torch.save({"format": FORMAT, "version": VERSION} | _on_cpu(body), file)
    store.write(key, file.getbuffer())


def read_checkpoint(url: str) -> Checkpoint:
    store, key = open_file(url)
    return parse_checkpoint(store.read(key), store.locate(key))


def parse_checkpoint(data: bytes, place: str) -> Checkpoint:
    foreign = DamagedError(
        f"{place} is damaged, or is not a checkpoint of `prep train`.",
        f"Give a {LAST} or {BEST} that `prep train` wrote: other trainers' weights do not fit.",
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            body = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises all kinds on a file that is not its own
        raise foreign from error
    if not isinstance(body, dict) or body.get("format") != FORMAT:
        raise foreign
    if body["version"] > VERSION:
        raise PrepError(
            f"{place} has version {body['version']}, and this prep reads up to {VERSION}.",
            "Upgrade mosaic-prep.",
        )
    return Checkpoint(**{f.name: body[f.name] for f in fields(Checkpoint) if f.name in body})


def _on_cpu(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _on_cpu(item) for key, item in value.items()}
    return value.cpu() if isinstance(value, Tensor) else value
