"""What a trainer's last report means now, as `prep status` and the service both show it."""

import time
from collections.abc import Container
from dataclasses import dataclass, replace

from prep.shards.manifest import Manifest
from prep.status.records import FRESH_SECONDS
from prep.status.trainers import TrainerReport
from prep.status.window import first_held_epoch


@dataclass(frozen=True, kw_only=True)
class TrainerStatus(TrainerReport):
    at_work: bool  # it is training or waiting, and its report is fresh; if not, its speed is 0
    silent: bool
    stored_epoch: int  # the dataset's epoch that serves its own
    holds_from_epoch: int | None


def trainer_status(
    manifest: Manifest, report: TrainerReport, evicted: Container[int]
) -> TrainerStatus:
    now = time.time()
    at_work = report.state in ("training", "waiting") and now - report.time < FRESH_SECONDS
    return TrainerStatus(
        **vars(report if at_work else replace(report, samples_per_second=0.0)),
        at_work=at_work,
        silent=report.is_silent(now),
        stored_epoch=manifest.stored_epoch(report.epoch, report.epochs),
        holds_from_epoch=first_held_epoch(manifest, report, evicted),
    )
