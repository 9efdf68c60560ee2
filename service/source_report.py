"""Reads what the scan of a dataset's source reported: its counts and its problems."""

from collections import Counter
from dataclasses import dataclass

from pydantic import TypeAdapter

from prep.causes import CAUSES
from prep.shards.manifest import read_manifest
from prep.shards.stored_catalog import read_report
from prep.store import Entry, Store
from service import schema
from service.stores import as_damage

_SPLITS = TypeAdapter(dict[str, schema.SplitCounts])
_COUNTS = TypeAdapter(dict[str, int])
_PROBLEMS = TypeAdapter(list[schema.Problem])


@dataclass(frozen=True)
class SourceReport:
    splits: dict[str, schema.SplitCounts]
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
            report = read_report(self._store, manifest)
            with as_damage(self._store, key):
                splits = _SPLITS.validate_python(report.get("splits"))
                problems = _PROBLEMS.validate_python(report.get("problems"))
                counts = _COUNTS.validate_python(report.get("problem_counts", {}))
            self._last = entry, SourceReport(splits, problems, _kinds(problems, counts))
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
