"""What the user watches: a bar on a terminal, and plain lines elsewhere."""

import sys
import time
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from prep.cli.console import printable
from prep.events import Listener
from prep.units import duration
from trainer.train.learner import Learner
from trainer.train.progress import EpochProgress
from trainer.train.ranks import Ranks
from trainer.train.setup import TrainingSetup

_LINE_SECONDS = 30.0
SCORE_TITLES = {
    "map50": "mAP50",
    "map50_95": "mAP50-95",
    "oks_map50": "OKS mAP50",
    "oks_map50_95": "OKS mAP50-95",
}


class ProgressDisplay(Listener):
    def __init__(self, *, silent: bool = False) -> None:
        self._console = Console(
            stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True, quiet=silent
        )
        self._has_bar = sys.stderr.isatty() and not silent
        self._bar: Progress | None = None
        self._last_line = time.monotonic()

    def note(self, message: str) -> None:
        self._last_line = time.monotonic()
        self._console.print(printable(message))

    def warn(self, message: str) -> None:
        self._console.print(printable(f"Warning: {message}"), style="yellow")

    def starting(self, setup: TrainingSetup, learner: Learner, ranks: Ranks) -> None:
        settings, manifest = setup.settings, setup.manifest
        if setup.progress.epoch == settings.epochs:
            return
        parameters = sum(parameter.numel() for parameter in learner.model.parameters())
        self.note(
            f"Training size {settings.model} ({parameters / 1e6:.1f} M parameters) for "
            f"{_epochs(settings.epochs)} of {manifest.train_samples:,} samples at "
            f"{manifest.width}×{manifest.height}, in batches of {settings.batch_size}, on "
            f"{ranks.size} × {ranks.device.type} in {learner.precision}. Results: {setup.out}"
        )
        if manifest.has_corners:
            self.note(
                "The boxes are oriented, and this detector learns the upright boxes round them. "
                "Ultralytics' -obb models learn their angles."
            )

    def finished(self, setup: TrainingSetup, history: list[dict[str, Any]]) -> None:
        scores = history[-1]["scores"] or {}
        if text := _described(scores):
            self.note(f"On {scores['images']:,} {scores['split']} {scored_unit(scores)}: {text}.")
        self.note(f"Finished {_epochs(len(history))}. The results are in {setup.out}")

    def moved(self, setup: TrainingSetup, progress: EpochProgress) -> None:
        epochs, samples = setup.settings.epochs, setup.manifest.train_samples
        loss = sum(progress.losses(bool(setup.keypoints)).values())  # its parts do not fit a bar
        left = (epochs * samples - progress.seen(samples)) / progress.samples_per_second
        title = f"Epoch {progress.epoch + 1}/{epochs}"
        pace = _pace(progress.samples_per_second, progress.waiting_share)
        figures = f"loss {loss:.3f}, {pace}, {duration(left)} left"
        if self._has_bar:
            if self._bar is None:
                columns = TextColumn(title), BarColumn(20), TextColumn("{task.description}")
                self._bar = Progress(*columns, console=self._console, transient=True)
                self._bar.add_task(figures, total=samples)
                self._bar.start()
            self._bar.update(self._bar.task_ids[0], completed=progress.samples, description=figures)
        elif progress.samples < samples and time.monotonic() - self._last_line >= _LINE_SECONDS:
            self.note(f"{title}: {progress.samples:,}/{samples:,} samples, {figures}")

    def end(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def epoch_done(self, entry: dict[str, Any], epochs: int) -> None:
        self.end()
        loss = " + ".join(f"{value:.3f} {part}" for part, value in entry["loss"].items())
        pace = f"loss {loss}, {_pace(entry['samples_per_second'], entry['waiting_share'])}"
        scores = _described(entry["scores"] or {})
        self.note(f"Epoch {entry['epoch'] + 1}/{epochs}: {pace}" + (scores and f"; {scores}"))


def scored_unit(scores: dict[str, Any]) -> str:
    """What the scores' `images` counts."""
    return f"frames, merged from {scores['tiles']:,} tiles" if "tiles" in scores else "images"


def _described(scores: dict[str, Any]) -> str:
    known = [key for key in SCORE_TITLES if scores.get(key) is not None]
    return ", ".join(f"{SCORE_TITLES[key]} {scores[key]:.3f}" for key in known)


def _pace(rate: float, waiting_share: float) -> str:
    return f"{rate:,.{0 if rate >= 100 else 1}f} images/s, {waiting_share:.0%} waiting"


def _epochs(count: int) -> str:
    return f"{count:,} epoch{'s' * (count != 1)}"
