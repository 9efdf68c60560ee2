"""Chooses a source's format and reads it. A format is a module that fits `Format`, in `FORMATS`."""

import contextlib
import functools
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Protocol

from prep.errors import PrepError
from prep.sources.annotations import Subset, is_named
from prep.sources.classes import with_number_names
from prep.sources.discover.names import find_names
from prep.sources.discover.source import Source
from prep.sources.formats import (
    coco,
    csv_boxes,
    cvat,
    dota,
    label_studio,
    labelme,
    lines,
    retinaface,
    visdrone,
    voc,
    yolo,
)
from prep.sources.formats.common.annotation_files import is_json_or_xml, settle_splits
from prep.sources.formats.common.label_files import has_yolo_rows
from prep.sources.formats.hub import imagefolder, parquet
from prep.sources.formats.yolo import darknet, dataset_yaml
from prep.sources.formats.yolo.files import NoLabelsError
from prep.sources.paths import split_named
from prep.sources.problems import LabelError
from prep.store.archive import ArchiveStore


class Format(Protocol):
    """The functions that each format's module defines."""

    TITLE: str

    def recognises(self, source: Source) -> bool:
        """Returns whether the source, a single file, is in this format."""

    def find(self, source: Source) -> list[str]:
        """Lists this format's annotation files or label folders in the source, a folder."""

    def read(self, source: Source, files: list[str]) -> list[Subset]:
        """Reads what `find` returned, or the source's own file, into images and labels."""


# By `--format` name, in the order in which they are tried.
FORMATS: tuple[tuple[str, Format], ...] = (
    ("yolo", dataset_yaml),
    ("darknet", darknet),
    ("coco", coco),
    ("voc", voc),
    ("retinaface", retinaface),
    ("lines", lines),
    ("cvat", cvat),
    ("label-studio", label_studio),
    ("labelme", labelme),
    ("imagefolder", imagefolder),
    ("csv", csv_boxes),
    ("dota", dota),
    ("visdrone", visdrone),
    ("parquet", parquet),
    ("yolo", yolo),
    # Only by `--format`, which says whether long rows are polygons or a face's five landmarks.
    ("yolo-seg", dataset_yaml),
    ("yolo-seg", yolo),
    ("yolov5-face", dataset_yaml),
    ("yolov5-face", yolo),
)
FORMAT_NAMES = sorted({name for name, _ in FORMATS})
# Any other format gives way to YOLO rows in its folder, which a converter leaves beside its input.
_BEFORE_YOLO_ROWS = ("yolo", "darknet", "coco", "voc", "retinaface", "lines")
_OF_YOLO_ROWS = (dataset_yaml, darknet, yolo)
_OF_TEXT_LINES = (darknet, retinaface, lines, yolo)
_OF_MANY_IMAGES = (coco, retinaface, lines, cvat, label_studio, imagefolder, csv_boxes, parquet)
# These may be saved under a list's name, such as train.txt.
_TOLD_BY_CONTENTS: dict[Format, Callable[[str], bool]] = {
    coco: coco.fits,
    cvat: cvat.fits,
    label_studio: label_studio.fits,
    csv_boxes: csv_boxes.fits,
}
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")


def read_source(source: Source) -> tuple[str, list[Subset], str]:
    """Chooses a source's format and reads it. Returns its name, the subsets, and its title."""
    wanted = source.options.format
    if wanted not in (None, *FORMAT_NAMES):
        raise PrepError(f"--format is {wanted!r}.", f"Give one of {', '.join(FORMAT_NAMES)}.")
    for name, reader in _candidates(source):
        if source.is_file:
            is_forced = wanted and reader is dict(FORMATS)[wanted]
            files = [source.path] if is_forced or reader.recognises(source) else []
        else:
            files = reader.find(source) or _named_as_lists(source, reader)
        if files:
            shown = [source.show(file) for file in files if file != source.home]
            shown = [file for file in shown if split_named(file) != "test"] or shown
            try:
                subsets = reader.read(source, files)
            except NoLabelsError as error:
                raise PrepError(error.cause, _other_reader(source) or error.fix) from None
            except LabelError as error:  # in what all its images share, such as the class names
                cause = f"In {source.tree.locate(source.path)}, {error.message}."
                raise PrepError(cause, "Correct it.") from None
            if reader in _OF_MANY_IMAGES or (reader is yolo and source.is_file):
                subsets = settle_splits(source, files, subsets)
            subsets = _name_numbers(source, reader, files, subsets)
            cvat.refuse_shifted_frames(source, subsets)
            own = next((subset.format for subset in subsets), None)
            title = dict(FORMATS)[own].TITLE if own else reader.TITLE
            return own or name, subsets, title + (f" ({', '.join(shown[:3])})" if shown else "")
    place = source.tree.locate(source.path)
    if source.is_file and place.lower().endswith(_ARCHIVES):
        raise PrepError(
            f"{place} is an archive that prep cannot read in place, as it can a zip file.",
            "Unpack it, and give the folder.",
        )
    if source.is_file:
        raise PrepError(
            f"{place} is not an annotation file that prep knows.",
            "Give the dataset's folder, YAML, JSON, .data or list file, or say --format.",
        )
    zips = [
        name for name in source.tree.listing(source.path).files if name.lower().endswith(".zip")
    ]
    fix = "Give the dataset's folder or its annotation file."
    if zips and isinstance(source.tree.store, ArchiveStore):
        fix = f"Unpack it, and give {zips[0]}."
    elif zips:
        fix = f"To read {zips[0]}, give it as the source."
    elif source.files_like(r".+\.arrow"):
        fix = "Arrow files are not read: write each split with `Dataset.to_parquet`."
    raise PrepError(f"{place} holds no {f'{wanted} dataset' if wanted else 'images'}.", fix)


def _named_as_lists(source: Source, reader: Format) -> list[str]:
    """Finds a format's files among those that are called train.txt, val.txt and so on."""
    if not (fits := _TOLD_BY_CONTENTS.get(reader)):
        return []
    files = source.files_like(r".+\.txt", depth=0)
    splits = {f: split_named(source.show(f)) for f in files}
    files = [file for file in files if splits[file] and fits(source.tree.head(file))]
    return files if "train" in map(splits.get, files) else []


def _name_numbers(
    source: Source, reader: Format, files: list[str], subsets: list[Subset]
) -> list[Subset]:
    """Lets a names file name the classes of labels that write numbers where names belong.

    Numbers count from 0, unless the labels list just as many of them as there are names.
    """
    names = next((s.names for s in subsets if s.named_in_labels), None)
    listed = {name for subset in subsets for name in subset.names or ()}
    numbers = []
    if reader in (coco, cvat) and not any(map(is_named, listed)):
        names = find_names(source, map(posixpath.dirname, files))
        numbers = sorted(map(int, listed))
    if not names or not all(map(is_named, names)):  # as on licence plates, digits are names
        return subsets
    by_number = dict(
        zip(numbers, names, strict=True) if len(numbers) == len(names) else enumerate(names)
    )
    return [with_number_names(replace(s, names=s.names or names), by_number) for s in subsets]


def _other_reader(source: Source) -> str | None:
    """Suggests the `--format` that reads a dataset which turned out to have no YOLO labels."""
    place, options = source.tree.locate(source.home), replace(source.options, format=None)
    for name, reader in FORMATS:
        with contextlib.suppress(PrepError):
            if reader not in _OF_YOLO_ROWS and (files := reader.find(Source(place, options))):
                labels = source.show(files[0]) if files[0] != source.home else "its labels"
                return f"To read {labels} as {reader.TITLE}, give {place} with --format {name}."
    return None


def _candidates(source: Source) -> Iterator[tuple[str, Format]]:
    """Yields the formats to try, in order."""
    wanted, formats = source.options.format, list(FORMATS)
    if source.is_file:  # COCO takes any JSON file, so as to say what it lacks
        formats.sort(key=lambda format: format[1] is coco)
        if not wanted and is_json_or_xml(source.tree.head(source.path)):
            formats = [format for format in formats if format[1] not in _OF_TEXT_LINES]
    is_converted = functools.cache(lambda: not source.is_file and has_yolo_rows(source))
    for name, reader in formats:
        if wanted:
            if name == wanted:
                yield name, reader
        elif name in _BEFORE_YOLO_ROWS or not is_converted():
            yield name, reader
