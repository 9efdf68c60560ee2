"""Joins the tasks' results into one catalog: its classes, pixel ranges and splits."""

import dataclasses
from collections import Counter, defaultdict
from itertools import islice, pairwise
from typing import NamedTuple

from prep.catalog import Catalog, ImageTable
from prep.errors import PrepError
from prep.sources.annotations import Category
from prep.sources.classes import category_ids, lookalikes, merge_classes
from prep.sources.discover.discovery import Discovery
from prep.sources.limits import MAX_LISTED_PROBLEMS
from prep.sources.problems import Problem
from prep.sources.scan import oriented
from prep.sources.scan.cache import ScanCache
from prep.sources.scan.class_edits import edit_classes, renumbered_table, select_classes
from prep.sources.scan.mixing import MemberCatalog, merge_members, unlabelled_classes
from prep.sources.scan.pixel_range import set_pixel_ranges
from prep.sources.scan.report import missing_objects, name_doubts
from prep.sources.scan.splits import find_copies, hold_out, leaks, near_duplicate_rows
from prep.sources.scan.task import ScanTaskResult


class Assembled(NamedTuple):
    catalog: Catalog  # of whole frames, and as yet without regions for unlabelled classes
    unlabelled: list[list[int]]  # for each root, the classes that it does not label
    near_duplicates: list[dict[str, str]]  # the paths of a `val` image and of its `train` copy
    problems: list[Problem]  # those that show only in the whole


def assemble_catalog(
    discovery: Discovery, results: list[ScanTaskResult], cache: ScanCache
) -> Assembled:
    """Joins the results of the scan's tasks. Empties `results`, so that the pieces are freed."""
    options, sources = discovery.options, discovery.sources
    problems = set_pixel_ranges(discovery, results)
    is_oriented = _judge_shapes(discovery, results, problems)
    by_member: list[list[ScanTaskResult]] = [[] for _ in discovery.mix.members]
    for result in results:
        by_member[sources[result.root].member].append(result)
    results.clear()
    parts = [_member_catalog(discovery, n, own, problems) for n, own in enumerate(by_member)]
    catalog = merge_members(parts, discovery.mix.names)
    train, val = (
        oriented.with_corners(_in_order(table), is_oriented)
        for table in (catalog.train, catalog.val)
    )
    has_val = len(val) or any(one.options.val_fraction or one.options.fold for one in sources)
    copies = find_copies(train, val, cache) if has_val else []
    train, val = hold_out(train, val, sources, copies)
    subsets = [s for one in sources if not one.options.rename_class for s in one.subsets]
    catalog = dataclasses.replace(
        catalog,
        train=train,
        val=dataclasses.replace(_in_order(val), weights=None),
        category_ids=category_ids(subsets, catalog.names),
    )
    catalog, drops = edit_classes(catalog, options)
    problems += lookalikes(catalog.names)
    problems += [*drops, *name_doubts(catalog), *missing_objects(catalog)]
    duplicates = near_duplicate_rows(catalog, copies)
    problems += leaks(catalog, sources, duplicates)
    pairs = [
        {"val": catalog.val.paths[row], "train": catalog.train.paths[twin]}
        for row, twin in islice(duplicates.items(), MAX_LISTED_PROBLEMS)
    ]
    unlabelled = [unlabelled_classes(parts[one.member], catalog.names, options) for one in sources]
    return Assembled(catalog, unlabelled, pairs, problems)


def _member_catalog(
    discovery: Discovery, number: int, results: list[ScanTaskResult], problems: list[Problem]
) -> MemberCatalog:
    """Joins one member's results, and applies its weight and its own class edits."""
    member, subsets = discovery.mix.members[number], discovery.subsets
    found: dict[int, set[Category]] = defaultdict(set)  # by subset
    for result in results:
        found[discovery.packed[result.number].subset].update(result.categories)
    own = [subsets[subset] for subset in found]
    names, maps = merge_classes(own, list(found.values()))
    classes = dict(zip(found, maps, strict=True))
    tables: dict[str, list[ImageTable]] = {"train": [], "val": []}
    for result in results:
        subset = discovery.packed[result.number].subset
        table = renumbered_table(result.table, [classes[subset][c] for c in result.categories])
        table = dataclasses.replace(table, weights=table.each_weight * member.weight)
        tables[subsets[subset].split].append(table)
    results.clear()
    train, val = (ImageTable.join(tables.pop(split)) for split in ("train", "val"))
    if member.options.fold:  # the folds divide train and val together
        known = set(train.paths)
        others = val.take([row for row, path in enumerate(val.paths) if path not in known])
        train, val = ImageTable.join([train, others]), val.take([])
    catalog = Catalog(
        names=names,
        roots=discovery.roots,
        train=train,
        val=val,
        kpt_shape=discovery.kpt_shape,
        flip_idx=discovery.flip_idx,
    )
    source = next(source for source in discovery.sources if source.member == number)
    try:
        catalog, drops = edit_classes(catalog, member.options)
    except PrepError as error:
        raise PrepError(f"For {source.name}, {error.cause}", error.fix) from None
    problems += (drop._replace(file=source.show()) for drop in drops)
    is_nameless = all(subset.is_nameless for subset in own) and not member.options.rename_class
    if member.kept is not None and not is_nameless:
        catalog = select_classes(catalog, [name for name in catalog.names if name in member.kept])
    return MemberCatalog(
        name=source.name,
        member=member,
        catalog=catalog,
        has_objects=any(found.values()),
        is_nameless=is_nameless,
        unlisted=() if is_nameless else set(names).difference(*(s.names or () for s in own)),
    )


def _judge_shapes(
    discovery: Discovery, results: list[ScanTaskResult], problems: list[Problem]
) -> bool:
    """Decides whether the catalog has oriented boxes: it does if any of its sources has."""
    choices = [source.options.oriented for source in discovery.sources]
    by_source: dict[int, Counter[str]] = defaultdict(Counter)
    for result in results:
        if choices[result.root] is None:
            by_source[result.root] += result.shapes
    if any(choices) or any(map(oriented.are_oriented, by_source.values())):
        return True
    for root, shapes in by_source.items():
        if message := oriented.doubt(shapes):
            problems.append(Problem("maybe-oriented", message, discovery.sources[root].show()))
    return False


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
