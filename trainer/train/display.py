"""What `prep train` prints as it starts, moves on and finishes."""

import sys
from typing import Any

from prep.cli.console import ConsoleListener
from prep.units import counted, duration
from trainer.evaluate.scoring import SCORE_TITLES, scored_unit
from trainer.train.learner import Learner
from trainer.train.progress import EpochProgress
from trainer.train.ranks import Ranks
from trainer.train.setup import TrainingSetup


class ProgressDisplay(ConsoleListener):
    seconds_between_lines = 30.0

    def starting(self, setup: TrainingSetup, learner: Learner, ranks: Ranks) -> None:
        settings, manifest = setup.settings, setup.manifest
        if setup.progress.epoch == settings.epochs:
            return
        parameters = sum(parameter.numel() for parameter in learner.model.parameters())
        self.note(
            f"Training size {settings.model} ({parameters / 1e6:.1f} M parameters) for "
            f"{counted(settings.epochs, 'epoch')} of {manifest.epoch_samples:,} samples at "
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
        self.note(f"Finished {counted(len(history), 'epoch')}. The results are in {setup.out}")

    def moved(self, setup: TrainingSetup, progress: EpochProgress) -> None:
        epochs, samples = setup.settings.epochs, setup.manifest.epoch_samples
        loss = sum(progress.losses(bool(setup.keypoints)).values())  # its parts do not fit a bar
        left = (epochs * samples - progress.seen(samples)) / progress.samples_per_second
        title = f"Epoch {progress.epoch + 1}/{epochs}"
        pace = _pace(progress.samples_per_second, progress.waiting_share)
        figures = f"loss {loss:.3f}, {pace}, {duration(left)} left"
        if not sys.stderr.isatty():  # a bar would show this
            figures = f"{progress.samples:,}/{samples:,} samples, {figures}"
        self.show_progress(title, progress.samples, samples, figures)

    def epoch_done(self, entry: dict[str, Any], epochs: int) -> None:
        self.end()
        loss = " + ".join(f"{value:.3f} {part}" for part, value in entry["loss"].items())
        pace = f"loss {loss}, {_pace(entry['samples_per_second'], entry['waiting_share'])}"
        scores = _described(entry["scores"] or {})
        self.note(f"Epoch {entry['epoch'] + 1}/{epochs}: {pace}" + (scores and f"; {scores}"))


def _described(scores: dict[str, Any]) -> str:
    known = [key for key in SCORE_TITLES if scores.get(key) is not None]
    return ", ".join(f"{SCORE_TITLES[key]} {scores[key]:.3f}" for key in known)


def _pace(rate: float, waiting_share: float) -> str:
    return f"{rate:,.{0 if rate >= 100 else 1}f} images/s, {waiting_share:.0%} waiting"
