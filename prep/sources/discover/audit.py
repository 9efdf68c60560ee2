"""Accounts for every file under a source: each is used, is harmless, or gets into the report."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from prep.sources.annotations import Subset
from prep.sources.discover.source import Source
from prep.sources.discover.tree import FolderListing
from prep.sources.limits import MAX_AUDITED_FOLDERS, MAX_AUDITED_PREFIXES
from prep.sources.paths import (
    IMAGE_FOLDERS,
    below,
    child,
    folded,
    is_image,
    is_within,
    split_named,
    stem_of,
)
from prep.sources.problems import Problem
from prep.store import is_remote
from prep.units import counted

# Documents, code, models and tools' own files, which hold neither pictures nor labels.
_HARMLESS = re.compile(
    r"(read_?me|licen[cs]e|copying|citation|changelog|requirements|notes)"
    r"(\.(?!(csv|jsonl?|xml|ya?ml)$)[a-z]+)*"
    r"|thumbs\.db|desktop\.ini|makefile|dockerfile|dvc\.(yaml|lock)"
    r"|.*\.(md|rst|pdf|html?|docx?|ipynb|py|pyc|sh|bat|toml|cfg|log|cache3?|dvc|pth?|weights|onnx)",
    re.IGNORECASE,
)
_MAY_HOLD_LABELS = (".txt", ".xml", ".json", ".jsonl", ".csv")
# The causes of problems that say, of a whole file, that it is not used.
_SAYS_UNUSED = ("label-without-image", "second-label-file", "unused-images")


@dataclass
class FileAudit:
    """The files of one source that it used, and those that it did not."""

    home: str
    used: set[int]  # versions
    unused: dict[str, int] = field(default_factory=dict)  # each path's version
    folders_in_use: set[str] = field(default_factory=set)  # with all those above them
    problems: list[Problem] = field(default_factory=list)


def audit_files(source: Source, subsets: Sequence[Subset]) -> FileAudit:
    """Lists a source's folders after its reader has finished, to find the files it did not use."""
    tree, audit = source.tree, FileAudit(source.home, source.tree.used)
    images = {entry.version for subset in subsets for entry in subset.entries}
    totals: dict[str, set[int]] = defaultdict(set)
    unlabelled: dict[str, set[str]] = defaultdict(set)
    for entry in (entry for subset in subsets for entry in subset.entries):
        totals[folder := entry.file.rpartition("/")[0] or "/"].add(entry.version)
        if entry.labels is None:
            unlabelled[folder].add(entry.image)
    known = tree.texts_read | source.accounted | source.passed_over
    known |= {problem.file for problem in source.problems if problem.cause in _SAYS_UNUSED}
    tops = source.audited | {
        _folder_above_splits(source.home, f) for f in (*totals, *source.searched)
    }
    for folder in _folders(source, tops, audit.problems):
        listing, is_in_use = tree.listing(folder), False
        for name, version in listing.files.items():
            # A reader may mark an image as used, and then leave its split out.
            if version in images or (version in tree.used and not is_image(name)):
                is_in_use = True
            elif (path := child(folder, name)) in known:
                is_in_use = True
                if path in tree.texts_read:
                    audit.used.add(version)
            elif name.endswith(".dvc"):
                audit.problems += _not_pulled(path, listing)
            elif not (is_harmless(name) or _repeats_names(name, listing)):
                audit.unused[path] = version
        audit.problems += _broken_links(folder, listing.broken_links, known)
        while is_in_use and folder not in audit.folders_in_use:
            audit.folders_in_use.add(folder)
            folder = posixpath.dirname(folder)
    audit.used.difference_update(audit.unused.values())
    audit.problems += _shared_labels(subsets)
    audit.problems += _unlabelled(source, unlabelled, totals, audit.unused)
    return audit


def unused_files(audit: FileAudit, others: Sequence[FileAudit]) -> Iterator[Problem]:
    """Reports each group of files that neither this source nor another one used."""
    in_use = audit.folders_in_use.union(*(other.folders_in_use for other in others))
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path, version in audit.unused.items():
        if not any(version in other.used for other in others):
            groups[_group(path, in_use)].append(path)
    for (folder, kind), paths in groups.items():
        images = sum(map(is_image, paths))
        place = paths[0] if len(paths) == 1 else folder
        what = [counted(images, "image")] if images else []
        if files := len(paths) - images:
            what.append(counted(files, f"{'other' if images else kind} file".strip()))
        amount = " and ".join(what)
        some = f"{amount}, such as {below(paths[0], folder)}"
        is_test = split_named(posixpath.relpath(place, audit.home)) == "test"
        if is_test and place.lower().endswith(".txt"):  # its images may be in use all the same
            yield Problem("unread-file", "not read, as it is named for a test split", place)
        elif is_test:
            yield Problem("unused-images", f"the test split is not used: {amount}", place)
        elif images:
            message = f"in neither train nor val: {some}" if paths[1:] else "it is in neither split"
            yield Problem("unused-images", message, place)
        else:
            yield Problem("unread-file", f"not read: {some}" if paths[1:] else "not read", place)


def is_harmless(name: str) -> bool:
    """Returns whether a file of this name holds neither pictures nor labels."""
    return not is_image(name) and bool(_HARMLESS.fullmatch(name))


def _repeats_names(name: str, listing: FolderListing) -> bool:
    """Recognises Label Studio's notes.json, which repeats its classes.txt."""
    return name == "notes.json" and "classes.txt" in listing.files


def _not_pulled(pointer: str, listing: FolderListing) -> Iterator[Problem]:
    """Reports a DVC pointer whose file or folder is absent."""
    name = posixpath.basename(pointer).removesuffix(".dvc")
    is_there = name in listing.files or name in listing.folders or name in listing.broken_links
    if not (is_there or is_harmless(name)):
        yield Problem("unread-file", f"{name} is not there; `dvc pull` fetches it", pointer)


def _group(path: str, folders_in_use: set[str]) -> tuple[str, str]:
    """Groups an unused file under its highest wholly unused folder, or else by its suffix."""
    folder, name = posixpath.split(path)
    if folder in folders_in_use:
        return folder, "image" if is_image(name) else posixpath.splitext(name)[1].lower()
    while (above := posixpath.dirname(folder)) != folder and above not in folders_in_use:
        folder = above
    return folder, ""


def _folder_above_splits(home: str, folder: str) -> str:
    """Returns the folder above `train/images` or the like, which may lie far below a YAML."""
    parts = below(folder, home).split("/") if is_within(folder, home) else []
    for depth, part in enumerate(parts):
        if part.lower() in (*IMAGE_FOLDERS, "labels") or split_named(part):
            return posixpath.join(home, *parts[:depth])
    return folder


def _folders(source: Source, tops: set[str], problems: list[Problem]) -> Iterator[str]:
    """Yields each folder under `tops` once, and reports those that cannot be listed."""
    tree, seen, listed_before = source.tree, set(), source.tree.folders_listed
    limit = MAX_AUDITED_PREFIXES if is_remote(tree.store.url) else MAX_AUDITED_FOLDERS
    skipped = [path for path in source.passed_over - tree.broken_links if not tree.file_at(path)]
    for top in sorted(tops):
        if top in seen:
            continue
        for folder, _ in tree.walk(top, lenient=True):
            seen.add(folder)
            if folder in tree.unlistable:
                problems.append(Problem("unread-file", "the folder cannot be listed", folder))
            elif not any(is_within(folder, path) for path in skipped):
                yield folder
            if tree.folders_listed - listed_before > limit:
                message = f"over {limit:,} of its folders are not used, and not all were listed"
                problems.append(Problem("unread-file", message, top))
                return


def _broken_links(folder: str, names: Iterable[str], known: set[str]) -> Iterator[Problem]:
    paths = (child(folder, name) for name in names if not is_harmless(name))
    for path in sorted(path for path in paths if path not in known):
        yield Problem("broken-link", "it is a link to a file that is not there", path)


def _shared_labels(subsets: Sequence[Subset]) -> Iterator[Problem]:
    """Reports each label file that serves two images, as a.txt does a.jpg and a.png."""
    owners: dict[str, str] = {}
    for entry in (entry for subset in subsets for entry in subset.entries):
        if isinstance(entry.labels, str):
            first = owners.setdefault(entry.labels, entry.image)
            if first != entry.image:
                names = " and ".join(map(posixpath.basename, (first, entry.image)))
                yield Problem("shared-label-file", f"it is read for both {names}", entry.labels)


def _unlabelled(
    source: Source,
    unlabelled: dict[str, set[str]],
    totals: dict[str, set[int]],
    unused: Collection[str],
) -> Iterator[Problem]:
    """Reports each folder that has images with no label file."""
    candidates = [path for path in unused if path.lower().endswith(_MAY_HOLD_LABELS)]
    by_name = {folded(stem_of(posixpath.basename(path))): path for path in reversed(candidates)}
    by_folder = {posixpath.dirname(path): path for path in reversed(candidates)}
    for folder, found in unlabelled.items():
        images, total = sorted(found), len(totals[folder])
        message = f"no label file for {len(images):,} of {counted(total, 'image')}"
        message += f", such as {posixpath.basename(images[0])}; they count as background"
        if places := source.label_places.get(folder):
            shown = ("beside them" if p == folder else f"in {source.show(p)}" for p in places)
            message += f". Labels were looked for {' and '.join(shown)}"
        names = (folded(posixpath.basename(image)) for image in images)
        namesakes = (by_name.get(stem_of(name)) or by_name.get(name) for name in names)
        if candidate := next(filter(None, namesakes), None) or by_folder.get(folder):
            message += f". {source.show(candidate)} was not read, and may hold labels"
        yield Problem("few-labels" if 2 * len(images) > total else "no-label-file", message, folder)
