"""Pascal VOC: an XML file for each image, with or without `ImageSets`."""

import dataclasses
import posixpath
import re
from collections import defaultdict

from prep.errors import PrepError
from prep.sources.annotations import ImageEntry, Subset
from prep.sources.discover.names import find_names
from prep.sources.discover.source import Source
from prep.sources.discover.tree import FolderListing
from prep.sources.formats.common.label_files import widen_to_images
from prep.sources.formats.voc.parsing import parse_xml
from prep.sources.limits import MAX_ANNOTATION_BYTES
from prep.sources.paths import (
    IMAGE_FOLDERS,
    child,
    folded,
    is_image,
    is_within,
    split_named,
    stem_of,
)
from prep.sources.problems import quoted
from prep.text import numbered_lines
from prep.units import counted

TITLE = "Pascal VOC"

_IMAGE_SETS = re.compile(r"/imagesets/(?:[^/]+/)?[^/]+$", re.IGNORECASE)
_MASKS = re.compile(r"segmentation|mask", re.IGNORECASE)


def recognises(source: Source) -> bool:
    return bool(_IMAGE_SETS.search(source.path))


def find(source: Source) -> list[str]:
    """Lists the folders of VOC XML files, unless more of the images have YOLO labels."""
    listings = dict(source.tree.walk(source.home))
    xml = {folder: _stems(listing, ".xml") for folder, listing in listings.items()}
    folders = [
        folder for folder in listings if _holds_voc(source, folder, list(xml[folder].values()))
    ]
    if folders and not source.options.format:
        images = {stem for listing in listings.values() for stem in _images(listing)}
        rows = {stem for listing in listings.values() for stem in _stems(listing, ".txt")}
        if len(images & rows) > len(images & {stem for folder in folders for stem in xml[folder]}):
            return []
    return folders


def read(source: Source, files: list[str]) -> list[Subset]:
    if source.is_file:
        source.set_home(source.tree, _IMAGE_SETS.sub("", source.path) or "/")
        source.options = dataclasses.replace(source.options, format="voc")
        files = [] if source.home == source.path else find(source)
        if not files:
            raise PrepError(
                f"No VOC annotations belong to {source.tree.locate(source.path)}.",
                "Give the dataset's folder, or a list in its ImageSets.",
            )
    else:
        widen_to_images(source)
    by_stem = _all_images(source)
    paired = _one_file_each(source, {folder: _pair(source, folder, by_stem) for folder in files})
    splits: dict[str, list[ImageEntry]] = defaultdict(list)
    unlisted = {}
    for top, entries in _with_backgrounds(source, paired).items():
        lists = {"train": source.path} if source.is_file else _image_sets(source, top)
        listed = {split: _listed(source, file, entries) for split, file in lists.items()}
        if lists and "train" not in lists:
            listed = _with_rest_as_train(entries, listed)
        elif "val" in listed and lists["train"].lower().endswith("trainval.txt"):
            held_out = set(listed["val"])
            rest = [entry for entry in listed["train"] if entry not in held_out]
            listed["train"] = rest or listed["train"]  # small datasets validate on all they have
        listed = {split: listed[split] for split in source.splits if split in listed}
        for split, chosen in listed.items():
            splits[split] += chosen
        if lists:
            _account_for_lists(source, posixpath.dirname(min(lists.values())), entries, listed)
        else:
            unlisted.update({entry.image: entry for entry in entries})
    for split, entries in source.by_split(unlisted).items():
        splits[split] += entries
    for entry in (entry for entries in splits.values() for entry in entries):
        source.tree.use(entry.image)
        if isinstance(entry.labels, str):
            source.tree.use(entry.labels)
    names = find_names(source, files)
    return [
        Subset(split=split, entries=entries, names=names, parse=parse_xml, named_in_labels=True)
        for split, entries in splits.items()
    ]


def _account_for_lists(
    source: Source, folder: str, entries: list[ImageEntry], listed: dict[str, list[ImageEntry]]
) -> None:
    """Reports the images that only the test list holds. The other lists only repeat images."""
    tree = source.tree
    if sets := re.match(r".*/imagesets(?=/|$)", folder, re.IGNORECASE):
        for place, listing in tree.walk(sets[0]):
            source.accounted.update(child(place, name) for name in listing.files)
    if not (test := tree.file_at(child(folder, "test.txt"))) or test == source.path:
        return
    ids = {folded(word) for word in re.split(r"[\s/\\]+", tree.text(test, MAX_ANNOTATION_BYTES))}
    chosen = {entry.image for group in listed.values() for entry in group}
    names = ((entry, folded(posixpath.basename(entry.image))) for entry in entries)
    unused = [e for e, name in names if e.image not in chosen and {name, stem_of(name)} & ids]
    if unused:
        message = f"the test split is not used: {counted(len(unused), 'image')}"
        source.report("unused-images", message, test)
        source.accounted.update(str(path) for e in unused for path in (e.image, e.labels))


def _stems(listing: FolderListing, ending: str) -> dict[str, str]:
    return {folded(stem_of(name)): name for name in listing.files if name.lower().endswith(ending)}


def _images(listing: FolderListing) -> dict[str, str]:
    return {folded(stem_of(name)): name for name in listing.files if is_image(name)}


def fits(head: str) -> bool:
    return bool(re.search(r"<annotation[\s>/]|<bndbox>", head))


def _holds_voc(source: Source, folder: str, names: list[str]) -> bool:
    return any(fits(source.tree.head(child(folder, name))) for name in names[:8])


def _all_images(source: Source) -> dict[str, list[str]]:
    by_stem = defaultdict(list)
    for image in source.images_in(source.home):
        name = posixpath.basename(image)
        for stem in (stem_of(name), name):  # some tools write a.jpg.xml
            by_stem[folded(stem)].append(image)
    return by_stem


def _pair(source: Source, folder: str, by_stem: dict[str, list[str]]) -> list[ImageEntry]:
    """Pairs each XML file with the image of its own name, since `<filename>` is often wrong."""
    tree, entries = source.tree, []
    beside = _images(tree.listing(folder))
    for stem, name in _stems(tree.listing(folder), ".xml").items():
        file = child(folder, name)
        images = [child(folder, beside[stem])] if stem in beside else by_stem.get(stem, [])
        if len(images) > 1:
            images = _nearest(source, folder, images)
        if len({posixpath.dirname(image) for image in images}) > 1:
            raise PrepError(
                f"{tree.locate(file)} may belong to {source.show(images[0])} "
                f"or to {source.show(images[-1])}.",
                "Keep the images in JPEGImages, or beside their XML files.",
            )
        if images:
            entries.append(ImageEntry(images[0], tree.version(images[0]), file))
        else:
            source.report("label-without-image", "no image has its name", file)
    return entries


def _one_file_each(
    source: Source, paired: dict[str, list[ImageEntry]]
) -> dict[str, list[ImageEntry]]:
    """Keeps one XML file for each image, where folders such as Annotations_old repeat them."""

    def is_given(path: str) -> bool:
        return source.path != source.home and is_within(path, source.path)

    def rank(folder: str) -> tuple[bool, bool]:
        return not is_given(folder), "annotations" not in source.show(folder).lower().split("/")

    first: dict[str, ImageEntry] = {}
    for folder in sorted(paired, key=rank):
        for entry in paired[folder]:
            used = str(first.setdefault(entry.image, entry).labels)
            # Naming a folder settles it, so that --strict can pass.
            if used != entry.labels and (is_given(folder) or not is_given(used)):
                message = f"{source.show(used)} is used; give either folder as the source to choose"
                source.report("second-label-file", message, str(entry.labels))
    return {
        folder: [i for i in entries if first[i.image] == i] for folder, entries in paired.items()
    }


def _nearest(source: Source, folder: str, images: list[str]) -> list[str]:
    own, split = set(folder.split("/")), split_named(source.show(folder))

    def closeness(image: str) -> tuple[bool, int, bool, bool]:
        place = posixpath.dirname(image)
        parts = source.show(place).lower().split("/")
        shared = len(own & set(place.split("/")))
        is_usual = any(part in IMAGE_FOLDERS for part in parts)
        return not _MASKS.search(parts[-1]), shared, split_named("/".join(parts)) == split, is_usual

    best = max(map(closeness, images))
    return [image for image in images if closeness(image) == best]


def _with_backgrounds(
    source: Source, paired: dict[str, list[ImageEntry]]
) -> dict[str, list[ImageEntry]]:
    """Adds the images that lack XML, and groups all by the folder that holds their `ImageSets`."""
    labelled = {stem_of(entry.image) for entries in paired.values() for entry in entries}
    groups: dict[str, list[ImageEntry]] = defaultdict(list)
    seen: set[str] = set()
    for folder, entries in paired.items():
        group = groups[_set_owner(source, folder)]
        group += entries
        for place in sorted({posixpath.dirname(entry.image) for entry in entries} - seen):
            seen.add(place)
            images = [child(place, name) for name in _images(source.tree.listing(place)).values()]
            bare = [image for image in images if stem_of(image) not in labelled]
            source.label_places[place] = [folder]
            for image in bare:
                expected = child(folder, f"{stem_of(posixpath.basename(image))}.xml")
                group.append(source.without_labels(image, [expected]))
    return groups


def _set_owner(source: Source, folder: str) -> str:
    while folder != source.home and not source.tree.listing(folder).folder_like("ImageSets"):
        folder = posixpath.dirname(folder)
    return folder


def _image_sets(source: Source, top: str) -> dict[str, str]:
    tree = source.tree
    folder = top
    for name in ("ImageSets", "Main"):
        if found := tree.listing(folder).folder_like(name):
            folder = child(folder, found)
    if not _IMAGE_SETS.search(child(folder, "train.txt")):
        folder = top  # as PaddleDetection keeps them

    def first(*stems: str) -> str | None:
        files = filter(None, (tree.file_at(child(folder, f"{stem}.txt")) for stem in stems))
        return next((file for file in files if tree.head(file).strip()), None)

    train = first("train", "train_list", "trainval")
    val = first("val", "valid", "validation", "val_list")
    test = first("test", "test_list") if "test" in source.splits else None
    lists = {"train": train, "val": val, "test": test}
    if not train:  # then train is all that the other lists leave
        lists = {"val": val, "test": first("test")} if folder != top else {}
    return {split: file for split, file in lists.items() if file}


def _with_rest_as_train(
    entries: list[ImageEntry], listed: dict[str, list[ImageEntry]]
) -> dict[str, list[ImageEntry]]:
    """Makes train the images that no list names, or all of them if that leaves none."""
    held_out = {entry for group in listed.values() for entry in group}
    rest = [entry for entry in entries if entry not in held_out]
    return listed | {"train": rest} if rest else listed | {"train": entries, "val": []}


def _listed(source: Source, file: str, entries: list[ImageEntry]) -> list[ImageEntry]:
    by_id: dict[str, list[ImageEntry]] = defaultdict(list)
    for entry in entries:
        by_id[folded(stem_of(posixpath.basename(entry.image)))].append(entry)
    listed = []
    for line, text in numbered_lines(source.tree.text(file, MAX_ANNOTATION_BYTES)):
        # An id may be followed by 1, 0 or -1, and a path by its XML file or its boxes.
        starts = (text, text.rsplit(None, 1)[0], text.split()[0])
        paths = (folded(path.replace("\\", "/")) for path in starts)
        ids = [spelling for path in paths for spelling in (path, stem_of(path))]
        ids = [id_ for id_ in ids if posixpath.basename(id_) in by_id]
        if not ids:
            if text[0] != "#":
                message = f"no image has the id {quoted(text)}{source.code_page_hint(text)}"
                source.report("missing-image", message, file, line)
            continue
        named = by_id[posixpath.basename(ids[0])]
        listed += _best_matches(source, file, ids, named) if len(named) > 1 else named
    return listed


def _best_matches(
    source: Source, file: str, ids: list[str], namesakes: list[ImageEntry]
) -> list[ImageEntry]:
    """Picks, among images of one name, those whose path and split best match a list's line."""
    split = split_named(source.show(file))

    def likeness(entry: ImageEntry) -> tuple[int, bool]:
        own = folded(stem_of(entry.image)).split("/")[::-1]
        shared = max(len(posixpath.commonprefix([own, id_.split("/")[::-1]])) for id_ in ids)
        return shared, split_named(source.show(posixpath.dirname(entry.image))) == split

    best = max(map(likeness, namesakes))
    return [entry for entry in namesakes if likeness(entry) == best]
