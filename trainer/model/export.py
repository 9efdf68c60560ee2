"""Writes a checkpoint as an ONNX model."""

import json
import logging
import warnings
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim
from torchvision.ops import nms

from prep.cli.console import ConsoleListener
from prep.errors import PrepError
from prep.store import open_file
from prep.units import size
from trainer.model.checkpoint import Checkpoint, read_checkpoint
from trainer.model.network import STRIDES, Detector

_OPSET = 18
_SUFFIX = ".onnx"


@dataclass(frozen=True, kw_only=True)
class Suppression:
    """The thresholds of non-maximum suppression, which the file holds as constants."""

    confidence: float
    iou: float
    limit: int | None  # None for the checkpoint's default


def export_onnx(weights: str, out: str | None, suppression: Suppression | None) -> None:
    """Writes the file. Without `suppression`, it takes a batch and gives every cell's output."""
    out = out or weights.removesuffix(".pt") + _SUFFIX
    if not out.lower().endswith(_SUFFIX):
        raise PrepError(
            f"--out {out} does not end in {_SUFFIX}.", "Give a name such as model.onnx."
        )
    checkpoint, (store, key) = read_checkpoint(weights), open_file(out)
    if suppression:
        suppression = replace(suppression, limit=checkpoint.detection_limit(suppression.limit))
    program = _traced(checkpoint, suppression)
    axis, name = (0, "detections") if suppression else (1, "cells")
    for output in program.model.graph.outputs:  # the exporter names it by a formula
        output.shape = output.shape.copy()
        output.shape[axis] = name
    program.model.metadata_props.update(_metadata(checkpoint, suppression))
    data = program.model_proto.SerializeToString()
    store.write(key, data)
    ConsoleListener().note(f"Wrote {store.locate(key)} ({size(len(data))}).")


def _traced(checkpoint: Checkpoint, suppression: Suppression | None) -> Any:
    stride = STRIDES[-1]
    axes: dict[int, Any] = {2: stride * Dim("rows"), 3: stride * Dim("columns")}
    outputs = ["boxes", "scores", "classes"] if suppression else ["boxes", "scores"]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists what it does not need
    with warnings.catch_warnings(action="ignore"):
        return torch.onnx.export(
            _Deployed(checkpoint.detector(), suppression).eval(),
            (torch.zeros(1 if suppression else 2, 3, 5 * stride, 7 * stride),),
            input_names=["images"],
            output_names=outputs + ["keypoints"] * bool(checkpoint.keypoints),
            dynamic_shapes=[axes if suppression else axes | {0: Dim("batch")}],
            opset_version=_OPSET,
            verbose=False,
        )


def _metadata(checkpoint: Checkpoint, suppression: Suppression | None) -> dict[str, str]:
    values = {
        "names": checkpoint.names,
        "keypoints": checkpoint.keypoints,
        "width": checkpoint.width,
        "height": checkpoint.height,
        "fit": checkpoint.fit,
        "shrink": checkpoint.shrink,
        "pixel_range": checkpoint.pixel_range,
        "tile": checkpoint.tiling and {key: checkpoint.tiling[key] for key in ("size", "overlap")},
        "stride": STRIDES[-1],
        "nms": suppression and asdict(suppression),
    }
    return {key: json.dumps(value, ensure_ascii=False) for key, value in values.items()}


class _Deployed(nn.Module):
    """Wraps the detector for ONNX runtimes: floats in 0..1 in, and plain tensors out."""

    def __init__(self, detector: Detector, suppression: Suppression | None) -> None:
        super().__init__()
        self.detector, self.suppression = detector, suppression

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        logits, boxes, points, _ = self.detector(images * 255)
        scores = logits.sigmoid()
        keypoints = [torch.cat([points[..., :2], points[..., 2:].sigmoid()], -1)]
        keypoints = keypoints if points.shape[2] else []
        if self.suppression is None:
            return boxes, scores, *keypoints
        scores, classes = scores[0].max(1)
        kept = _survivors(boxes[0], scores, classes, self.suppression)
        return boxes[0][kept], scores[kept], classes[kept], *(each[0][kept] for each in keypoints)


def _survivors(boxes: Tensor, scores: Tensor, classes: Tensor, suppression: Suppression) -> Tensor:
    """Selects the cells that `non_max_suppression` keeps, best first, using only ONNX operators."""
    is_likely = scores >= suppression.confidence
    likely, extent = is_likely.nonzero()[:, 0], (boxes * is_likely[:, None]).abs().max()
    apart = boxes + (classes * (2 * extent + 1))[:, None]  # so that classes never overlap
    kept: Tensor = nms(apart[likely], scores[likely], suppression.iou)
    return likely[kept[: suppression.limit]]
