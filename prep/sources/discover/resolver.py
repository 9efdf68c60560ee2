"""Finds the files that an annotation file names, even by their paths on another machine."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from urllib.parse import unquote

from prep.errors import PrepError
from prep.sources.discover.tree import FileTree
from prep.sources.paths import below, child, folded, is_image, split_named

_ABSOLUTE = re.compile(r"/|~|[a-zA-Z]:/|[a-zA-Z0-9+]+://")
PathEnding = tuple[str, ...]


def clean_path(written: str) -> str:
    """Turns backslashes forward, and strips a path of quotes and of the link that holds it."""
    path = written.strip().replace("\\", "/")
    path = path[1:-1] if len(path) > 1 and path[0] == path[-1] and path[0] in "\"'" else path
    if "?d=" in path:  # as Label Studio links to a local file
        return unquote(path.partition("?d=")[2])
    unsigned = path.partition("?")[0]
    return unsigned if path.startswith(("http://", "https://")) and is_image(unsigned) else path


class PathResolver:
    """Finds a path as it is written, or else by its longest ending in the dataset's folder.

    Folders above that one are tried but never searched, since they hold other datasets.
    """

    def __init__(self, tree: FileTree, home: str, on_moved: Callable[[str, str], None]) -> None:
        self._tree = tree
        self._home = home
        self._on_moved = on_moved
        self._candidates: dict[tuple[str, bool], list[list[str]]] = {}

    def literal(self, written: str, bases: Sequence[str]) -> list[str]:
        """Joins a written path to each of `bases`, without checking that the result exists."""
        path = clean_path(written)
        if _ABSOLUTE.match(path):
            own = self._tree.own_path(posixpath.expanduser(path.removeprefix("file://")))
            return [own] if own else []
        return [posixpath.normpath(child(base, path)) for base in bases]

    def files(
        self, written: Sequence[str], bases: Sequence[str], split: str | None = None
    ) -> list[str | None]:
        """Resolves each written path to a file, or None. `split` tells files of one name apart."""
        found = [self._as_written(path, bases) for path in written]
        if all(found):
            return found
        # Where its neighbours are in place, a file is missing, and a namesake is another file.
        folders = [posixpath.dirname(clean_path(path)) for path in written]
        in_place = {folder for folder, path in zip(folders, found, strict=True) if path}
        matches = {
            index: self._by_ending(written[index], folder)
            for index, folder in enumerate(folders)
            if not found[index] and folder not in in_place
        }
        # If each split numbers its images from 1, no match in another split can be believed.
        if split and any(len(paths) > 1 and self._in(split, paths) for paths in matches.values()):
            matches = {index: self._in(split, paths) for index, paths in matches.items()}
        for index, paths in matches.items():
            if paths:
                found[index] = self._only(written[index], paths)
        return found

    def file(self, written: str, bases: Sequence[str]) -> str | None:
        return self.files([written], bases)[0]

    def exported_folder(self, written: str) -> str | None:
        """Resolves Roboflow's `../valid/images`, which means a folder inside the export."""
        if not re.fullmatch(r"\.\./(train|valid|test)/images/?", clean_path(written)):
            return None
        own, own_train, other_train = (
            posixpath.normpath(child(self._home, path))
            for path in (clean_path(written)[3:], "train/images", "../train/images")
        )
        if self._tree.try_listing(own).has_images:
            return own
        # An export that lacks a split must not borrow the other's, whose classes may differ.
        is_nested = all(
            self._tree.try_listing(path).has_images for path in (own_train, other_train)
        )
        return own if is_nested else None

    def image_folder(self, written: str, bases: Sequence[str]) -> str | None:
        """Resolves a written path to a folder of images, or None."""
        if own := self.exported_folder(written):
            return self._only(written, [own])
        for path in self.literal(written, bases):
            if self._tree.is_folder(path):
                return path
        parts = _parts(clean_path(written))
        for start in range(len(parts)):
            ending = parts[start:]
            if split_named("/".join(ending)) != split_named("/".join(parts[-2:])):
                continue  # `valid/images` is not just any `images`
            # One name alone says too little to be believed anywhere but at the top.
            at_any_depth = len(ending) > 1 or len(parts) == 1
            matches = [
                folder
                for folder in self._folders_ending(ending, above=len(ending) > 1)
                if (at_any_depth or posixpath.dirname(folder) == self._home)
                and any(listing.has_images for _, listing in self._tree.walk(folder))
            ]
            if matches:
                return self._only(written, matches)
        return None

    def _as_written(self, written: str, bases: Sequence[str]) -> str | None:
        return next(filter(None, map(self._tree.file_at, self.literal(written, bases))), None)

    def _by_ending(self, written: str, folder: str) -> list[str]:
        name = posixpath.basename(clean_path(written))
        key = folder, is_image(name)
        if key not in self._candidates:
            self._candidates[key] = self._folders_like(*key)
        for spelling in dict.fromkeys((name, unquote(name))):  # tools that store URLs escape them
            for folders in self._candidates[key]:
                paths = (self._tree.file_at(child(place, spelling)) for place in folders)
                if matches := list(filter(None, paths)):
                    return matches
            if not (is_image(name) and self._candidates[key]):
                split = split_named("/".join(_parts(folder)[-2:]))
                if matches := self._files_named(spelling, split):
                    return matches
        return []

    def _in(self, split: str, paths: list[str]) -> list[str]:
        top = self._home
        return [
            p for p in paths if split_named(posixpath.relpath(p, top).rpartition("/")[0]) == split
        ]

    def _folders_like(self, folder: str, for_images: bool) -> list[list[str]]:
        """Lists the folders whose paths end as this one does, from the longest match down."""
        parts = _parts(folder)
        split = split_named("/".join(parts[-2:]))
        groups = []
        for start in range(len(parts)):
            matches = [
                match
                for match in self._folders_ending(parts[start:], above=True)
                if self._may_be(match, split)
                and (not for_images or self._tree.try_listing(match).has_images)
            ]
            if matches:
                groups.append(matches)
                if for_images:  # frames of different videos share their names
                    break
        return groups

    def _files_named(self, name: str, split: str | None) -> list[str]:
        folders = self._folders_by_file.get(folded(name), [])
        folders = [folder for folder in folders if self._may_be(folder, split)]
        paths = (child(folder, name) for folder in folders or [posixpath.dirname(self._home)])
        return list(filter(None, map(self._tree.file_at, paths)))

    def _may_be(self, folder: str, split: str | None) -> bool:
        shared = posixpath.commonpath([folder, self._home])
        return split is None or split_named(below(folder, shared)) in (split, None)

    def _folders_ending(self, ending: PathEnding, *, above: bool) -> list[str]:
        inside = self._folders_by_ending.get(tuple(map(folded, ending)))
        if inside or not above:
            return inside or []
        beside = child(posixpath.dirname(self._home), "/".join(ending))
        return [beside] if self._tree.is_folder(beside) else []

    def _only(self, written: str, matches: list[str]) -> str:
        if len(matches) > 1:
            first, second = (self._tree.locate(match) for match in matches[:2])
            raise PrepError(
                f"The path {written} is not there, and its ending matches both {first} "
                f"and {second}.",
                "Write the path so that it tells them apart.",
            )
        self._on_moved(written, matches[0])
        return matches[0]

    @cached_property
    def _folders_by_ending(self) -> dict[PathEnding, list[str]]:
        index = defaultdict(list)
        for folder, _ in self._tree.walk(self._home):
            parts = _parts(folded(below(folder, posixpath.dirname(self._home))))
            for start in range(len(parts)):
                index[parts[start:]].append(folder)
        return index

    @cached_property
    def _folders_by_file(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for folder, listing in self._tree.walk(self._home):
            for name in listing.files:
                index[folded(name)].append(folder)
        return index


def _parts(path: str) -> PathEnding:
    return tuple(part for part in path.split("/") if part not in ("", ".", ".."))
