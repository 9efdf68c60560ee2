"""Pairs images with YOLO label files, for every format that keeps its labels that way."""

import posixpath
import re
from collections.abc import Mapping
from functools import cache

from prep.errors import PrepError
from prep.sources.annotations import ImageEntry, Subset
from prep.sources.discover.names import find_names, is_names_file
from prep.sources.discover.source import Source
from prep.sources.discover.tree import FileTree
from prep.sources.formats import coco, voc
from prep.sources.formats.yolo_rows import parse_rows
from prep.sources.limits import MAX_ANNOTATION_BYTES
from prep.sources.paths import IMAGE_FOLDERS, child, folded, is_image, split_named, stem_of
from prep.sources.text import numbered_lines

_NOT_LABELS = re.compile(r"(readme|licen[cs]e|notes?|requirements)\b.*", re.IGNORECASE)


def images_listed(source: Source, file: str) -> list[str]:
    """The images in a file of one path on each line."""
    lines = numbered_lines(source.tree.text(file, MAX_ANNOTATION_BYTES))
    entries = [(number, line) for number, line in lines if line[0] != "#" or is_image(line)]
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
    tree = source.tree
    places_for = cache(lambda folder: label_folders(tree, folder))
    pairs: set[tuple[str, str]] = set()  # a folder of images, and one that has labels for them

    @cache
    def stems_in(folder: str) -> set[str]:
        return {stem_of(name) for name in tree.listing(folder).files if is_image(name)}

    def entry(image: str) -> ImageEntry:
        folder, name = posixpath.split(image)
        stem = stem_of(name)
        for place in places_for(folder):
            found = tree.listing(place).file_like(f"{stem}.txt")
            # a.txt serves A.jpg, unless there is an a.jpg too.
            if found and (stem_of(found) == stem or stem_of(found) not in stems_in(folder)):
                pairs.add((folder, place))
                tree.use(labels := child(place, found))
                return ImageEntry(image, tree.use(image), labels)
        return ImageEntry(image, tree.use(image), None)

    entries = {split: [entry(image) for image in images] for split, images in splits.items()}
    for split, group in entries.items():
        _check_coverage(source, split, group)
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


def _check_coverage(source: Source, split: str, entries: list[ImageEntry]) -> None:
    bare = [entry.image for entry in entries if entry.labels is None]
    if 2 * len(bare) <= len(entries):
        return
    folder, name = posixpath.split(bare[0])
    tried = [child(place, f"{stem_of(name)}.txt") for place in label_folders(source.tree, folder)]
    if len(bare) == len(entries) and split == "train":
        raise PrepError(
            f"No labels were found for any image: those of {source.tree.locate(bare[0])} "
            f"were looked for at {' and '.join(map(source.tree.locate, tried))}.",
            _advice(source, name),
        )
    message = (
        f"{len(bare):,} of {len(entries):,} {split} images have no label file, and count as "
        f"background; this one's was looked for at {' and '.join(map(source.show, tried))}"
    )
    source.report("few-labels", message, bare[0])


def _advice(source: Source, image_name: str) -> str:
    """For a source with no labels, by any file that seems to hold them."""
    stem = re.escape(stem_of(image_name))
    pattern = rf"{stem}(\.\w+)?\.(txt|xml|json)|(.*annot|instances).*\.(csv|xml|json)"
    fits = re.compile(pattern, re.IGNORECASE).fullmatch
    for folder, listing in source.tree.walk(source.home):
        if name := next(filter(fits, listing.files), None):
            path = source.show(child(folder, name))
            if name.lower().endswith(".txt"):
                return f"If {path} holds its YOLO rows, move or link the label files there."
            head = source.tree.head(child(folder, name))
            if kind := "voc" if voc.fits(head) else "coco" if coco.fits(head) else None:
                return f"To read {path} and its like, give the folder with --format {kind}."
            return f"prep does not read the format of {path}; export it as YOLO, COCO or VOC."
    return "Put the label files there, or give --src the dataset's annotation file."


def _report_orphans(source: Source, folder: str, place: str) -> None:
    images = {folded(stem_of(name)) for name in source.tree.listing(folder).files if is_image(name)}
    for name in source.tree.listing(place).files:
        if name.lower().endswith(".txt") and folded(stem_of(name)) not in images:
            is_list = place == folder and split_named(name) and not any(map(str.isdigit, name))
            path = child(place, name)
            if not (
                is_list or is_names_file(name) or _NOT_LABELS.match(name) or path == source.path
            ):
                source.report("label-without-image", "no image has its name", path)
