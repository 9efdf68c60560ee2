"""A YOLOv5 or Ultralytics dataset YAML."""

import copy
import dataclasses
import posixpath
import re
from difflib import get_close_matches
from itertools import product

from prep.errors import PrepError
from prep.sources.annotations import Subset
from prep.sources.builtin import data_folder
from prep.sources.discover.audit import is_harmless
from prep.sources.discover.resolver import clean_path
from prep.sources.discover.source import Source
from prep.sources.discover.tree import open_tree
from prep.sources.formats import coco, dota, labelme, visdrone, yolo
from prep.sources.formats.common.label_files import Splits, sampled_heads
from prep.sources.formats.yolo.files import images_listed, label_folders, labelled_subsets
from prep.sources.formats.yolo.yaml_values import DatasetYaml
from prep.sources.paths import child, is_image, is_within, split_named
from prep.store import is_remote

TITLE = "YOLO"

_USUAL_NAMES = ("data", "dataset")
_ROBOFLOW = re.compile(r"\.\./(train|valid|test)/images")  # these mean the export's own folders
_SPLIT_KEYS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_READERS = (
    ("labelme", labelme.find, labelme.read),
    ("dota", dota.find, dota.read),
    ("visdrone", visdrone.find, visdrone.read),
)


def recognises(source: Source) -> bool:
    return source.path.lower().endswith((".yaml", ".yml"))


def find(source: Source) -> list[str]:
    for split, depth in product(("train", "val"), (0, 1, None)):
        if depth is None and not source.options.format and _has_other_dataset(source):
            continue
        files = [f for f in source.files_like(r".+\.ya?ml", depth) if _fits(source, f, split)]
        if len(files) > 1 and not depth:
            usual = (*_USUAL_NAMES, posixpath.basename(source.home))
            files = [file for file in files if _stem(file) in usual] or files
        if depth is None and len(files) > 1:  # as in a checkout of a trainer, with its examples
            continue
        if files and (split == "train" or not _has_train_folder(source)):
            return source.at_most_one(files, "dataset YAMLs")
    return []


def read(source: Source, files: list[str]) -> list[Subset]:
    settings = DatasetYaml(source, files[0])
    keys = {
        split: key
        for split in ("train", "val", *source.splits)
        if (key := next(filter(settings.texts, _SPLIT_KEYS[split]), None))
    }
    no_train = PrepError(
        f"{settings.place} has no `train` key, so it is not a dataset YAML.",
        "Add one that names the training images' folder or list.",
    )
    given, own = source.home, posixpath.dirname(files[0])
    source.set_home(source.tree, own)
    if not keys.keys() - {"test"}:
        if "names" not in settings.values or not (found := yolo.find(source)):
            raise no_train
        return yolo.read(source, found, settings)
    names = settings.names()
    top = clean_path(next(iter(settings.texts("path")), "."))
    train = settings.texts(keys.get("train") or keys["val"])[0]
    top = _follow_path_key(source, top, train)
    if source.home == own and not source.is_file and not _leads_anywhere(source, train):
        source.set_home(source.tree, given)  # a YAML that lies apart, with another machine's paths
    if "train" not in keys:  # FiftyOne calls an only split `val`
        if _has_train_folder(source):
            raise no_train
        keys["train"] = keys.pop("val")
    splits = {}
    for split, key in ((split, keys[split]) for split in source.splits if split in keys):
        try:
            groups = [_images(source, top, path, key, settings) for path in settings.texts(key)]
            splits[split] = [image for group in groups for image in group]
        except PrepError:
            if split != "val" or not source.options.replaces_val:
                raise
    if "test" not in keys:
        _audit_test_split(source, top, settings.values.get("test"))
    if subsets := foreign_subsets(source, splits, names):
        return subsets
    subsets = labelled_subsets(source, splits, names, settings.kpt_shape(), settings.flip_idx())
    return settings.with_keypoint_scoring(subsets)


def _has_other_dataset(source: Source) -> bool:
    """Returns whether COCO or Darknet files near the top outrank a YAML that lies far down."""
    files = source.files_like(r".+\.(json|data)")
    return any(
        file.lower().endswith(".data") or coco.fits(source.tree.head(file)) for file in files
    )


def _leads_anywhere(source: Source, written: str) -> bool:
    """Returns whether a path exists as written, or the dataset's folder has images to search."""
    tree, paths = source.tree, source.resolver.literal(written, [source.home])
    exists = any(tree.is_folder(path) or tree.file_at(path) for path in paths)
    return exists or any(listing.has_images for _, listing in tree.walk(source.home))


def _audit_test_split(source: Source, top: str, written: object) -> None:
    """Has a test split reported as unused, even where it lies apart from the others."""
    for path in written if isinstance(written, list) else [written]:
        if not isinstance(path, str) or source.resolver.exported_folder(path):
            continue
        for found in source.resolver.literal(posixpath.join(top, clean_path(path)), [source.home]):
            if source.tree.is_folder(found):
                source.audited.add(found)
            elif (file := source.tree.file_at(found)) and file not in source.tree.texts_read:
                source.report("unused-images", "the test split is not used", file)


def _stem(file: str) -> str:
    return posixpath.splitext(posixpath.basename(file))[0]


def _fits(source: Source, file: str, split: str) -> bool:
    head = source.tree.head(file).replace("\r", "\n")
    keys = set(re.findall(r"""(?:^|[{,])[ \t]*["']?(\w+)["']?\s*:""", head, re.M))
    keys = {key.lower() for key in keys}
    if split == "val":
        return keys >= {"val", "names"}
    return "train" in keys and bool(keys & {"names", "nc"} or _stem(file) in _USUAL_NAMES)


def _has_train_folder(source: Source) -> bool:
    return any(
        listing.has_images and split_named(source.show(folder)) == "train"
        for folder, listing in source.tree.walk(source.home)
    )


def _follow_path_key(source: Source, top: str, train: str) -> str:
    """Moves to the folder that `path:` names. If there is none, returns what to look under."""
    if is_remote(top):
        checksum = source.tree.checksum
        source.set_home(*open_tree(top))
        source.tree.checksum += checksum
        return "."
    bases, top = [source.home], "." if posixpath.normpath(top) == "." else top
    if top == ".":
        if source.resolver.exported_folder(train):
            return "."
        # With no `path`, YOLOv5 and YOLOv7 start from their checkout, which holds the YAML.
        bases += [posixpath.dirname(source.home)]
        bases += [folder for folder in source.working_folder() if is_within(source.home, folder)]
    else:
        # YOLOv5 starts it from its checkout, and Ultralytics from its folder of datasets.
        bases += [posixpath.dirname(source.home), *source.working_folder()]
        bases += [child(base, "datasets") for base in bases]
        bases += source.resolver.literal(data_folder().as_posix(), [])
    for folder in source.resolver.literal(top, bases):
        for path in source.resolver.literal(train, [folder]):
            if source.tree.is_folder(folder) and (
                source.tree.is_folder(path) or source.tree.file_at(path)
            ):
                if top != "." or not is_within(path, source.home):
                    source.set_home(source.tree, folder)
                return "."
    return top


def _images(source: Source, top: str, entry: str, key: str, settings: DatasetYaml) -> list[str]:
    """Returns the images of a folder or list that a split's key names."""
    written = entry if top == "." else posixpath.join(top, clean_path(entry))
    bases, resolver, tree = [source.home], source.resolver, source.tree
    is_val, as_written = key in _SPLIT_KEYS["val"], resolver.literal(entry, bases)
    is_beside = any(map(tree.is_folder, as_written))
    is_file = not is_beside and re.search(r"\.\w{1,4}$", entry)
    if is_file and (file := resolver.file(written, bases)):
        return [file] if is_image(file) else images_listed(source, file)
    folder = resolver.image_folder(entry if is_beside else written, bases)
    if folder and (images := list(source.images_in(folder))):
        return images
    own = resolver.literal(clean_path(entry).removeprefix("../"), bases)
    alike = _folder_like(source, entry, split_named(key))
    if is_val and any(_is_empty_folder(source, path) for path in (*as_written, *own)):
        message = f"`{key}` names {entry}, which is empty"
        if alike:
            message += f"; {alike} is there"
        source.report("missing-list", message, settings.file)
        return []
    tried = own if _ROBOFLOW.match(entry) else resolver.literal(written, bases)
    flaw = f"{tree.locate(tried[0]) if tried else written} does not exist, or is empty"
    if folder:
        flaw = f"{tree.locate(folder)} holds no images"
    flaw += source.code_page_hint(written)
    fix = f"Correct `{key}` or `path`"
    if alike:
        flaw, fix = f"{flaw}; {alike} is there", f"If that is meant, write `{key}: {alike}`"
    if is_val:
        fix += ", or give --val-fraction"
    if "download" in settings.values:
        fix += "; prep never runs a `download` script"
    raise PrepError(f"`{key}` in {settings.place} names {entry}, but {flaw}.", f"{fix}.")


def _is_empty_folder(source: Source, path: str) -> bool:
    """Whether a folder is there, with nothing in it but more folders, a README and the like."""
    above, name = posixpath.split(path)
    return name in source.tree.try_listing(above).folders and not any(
        listing.broken_links or not all(map(is_harmless, listing.files))
        for _, listing in source.tree.walk(path, lenient=True)
    )


def _folder_like(source: Source, written: str, split: str | None) -> str | None:
    """Suggests the image folder that a wrong path meant, by its split or its spelling."""
    folders = [
        source.show(folder)
        for folder, listing in source.tree.walk(source.home, depth=3, lenient=True)
        if listing.has_images
    ]
    of_split = [folder for folder in folders if split_named(folder) == split]
    unnamed = [folder for folder in folders if not split_named(folder)]
    path = clean_path(written).lstrip("./")
    alike = get_close_matches(path, of_split, 1, 0) or get_close_matches(path, unnamed, 1, 0.8)
    return alike[0] if alike else None


def foreign_subsets(source: Source, splits: Splits, names: tuple[str, ...] | None) -> list[Subset]:
    """Reads a YAML's splits whose labels are DOTA's, VisDrone's or LabelMe's, and not YOLO's.

    Roboflow exports oriented boxes so, and VisDrone.yaml names the download as it is.
    """
    folders = {image.rpartition("/")[0] or "/" for image in splits["train"]}
    if source.options.format or _may_have_rows(source, sorted(folders)):
        return []
    if not folders or not all(is_within(folder, source.home) for folder in folders):
        return []
    whole = copy.copy(source)  # it shares the source's problems and its record of used files
    whole.path, whole.is_file = _dataset_folder(source, splits), False
    for name, find, read in _READERS:
        if found := find(whole):
            return [
                dataclasses.replace(
                    subset, format=name, names=(subset.named_in_labels and names) or subset.names
                )
                for subset in read(whole, found, splits)
            ]
    return []


def _may_have_rows(source: Source, image_folders: list[str]) -> bool:
    """Returns whether there is any text where YOLO's labels belong, other than another format's."""
    for folder in image_folders:
        for place in label_folders(source.tree, folder):
            heads = [head for head in sampled_heads(source, place, ".txt") if head.strip()]
            if heads and not all(dota.fits(head) or visdrone.fits(head) for head in heads):
                return True
    return False


def _dataset_folder(source: Source, splits: Splits) -> str:
    """Returns the folder that holds both images and labels, which may lie far below the YAML."""
    images = (image for group in splits.values() for image in group)
    shared = posixpath.commonpath({posixpath.dirname(image) for image in images})
    above = posixpath.dirname(shared)
    return above if is_within(above, source.home) else source.home
