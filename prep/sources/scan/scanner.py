"""Runs the scan's tasks, and gathers their results into the catalog and its report."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from prep.catalog import Catalog
from prep.causes import CAUSES, LEFT_OUT, NOTED
from prep.errors import PrepError
from prep.events import Listener
from prep.sources.annotations import LabelSchema
from prep.sources.classes import keypoint_scoring
from prep.sources.discover.discovery import Discovery, discover_sources
from prep.sources.formats.yolo.traits import Trait, doubts, with_extra_fields
from prep.sources.options import SourceOptions
from prep.sources.problems import Problem, ProblemLog
from prep.sources.scan.assembly import assemble_catalog
from prep.sources.scan.cache import ScanCache
from prep.sources.scan.mixing import describe_sources, unlabelled_notes, with_unknown_regions
from prep.sources.scan.report import build_report
from prep.sources.scan.task import ScanTask, ScanTaskResult, run_scan_task
from prep.sources.scan.tiles import cut_catalog

MapTasks = Callable[
    [Callable[[ScanTask], ScanTaskResult], Iterable[ScanTask]], Iterable[ScanTaskResult]
]
_SORT_KEY = attrgetter("sort_key")
_TOGETHER = "Siblings, and copies of one picture, all go to the same split."


@dataclass(frozen=True)
class ScanResult:
    """The catalog of some sources, and the report on them."""

    catalog: Catalog
    report: dict[str, Any]  # what `prep check --json` prints
    cache: bytes  # spares the next scan from reading unchanged images


def read_sources(
    options: SourceOptions, listener: Listener, cache: bytes | None = None
) -> ScanResult:
    """Discovers and scans sources in this process, on threads, since decoders release the GIL.

    >>> scanned = read_sources(SourceOptions(sources=("demo",)), Listener())
    >>> len(scanned.catalog.train), scanned.report["problems"]
    (128, [])
    """
    discovery = discover_sources(options, listener)
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
    try:
        return scan_sources(discovery, listener, map_tasks=pool.map, cache=cache)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def scan_sources(
    discovery: Discovery,
    listener: Listener,
    *,
    map_tasks: MapTasks = map,
    cache: bytes | None = None,
) -> ScanResult:
    """Reads every image and label that was discovered.

    `map_tasks` may run its tasks anywhere, and return their results in any order. `cache` is
    that of an earlier result.
    """
    known = ScanCache.from_bytes(cache)
    gathered = _run_tasks(
        discovery, listener, map_tasks, known, [Counter()] * len(discovery.sources)
    )
    known = ScanCache.join([result.cache for result in gathered.results])
    plain = LabelSchema.of(None)
    has_extras = any(with_extra_fields(plain, traits) != plain for traits in gathered.traits)
    skipped = frozenset[str]().union(*(result.skipped for result in gathered.results))
    skipped &= {category for result in gathered.results for category in result.categories}
    if has_extras or skipped:  # only the labels are read again
        gathered = _run_tasks(discovery, listener, map_tasks, known, gathered.traits, skipped)

    problems, unlisted = _source_problems(discovery, gathered)
    exif_ignored = sum(result.exif_ignored for result in gathered.results)
    if not any(len(result.table) for result in gathered.results):
        _refuse_all_left_out(problems)
    frames, unlabelled, pairs, notes = assemble_catalog(discovery, gathered.results, known)
    holds_out = any(source.options.val_fraction for source in discovery.sources)
    if not len(frames.train) and len(frames.val) and holds_out:
        fix = f"Give a smaller fraction. {_TOGETHER}"
        raise PrepError("--val-fraction leaves no image to train on.", fix)
    if not len(frames.train):
        _refuse_all_left_out(problems)
    if holds_out and not len(frames.val):
        listener.warn(
            "--val-fraction picked no image, so there is no val split; give a larger fraction. "
            + _TOGETHER
        )
    sources = list(describe_sources(discovery, frames, unlabelled))
    notes, dropped = ProblemLog([*notes, *unlabelled_notes(sources)]).result()
    tilings = [source.options.tiling for source in discovery.sources]
    catalog, tiles = cut_catalog(frames, tilings) if any(tilings) else (frames, None)
    catalog = with_unknown_regions(catalog, unlabelled)
    report = build_report(
        catalog,
        frames,
        sorted(problems + notes, key=_SORT_KEY),
        unlisted + dropped,
        sources=sources,
        exif_ignored=exif_ignored,
    )
    report["near_duplicates"] = pairs
    report |= keypoint_scoring(
        [(s.subsets, s.options) for s in discovery.sources], discovery.options
    )
    return ScanResult(catalog, report | ({"tiles": tiles} if tiles else {}), known.to_bytes())


class _TaskResults(NamedTuple):
    """What one round of the scan's tasks returned."""

    results: list[ScanTaskResult]  # in the tasks' order, without their problems
    logs: list[dict[str, ProblemLog]]  # for each source, by split
    traits: list[Counter[Trait]]  # for each source


def _run_tasks(
    discovery: Discovery,
    listener: Listener,
    map_tasks: MapTasks,
    cache: ScanCache,
    traits: list[Counter[Trait]],
    skipped_classes: frozenset[str] = frozenset(),
) -> _TaskResults:
    """Runs every task once. `traits` is what an earlier round saw of each source's rows."""
    sources, packed = discovery.sources, discovery.packed
    owners = [(root, subset) for root, source in enumerate(sources) for subset in source.subsets]

    def task(number: int) -> ScanTask:
        root, subset = owners[packed[number].subset]
        schema = with_extra_fields(LabelSchema.of(subset.names, subset.kpt_shape), traits[root])
        versions, refused = packed[number].versions, sources[root].refused_images
        return ScanTask(
            number=number,
            store=sources[root].store,
            root=root,
            folder=sources[root].folder,
            prefix=sources[root].prefix,
            entries=packed[number],
            cached=cache.lookup(versions) | {v: refused[v] for v in refused.keys() & versions},
            parse=subset.parse,
            schema=schema._replace(skipped_classes=skipped_classes),
            points=discovery.kpt_shape[0] if discovery.kpt_shape else 0,
            exif=subset.exif,
            forced_exif=sources[root].options.exif,
            size_mismatch=sources[root].options.size_mismatch,
        )

    logs: list[dict[str, ProblemLog]] = [defaultdict(ProblemLog) for _ in sources]
    gathered = _TaskResults([], logs, [Counter() for _ in sources])
    listener.begin("Scanning", sum(len(entries.versions) for entries in packed), "images")
    try:
        for result in map_tasks(run_scan_task, map(task, range(len(packed)))):
            root, subset = owners[packed[result.number].subset]
            logs[root][subset.split].add(result.problems)
            gathered.traits[root] += result.row_traits
            result.problems = []
            gathered.results.append(result)
            listener.advance(len(packed[result.number].versions))
    finally:
        listener.end()
    gathered.results.sort(key=attrgetter("number"))
    return gathered


def _source_problems(
    discovery: Discovery, gathered: _TaskResults
) -> tuple[list[Problem], Counter[str]]:
    """Returns the problems in the sources' files, and the count of those too many to list."""
    problems, unlisted = list[Problem](), Counter[str]()
    for source, logs, traits in zip(discovery.sources, gathered.logs, gathered.traits, strict=True):
        log = ProblemLog(source.problems)
        log.add(Problem(cause, message, source.folder) for cause, message in doubts(traits))
        log.add_splits(logs.values())
        kept, dropped = log.result()
        problems += (problem._replace(file=source.show(problem.file)) for problem in kept)
        unlisted += dropped
        if source.options.strict:
            _refuse_repairs(problems[len(problems) - len(kept) :], dropped)
    return problems, unlisted


def _refuse_repairs(problems: list[Problem], unlisted: Counter[str]) -> None:
    if repairs := [p for p in problems if p.action != NOTED]:
        count = len(repairs) + sum(n for cause, n in unlisted.items() if CAUSES[cause][1] != NOTED)
        raise PrepError(
            f"--strict allows no repairs, and the source needs {count:,}. "
            f"The first is {min(repairs, key=_SORT_KEY)}.",
            "Run `prep check` without --strict to see them all.",
        )


def _refuse_all_left_out(problems: list[Problem]) -> None:
    if fatal := [problem for problem in problems if problem.action == LEFT_OUT]:
        cause = Counter(sorted(problem.cause for problem in fatal)).most_common(1)[0][0]
        example = min((problem for problem in fatal if problem.cause == cause), key=_SORT_KEY)
        raise PrepError(
            f"Every training image had to be left out; for example, {example}.",
            "" if cause == "other-format" else "Correct the files.",  # its message has the remedy
        )
