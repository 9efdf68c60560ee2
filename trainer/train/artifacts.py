"""What a training leaves in its folder or bucket: checkpoints, metrics, logs and pictures."""

import contextlib
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import orjson
from torch.utils.tensorboard import SummaryWriter

from prep.loader import Batch
from prep.merging import Detections
from prep.store import is_remote, open_store
from trainer.evaluate.pictures import detections_picture, labels_picture
from trainer.model.checkpoint import BEST, LAST, METRICS, Checkpoint, write_checkpoint
from trainer.train.learner import DIVERGED, Learner
from trainer.train.progress import EpochProgress
from trainer.train.setup import TrainingSetup

_LOGS = "tensorboard"


class RunArtifacts:
    """Writes a training's results. Only the first rank opens it; on others, `plot` does nothing."""

    def __init__(self, setup: TrainingSetup) -> None:
        self._setup = setup
        self.store = open_store(setup.out)
        self._writer: SummaryWriter | None = None
        self._scratch: Path | None = None

    def open(self, cleanup: contextlib.ExitStack) -> None:
        setup = self._setup
        self._write_metrics(setup.history)  # keeps the name, and proves that it can be written
        if is_remote(setup.out):
            # Events are appended to a local file, of which the bucket gets a copy at each save.
            self._scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        folder = str(self._scratch or self.store.locate(_LOGS))
        seen = setup.progress.seen(setup.manifest.epoch_samples)
        writer = SummaryWriter(folder, purge_step=seen + 1, flush_secs=10)
        self._writer = cleanup.enter_context(writer)

    def plot(self, group: str, values: dict[str, Any], seen: int) -> None:
        """Logs scalars to TensorBoard against samples seen, which no batch size changes."""
        for name, value in values.items():
            if self._writer and isinstance(value, float):
                self._writer.add_scalar(f"{group}/{name}", value, seen)

    def draw_labels(self, batch: Batch) -> None:
        self.store.write("train_batch.jpg", labels_picture(batch, self._setup.manifest.names))

    def draw_detections(self, batch: Batch, detections: list[Detections], split: str) -> None:
        picture = detections_picture(batch, detections, self._setup.manifest.names)
        self.store.write(f"{split}_predictions.jpg", picture)

    def save(
        self, learner: Learner, progress: EpochProgress, history: list[dict[str, Any]]
    ) -> None:
        if not learner.is_finite():
            raise DIVERGED
        setup, manifest = self._setup, self._setup.manifest
        weights = Checkpoint(
            model=setup.settings.model,
            names=manifest.names,
            keypoints=setup.keypoints,
            width=manifest.width,
            height=manifest.height,
            fit=manifest.fit,
            shrink=setup.shrink,
            max_det=setup.settings.max_det,
            tiling=manifest.tiling,
            pixel_range=setup.pixel_range,
            weights=learner.ema.state_dict(),
        )
        training = {
            "name": setup.name,
            "dataset_id": manifest.dataset_id,
            "settings": asdict(setup.settings),
            "position": asdict(progress),
            "history": history,
            "learner": learner.state_dict(),
        }
        # Before last.pt, which a resume trusts: if that is not reached, the epoch is done again.
        if not progress.samples and _best_epoch(history) == progress.epoch - 1:
            write_checkpoint(self.store, BEST, weights)
        write_checkpoint(self.store, LAST, replace(weights, training=training))
        self._write_metrics(history)
        if self._writer:
            self._writer.flush()
        if self._scratch:
            for file in self._scratch.iterdir():
                self.store.write(f"{_LOGS}/{file.name}", file.read_bytes())

    def _write_metrics(self, history: list[dict[str, Any]]) -> None:
        scored = [entry for entry in history if entry["scores"]]
        body = (scored[-1]["scores"] if scored else {"map50": None, "map50_95": None}) | {
            "name": self._setup.name,
            "dataset_id": self._setup.manifest.dataset_id,
            "settings": asdict(self._setup.settings),
            "best_epoch": _best_epoch(history),
            "history": [entry | {"scores": _brief(entry["scores"])} for entry in history],
        }
        self.store.write(METRICS, orjson.dumps(body, option=orjson.OPT_INDENT_2) + b"\n")


def _best_epoch(history: list[dict[str, Any]]) -> int | None:
    """Finds the epoch with the best mAP50-95 of boxes plus keypoints; the latest wins a tie."""

    def fitness(entry: dict[str, Any]) -> float:
        return float(sum(entry["scores"].get(key) or 0 for key in ("map50_95", "oks_map50_95")))

    scored = [entry for entry in reversed(history) if entry["scores"]]
    return int(max(scored, key=fitness)["epoch"]) if scored else None


def _brief(scores: dict[str, Any] | None) -> dict[str, Any] | None:
    return scores and {key: value for key, value in scores.items() if key != "classes"}
