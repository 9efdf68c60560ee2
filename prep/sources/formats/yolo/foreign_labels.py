"""A dataset YAML whose images are labelled in another format than YOLO's.

Roboflow exports oriented boxes so, in DOTA's rows, and VisDrone.yaml names the download as it is.
"""

import copy
import dataclasses
import posixpath

from prep.sources.annotations import Subset
from prep.sources.discover.source import Source
from prep.sources.formats import dota, labelme, visdrone
from prep.sources.formats.common.label_files import Splits, sampled_heads
from prep.sources.formats.yolo.files import label_folders
from prep.sources.paths import is_within

_READERS = (
    ("labelme", labelme.find, labelme.read),
    ("dota", dota.find, dota.read),
    ("visdrone", visdrone.find, visdrone.read),
)


def foreign_subsets(source: Source, splits: Splits, names: tuple[str, ...] | None) -> list[Subset]:
    """The YAML's splits with such labels; none if the images may have YOLO's."""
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
    """Whether there is any text where YOLO's labels belong, other than another format's."""
    for folder in image_folders:
        for place in label_folders(source.tree, folder):
            heads = [head for head in sampled_heads(source, place, ".txt") if head.strip()]
            if heads and not all(dota.fits(head) or visdrone.fits(head) for head in heads):
                return True
    return False


def _dataset_folder(source: Source, splits: Splits) -> str:
    """The folder that holds the images and the labels beside them. A YAML may lie far above it."""
    images = (image for group in splits.values() for image in group)
    shared = posixpath.commonpath({posixpath.dirname(image) for image in images})
    above = posixpath.dirname(shared)
    return above if is_within(above, source.home) else source.home
