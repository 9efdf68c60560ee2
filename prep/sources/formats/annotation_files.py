"""Annotation files that each label many images: which to read, and where their images lie."""

import gc
import json
import posixpath
from collections.abc import Callable
from typing import Any

from prep.errors import PrepError
from prep.sources.discover.source import Source
from prep.sources.limits import MAX_ANNOTATION_BYTES, MAX_NESTING
from prep.sources.paths import child, is_within, names_trainval, split_named


def files_fitting(source: Source, pattern: str, fits: Callable[[str], bool]) -> list[str]:
    """The files to read, of those near the top that are named and that begin as a format's do."""
    files = source.files_like(pattern)
    return split_files(source, [file for file in files if fits(source.tree.head(file))])


def split_files(source: Source, files: list[str]) -> list[str]:
    """Where a file is named for train, those named for no split are taken to repeat the others."""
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


def image_folders(source: Source, file: str, split: str) -> list[str]:
    """Where COCO, Roboflow, CVAT, Label Studio and FiftyOne put a split's images."""
    folder = posixpath.dirname(file)
    tops = [top for top in (folder, posixpath.dirname(folder)) if is_within(top, source.home)]
    inners = (f"images/{split}", split) if split else ()
    places = [child(top, inner) for top in tops for inner in inners]
    places += [*tops, *(child(top, inner) for top in tops for inner in ("images", "data"))]
    return list(filter(source.tree.is_folder, places))


def load_json(
    source: Source, file: str, hook: Callable[[dict[str, Any]], Any] | None = None
) -> Any:
    """A JSON file's contents. `hook` may replace each object as soon as it is parsed."""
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
