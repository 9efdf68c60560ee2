"""Finds and loads multi-image annotation files, such as COCO JSON, and locates their images."""

import functools
import gc
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from prep.errors import PrepError
from prep.sources.annotations import ImageEntry, Subset
from prep.sources.discover.resolver import clean_path
from prep.sources.discover.source import Source
from prep.sources.formats.common.label_files import evenly_spaced
from prep.sources.limits import MAX_ANNOTATION_BYTES, MAX_NESTING
from prep.sources.paths import (
    below,
    child,
    folded,
    is_image,
    is_within,
    names_trainval,
    split_named,
    stem_of,
)

_NEAR_THE_TOP = 2  # folders down
_MAX_DEPTH = 4
_FILES_SAMPLED = 64  # of a folder, which may hold a file of another kind for every image


def is_json_or_xml(head: str) -> bool:
    return bool(re.match(r'\s*(\{\s*"|\[\s*[{\["]|<[?\w!])', head))


def files_fitting(source: Source, pattern: str, fits: Callable[[str], bool]) -> list[str]:
    """Finds the annotation files to read: the name matches `pattern`, and `fits` the start."""
    return split_files(source, all_files_fitting(source, pattern, fits))


def all_files_fitting(source: Source, pattern: str, fits: Callable[[str], bool]) -> list[str]:
    """Finds every matching file near the top of the source, or deeper if there are none."""
    is_named, found = re.compile(pattern, re.IGNORECASE).fullmatch, list[str]()
    for folder, listing in source.tree.walk(source.home, _MAX_DEPTH):
        if found and below(folder, source.home).count("/") >= _NEAR_THE_TOP:
            break
        files = [child(folder, name) for name in listing.files if is_named(name)]
        if any(fits(source.tree.head(file)) for file in evenly_spaced(files, _FILES_SAMPLED)):
            found += [file for file in files if fits(source.tree.head(file))]
    return found


def split_files(source: Source, files: list[str]) -> list[str]:
    """Drops the files that repeat others: where one is named for train, any named for no split."""
    named = [file for file in files if split_named(source.show(file)) == "train"]
    if not named:
        return files
    joined = [file for file in named if names_trainval(source.show(file))]
    spare = joined if joined != named else []
    for file in files:
        if file in spare:
            source.report("unused-images", "it is taken to repeat train and val", file)
        elif not split_named(source.show(file)):
            source.pass_over(file, f"it names no split, and {source.show(named[0])} does")
    return [file for file in files if split_named(source.show(file)) and file not in spare]


def settle_splits(source: Source, files: list[str], subsets: list[Subset]) -> list[Subset]:
    """Keeps val and test images out of train, where an annotation file covers several splits.

    A `trainval` file loses the images that val has. A file that names no split is divided by
    what its images state, or else by their folders.
    """
    names = [source.show(file) for file in files]
    if any(map(names_trainval, names)):
        held_out = {e.image for subset in subsets if subset.split == "val" for e in subset.entries}
        parted = [
            replace(subset, entries=[e for e in subset.entries if e.image not in held_out])
            if subset.split == "train"
            else subset
            for subset in subsets
        ]
        has_train = any(subset.entries for subset in parted if subset.split == "train")
        return parted if has_train else subsets  # small datasets validate on all they have
    if any(map(split_named, names)) or any(subset.split != "train" for subset in subsets):
        return subsets
    split_of = functools.cache(lambda folder: split_named(source.show(folder)))

    def split(entry: ImageEntry) -> str:
        stated = getattr(entry.labels, "stated_split", None)
        return stated or split_of(posixpath.dirname(entry.image)) or "train"

    splits = {split(entry) for subset in subsets for entry in subset.entries}
    if len(splits) < 2:
        return subsets
    chosen = source.by_split({child(source.home, name): name for name in splits})
    return [
        replace(subset, split=name, entries=entries)
        for subset in subsets
        for name, own in chosen.items()
        if (entries := [entry for entry in subset.entries if split(entry) in own])
    ]


def stated_split(record: dict[str, Any]) -> str | None:
    """Returns the split that an image's own record states, for its labels' `stated_split`."""
    return split_named(record["split"]) if isinstance(record.get("split"), str) else None


def image_folders(source: Source, file: str, split: str) -> list[str]:
    """Lists the folders in which common exporters put the images of an annotation file's split."""
    folder = posixpath.dirname(file)
    tops = [top for top in (folder, posixpath.dirname(folder)) if is_within(top, source.home)]
    inners = (f"images/{split}", split) if split else ()
    places = [child(top, inner) for top in tops for inner in inners]
    places += [*tops, *(child(top, inner) for top in tops for inner in ("images", "data"))]
    return list(filter(source.tree.is_folder, places))


def with_suffixes(source: Source, paths: Collection[str], bases: list[str]) -> list[str]:
    """Completes the image paths that were written without a suffix, such as `.jpg`."""
    if all(map(is_image, paths)):
        return list(paths)
    endings: dict[str, set[str]] = defaultdict(set)
    for _, listing in source.tree.walk(source.home):
        for name in filter(is_image, listing.files):
            endings[folded(stem_of(name))].add(posixpath.splitext(name)[1].lower())

    def whole(path: str) -> str:
        stem = folded(posixpath.basename(clean_path(path)))
        options = [] if is_image(path) else [path + ending for ending in endings.get(stem, ())]
        if len(options) > 1:  # its mask, say, is in another folder
            options = [
                option
                for option in options
                if any(map(source.tree.file_at, source.resolver.literal(option, bases)))
            ]
        return options[0] if len(options) == 1 else path

    return list(map(whole, paths))


def load_json(
    source: Source, file: str, hook: Callable[[dict[str, Any]], Any] | None = None
) -> Any:
    """Parses a JSON file. `hook` may replace each object as soon as it is parsed."""
    place = source.tree.locate(file)
    was_collecting = gc.isenabled()
    gc.disable()  # it would search millions of new objects, over and over, and find no cycle
    try:
        return json.loads(source.tree.text(file, MAX_ANNOTATION_BYTES), object_hook=hook)
    except ValueError as error:
        raise PrepError(f"{place} is not valid JSON: {error}.", "Export it again.") from None
    except RecursionError:
        raise PrepError(
            f"{place} is nested past the limit of {MAX_NESTING} levels.", "Check the file."
        ) from None
    finally:
        if was_collecting:
            gc.enable()
