"""Finds label files that each belong to one image, and pairs them with the images by name."""

import heapq
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from prep.errors import PrepError
from prep.sources.annotations import Annotation, ImageEntry, LabelParser, Subset
from prep.sources.discover.names import is_names_file
from prep.sources.discover.source import Source
from prep.sources.paths import IMAGE_FOLDERS, below, child, folded, is_image, split_named, stem_of
from prep.text import NOT_UTF8, decode_text

T = TypeVar("T")
Splits = Mapping[str, list[str]]  # each split's images

_FILES_SAMPLED = 8

# A class and four fractions, not all of them whole.
_YOLO_ROW = re.compile(
    r"\s*[^\s,;]+(?=.*\.\d)([ \t,;]+-?([01]|[01]?\.\d+|[\d.]+e-\d+)(?![\d.])){4}"
)


def evenly_spaced(things: Sequence[T], count: int) -> Sequence[T]:
    """Picks at most `count` items, evenly spaced."""
    return things[:: -(-len(things) // count) or 1]


def files_with_suffix(source: Source, folders: Iterable[str], ending: str) -> list[str]:
    paths = ((folder, name) for folder in folders for name in source.tree.listing(folder).files)
    return [child(folder, name) for folder, name in paths if name.lower().endswith(ending)]


def folders_holding(source: Source, ending: str, fits: Callable[[str], bool]) -> list[str]:
    """Lists the folders in which `fits` accepts a sampled file with this suffix."""
    folders = (folder for folder, _ in source.tree.walk(source.path))
    return [folder for folder in folders if any(map(fits, sampled_heads(source, folder, ending)))]


def sampled_heads(source: Source, folder: str, ending: str) -> Iterator[str]:
    """Yields the starts of a few of a folder's files, trying its largest if those are empty."""
    files, is_blank = files_with_suffix(source, [folder], ending), True
    for file in evenly_spaced(files, _FILES_SAMPLED):
        yield (head := source.tree.head(file))
        is_blank = is_blank and not head.strip()
    if is_blank and len(files) > _FILES_SAMPLED:
        sizes = {f"/{entry.key}": entry.size for entry in source.tree.store.children(folder[1:])[1]}
        largest = heapq.nlargest(_FILES_SAMPLED, files, key=lambda file: sizes.get(file, 0))
        yield from map(source.tree.head, largest)


def has_yolo_rows(source: Source) -> bool:
    """Whether a folder has YOLO labels, as a converter leaves them beside their originals."""
    folders = (folder for folder, _ in source.tree.walk(source.home))
    heads = (head for folder in folders for head in sampled_heads(source, folder, ".txt"))
    return any(map(_YOLO_ROW.match, heads))


def label_text(data: bytes, annotation: Annotation) -> str:
    """Decodes a label file. One in another encoding is reported, and reads as empty."""
    try:
        return decode_text(data)
    except UnicodeError:
        annotation.report("unreadable-labels", f"it {NOT_UTF8}; save it as UTF-8")
        return ""


def pair_by_name(source: Source, files: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Pairs label files with images of the same stem, and returns the unpaired files too.

    Where several match, the nearest in the folder tree wins, and then the earliest in `files`.
    """
    images = defaultdict(list)
    for image in source.images_in(source.home):
        images[_stem(image)].append(image)
    claims, orphans = defaultdict(list), []
    for file in files:
        split = _split(source, file)
        namesakes = images.get(_stem(file)) or images.get(_stem(stem_of(file)), [])  # a.jpg.txt
        candidates = [i for i in namesakes if not split or _split(source, i) in (split, None)]
        if not candidates:
            orphans.append(file)
        for image in _nearest(source, file, candidates):
            claims[image].append(file)
    pairs = {}
    for image, candidates in claims.items():
        pairs[image] = max(candidates, key=lambda file: _proximity(file, image))
        for file in candidates:
            if file != pairs[image]:
                message = f"{source.show(pairs[image])} is read in its place"
                source.report("second-label-file", message, file)
    return pairs, orphans


def paired_entries(
    source: Source, pairs: dict[str, str], unwanted: Collection[str] = ()
) -> list[ImageEntry]:
    """Makes an entry for each labelled image, and a background for the rest of its folder."""
    for file in pairs.values():
        source.tree.use(file)
    source.searched.update(map(posixpath.dirname, pairs.values()))
    entries = []
    examples = {posixpath.dirname(image): file for image, file in pairs.items()}
    for folder, example in sorted(examples.items()):
        place, ending = posixpath.dirname(example), posixpath.splitext(example)[1]
        source.label_places[folder] = [place]
        for name in filter(is_image, source.tree.listing(folder).files):
            if (image := child(folder, name)) in unwanted:
                continue
            version = source.tree.use(image)
            if image in pairs:
                entries.append(ImageEntry(image, version, pairs[image]))
            else:
                entries.append(source.without_labels(image, [child(place, stem_of(name) + ending)]))
    return entries


def by_image_folder(source: Source, entries: list[ImageEntry]) -> dict[str, list[ImageEntry]]:
    """Sorts images into splits by the names of their folders."""
    folders = defaultdict(list)
    for entry in entries:
        folders[posixpath.dirname(entry.file)].append(entry)
    splits = source.by_split(folders)
    return {split: [entry for group in splits[split] for entry in group] for split in splits}


def in_splits(
    source: Source, entries: list[ImageEntry], splits: Splits | None
) -> dict[str, list[ImageEntry]]:
    """Sorts images as a dataset YAML's `splits` say, or else by their folders."""
    if splits is None:
        return by_image_folder(source, entries)
    known = {entry.image: entry for entry in entries}
    return {
        split: [known.get(i) or ImageEntry(i, source.tree.use(i), None) for i in images]
        for split, images in splits.items()
    }


def text_subsets(
    source: Source,
    folders: list[str],
    parse: LabelParser,
    names: tuple[str, ...] | None,
    splits: Splits | None,
    *,
    named_in_labels: bool = False,
) -> list[Subset]:
    """Reads a format that has one .txt label file for each image."""
    if source.is_file:
        raise PrepError(
            f"{source.tree.locate(source.path)} is a file, and this format has one for each image.",
            "Give the dataset's folder.",
        )
    widen_to_images(source)
    files = files_with_suffix(source, folders, ".txt")
    pairs, orphans = pair_by_name(source, files)
    if not pairs:
        raise no_images_error(source, files[0])
    for file in orphans:
        if not is_names_file(posixpath.basename(file)):
            source.report("label-without-image", "no image has its name", file)
    return [
        Subset(
            split=split, entries=entries, names=names, parse=parse, named_in_labels=named_in_labels
        )
        for split, entries in in_splits(source, paired_entries(source, pairs), splits).items()
    ]


def no_images_error(source: Source, label_file: str) -> PrepError:
    return PrepError(
        f"No image under {source.tree.locate(source.home)} has the name of a label file, "
        f"such as {source.show(label_file)}.",
        "Give the folder that holds both the images and their labels.",
    )


def widen_to_images(source: Source) -> None:
    """Moves the dataset's folder up one, if the source holds only labels, beside `images`."""
    above = posixpath.dirname(source.home)
    if not any(listing.has_images for _, listing in source.tree.walk(source.home)) and any(
        map(source.tree.try_listing(above).folder_like, IMAGE_FOLDERS)
    ):
        source.set_home(source.tree, above)


def _stem(path: str) -> str:
    return folded(stem_of(posixpath.basename(path)))


def _split(source: Source, path: str) -> str | None:
    return split_named(below(posixpath.dirname(path), source.home))


def _proximity(file: str, image: str) -> tuple[int, int, bool, bool]:
    ours, theirs = (posixpath.dirname(path).split("/") for path in (file, image))
    return (
        len(posixpath.commonprefix([ours, theirs])),
        len(posixpath.commonprefix([ours[::-1], theirs[::-1]])),
        any(name.lower() in IMAGE_FOLDERS for name in theirs),
        stem_of(posixpath.basename(file)) == stem_of(posixpath.basename(image)),
    )


def _nearest(source: Source, file: str, images: list[str]) -> list[str]:
    if len(images) < 2:
        return images
    best = max(_proximity(file, image) for image in images)
    first, *others = (image for image in images if _proximity(file, image) == best)
    for other in others:
        if posixpath.dirname(other) != posixpath.dirname(first):
            raise PrepError(
                f"{source.tree.locate(file)} may label {source.show(first)} or "
                f"{source.show(other)}.",
                "Keep the images that it labels in a folder named images, beside its own.",
            )
    return [first, *others]
