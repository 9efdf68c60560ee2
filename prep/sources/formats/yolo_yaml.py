"""A YOLOv5 or Ultralytics dataset YAML."""

import posixpath
import re
from itertools import product
from typing import Any

import yaml

from prep.errors import PrepError
from prep.sources.annotations import Subset
from prep.sources.builtin.folders import data_folder
from prep.sources.discover.names import read_names
from prep.sources.discover.resolver import clean_path
from prep.sources.discover.source import Source
from prep.sources.discover.tree import open_tree
from prep.sources.formats.yolo_files import images_listed, labelled_subsets
from prep.sources.limits import MAX_CLASSES, MAX_NESTING, MAX_SETTINGS_BYTES
from prep.sources.options import checked_kpt_shape
from prep.sources.paths import child, is_image, is_within, split_named
from prep.sources.problems import quoted
from prep.sources.text import class_name
from prep.store import is_remote

TITLE = "YOLO"

_USUAL_NAMES = ("data", "dataset")
_SPLIT_KEYS = {"train": ("train", "training"), "val": ("val", "valid", "validation")}
_NOTHING: tuple[object, ...] = ("", "~", "null", "Null", "NULL", "None", [])


def recognises(source: Source) -> bool:
    return source.path.lower().endswith((".yaml", ".yml"))


def find(source: Source) -> list[str]:
    for split, depth in product(_SPLIT_KEYS, (0, 1)):
        files = [f for f in source.files_like(r".+\.ya?ml", depth) if _fits(source, f, split)]
        if len(files) > 1 and not depth:
            usual = (*_USUAL_NAMES, posixpath.basename(source.home))
            files = [file for file in files if _stem(file) in usual] or files
        if files and (split == "train" or not _has_train_folder(source)):
            return source.at_most_one(files, "dataset YAMLs")
    return []


def read(source: Source, files: list[str]) -> list[Subset]:
    file, place = files[0], source.tree.locate(files[0])
    settings = _load(source.tree.text(file, MAX_SETTINGS_BYTES), place)
    entries = {
        split: next(((key, _texts(settings, key, place)) for key in keys if key in settings), None)
        for split, keys in _SPLIT_KEYS.items()
    }
    no_train = PrepError(
        f"{place} has no `train` key, so it is not a dataset YAML.",
        "Add one that names the training images' folder or list.",
    )
    if not (first := entries["train"] or entries["val"]):
        raise no_train
    source.set_home(source.tree, posixpath.dirname(file))
    names = _names(source, settings, place)
    top = clean_path(_texts(settings, "path", place)[0]) if "path" in settings else "."
    top = _follow_path_key(source, top, first[1][0])
    if not entries["train"]:  # FiftyOne calls an only split `val`
        if _has_train_folder(source):
            raise no_train
        entries = {"train": first}
    splits = {}
    for split, (key, paths) in ((split, entry) for split, entry in entries.items() if entry):
        try:
            splits[split] = [i for path in paths for i in _images(source, top, path, key, place)]
        except PrepError:
            if split == "train" or not source.options.replaces_val:
                raise
    shape = _integers(settings, "kpt_shape", place)
    kpt_shape = checked_kpt_shape(shape, f"kpt_shape in {place}") if shape else None
    flip_idx = _integers(settings, "flip_idx", place) or None
    return labelled_subsets(source, splits, names, kpt_shape, flip_idx)


def _stem(file: str) -> str:
    return posixpath.splitext(posixpath.basename(file))[0]


def _fits(source: Source, file: str, split: str) -> bool:
    keys = set(re.findall(r"""(?:^|[{,])[ \t]*["']?(\w+)["']?\s*:""", source.tree.head(file), re.M))
    keys = {key.lower() for key in keys}
    if split == "val":
        return keys >= {"val", "names"}
    return "train" in keys and bool(keys & {"names", "nc"} or _stem(file) in _USUAL_NAMES)


def _has_train_folder(source: Source) -> bool:
    return any(
        listing.has_images and split_named(source.show(folder)) == "train"
        for folder, listing in source.tree.walk(source.home)
    )


def _load(text: str, place: str) -> dict[str, Any]:
    try:
        # This loader obeys no tag, and leaves class names such as `no` and `007` as they are.
        document = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        # Quoting the line shows what an editor hides, such as tabs and no-break spaces.
        lines = text.splitlines()[mark.line - 1 if mark.line else 0 : mark.line + 1] if mark else []
        near = f" near {' and '.join(map(quoted, lines))}" if lines else ""
        raise PrepError(
            f"{place}{f':{mark.line + 1}' if mark else ''} is not valid YAML{near}: {problem}.",
            "Correct it; use plain spaces, and put Windows paths in single quotes.",
        ) from error
    except RecursionError:
        raise PrepError(
            f"{place} is nested past the limit of {MAX_NESTING} levels.", "Check the file."
        ) from None
    pairs = document.items() if isinstance(document, dict) else ()
    return {key.lower(): value for key, value in pairs if value not in _NOTHING}


def _texts(settings: dict[str, Any], key: str, place: str) -> list[str]:
    values = settings[key] if isinstance(settings[key], list) else [settings[key]]
    if not all(isinstance(value, str) for value in values):
        raise PrepError(
            f"`{key}` in {place} is neither a value nor a list of values.", "Correct it."
        )
    return values


def _integers(settings: dict[str, Any], key: str, place: str) -> tuple[int, ...]:
    texts = _texts(settings, key, place) if key in settings else []
    words = re.findall(r"[^\s,()]+", " ".join(texts))
    if not all(re.fullmatch(r"[0-9]{1,9}(\.0*)?", word) for word in words):
        raise PrepError(f"`{key}` in {place} must hold whole numbers.", "Correct it.")
    return tuple(int(float(word)) for word in words)


def _names(source: Source, settings: dict[str, Any], place: str) -> tuple[str, ...] | None:
    value, count = settings.get("names"), next(iter(_integers(settings, "nc", place)), None)
    if isinstance(value, dict):
        numbers = _integers({"names": list(value)}, "names", place)
        texts = _texts({"names": list(value.values())}, "names", place)
        given, count = dict(zip(numbers, texts, strict=False)), count or 0
        size = max(numbers, default=-1) + 1
    elif isinstance(value, str):
        file = source.resolver.file(value, [source.home])
        if not file:
            raise PrepError(
                f"`names` in {place} is {value!r}, and there is no such file.",
                "Give a list, as in `names: [cat, dog]`, or a file of one name on each line.",
            )
        given = dict(enumerate(read_names(source.tree, file)))
        size = len(given)
    else:
        given = dict(enumerate(_texts(settings, "names", place) if value else ()))
        size = len(given) or count or 0
    if size > MAX_CLASSES:
        raise PrepError(f"{place} is past the limit of {MAX_CLASSES:,} classes.", "Correct it.")
    if count and count != size and len(given) == count:
        raise PrepError(
            f"{place} says `nc: {count}`, but numbers its `names` up to {size - 1}.",
            "Classes count from 0. If the labels use these numbers too, remove `nc`.",
        )
    if count and count != size:
        raise PrepError(
            f"{place} says `nc: {count}`, but names {size} classes.", "Make them agree."
        )
    return tuple(class_name(given.get(number, "")) or str(number) for number in range(size)) or None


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


def _images(source: Source, top: str, entry: str, key: str, place: str) -> list[str]:
    written = entry if top == "." else posixpath.join(top, clean_path(entry))
    bases, resolver = [source.home], source.resolver
    is_beside = any(map(source.tree.is_folder, resolver.literal(entry, bases)))
    if (
        not is_beside
        and re.search(r"\.\w{1,4}$", entry)
        and (file := resolver.file(written, bases))
    ):
        return [file] if is_image(file) else images_listed(source, file)
    folder = resolver.image_folder(entry if is_beside else written, bases)
    if folder and (images := list(source.images_in(folder))):
        return images
    tried = [source.tree.locate(path) for path in resolver.literal(written, bases)]
    raise PrepError(
        f"`{key}` in {place} names {entry}, but "
        + (
            f"{source.tree.locate(folder)} holds no images."
            if folder
            else f"{tried[0] if tried else written} does not exist, or is empty."
        ),
        f"Correct `{key}` or `path`{', or give --val-fraction' * key.startswith('val')}; "
        "prep never runs a `download` script.",
    )
