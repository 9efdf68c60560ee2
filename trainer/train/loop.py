"""The training loop. Every rank runs it in step; only the first reads and writes the results."""

import contextlib
import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import torch

from prep.errors import PrepError, StoppedError
from prep.integrations.reporting import ReportingLoader
from prep.loader import Batch, ShardLoader
from prep.shards.layout import Split
from prep.store import open_store
from trainer.device import tune_for
from trainer.evaluate.inference import detect
from trainer.evaluate.scoring import ImageResult, image_results, score_samples
from trainer.model.checkpoint import LAST
from trainer.model.loss import PARTS
from trainer.train.artifacts import RunArtifacts
from trainer.train.display import ProgressDisplay
from trainer.train.learner import DIVERGED, Learner, learning_rate
from trainer.train.options import TrainOptions
from trainer.train.progress import EpochProgress, key_sum
from trainer.train.ranks import Ranks, join_ranks
from trainer.train.setup import TrainingSetup, claim_out, initial_model, resolve_setup
from trainer.train.stopping import StopRequest, handling_signals

_SECONDS_BETWEEN_LOGS = 1.0  # reading the loss waits for the GPU, so not at every step
_SCORED_WITHOUT_VAL = 1000


def train(options: TrainOptions, rendezvous: str = "env://") -> None:
    with (
        join_ranks(options.device, options.timeout, rendezvous) as ranks,
        contextlib.ExitStack() as cleanup,
    ):
        display = ProgressDisplay(silent=not ranks.first)
        cleanup.callback(display.end)
        setup = ranks.run_on_first(lambda: resolve_setup(options, display))
        if options.device == "auto" and ranks.device.type == "cpu":
            display.warn(f"torch {torch.__version__} finds no GPU, so this trains on the CPU.")
        try:
            _Training(options, setup, ranks, display, cleanup).run()
        except torch.OutOfMemoryError as error:
            raise PrepError(
                f"The GPU {ranks.device} ran out of memory.",
                f"Give --accumulate {2 * options.accumulate} to take each step in smaller passes.",
            ) from error


class _Training:
    def __init__(
        self,
        options: TrainOptions,
        setup: TrainingSetup,
        ranks: Ranks,
        display: ProgressDisplay,
        cleanup: contextlib.ExitStack,
    ) -> None:
        self.options, self.setup, self.ranks, self.display = options, setup, ranks, display
        self.progress, self.history = setup.progress, setup.history
        self.stop = StopRequest()
        settings, manifest = setup.settings, setup.manifest
        tune_for(ranks.device, one_size=not (settings.multi_scale or manifest.rect))
        self.loader = cleanup.enter_context(
            self._open(
                "train",
                global_batch_size=settings.batch_size,
                multi_scale=settings.multi_scale,
            )
        )
        self.learner = Learner(
            initial_model(setup, display),
            ranks,
            weight_decay=settings.weight_decay,
            precision=options.precision,
            compile=options.compile,
            accumulate=options.accumulate,
        )
        if setup.learner:
            self.learner.load_state_dict(setup.learner)
        self.unlogged_losses, self.unlogged_samples = (
            torch.zeros(len(PARTS), device=ranks.device),
            0,
        )
        self.saved_at = self.logged_at = time.monotonic()
        # Only now, so that a start that is refused leaves no folder for a later --resume to find.
        out, name = ranks.run_on_first(partial(claim_out, options, setup))
        self.setup = setup = replace(setup, out=out, name=name)
        self.artifacts = RunArtifacts(setup)
        ranks.run_on_first(partial(self.artifacts.open, cleanup))
        cleanup.enter_context(handling_signals(self.stop.record))
        self.reporting = ReportingLoader(
            self.loader,
            options.data,
            name=setup.name,
            resumed_at=(setup.progress.epoch, setup.progress.samples) if setup.learner else None,
            warn=display.warn,
        )
        cleanup.push(self.reporting)
        ranks.run_on_first(self.reporting.start)  # no rank reads before the report holds its epochs

    def run(self) -> None:
        self.display.starting(self.setup, self.learner, self.ranks)
        while self.progress.epoch < self.setup.settings.epochs:
            self._train_epoch()
            entry = self.progress.summary(bool(self.setup.keypoints)) | {"scores": self._scores()}
            self.history.append(entry)
            self.artifacts.plot("val", entry["scores"] or {}, self._seen())
            self.progress = EpochProgress(epoch=self.progress.epoch + 1)
            self._save()
            self.display.epoch_done(entry, self.setup.settings.epochs)
        if self.loader.wait_seconds:  # a resume may have had nothing left to train
            self.display.note(f"{self.reporting.describe_waiting().capitalize()}.")
        self.display.finished(self.setup, self.history)

    def _train_epoch(self) -> None:
        progress, epoch_samples = self.progress, self.setup.manifest.epoch_samples
        if progress.samples == epoch_samples:  # it was stopped while scoring
            return
        self.loader.set_epoch(progress.epoch)
        if progress.loader:
            self.loader.load_state_dict(progress.loader)
        batches = iter(self.reporting)
        while progress.samples < epoch_samples:
            started = time.monotonic()
            batch, is_time_to_save, is_time_to_log = self._next_together(batches)
            if self.learner.steps == 0:
                self.ranks.run_on_first(partial(self.artifacts.draw_labels, batch))
            rate = learning_rate(self.setup.settings, epoch_samples, self._seen())
            self.unlogged_losses += self.learner.step(batch, rate) * batch.global_size
            self.unlogged_samples += batch.global_size
            progress.loader = self.loader.state_dict()
            progress.seconds += time.monotonic() - started
            if is_time_to_log or progress.samples == epoch_samples:
                self._log_losses()
            if is_time_to_save:
                self._save()

    def _next_together(self, batches: Iterator[Batch]) -> tuple[Batch, bool, bool]:
        """Waits until every rank has its batch. Also says whether to save, and to log losses."""
        started = time.monotonic()
        batch = problem = None
        with self.reporting.waiting():
            try:
                self.stop.raise_if_requested()
                batch = next(batches)
            except PrepError as error:
                problem = error
            now, keys = time.monotonic(), batch.keys if batch else []
            failed, waits, counts, key_sums, unsaved, unlogged = self.ranks.all_gather(
                [
                    batch is None,
                    now - started,
                    len(keys),
                    key_sum(keys),
                    now - self.saved_at,
                    now - self.logged_at,
                ]
            )
        if batch is None or any(failed):
            self._stop_together(problem)
        self.progress.samples += int(sum(counts))
        self.progress.key_sum += int(sum(key_sums))
        self.progress.waited += max(waits)
        is_time_to_save = unsaved[0] >= self.options.checkpoint_seconds
        return batch, is_time_to_save, unlogged[0] >= _SECONDS_BETWEEN_LOGS

    def _log_losses(self) -> None:
        if not self.unlogged_samples:
            return
        sums, progress, setup = self.unlogged_losses.tolist(), self.progress, self.setup
        if not math.isfinite(sum(sums)):
            raise DIVERGED
        progress.loss_sums = [a + b for a, b in zip(progress.loss_sums, sums, strict=True)]
        recent = EpochProgress(samples=self.unlogged_samples, loss_sums=sums).losses(
            bool(setup.keypoints)
        )
        self.unlogged_losses.zero_()
        self.unlogged_samples, self.logged_at = 0, time.monotonic()
        pace = {
            "lr": learning_rate(setup.settings, setup.manifest.epoch_samples, self._seen()),
            "samples_per_second": progress.samples_per_second,
            "waiting_share": progress.waiting_share,
        }
        self.artifacts.plot("loss", recent, self._seen())
        self.artifacts.plot("train", pace, self._seen())
        self.display.moved(setup, progress)

    def _scores(self) -> dict[str, Any] | None:
        """Scores the EMA weights on each val image once; None if this epoch is not scored."""
        manifest, settings = self.setup.manifest, self.setup.settings
        done = self.progress.epoch + 1
        if done < settings.epochs and (done % self.options.val_every or not manifest.val_samples):
            return None
        self.learner.sync_ema_buffers()
        split: Split = "val" if manifest.val_samples else "train"
        results: list[ImageResult] = []
        problem = None
        try:
            results = self._own_results(split)
        except PrepError as error:
            problem = error
        if any(self.ranks.all_gather([problem is not None])[0]):
            self._stop_together(problem)
        everyone = list(itertools.chain(*self.ranks.gather(results)))
        score = partial(score_samples, everyone, open_store(self.options.data), manifest)
        return self.ranks.run_on_first(score) | {"split": split}

    def _own_results(self, split: Split) -> list[ImageResult]:
        settings, results = self.setup.settings, list[ImageResult]()
        in_a_pass = max(settings.batch_size // self.options.accumulate, self.ranks.size)
        steps = None if split == "val" else -(-_SCORED_WITHOUT_VAL // in_a_pass)
        with self._open(split, global_batch_size=in_a_pass, random_size=False) as loader:
            if split == "train":
                loader.set_epoch(self.progress.epoch)
            for batch in itertools.islice(loader, steps):
                self.stop.raise_if_requested()
                detections = detect(self.learner.ema, batch, settings.max_det)
                if self.ranks.first and not results:
                    self.artifacts.draw_detections(batch, detections, split)
                results += image_results(batch, detections)
        return results

    def _save(self) -> None:
        self._log_losses()
        self.ranks.run_on_first(
            lambda: self.artifacts.save(self.learner, self.progress, self.history)
        )
        self.saved_at = time.monotonic()
        self.reporting.checkpoint_saved(self.progress.epoch, self.progress.samples)

    def _stop_together(self, own_problem: PrepError | None) -> NoReturn:
        """Saves, and then raises on every rank what stopped any of them."""
        problems = [problem for problem in self.ranks.gather(own_problem) if problem]
        [first] = self.ranks.run_on_first(lambda: problems[:1])
        kind, fix = StoppedError if isinstance(first, StoppedError) else PrepError, first.fix
        if self.learner.steps:
            self._save()
            fix += f" All progress is in {self.artifacts.store.locate(LAST)}: go on with --resume."
        raise kind(first.cause, fix.strip()) from own_problem

    def _open(self, split: Split, **loader_options: Any) -> ShardLoader:
        return ShardLoader(
            self.options.data,
            split=split,
            device=self.ranks.device,
            rank=self.ranks.rank,
            world_size=self.ranks.size,
            timeout=self.options.timeout,
            workers=self.options.workers,
            epochs=self.setup.settings.epochs,
            seed=self.setup.settings.seed,
            augment=self.setup.settings.augment,
            polygons=False,
            on_wait=lambda _: self.stop.raise_if_requested(),
            **loader_options,
        )

    def _seen(self) -> int:
        return self.progress.seen(self.setup.manifest.epoch_samples)
