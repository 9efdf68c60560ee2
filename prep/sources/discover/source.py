"""One source as a format's reader sees it: its files, its options and its problems so far."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import TypeVar

from prep.errors import PrepError
from prep.sources.annotations import ImageEntry, InlineLabels, UnreadableLabels
from prep.sources.discover.resolver import PathResolver
from prep.sources.discover.tree import FileTree, open_tree
from prep.sources.options import SourceOptions
from prep.sources.paths import below, child, is_image, split_named, stem_of
from prep.sources.problems import Problem, quoted
from prep.store import is_remote
from prep.store.archive import ArchiveStore

T = TypeVar("T")

# A folder of this name is one piece of a dataset, whose own folder is the one above.
_SIDE_FOLDER = re.compile(
    r"annotations?|annos?|labels?|lists?|splits?|imagesets|model_data|(.*[_-])?(conf(ig)?|cfg)s?",
    re.IGNORECASE,
)
_MAX_GUESSES = 64


class Source:
    """A source that is being discovered.

    `path` is the file or folder that the user gave, and `home` is the dataset's own folder.
    """

    def __init__(self, location: str, options: SourceOptions) -> None:
        self.options = options
        # The test split is read only on request, since it often has no labels.
        self.splits = ("train", "test" if options.val_split == "test" else "val")
        self.problems: list[Problem] = []
        self.searched: set[str] = set()  # folders where a new image or label would be picked up
        self.audited: set[str] = set()  # folders whose files must all be used or reported
        self.accounted: set[str] = set()  # unused files that need no line in the report
        self.passed_over: set[str] = set()  # files and folders whose line is there already
        self.label_places: dict[str, list[str]] = {}  # where an image's labels were looked for
        self.lists: dict[str, list[str]] = {}  # by file, since one may serve several splits
        self.tree, self.path = open_tree(location)
        entry = self.tree.store.stat(self.path[1:]) if self.path != "/" else None
        if entry and not entry.size:
            raise PrepError(f"{self.tree.locate(self.path)} is empty.", "Save or export it again.")
        self.is_file = entry is not None
        if not self.is_file:
            listing = self.tree.listing(self.path)
            self.audited.add(self.path)
            if not (listing.files or listing.folders or listing.broken_links):
                raise PrepError(
                    f"The source {self.tree.locate(self.path)} does not exist, or is empty.",
                    "Give a dataset's folder or annotation file, or `demo` or `coco128`.",
                )
            if listing.is_output:
                raise PrepError(
                    f"{self.tree.locate(self.path)} holds shards, and is not a source.",
                    "Give the images and labels. `prep status`, `prep verify` and `prep preview` "
                    "read shards, and `prep run` takes a pack as its --src.",
                )
        if isinstance(self.tree.store, ArchiveStore):
            for member, reason in self.tree.store.index.passed_over.items():
                self.report("unread-file", reason, f"/{member}")
        folder = posixpath.dirname(self.path) if self.is_file else self.path
        if _SIDE_FOLDER.fullmatch(posixpath.basename(folder)) and not any(
            listing.has_images for _, listing in self.tree.walk(folder)
        ):
            folder = posixpath.dirname(folder)
        self.set_home(self.tree, folder)

    def set_home(self, tree: FileTree, home: str) -> None:
        """Sets the dataset's folder, in which paths from another machine are looked for."""
        if tree is not self.tree:
            self.audited.clear()
        self.tree, self.home = tree, home
        self.resolver = PathResolver(tree, home, self._note_move)
        self._has_moved = False

    def report(self, cause: str, message: str, file: str, line: int | None = None) -> None:
        """Records a problem. `cause` is a key of `CAUSES`."""
        self.problems.append(Problem(cause, message, file, line))

    def pass_over(self, path: str, reason: str) -> None:
        """Reports a file or folder that is left unread on purpose, and why."""
        self.passed_over.add(path)
        self.report("unread-file", reason, path)

    def without_labels(self, image: str, label_files: Iterable[str]) -> ImageEntry:
        """Makes the entry of an image that has none of `label_files`.

        It is a background, unless one of them is a broken link: then its labels are unknown.
        """
        links = self.tree.broken_links
        steps = (str(step) for file in label_files for step in (file, *PurePosixPath(file).parents))
        link = next(filter(links.__contains__, steps), None) if links else None
        if link is None:
            return ImageEntry(image, self.tree.version(image), None)
        self.passed_over.add(link)
        labels = UnreadableLabels(link, "it is a link to a file that is not there")
        return ImageEntry(image, self.tree.version(image), labels)

    def show(self, path: str) -> str:
        """Formats a path for a message, relative to the dataset's folder."""
        return posixpath.relpath(path, self.home)

    def bases(self, file: str) -> list[str]:
        """Lists the folders that a relative path in an annotation file may start from."""
        return list(dict.fromkeys([posixpath.dirname(file), self.home]))

    def working_folder(self) -> list[str]:
        """Returns the current folder, where trainers start paths, if it is on this disk."""
        found = map(open_tree, self.options.working_folders or ["."])
        return [path for tree, path in found if tree.store.url == self.tree.store.url]

    def files_like(self, pattern: str, depth: int | None = 2) -> list[str]:
        """Finds files near the top by name, other than any one image's label file."""
        found: list[str] = []
        fits = re.compile(pattern, re.IGNORECASE).fullmatch
        for folder, listing in self.tree.walk(self.home, depth):
            names = list(filter(fits, listing.files))
            if names and len(names) <= _MAX_GUESSES:
                stems = {stem_of(name) for name in listing.files if is_image(name)}
                found += [child(folder, name) for name in names if stem_of(name) not in stems]
        return found[:_MAX_GUESSES]

    def at_most_one(self, files: list[str], kind: str) -> list[str]:
        if len(files) > 1:
            raise PrepError(
                f"{self.tree.locate(self.home)} holds several {kind}, among them "
                f"{self.show(files[0])} and {self.show(files[1])}.",
                "Give --src the one to use, or each of them to merge them.",
            )
        return files

    def images_in(self, top: str) -> Iterator[str]:
        self.searched.add(top)
        for folder, listing in self.tree.walk(top):
            yield from (child(folder, name) for name in listing.files if is_image(name))

    def by_split(self, things: Mapping[str, T]) -> dict[str, list[T]]:
        """Sorts items into the wanted splits by the words in their paths."""
        splits: dict[str, list[T]] = {"train": [], "val": [], "test": []}
        for path, thing in things.items():
            splits[split_named(below(path, self.home)) or "train"].append(thing)
        if not splits["train"]:
            splits["train"], splits["val"] = splits["val"] or splits["test"], []
        return {split: splits[split] for split in self.splits if splits[split] or split == "train"}

    def with_splits(self, files: Iterable[str]) -> list[tuple[str, str]]:
        """Pairs each file of a wanted split with that split's name, train's first."""
        splits = self.by_split({file: file for file in files})
        return [(file, split) for split, group in splits.items() for file in group]

    def listed_images(
        self, file: str, entries: Sequence[tuple[int | None, str]], bases: Sequence[str]
    ) -> list[str | None]:
        """Finds the image that each line of a file names, and reports those that are not there."""
        paths = [written for _, written in entries]
        found = self.resolver.files(paths, bases, split_named(self.show(file)))
        if not entries:
            return found
        if not any(found):
            written = entries[0][1]
            fix = f"Put the images under {self.tree.locate(self.home)}, or correct the paths."
            if isinstance(self.tree.store, ArchiveStore):
                fix = "Export it again with its images, or unpack it beside them."
                if self.code_page_hint(written):
                    fix = "Unpack it, or zip it again as UTF-8."
            elif is_remote(written) and self.tree.own_path(written) is None:
                fix = "Keep the file in the same bucket as its images."
            raise PrepError(
                f"None of the images in {self.tree.locate(file)} was found; "
                f"the first is {quoted(written)}{self.code_page_hint(written)}.",
                fix,
            )
        for (line, written), image in zip(entries, found, strict=True):
            if image is None:
                message = f"{quoted(written)} was not found{self.code_page_hint(written)}"
                self.report("missing-image", message, file, line)
        return found

    def code_page_hint(self, written: str) -> str:
        """Ends the message about a missing file, if its archive's names may be the cause."""
        store = self.tree.store
        if written.isascii() or not (isinstance(store, ArchiveStore) and store.index.has_code_page):
            return ""
        return "; the archive's names seem to be in a code page other than UTF-8"

    def annotated_entries(
        self,
        file: str,
        entries: Sequence[tuple[int | None, str, InlineLabels]],
        bases: Iterable[str],
    ) -> list[ImageEntry]:
        """Resolves the image paths listed in a multi-image annotation file, such as COCO JSON.

        Each of `entries` is a line number, a path as written, and that image's labels.
        """
        images = self.listed_images(file, [entry[:2] for entry in entries], list(bases))
        return [
            ImageEntry(image, self.tree.use(image), labels)
            for image, (_, _, labels) in zip(images, entries, strict=True)
            if image
        ]

    def _note_move(self, written: str, found: str) -> None:
        if not self._has_moved:
            self._has_moved = True
            message = f"found by its ending, as are others like it; it is written {written}"
            self.report("moved-paths", message, found)
