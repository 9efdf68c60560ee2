"""Merges the subsets' class names into one list, and their keypoints into one shape."""

import dataclasses
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from prep.errors import PrepError
from prep.sources.annotations import Category, Subset, is_named
from prep.sources.options import SourceOptions
from prep.sources.problems import Problem, quoted


def inherit_names(train: list[Subset], val: list[Subset]) -> list[Subset]:
    """Gives a separate val source train's class names and keypoints, where it has none."""
    if all(subset.is_nameless for subset in train) and not all(
        subset.is_nameless for subset in val
    ):
        raise PrepError(
            "The val source names its classes, and the training source does not.",
            "Put a classes.txt in the training source's folder, with one name on each line.",
        )
    names = _merged([subset.names or () for subset in train])
    known = bool(names) and not any(subset.named_in_labels for subset in train)
    kpt_shape = next((subset.kpt_shape for subset in train if subset.kpt_shape), None)
    first, *others = (subset.number_names for subset in train)
    if first and all(other == first for other in others):
        val = [with_number_names(s, first) if s.number_names is None else s for s in val]
    return [
        dataclasses.replace(
            subset,
            names=tuple(name for name, _ in names)
            if subset.is_nameless and known
            else subset.names,
            kpt_shape=subset.kpt_shape or kpt_shape,
        )
        for subset in val
    ]


def with_number_names(subset: Subset, number_names: dict[int, str]) -> Subset:
    """Says what a subset's classes are called if they are all numbers, and renames those listed."""
    names = subset.names
    if names and not any(map(is_named, names)):
        names = tuple(_name_of(number, number_names) for number in names)
    return dataclasses.replace(subset, names=names, number_names=number_names)


def _name_of(number: str, number_names: dict[int, str]) -> str:
    if int(number) not in number_names:
        raise PrepError(
            f"The labels' classes are numbers, and class {number} has no name among "
            f"{quoted(list(number_names.values()))}, which count from {min(number_names)}.",
            "Give the names file a line for each number from 0, or remove it.",
        )
    return number_names[int(number)]


def agreed_keypoints(
    subsets: list[Subset], options: SourceOptions
) -> tuple[tuple[int, int] | None, tuple[int, ...] | None]:
    """Returns the keypoints' shape and flip order, and refuses subsets that disagree on them."""
    shapes = [subset.kpt_shape for subset in subsets if subset.kpt_shape]
    counts = sorted({shape[0] for shape in shapes})
    if len(counts) > 1:
        raise PrepError(
            f"Some labels have {counts[0]} keypoints, and some have {counts[1]}.",
            "Make a dataset of each kind.",
        )
    if not shapes:
        if options.kpt_shape:
            raise PrepError("--kpt-shape is given, but the labels hold no keypoints.", "Drop it.")
        if options.flip_idx:
            raise PrepError("--flip-idx is given, but there are no keypoints.", "Add --kpt-shape.")
        return None, None
    orders = {tuple(options.flip_idx or subset.flip_idx or ()) for subset in subsets} - {()}
    if len(orders) > 1:
        raise PrepError("The sources disagree about flip_idx.", "Settle it with --flip-idx.")
    order = orders.pop() if orders else None
    if order and sorted(order) != list(range(counts[0])):
        raise PrepError(
            f"The flip order {list(order)} does not fit {counts[0]} keypoints.",
            f"Give flip_idx or --flip-idx each number from 0 to {counts[0] - 1} once.",
        )
    return max(shapes), order


def keypoint_scoring(
    sources: Sequence[tuple[Sequence[Subset], SourceOptions]], options: SourceOptions
) -> dict[str, Any]:
    """Collects the report's `kpt_oks_sigmas`, and its `kpt_names` by class name.

    A class is renamed by its source's own options, and then by `options`.
    """
    subsets = [subset for own, _ in sources for subset in own]
    sigmas = {subset.kpt_oks_sigmas for subset in subsets if subset.kpt_oks_sigmas}
    if len(sigmas) > 1:
        raise PrepError("The sources disagree about kpt_oks_sigmas.", "Make their YAMLs agree.")
    names = {
        _renamed(_renamed(name, own_options), options): subset.kpt_names[number]
        for own, own_options in sources
        for subset in own
        for number, name in enumerate(subset.names or ())
        if subset.kpt_names and number in subset.kpt_names
    }
    return {"kpt_oks_sigmas": list(sigmas.pop()) if sigmas else None, "kpt_names": names or None}


def _renamed(name: str, options: SourceOptions) -> str:
    return dict(options.rename_class).get(name, name)


def merge_classes(
    subsets: Sequence[Subset], found: Sequence[Collection[Category]]
) -> tuple[tuple[str, ...], list[dict[Category, int]]]:
    """Returns the subsets' merged class names, and for each a map from category to class number."""
    if all(subset.is_nameless for subset in subsets):
        count = 1 + max((int(number) for numbers in found for number in numbers), default=0)
        return tuple(map(str, range(count))), [{n: int(n) for n in numbers} for numbers in found]
    are_numbers = not any(is_named(category) for categories in found for category in categories)
    spelled = [
        {
            c: _name_of(c, subset.number_names)
            if are_numbers and subset.number_names and isinstance(c, str)
            else c
            for c in categories
        }
        for subset, categories in zip(subsets, found, strict=True)
    ]
    # Names from label files are sorted together, so that it does not matter which split has one.
    listed = [subset.names or () for subset in subsets]
    unlisted = sorted({name for own in spelled for name in own.values() if isinstance(name, str)})
    classes = {key: number for number, key in enumerate(_merged([*listed, unlisted]))}
    maps = []
    for subset, categories in zip(subsets, spelled, strict=True):
        keys = _numbered(subset.names) if subset.names else list(classes)
        if beyond := [n for n in categories if isinstance(n, int) and n >= len(keys)]:
            raise PrepError(
                f"The val source has class {max(beyond)}, but there are {len(keys)} classes.",
                "Put a classes.txt in its folder, with one name on each line.",
            )
        maps.append(
            {c: classes[(n, 0) if isinstance(n, str) else keys[n]] for c, n in categories.items()}
        )
    return tuple(name for name, _ in classes), maps


def align_classes(
    lists: Sequence[Sequence[str]], order: Sequence[Sequence[str]]
) -> tuple[tuple[str, ...], list[list[int]]]:
    """Merges the lists of names in `order` into one, and renumbers each of `lists` to match it.

    >>> align_classes([["b"], ["a", "b"]], [["b"], ["a", "b"]])
    (('b', 'a'), [[0], [1, 0]])
    """
    classes = {key: number for number, key in enumerate(_merged(order))}
    numbers = [[classes[key] for key in _numbered(names)] for names in lists]
    return tuple(name for name, _ in classes), numbers


def lookalikes(names: Sequence[str]) -> Iterator[Problem]:
    """Notes names that differ in case, spacing or a final full stop, as typing them leaves."""
    firsts: dict[str, str] = {}
    for name in names:
        key = re.sub(r"[\s_\0]|\.$", "", unicodedata.normalize("NFKC", name).casefold())
        if (first := firsts.setdefault(key, name)) != name and len(key) > 1:  # A and a are letters
            message = (
                f"{quoted(first)} and {quoted(name)} are two classes; --rename-class merges them"
            )
            yield Problem("class-names", message, ".")


def category_ids(subsets: Sequence[Subset], names: tuple[str, ...]) -> tuple[int | str, ...] | None:
    """Returns the classes' ids in a COCO file that has them all: val's if it can, for scoring."""
    for subset in sorted(subsets, key=lambda subset: subset.split != "val"):
        if subset.names and subset.category_ids:
            ids = dict(zip(_numbered(subset.names), subset.category_ids, strict=True))
            if all(key in ids for key in _numbered(names)):
                return tuple(ids[key] for key in _numbered(names))
    return None


def _merged(lists: Sequence[Sequence[str]]) -> list[tuple[str, int]]:
    return list(dict.fromkeys(key for names in lists for key in _numbered(names)))


def _numbered(names: Sequence[str]) -> list[tuple[str, int]]:
    """Pairs each name with its occurrence number: equal names in one list are separate classes."""
    seen: Counter[str] = Counter()
    keys = []
    for name in names:
        keys.append((name, seen[name]))
        seen[name] += 1
    return keys
