"""Merges the subsets' class names into one list, and their keypoints into one shape."""

import dataclasses
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from prep.errors import PrepError
from prep.sources.annotations import Category, Subset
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


def keypoint_scoring(subsets: Sequence[Subset], renames: Mapping[str, str]) -> dict[str, Any]:
    """Collects the report's `kpt_oks_sigmas`, and its `kpt_names` by class name."""
    sigmas = {subset.kpt_oks_sigmas for subset in subsets if subset.kpt_oks_sigmas}
    if len(sigmas) > 1:
        raise PrepError("The sources disagree about kpt_oks_sigmas.", "Make their YAMLs agree.")
    names = {
        renames.get(name, name): subset.kpt_names[number]
        for subset in subsets
        for number, name in enumerate(subset.names or ())
        if subset.kpt_names and number in subset.kpt_names
    }
    return {"kpt_oks_sigmas": list(sigmas.pop()) if sigmas else None, "kpt_names": names or None}


def merge_classes(
    subsets: Sequence[Subset], found: Sequence[Collection[Category]]
) -> tuple[tuple[str, ...], list[dict[Category, int]]]:
    """Returns the subsets' merged class names, and for each a map from category to class number."""
    if all(subset.is_nameless for subset in subsets):
        count = 1 + max((int(number) for numbers in found for number in numbers), default=0)
        return tuple(map(str, range(count))), [{n: int(n) for n in numbers} for numbers in found]
    # Names from label files are sorted together, so that it does not matter which split has one.
    listed = [subset.names or () for subset in subsets]
    unlisted = sorted({name for names in found for name in names if isinstance(name, str)})
    classes = {key: number for number, key in enumerate(_merged([*listed, unlisted]))}
    maps = []
    for subset, categories in zip(subsets, found, strict=True):
        keys = _numbered(subset.names) if subset.names else list(classes)
        if beyond := [n for n in categories if isinstance(n, int) and n >= len(keys)]:
            raise PrepError(
                f"The val source has class {max(beyond)}, but there are {len(keys)} classes.",
                "Put a classes.txt in its folder, with one name on each line.",
            )
        maps.append({c: classes[(c, 0) if isinstance(c, str) else keys[c]] for c in categories})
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
