"""Reads what the scan of a dataset's source reported: its counts and its problems."""

import json
from collections import Counter
from functools import cached_property

from pydantic import BaseModel

from prep.causes import CAUSES
from prep.shards.manifest import read_manifest
from prep.store import Entry, Store
from prep.validation import validated
from service import schema
from service.stores import as_damage


class _StoredTiles(BaseModel):
    splits: dict[str, schema.TileCounts]


class SourceReport(BaseModel):
    """The parts of report.json that the service shows."""

    sources: list[schema.Source] = []
    splits: dict[str, schema.SplitCounts]
    problems: list[schema.Problem]
    problem_counts: dict[str, int] = {}
    tiles: _StoredTiles | None = None

    @cached_property
    def kinds(self) -> list[schema.ProblemKind]:
        """The problems' causes in words, the commonest first."""
        listed, kinds = Counter(problem.cause for problem in self.problems), []
        for cause, count in (listed | Counter(self.problem_counts)).most_common():
            title, action = CAUSES.get(cause, (cause, None))  # a later prep may know more causes
            kinds.append(
                schema.ProblemKind(
                    cause=cause, title=title, action=action, count=count, listed=listed[cause]
                )
            )
        return kinds


class SourceReportReader:
    """Reads one dataset's report. It may be large, so it is parsed again only once it changes."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._last: tuple[Entry | None, SourceReport] | None = None

    def read(self) -> SourceReport:
        key = f"catalog/{read_manifest(self._store).catalog_id}/report.json"
        entry = self._store.stat(key)
        if not self._last or self._last[0] != entry:
            with as_damage(self._store, key):
                self._last = entry, validated(SourceReport, json.loads(self._store.read(key)))
        return self._last[1]
