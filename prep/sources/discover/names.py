"""Finds and reads files of class names, such as classes.txt, with one name on each line."""

import posixpath
import re
from collections.abc import Iterable

from prep.errors import PrepError
from prep.sources.annotations import class_name
from prep.sources.discover.source import Source
from prep.sources.limits import MAX_SETTINGS_BYTES
from prep.sources.paths import IMAGE_ENDINGS, child
from prep.sources.problems import quoted
from prep.text import numbered_lines

_NAMES_FILE = re.compile(
    r"((.*[_.-])?classes|class_?(names|list)|label_?list|labels)\.txt|.+\.names|_darknet\.labels",
    re.IGNORECASE,
)
# A `labels.txt` may as well be an annotation file.
_NAMES_IMAGES = re.compile(rf"\.({IMAGE_ENDINGS})\b", re.IGNORECASE)


def is_names_file(name: str) -> bool:
    """Returns whether a file is called as lists of class names usually are."""
    return bool(_NAMES_FILE.fullmatch(name))


def read_names(source: Source, path: str) -> tuple[str, ...]:
    """Returns the class names in a file, in order."""
    lines = list(numbered_lines(source.tree.text(path, MAX_SETTINGS_BYTES)))
    if not lines:
        place = source.tree.locate(path)
        raise PrepError(f"{place} names no class.", "Write one name on each line.")
    for number, (line, name) in enumerate(lines):
        if line != number + 1:  # other tools count a blank line as a class
            message = f"blank lines are skipped, so {quoted(name)} is class {number}"
            source.report("class-names", message, path, line)
            break
    return tuple(class_name(name) for _, name in lines)


def find_names(source: Source, folders: Iterable[str]) -> tuple[str, ...] | None:
    """Reads the class names kept in these folders, or else in the nearest folders above them."""
    level = sorted(set(folders))
    # A file, or a folder such as `images/train`, may lie a little below its dataset's folder.
    top = posixpath.dirname(source.home) if source.is_file else source.home
    top = posixpath.commonpath([top, *level])
    while level:
        files = [
            child(folder, name)
            for folder in level
            for name in source.tree.try_listing(folder).files
            if is_names_file(name)
            and not _NAMES_IMAGES.search(source.tree.head(child(folder, name)))
        ]
        if files:
            return _agreed_names(source, files)
        level = sorted({posixpath.dirname(folder) for folder in level if folder != top})
    return None


def _agreed_names(source: Source, files: list[str]) -> tuple[str, ...] | None:
    lists = {file: read_names(source, file) for file in files}
    fullest = max(lists, key=lambda file: len(lists[file]))
    for file, names in lists.items():
        if names != lists[fullest][: len(names)]:  # labelling tools add names as they go
            message = f"it disagrees with {source.show(fullest)}, so classes go by their numbers"
            source.report("class-names", message, file)
            return None
    return lists[fullest]
