"""Darknet: a `.data` file that names lists of images and a file of class names."""

import dataclasses
import re

from prep.errors import PrepError
from prep.sources.annotations import Annotation, LabelSchema, Subset
from prep.sources.discover.names import read_names
from prep.sources.discover.source import Source
from prep.sources.formats import yolo
from prep.sources.formats.yolo.files import images_listed, labelled_subsets
from prep.sources.formats.yolo.rows import parse_rows
from prep.sources.limits import MAX_CLASSES, MAX_SETTINGS_BYTES
from prep.text import numbered_lines

TITLE = "Darknet"


def recognises(source: Source) -> bool:
    return source.path.lower().endswith(".data") or _fits(source, source.path)


def find(source: Source) -> list[str]:
    files = [file for file in source.files_like(r".+\.data") if _fits(source, file)]
    if not files and source.options.format:
        return yolo.find(source)
    return source.at_most_one(files, ".data files")


def read(source: Source, files: list[str]) -> list[Subset]:
    if files[0].lower().endswith(".data") or (files[0] != source.home and _fits(source, files[0])):
        subsets = _read_data(source, files[0])
    else:
        subsets = yolo.read(source, files)
    # Darknet never looks at EXIF, so its users' labels are drawn on the pixels as stored.
    return [dataclasses.replace(subset, exif="ignore", parse=_parse_rows) for subset in subsets]


def _parse_rows(data: bytes, file: str, schema: LabelSchema) -> Annotation:
    annotation = parse_rows(data, file, schema)
    objects, annotation.objects = annotation.objects, []
    for raw in objects:
        x1, y1, x2, y2 = raw.box
        if x1 + x2 == y1 + y2 == 0:
            annotation.report("origin-row", "Darknet takes a centre of 0 0 for no object", raw.line)
        else:
            annotation.objects.append(raw)
    return annotation


def _fits(source: Source, file: str) -> bool:
    return bool(re.search(r"(?:^|[\r\n])[ \t]*train[ \t]*=", source.tree.head(file), re.IGNORECASE))


def _read_data(source: Source, file: str) -> list[Subset]:
    settings: dict[str, str] = {}
    for _, line in numbered_lines(source.tree.text(file, MAX_SETTINGS_BYTES)):
        key, _, value = line.partition("=")
        if value := re.sub(r"\s[#;]\s.*", "", value).strip():
            settings.setdefault(key.strip().lower(), value)
    bases = source.bases(file) + source.working_folder()
    train = source.resolver.file(settings["train"], bases) if "train" in settings else None
    if not train:
        raise PrepError(
            f"`train` in {source.tree.locate(file)} "
            + (
                f"names {settings['train']}, which was not found."
                if "train" in settings
                else "is not set."
            ),
            "Set it to the file that lists the training images, or give --src their folder.",
        )
    splits = {"train": images_listed(source, train)}
    if written := settings.get("valid") or settings.get("val"):
        # Darknet trains without opening it, so many working files name one that was never made.
        if valid := source.resolver.file(written, bases):
            splits["val"] = images_listed(source, valid)
        else:
            source.report("missing-list", f"`valid` names {written}, which was not found", file)
    names = None
    if written := settings.get("names") or settings.get("labels"):
        if found := source.resolver.file(written, bases):
            names = read_names(source, found)
        else:
            source.report("class-names", f"`names` names {written}, which was not found", file)
    subsets = labelled_subsets(source, splits, names)
    return _with_class_count(source, file, settings.get("classes", ""), subsets)


def _with_class_count(
    source: Source, file: str, written: str, subsets: list[Subset]
) -> list[Subset]:
    count = int(written) if re.fullmatch(r"[0-9]{1,9}", written) else 0
    names = subsets[0].names
    if names and count not in (0, len(names)):
        message = f"it says {count} classes, but there are {len(names)} names, which are used"
        source.report("class-names", message, file)
    if names or not 0 < count <= MAX_CLASSES:
        return subsets
    return [dataclasses.replace(subset, names=tuple(map(str, range(count)))) for subset in subsets]
