"""Joins the tasks' results into one catalog: its classes, pixel ranges and splits."""

import dataclasses
from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np

from prep.catalog import Catalog, ImageTable
from prep.errors import PrepError
from prep.images import PixelRange, ValueSpan
from prep.sources.annotations import Category
from prep.sources.classes import category_ids, lookalikes, merge_classes
from prep.sources.discover.discovery import Discovery
from prep.sources.problems import Problem
from prep.sources.scan import oriented
from prep.sources.scan.class_edits import edit_classes
from prep.sources.scan.pixel_range import choose_range, describe_range
from prep.sources.scan.report import missing_objects, name_doubts
from prep.sources.scan.splits import hold_out, leaks
from prep.sources.scan.task import ScanTaskResult


def assemble_catalog(
    discovery: Discovery, results: list[ScanTaskResult]
) -> tuple[Catalog, list[Problem]]:
    """The catalog, and the problems that show only in all of it. Empties `results`."""
    options = discovery.options
    subsets = [subset for source in discovery.sources for subset in source.subsets]
    owners = [discovery.packed[result.number].subset for result in results]
    problems = _set_pixel_ranges(discovery, results)
    is_oriented = _judge_shapes(discovery, results, problems)
    found: list[set[Category]] = [set() for _ in subsets]
    for owner, result in zip(owners, results, strict=True):
        found[owner].update(result.categories)
    names, maps = merge_classes(subsets, found)
    tables: dict[str, list[ImageTable]] = {"train": [], "val": []}
    for owner, result in zip(owners, results, strict=True):
        tables[subsets[owner].split].append(_renumbered(result, maps[owner]))
    results.clear()  # so that the pieces are freed once they are joined
    train, val = (_in_order(ImageTable.join(tables.pop(split))) for split in ("train", "val"))
    train, val = (oriented.with_corners(table, is_oriented) for table in (train, val))
    if options.val_fraction:
        train, val = hold_out(train, options.val_fraction, options.val_group, discovery.sources)
    catalog = Catalog(
        names=names,
        roots=discovery.roots,
        train=train,
        val=dataclasses.replace(val, weights=None),
        kpt_shape=discovery.kpt_shape,
        flip_idx=discovery.flip_idx,
        category_ids=category_ids(subsets, names),
    )
    catalog, drops = edit_classes(catalog, options)
    problems += lookalikes(catalog.names)
    problems += [*drops, *name_doubts(catalog), *missing_objects(catalog)]
    return catalog, [*problems, *leaks(catalog, options.val_group, discovery.sources)]


def _set_pixel_ranges(discovery: Discovery, results: list[ScanTaskResult]) -> list[Problem]:
    """Gives every deep image its source's range, and says which that is."""
    options = discovery.options
    groups: dict[int, list[ScanTaskResult]] = defaultdict(list)
    for result in results:
        if result.spans:  # a separate val source follows the first, or scores would mean little
            groups[int(result.table.rows["root"][0]) % len(options.sources)].append(result)
    problems = []
    for root, group in groups.items():
        spans: list[ValueSpan] = [span for result in group for span in result.spans.values()]
        chosen: PixelRange | None = options.pixel_range or choose_range(spans)
        for result in group:
            for row in result.spans:
                result.table.pixel_ranges[row] = chosen
        if message := describe_range(spans, chosen):
            problems.append(Problem("pixel-range", message, discovery.sources[root].show()))
    if options.pixel_range and not groups:
        problems.append(
            Problem("pixel-range", "there are none, so --pixel-range does nothing", ".")
        )
    return problems


def _judge_shapes(
    discovery: Discovery, results: list[ScanTaskResult], problems: list[Problem]
) -> bool:
    """Whether the catalog has oriented boxes: it does if any of its sources has."""
    options = discovery.options
    if options.oriented is not None:
        return options.oriented
    by_source: dict[int, Counter[str]] = defaultdict(Counter)
    for result in results:
        if len(result.table):
            by_source[int(result.table.rows["root"][0])] += result.shapes
    if any(map(oriented.are_oriented, by_source.values())):
        return True
    for root, shapes in by_source.items():
        if message := oriented.doubt(shapes):
            problems.append(Problem("maybe-oriented", message, discovery.sources[root].show()))
    return False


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
