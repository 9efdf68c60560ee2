"""YOLO labels with no YAML: a folder of images, or lists of them."""

import posixpath
import re

from prep.sources.annotations import Subset
from prep.sources.discover.names import is_names_file
from prep.sources.discover.source import Source
from prep.sources.formats.yolo.files import images_listed, labelled_subsets
from prep.sources.formats.yolo.yaml_values import DatasetYaml
from prep.sources.paths import IMAGE_FOLDERS, below, is_image, split_named
from prep.text import numbered_lines

TITLE = "YOLO"

_NAMES_KEY = re.compile(r"""(?:^|\r|[{,]\s*)["']?names["']?\s*:""", re.MULTILINE | re.IGNORECASE)
# The plain names come first, since Darknet's users join the years' lists into a train.txt.
_LISTS = (r"({})\d*\.txt", r"(autosplit_|\d{{4}}_)?({})(_list)?\.txt")


def recognises(source: Source) -> bool:
    return _is_list(source, source.path)


def find(source: Source) -> list[str]:
    words = "|".join([*source.splits, "val", "valid", "validation"])
    for pattern in (template.format(words) for template in _LISTS):
        lists = [file for file in source.files_like(pattern, depth=0) if _is_list(source, file)]
        if any(split_named(posixpath.basename(file)) == "train" for file in lists):
            return lists
    has_images = any(listing.has_images for _, listing in source.tree.walk(source.home))
    return [source.home] if has_images else []


def read(source: Source, files: list[str], settings: DatasetYaml | None = None) -> list[Subset]:
    """Reads folders or lists of images. `settings` is a YAML that names only the classes."""
    if files == [source.home]:
        groups = _by_folder(source)
    else:
        groups = {file: images_listed(source, file) for file in files}
    splits = {
        split: [image for group in chosen for image in group]
        for split, chosen in source.by_split(groups).items()
    }
    if not (settings := settings or _names_yaml(source)):
        return labelled_subsets(source, splits)
    names = settings.names()
    subsets = labelled_subsets(source, splits, names, settings.kpt_shape(), settings.flip_idx())
    return settings.with_keypoint_scoring(subsets)


def _names_yaml(source: Source) -> DatasetYaml | None:
    """Finds a YAML that only names the classes, as supervision writes it."""
    for depth in (0, None):
        files = source.files_like(r".+\.ya?ml", depth)
        if files := [file for file in files if _NAMES_KEY.search(source.tree.head(file))]:
            break
    if len(files) != 1:
        return None
    listings = (listing for _, listing in source.tree.walk(source.home, depth))
    has_names_file = any(is_names_file(name) for listing in listings for name in listing.files)
    if has_names_file and "kpt_shape" not in source.tree.head(files[0]):
        return None
    return DatasetYaml(source, files[0])


def _is_list(source: Source, file: str) -> bool:
    lines = numbered_lines(source.tree.head(file)[:4096])
    return any(is_image(line.strip("\"'")) for _, line in lines)


def _by_folder(source: Source) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for image in source.images_in(source.home):
        groups.setdefault(posixpath.dirname(image), []).append(image)
    # Beside an `images` folder or in `runs`, pictures with no labels are plots, masks or samples.
    names = {folder: set(below(folder, source.home).lower().split("/")) for folder in groups}
    outside = [folder for folder in groups if names[folder].isdisjoint(IMAGE_FOLDERS)]
    if len(outside) == len(groups):
        outside = [folder for folder in groups if "runs" in names[folder]]
    for folder in outside if len(outside) < len(groups) else ():
        listing = source.tree.listing(folder)
        stems = (posixpath.splitext(posixpath.basename(image))[0] for image in groups[folder])
        if not any(listing.file_like(f"{stem}.txt") for stem in stems):
            del groups[folder]
    return groups
