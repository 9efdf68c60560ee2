"""Pairs images with YOLO label files, for every format that keeps its labels that way."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from urllib.parse import unquote

from prep.causes import LEFT_OUT
from prep.errors import PrepError
from prep.sources.annotations import ImageEntry, LabelSchema, Subset
from prep.sources.discover.names import find_names, is_names_file
from prep.sources.discover.source import Source
from prep.sources.discover.tree import FileTree
from prep.sources.formats import coco, retinaface
from prep.sources.formats.common.annotation_files import is_json_or_xml
from prep.sources.formats.common.label_files import evenly_spaced
from prep.sources.formats.yolo.rows import long_rows, other_format, parse_rows
from prep.sources.formats.yolo.traits import keypoint_shapes, sizes_lie_apart
from prep.sources.limits import MAX_ANNOTATION_BYTES
from prep.sources.paths import IMAGE_FOLDERS, child, folded, is_image, split_named, stem_of
from prep.text import numbered_lines

_NOT_LABELS = re.compile(r"(readme|licen[cs]e|notes?|requirements)\b.*", re.IGNORECASE)
_ANY = LabelSchema.of(None)
_LABEL_WORD = re.compile(r"label|annot|instances|region|truth|(?<![a-z])gt(?![a-z])", re.IGNORECASE)
_MAX_FILES_TRIED = 20
_FILES_SAMPLED = 32
_SAME_LENGTH = 0.8  # of the rows; the others may be damaged
_MIN_POINTS = 10  # fewer may lie in their boxes by chance


def images_listed(source: Source, file: str) -> list[str]:
    """Returns the images in a file of one path on each line."""
    if file in source.lists:
        return list(source.lists[file])
    lines = numbered_lines(source.tree.text(file, MAX_ANNOTATION_BYTES))
    entries = [(number, line) for number, line in lines if line[0] != "#" or is_image(line)]
    if not entries and split_named(source.show(file)) == "val":
        source.report("missing-list", "the list is empty", file)
    bases = source.bases(file) + source.working_folder()
    try:
        source.lists[file] = list(filter(None, source.listed_images(file, entries, bases)))
    except PrepError:
        is_table = all(re.search(r"[,;\t]", line) for _, line in entries)
        if not (is_table or is_json_or_xml(source.tree.head(file))):
            raise
        raise PrepError(
            f"{source.tree.locate(file)} holds JSON, XML or a table, and is not a list of images.",
            "Give that file as the source, or write one image's path on each line.",
        ) from None
    return list(source.lists[file])


def label_folders(tree: FileTree, folder: str) -> list[str]:
    """Lists the folders that may hold the labels of an image folder, in the order to try."""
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
    """Pairs each split's images with their label files."""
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
    if source.options.format == "yolov5-face":
        names, kpt_shape, flip_idx = names or ("face",), (5, 2), retinaface.FLIP_IDX
    kpt_shape = source.options.kpt_shape or kpt_shape or _unstated_keypoints(source, train or [])
    return [
        Subset(
            split=split,
            entries=group,
            names=names,
            parse=parse_rows,
            kpt_shape=kpt_shape,
            flip_idx=flip_idx,
        )
        for split, group in entries.items()
    ]


def _unstated_keypoints(source: Source, entries: list[ImageEntry]) -> tuple[int, int] | None:
    """Infers the `kpt_shape` of pose rows that would read as polygons, or stops if it is open."""
    if source.options.format == "yolo-seg":
        return None
    by_length: dict[int, set[tuple[float, ...]]] = defaultdict(set)
    rows: set[tuple[float, ...]] = set()
    files = [entry.labels for entry in entries if isinstance(entry.labels, str)]
    for count, file in enumerate(evenly_spaced(files, _FILES_SAMPLED), 1):
        for row in long_rows(source.tree.head(file)):
            by_length[len(row)].add(row)
        rows = max(by_length.values(), key=len, default=rows)
        is_mixed = len(rows) <= _SAME_LENGTH * sum(map(len, by_length.values()))
        if is_mixed and count >= min(len(files), _FILES_SAMPLED // 4):
            return None
    if not (shapes := keypoint_shapes(rows)):
        return None
    points, depth = shapes[0]
    flags = " or ".join(f"--kpt-shape {k},{d}" for k, d in shapes)
    cause = f"rows of {5 + points * depth} fields fit a box with keypoints"
    if sizes_lie_apart(rows) and len(shapes) == 1:
        message = f"{cause}, and are read as with {flags}; for polygons, give --format yolo-seg"
        source.report("maybe-keypoints", message, source.home)
        return points, depth
    if sizes_lie_apart(rows) or len(rows) * points >= _MIN_POINTS:
        raise PrepError(
            f"In {source.tree.locate(source.home)}, {cause}, and a polygon too.",
            f"For keypoints, give {flags}, or kpt_shape in the dataset YAML. For polygons, give "
            "--format yolo-seg.",
        )
    source.report("maybe-keypoints", f"{cause} too; if that is meant, give {flags}", source.home)
    return None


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


class NoLabelsError(PrepError):
    """No image has a YOLO label file. Another format's reader may find the labels."""


def no_labels_error(source: Source, image: str) -> NoLabelsError:
    folder, name = posixpath.split(image)
    tried = [child(place, f"{stem_of(name)}.txt") for place in source.label_places[folder]]
    return NoLabelsError(
        f"No labels were found for any image: those of {source.tree.locate(image)} "
        f"were looked for at {' and '.join(map(source.tree.locate, tried))}.",
        _advice(source, name),
    )


def _advice(source: Source, image_name: str) -> str:
    """Suggests a fix for missing labels, from the contents of files that are named like labels."""
    is_namesake = re.compile(rf"{re.escape(stem_of(image_name))}(\.\w+)?\.\w+", re.I).fullmatch
    files = [
        child(folder, name)
        for folder, listing in source.tree.walk(source.home, lenient=True)
        for name in listing.files
        if name.lower().endswith((".txt", ".xml", ".json", ".csv"))
        and (is_namesake(name) or _LABEL_WORD.search(name) or split_named(name))
    ][:_MAX_FILES_TRIED]
    unknown, empty = [], []
    for file in files:
        path, head = source.show(file), source.tree.head(file)
        rows = [row for _, row in numbered_lines(head[:4096])]
        if is_namesake(posixpath.basename(file)) and _holds_rows(head, file):
            return f"{path} holds YOLO rows: move or link the label files to either place."
        if other := next(filter(None, map(other_format, rows)), None):
            return f"{path} {other}."
        if not rows and not (is_namesake(posixpath.basename(file)) and path.endswith(".txt")):
            empty.append(path)
            continue
        # A line of other text before it is named once the file is parsed.
        is_object = path.lower().endswith(".json") and not head.lstrip().startswith("[")
        if is_object and coco.fits(head[head.find("{") :]):
            return f"{path} is COCO JSON: give that file as the source."
        holds_numbers = any(len(re.findall(r"[\d.]+", row)) >= 4 for row in rows)
        if not path.lower().endswith(".txt") or (holds_numbers and _LABEL_WORD.search(path)):
            unknown.append(path)
    exports = {source.show(file): file for file in source.files_like(r".+\.(jsonl?|[ct]sv|xml)")}
    suspect = next(iter(unknown or exports), "")
    if suspect in exports and not source.tree.head(exports[suspect]).strip():
        return f"{suspect} is empty: save or export it again."
    is_checked = suspect in exports and not suspect.lower().endswith(".xml")
    hint = f"If {suspect} is a damaged export, give it as the source to see what it lacks."
    if unknown:
        advice = f"prep does not read the format of {suspect}; convert it to YOLO, COCO or VOC."
        return f"{advice} {hint}" if is_checked else advice
    if is_checked:
        return f"{hint} If all the images are backgrounds, give --allow-empty."
    if empty:
        return f"{empty[0]} is empty; if it should hold the labels, save or export it again."
    return (
        "Give the annotation file, if there is one; `--help` lists the formats that are read. "
        "If all the images are backgrounds, give --allow-empty."
    )


def _holds_rows(text: str, file: str) -> bool:
    try:
        annotation = parse_rows(
            text[:4096].rpartition("\n")[0].encode() or text.encode(), file, _ANY
        )
    except PrepError:  # rows of keypoints
        return True
    return bool(annotation.objects) and all(p.action != LEFT_OUT for p in annotation.problems)
