"""Reads what the scan of a dataset's source reported: its counts and its problems."""

import json
from collections import Counter
from dataclasses import dataclass

from pydantic import BaseModel

from prep.causes import CAUSES
from prep.shards.manifest import read_manifest
from prep.store import Entry, Store
from prep.validation import validated
from service import schema
from service.stores import as_damage


class _StoredTiles(BaseModel):
    splits: dict[str, schema.TileCounts]


class _StoredReport(BaseModel):
    """The parts of report.json that the service shows."""

    sources: list[schema.Source] = []
    splits: dict[str, schema.SplitCounts]
    problems: list[schema.Problem]
    problem_counts: dict[str, int] = {}
    tiles: _StoredTiles | None = None


@dataclass(frozen=True)
class SourceReport:
    sources: list[schema.Source]
    splits: dict[str, schema.SplitCounts]
    tiles: dict[str, schema.TileCounts]
    problems: list[schema.Problem]
    kinds: list[schema.ProblemKind]  # the commonest first


class SourceReportReader:
    """Reads one dataset's report. It may be large, so it is parsed again only once it changes."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._last: tuple[Entry | None, SourceReport] | None = None

    def read(self) -> SourceReport:
        manifest = read_manifest(self._store)
        key = f"catalog/{manifest.catalog_id}/report.json"
        entry = self._store.stat(key)
        if not self._last or self._last[0] != entry:
            with as_damage(self._store, key):
                report = validated(_StoredReport, json.loads(self._store.read(key)))
            kinds = _kinds(report.problems, report.problem_counts)
            tiles = report.tiles.splits if report.tiles else {}
            self._last = (
                entry,
                SourceReport(report.sources, report.splits, tiles, report.problems, kinds),
            )
        return self._last[1]


def _kinds(problems: list[schema.Problem], counts: dict[str, int]) -> list[schema.ProblemKind]:
    listed = Counter(problem.cause for problem in problems)
    kinds = []
    for cause, count in (listed | Counter(counts)).most_common():
        title, action = CAUSES.get(cause, (cause, None))  # a later prep may know more causes
        kinds.append(
            schema.ProblemKind(
                cause=cause, title=title, action=action, count=count, listed=listed[cause]
            )
        )
    return kinds
