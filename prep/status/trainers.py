"""Trainers' reports: one file for each training, which says where it is."""

import re
import time
from dataclasses import dataclass, field

from prep.shards.index import checksum
from prep.shards.layout import TRAINERS
from prep.status.records import SILENT_SECONDS, parse_record, write_record
from prep.store import Entry, Store


@dataclass(frozen=True, kw_only=True)
class TrainerReport:
    name: str  # the same after a resume
    state: str  # training, stopped, finished; or waiting, which asks for this epoch's shards first
    epoch: int
    epochs: int  # in the whole training
    samples: int  # consumed in this epoch, by all ranks
    world_size: int
    samples_per_second: float
    waiting_share: float  # the fraction of its time that is spent waiting for data
    checkpoint_epoch: int | None = None  # the epoch that a resume would go on in
    cause: str | None = None  # the error that stopped it, unless it was stopped on purpose
    time: float = field(default_factory=time.time)

    @property
    def resumes_at(self) -> int:
        """The earliest epoch that it could still read."""
        return max(min(self.checkpoint_epoch or 0, self.epoch), 0)

    def is_silent(self, now: float) -> bool:
        """True if it should still be reporting, and has not been heard from lately."""
        return self.state in ("training", "waiting") and now - self.time > SILENT_SECONDS


def trainer_key(name: str) -> str:
    """Returns the key of a trainer's report: the plain letters of its name, and a hash of it."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:48]
    return f"{TRAINERS}/{plain}-{checksum(name.encode())[:8]}.json"


def write_trainer_report(store: Store, report: TrainerReport) -> None:
    write_record(store, trainer_key(report.name), report)


def list_trainer_files(store: Store) -> list[Entry]:
    entries = (entry for entry in store.walk(TRAINERS) if entry.key.endswith(".json"))
    return sorted(entries, key=lambda entry: entry.key)


def read_trainer_files(store: Store) -> dict[str, TrainerReport | None]:
    """Reads every trainer's report by its key, with None for a damaged one."""
    files = ((entry, store.read_if_present(entry.key)) for entry in list_trainer_files(store))
    return {
        entry.key: parse_record(TrainerReport, store, entry, data)
        for entry, data in files
        if data is not None
    }


def read_trainer_reports(store: Store) -> list[TrainerReport]:
    return [report for report in read_trainer_files(store).values() if report]


def foreign_trainer_files(store: Store) -> set[str]:
    """Returns the keys of the files among the reports that no trainer is known to have written."""
    return {
        key
        for key, report in read_trainer_files(store).items()
        # A damaged report can still be told by its file's name, if the trainer's is a plain one.
        if key != trainer_key(report.name if report else key.split("/")[-1].rpartition("-")[0])
    }
