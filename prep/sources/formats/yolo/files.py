"""Pairs images with YOLO label files, for every format that keeps its labels that way."""

import posixpath
import re
from collections.abc import Mapping
from functools import cache
from urllib.parse import unquote

from prep.sources.annotations import ImageEntry, Subset
from prep.sources.discover.names import find_names, is_names_file
from prep.sources.discover.source import Source
from prep.sources.discover.tree import FileTree
from prep.sources.formats.yolo.missing_labels import no_labels_error
from prep.sources.formats.yolo.rows import parse_rows
from prep.sources.limits import MAX_ANNOTATION_BYTES
from prep.sources.paths import IMAGE_FOLDERS, child, folded, is_image, split_named, stem_of
from prep.sources.text import numbered_lines

_NOT_LABELS = re.compile(r"(readme|licen[cs]e|notes?|requirements)\b.*", re.IGNORECASE)


def images_listed(source: Source, file: str) -> list[str]:
    """The images in a file of one path on each line."""
    lines = numbered_lines(source.tree.text(file, MAX_ANNOTATION_BYTES))
    entries = [(number, line) for number, line in lines if line[0] != "#" or is_image(line)]
    if not entries and split_named(source.show(file)) == "val":
        source.report("missing-list", "the list is empty", file)
    bases = source.bases(file) + source.working_folder()
    return list(filter(None, source.listed_images(file, entries, bases)))


def label_folders(tree: FileTree, folder: str) -> list[str]:
    """Where the labels of a folder's images may be, in the order in which they are tried."""
    parts = folder.split("/")
    places = []
    for names in (IMAGE_FOLDERS, ("raw",)):  # Darknet also replaces `raw`
        for index in reversed(range(len(parts))):
            if parts[index].lower() in names:
                above = "/".join(parts[:index]) or "/"
                labels = tree.try_listing(above).folder_like("labels") or "labels"
                places.append(posixpath.join(above, labels, *parts[index + 1 :]))
    # Darknet replaces the first of several where Ultralytics replaces the last.
    return [*places[:1], folder, *filter(tree.is_folder, places[1:])]


def labelled_subsets(
    source: Source,
    splits: Mapping[str, list[str]],
    names: tuple[str, ...] | None = None,
    kpt_shape: tuple[int, int] | None = None,
    flip_idx: tuple[int, ...] | None = None,
) -> list[Subset]:
    """One subset for each split's images, each paired with its label file."""
    tree = source.tree
    places_for = cache(lambda folder: label_folders(tree, folder))
    pairs: set[tuple[str, str]] = set()  # a folder of images, and one that has labels for them

    @cache
    def stems_in(folder: str) -> set[str]:
        return {stem_of(name) for name in tree.listing(folder).files if is_image(name)}

    @cache
    def escaped_in(place: str) -> dict[str, str]:
        """Label Studio names a label file after its image's URL, with percent escapes."""
        names = tree.listing(place).files
        return {folded(unquote(name)): name for name in names if "%" in name}

    def entry(image: str) -> ImageEntry:
        folder, name = posixpath.split(image)
        stem = stem_of(name)
        for place in places_for(folder):
            found = tree.listing(place).file_like(f"{stem}.txt")
            found = found or escaped_in(place).get(folded(f"{stem}.txt"))
            if not found and name not in stems_in(folder):
                found = tree.listing(place).file_like(f"{name}.txt")  # some tools write a.jpg.txt
            # a.txt serves A.jpg, unless there is an a.jpg too.
            if found and (stem_of(found) == stem or stem_of(found) not in stems_in(folder)):
                pairs.add((folder, place))
                tree.use(labels := child(place, found))
                return ImageEntry(image, tree.use(image), labels)
        tree.use(image)
        source.label_places[folder] = places_for(folder)
        return source.without_labels(image, (child(p, f"{stem}.txt") for p in places_for(folder)))

    entries = {split: [entry(image) for image in images] for split, images in splits.items()}
    train = entries.get("train")
    if train and not source.options.allow_empty and all(entry.labels is None for entry in train):
        raise no_labels_error(source, train[0].image)
    for folder, place in sorted(pairs):
        _report_orphans(source, folder, place)
    source.searched.update(place for _, place in pairs)
    names = names or find_names(source, (place for _, place in pairs))
    return [
        Subset(
            split=split,
            entries=group,
            names=names,
            parse=parse_rows,
            kpt_shape=source.options.keypoint_shape or kpt_shape,
            flip_idx=flip_idx,
        )
        for split, group in entries.items()
    ]


def _report_orphans(source: Source, folder: str, place: str) -> None:
    """Reports the label files in `place` that belong to no image in `folder`."""
    images = {folded(stem_of(name)) for name in source.tree.listing(folder).files if is_image(name)}
    for name in source.tree.listing(place).files:
        if name.lower().endswith(".txt") and folded(stem_of(name)) not in images:
            is_list = place == folder and split_named(name) and not any(map(str.isdigit, name))
            path = child(place, name)
            if source.tree.version(path) not in source.tree.used and not (
                is_list or is_names_file(name) or _NOT_LABELS.match(name) or path == source.path
            ):
                source.report("label-without-image", "no image has its name", path)
