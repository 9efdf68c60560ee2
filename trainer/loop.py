"""The training loop. Every rank runs it in step; only the first reads and writes the results."""

import contextlib
import itertools
import math
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, NoReturn

import torch

from prep.errors import PrepError
from prep.loader import Batch, ShardLoader
from prep.shards.layout import Split
from prep.status.reporter import Reporter
from prep.store import open_store
from trainer.checkpoint import LAST
from trainer.evaluation import detect, outcomes_of
from trainer.hardware import tune_for
from trainer.learner import DIVERGED, Learner, learning_rate
from trainer.logbook import Logbook
from trainer.loss import PARTS
from trainer.plan import Plan, first_model, make_plan
from trainer.position import Position, key_sum
from trainer.progress import Display
from trainer.ranks import Ranks, joined
from trainer.scoring import Outcome, score
from trainer.settings import Job
from trainer.stopping import StopRequest, handling_signals

_SECONDS_BETWEEN_READINGS = 1.0  # reading the loss waits for the GPU, so not at every step
_SCORED_WITHOUT_VAL = 1000


def train(job: Job, rendezvous: str = "env://") -> None:
    with joined(job.device, job.timeout, rendezvous) as ranks, contextlib.ExitStack() as cleanup:
        display = Display(silent=not ranks.first)
        cleanup.callback(display.end)
        plan = ranks.from_first(lambda: make_plan(job, display))
        try:
            _Training(job, plan, ranks, display, cleanup).run()
        except torch.OutOfMemoryError as error:
            raise PrepError(
                f"The GPU {ranks.device} ran out of memory.",
                f"Give --accumulate {2 * job.accumulate} to take the same steps in smaller passes.",
            ) from error


class _Training:
    def __init__(
        self, job: Job, plan: Plan, ranks: Ranks, display: Display, cleanup: contextlib.ExitStack
    ) -> None:
        self.job, self.plan, self.ranks, self.display = job, plan, ranks, display
        self.position, self.history = plan.position, plan.history
        self.stop = StopRequest()
        settings, manifest = plan.settings, plan.manifest
        tune_for(ranks.device, one_size=not (settings.multi_scale or manifest.rect))
        self.loader = cleanup.enter_context(
            self._open(
                "train",
                global_batch_size=settings.batch_size,
                multi_scale=settings.multi_scale,
            )
        )
        self.learner = Learner(
            first_model(plan, display),
            ranks,
            weight_decay=settings.weight_decay,
            precision=job.precision,
            compile=job.compile,
            accumulate=job.accumulate,
        )
        if plan.learner:
            self.learner.load_state_dict(plan.learner)
        self.unread_losses, self.unread_samples = torch.zeros(len(PARTS), device=ranks.device), 0
        self.saved_at = self.read_at = time.monotonic()
        self.logbook = Logbook(plan)
        ranks.from_first(partial(self.logbook.open, cleanup))
        cleanup.enter_context(handling_signals(self.stop.note))
        self.reporter = Reporter(
            open_store(job.data) if ranks.first else None,
            manifest,
            name=plan.name,
            epochs=settings.epochs,
            world_size=ranks.size,
            resumed_at=(plan.position.epoch, plan.position.samples) if plan.learner else None,
            warn=display.warn,
        )
        cleanup.push(self.reporter)
        ranks.from_first(self.reporter.start)  # no rank reads before the report holds its epochs

    def run(self) -> None:
        self.display.starting(self.plan, self.learner, self.ranks)
        while self.position.epoch < self.plan.settings.epochs:
            self._train_epoch()
            entry = self.position.summary(bool(self.plan.keypoints)) | {"scores": self._scores()}
            self.history.append(entry)
            self.logbook.plot("val", entry["scores"] or {}, self._seen())
            self.position = Position(epoch=self.position.epoch + 1)
            self._save()
            self.display.epoch_done(entry, self.plan.settings.epochs)
        self.display.finished(self.plan, self.history)

    def _train_epoch(self) -> None:
        position, epoch_samples = self.position, self.plan.manifest.train_samples
        if position.samples == epoch_samples:  # it was stopped while scoring
            return
        self.loader.set_epoch(position.epoch)
        if position.loader:
            self.loader.load_state_dict(position.loader)
        batches = iter(self.loader)
        while position.samples < epoch_samples:
            started = time.monotonic()
            batch, is_time_to_save, is_time_to_read = self._next_together(batches)
            if self.learner.steps == 0:
                self.ranks.from_first(partial(self.logbook.draw_labels, batch))
            rate = learning_rate(self.plan.settings, epoch_samples, self._seen())
            self.unread_losses += self.learner.step(batch, rate) * batch.global_size
            self.unread_samples += batch.global_size
            position.loader = self.loader.state_dict()
            position.seconds += time.monotonic() - started
            if is_time_to_read or position.samples == epoch_samples:
                self._read_losses()
            if is_time_to_save:
                self._save()

    def _next_together(self, batches: Iterator[Batch]) -> tuple[Batch, bool, bool]:
        """The next batch, counted, once every rank has its share; and the first rank's timers."""
        started = time.monotonic()
        batch = problem = None
        with self.reporter.waiting():
            try:
                self.stop.raise_if_made()
                batch = next(batches)
            except PrepError as error:
                problem = error
            now, keys = time.monotonic(), batch.keys if batch else []
            failed, waits, counts, key_sums, unsaved, unread = self.ranks.exchange(
                [
                    batch is None,
                    now - started,
                    len(keys),
                    key_sum(keys),
                    now - self.saved_at,
                    now - self.read_at,
                ]
            )
        if batch is None or any(failed):
            self._stop_together(problem)
        self.position.samples += int(sum(counts))
        self.position.key_sum += int(sum(key_sums))
        self.position.waited += max(waits)
        is_time_to_save = unsaved[0] >= self.job.checkpoint_seconds
        return batch, is_time_to_save, unread[0] >= _SECONDS_BETWEEN_READINGS

    def _read_losses(self) -> None:
        if not self.unread_samples:
            return
        sums, position, plan = self.unread_losses.tolist(), self.position, self.plan
        if not math.isfinite(sum(sums)):
            raise DIVERGED
        position.loss_sums = [a + b for a, b in zip(position.loss_sums, sums, strict=True)]
        recent = Position(samples=self.unread_samples, loss_sums=sums).losses(bool(plan.keypoints))
        self.unread_losses.zero_()
        self.unread_samples, self.read_at = 0, time.monotonic()
        pace = {
            "lr": learning_rate(plan.settings, plan.manifest.train_samples, self._seen()),
            "samples_per_second": position.samples_per_second,
            "waiting_share": position.waiting_share,
        }
        self.logbook.plot("loss", recent, self._seen())
        self.logbook.plot("train", pace, self._seen())
        self.reporter.moved(position.epoch, position.samples)
        self.reporter.paced(position.samples_per_second, position.waiting_share)
        self.display.moved(plan, position)

    def _scores(self) -> dict[str, Any] | None:
        """Of the averaged weights, on each val image once, if this epoch is to be scored."""
        manifest, settings = self.plan.manifest, self.plan.settings
        done = self.position.epoch + 1
        if done < settings.epochs and (done % self.job.val_every or not manifest.val_samples):
            return None
        self.learner.agree_on_average()
        split: Split = "val" if manifest.val_samples else "train"
        outcomes: list[Outcome] = []
        problem = None
        try:
            outcomes = self._own_outcomes(split)
        except PrepError as error:
            problem = error
        if any(self.ranks.exchange([problem is not None])[0]):
            self._stop_together(problem)
        everyone = list(itertools.chain(*self.ranks.to_first(outcomes)))
        scores = self.ranks.from_first(lambda: score(everyone, manifest.names, settings.max_det))
        return scores | {"split": split}

    def _own_outcomes(self, split: Split) -> list[Outcome]:
        settings, outcomes = self.plan.settings, list[Outcome]()
        in_a_pass = max(settings.batch_size // self.job.accumulate, self.ranks.size)
        steps = None if split == "val" else -(-_SCORED_WITHOUT_VAL // in_a_pass)
        with self._open(split, global_batch_size=in_a_pass, random_size=False) as loader:
            if split == "train":
                loader.set_epoch(self.position.epoch)
            for batch in itertools.islice(loader, steps):
                self.stop.raise_if_made()
                detections = detect(self.learner.average, batch, settings.max_det)
                if self.ranks.first and not outcomes:
                    self.logbook.draw_detections(batch, detections, split)
                outcomes += outcomes_of(batch, detections)
        return outcomes

    def _save(self) -> None:
        self._read_losses()
        self.ranks.from_first(lambda: self.logbook.save(self.learner, self.position, self.history))
        self.saved_at = time.monotonic()
        self.reporter.saved(self.position.epoch, self.position.samples)

    def _stop_together(self, own_problem: PrepError | None) -> NoReturn:
        """Saves, and then raises on every rank what stopped any of them."""
        problems = [problem for problem in self.ranks.to_first(own_problem) if problem]
        cause, fix = self.ranks.from_first(lambda: (problems[0].cause, problems[0].fix))
        if self.learner.steps:
            self._save()
            fix += f" All progress is in {self.logbook.store.locate(LAST)}: go on with --resume."
        raise PrepError(cause, fix.strip()) from own_problem

    def _open(self, split: Split, **options: Any) -> ShardLoader:
        return ShardLoader(
            self.job.data,
            split=split,
            device=self.ranks.device,
            rank=self.ranks.rank,
            world_size=self.ranks.size,
            timeout=self.job.timeout,
            epochs=self.plan.settings.epochs,
            seed=self.plan.settings.seed,
            augment=self.plan.settings.augment,
            on_wait=lambda _: self.stop.raise_if_made(),
            **options,
        )

    def _seen(self) -> int:
        return self.position.seen(self.plan.manifest.train_samples)
