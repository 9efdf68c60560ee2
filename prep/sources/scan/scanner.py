"""Runs the scan's tasks, and gathers their results into the catalog and its report."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from typing import Any

import numpy as np
import xxhash

from prep.catalog import Catalog, ImageTable
from prep.causes import CAUSES, LEFT_OUT, NOTED
from prep.errors import PrepError
from prep.events import Listener
from prep.sources.annotations import Category, LabelSchema, Subset
from prep.sources.classes import category_ids, merge_classes
from prep.sources.discover.discovery import DiscoveredSource, Discovery
from prep.sources.paths import portable
from prep.sources.problems import Problem, ProblemLog
from prep.sources.scan.cache import ScanCache
from prep.sources.scan.report import build_report, catalog_problems
from prep.sources.scan.task import ScanTask, ScanTaskResult, run_scan_task

MapTasks = Callable[
    [Callable[[ScanTask], ScanTaskResult], Iterable[ScanTask]], Iterable[ScanTaskResult]
]
_SORT_KEY = attrgetter("sort_key")


@dataclass(frozen=True)
class ScanResult:
    catalog: Catalog
    report: dict[str, Any]  # what `prep check --json` prints
    cache: bytes  # spares the next scan from reading unchanged images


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
    owners = [
        (root, subset) for root, source in enumerate(discovery.sources) for subset in source.subsets
    ]

    def tasks(cached: ScanCache) -> Iterator[ScanTask]:
        for number, entries in enumerate(discovery.packed):
            yield _task(discovery, number, *owners[entries.subset], cached)

    by_subset: list[list[ScanTaskResult]] = [[] for _ in owners]
    logs = [ProblemLog(source.problems) for source in discovery.sources]
    polygon_rows = [Counter[int]() for _ in discovery.sources]
    listener.begin("Scanning", sum(len(entries.versions) for entries in discovery.packed), "images")
    try:
        for result in map_tasks(run_scan_task, tasks(ScanCache.from_bytes(cache))):
            owner = discovery.packed[result.number].subset
            root = owners[owner][0]
            logs[root].add(result.problems)
            polygon_rows[root] += result.polygon_rows
            result.problems = []
            by_subset[owner].append(result)
            listener.advance(len(discovery.packed[result.number].versions))
    finally:
        listener.end()
    for group in by_subset:
        group.sort(key=lambda result: result.number)

    problems, unlisted = set[Problem](), Counter[str]()
    for source, log, lengths in zip(discovery.sources, logs, polygon_rows, strict=True):
        log.add(_keypoint_hint(source, lengths))
        kept, dropped = log.result()
        problems.update(problem._replace(file=source.show(problem.file)) for problem in kept)
        unlisted += dropped
    if discovery.options.strict:
        _refuse_repairs(problems, unlisted)
    updated = ScanCache.join([done.cache for group in by_subset for done in group]).to_bytes()
    exif_ignored = sum(result.exif_ignored for group in by_subset for result in group)
    catalog = _catalog(discovery, [subset for _, subset in owners], by_subset)
    _refuse_empty(discovery, catalog, problems)
    if discovery.options.val_fraction and not len(catalog.val):
        listener.warn("--val-fraction picked no image, so there is no val split.")
    report = build_report(
        catalog,
        sorted(problems.union(catalog_problems(catalog)), key=_SORT_KEY),
        unlisted,
        sources=[{"name": source.name, "format": source.format} for source in discovery.sources],
        exif_ignored=exif_ignored,
    )
    return ScanResult(catalog, report, updated)


def _task(
    discovery: Discovery, number: int, root: int, subset: Subset, cached: ScanCache
) -> ScanTask:
    source, entries = discovery.sources[root], discovery.packed[number]
    return ScanTask(
        number=number,
        store=source.store,
        root=root,
        folder=source.folder,
        prefix=source.prefix,
        entries=entries,
        cached=cached.lookup(entries.versions),
        parse=subset.parse,
        schema=LabelSchema.of(subset.names, subset.kpt_shape)._replace(
            legacy=discovery.options.legacy
        ),
        points=discovery.kpt_shape[0] if discovery.kpt_shape else 0,
        exif=subset.exif,
        forced_exif=discovery.options.exif,
    )


def _keypoint_hint(source: DiscoveredSource, lengths: Counter[int]) -> Iterator[Problem]:
    if len(lengths) == 1 and (fields := next(iter(lengths))) > 7:
        message = (
            f"every polygon row has {fields} fields; if they are a box and keypoints, "
            f"give --kpt-shape {(fields - 5) // 2},2"
        )
        yield Problem("maybe-keypoints", message, source.folder)


def _catalog(
    discovery: Discovery, subsets: list[Subset], by_subset: list[list[ScanTaskResult]]
) -> Catalog:
    found = [{c for result in group for c in result.categories} for group in by_subset]
    names, maps = merge_classes(subsets, found)
    tables: dict[str, list[ImageTable]] = {"train": [], "val": []}
    for subset, group, classes in zip(subsets, by_subset, maps, strict=True):
        tables[subset.split] += [_renumbered(result, classes) for result in group]
        group.clear()  # so that the pieces are freed once they are joined
    train, val = (_in_order(ImageTable.join(tables.pop(split))) for split in ("train", "val"))
    if fraction := discovery.options.val_fraction:
        # Keys lack the prefix that paths gain when another source is added.
        held_out = np.array(
            [_hash_fraction(portable(key)) < fraction for key in train.keys], np.bool_
        )
        train, val = train.take(np.flatnonzero(~held_out)), train.take(np.flatnonzero(held_out))
    return Catalog(
        names=names,
        roots=discovery.roots,
        train=train,
        val=val,
        kpt_shape=discovery.kpt_shape,
        flip_idx=discovery.flip_idx,
        category_ids=category_ids(subsets, names),
    )


def _renumbered(result: ScanTaskResult, classes: dict[Category, int]) -> ImageTable:
    table = result.table
    numbers = np.array([classes[category] for category in result.categories], np.int32)
    labels = dataclasses.replace(table.labels, classes=numbers[table.labels.classes])
    return dataclasses.replace(table, labels=labels)


def _in_order(table: ImageTable) -> ImageTable:
    if any(path > following for path, following in pairwise(table.paths)):
        table = table.sorted()
    for path, following in pairwise(table.paths):
        if path == following:
            raise PrepError(
                f"Two annotation files of one split both label {path}.",
                "Give --src the one to use.",
            )
    return table


def _hash_fraction(path: str) -> float:
    """From 0 to 1, by the path alone, so that adding images moves none between splits."""
    return xxhash.xxh3_64_intdigest(path.encode()) / 2**64


def _refuse_repairs(problems: set[Problem], unlisted: Counter[str]) -> None:
    if repairs := [problem for problem in problems if problem.action != NOTED]:
        count = len(repairs) + sum(n for cause, n in unlisted.items() if CAUSES[cause][1] != NOTED)
        raise PrepError(
            f"--strict allows no repairs, and the source needs {count:,}. "
            f"The first is {min(repairs, key=_SORT_KEY)}.",
            "Run `prep check` without --strict to see them all.",
        )


def _refuse_empty(discovery: Discovery, catalog: Catalog, problems: set[Problem]) -> None:
    fatal = [problem for problem in problems if problem.action == LEFT_OUT]
    if not len(catalog.train) and len(catalog.val) and discovery.options.val_fraction:
        raise PrepError("--val-fraction leaves no image to train on.", "Give a smaller share.")
    if fatal and not len(catalog.train):
        cause = Counter(sorted(problem.cause for problem in fatal)).most_common(1)[0][0]
        example = min((problem for problem in fatal if problem.cause == cause), key=_SORT_KEY)
        raise PrepError(
            f"Every training image had to be left out; for example, {example}.",
            "Correct the files, or say how to read them with --format or --kpt-shape.",
        )
