"""CVAT's XML, version 1.1: for images, and for video with its frames saved."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from prep.errors import PrepError
from prep.sources.annotations import ImageEntry, Subset
from prep.sources.discover.source import Source
from prep.sources.formats.common.annotation_files import files_fitting, image_folders, with_suffixes
from prep.sources.formats.common.drawing import KeypointLayout, PointName, keypoint_layout
from prep.sources.formats.cvat.shapes import CvatExport, CvatImage, ImageRecord, parse_export
from prep.sources.limits import MAX_ANNOTATION_BYTES
from prep.sources.paths import child, split_named, stem_of

TITLE = "CVAT XML"

_FRAME = re.compile(r"frame_([0-9]{1,9})\.\w+")


def recognises(source: Source) -> bool:
    return source.path.lower().endswith(".xml") and fits(source.tree.head(source.path))


def find(source: Source) -> list[str]:
    return files_fitting(source, r".+\.xml", fits)


def fits(head: str) -> bool:
    return bool(re.search(r"<annotations[\s>]", head) and re.search(r"<(meta|image|track)\b", head))


def read(source: Source, files: list[str]) -> list[Subset]:
    exports = {
        file: parse_export(source.tree.text(file, MAX_ANNOTATION_BYTES), source.tree.locate(file))
        for file in files
    }
    names = (name for file in exports for name in _point_names(source, file, exports[file]))
    layout = keypoint_layout(source, files[0], names)
    # A project's export has all its subsets in one file, and a folder of images for each.
    groups: dict[str, list[tuple[str, str, list[ImageRecord]]]] = defaultdict(list)
    for file, export in exports.items():
        by_subset = defaultdict(list)
        for record in export.images + _frames(source, file, export):
            by_subset[record.subset].append(record)
        for subset, records in by_subset.items():
            # Whoever put a task's export in a folder named for a split has the last word.
            stated = subset or ("" if split_named(source.show(file)) else export.subset)
            folder = child(posixpath.dirname(file), f"images/{stated}")
            groups[folder if split_named(stated) else file].append((file, subset, records))
    return [
        Subset(
            split=split,
            entries=_entries(source, file, subset, records, layout),
            names=exports[file].class_names or None,
            named_in_labels=True,
            kpt_shape=layout.kpt_shape,
            flip_idx=layout.flip_idx,
        )
        for split, chosen in source.by_split(groups).items()
        for group in chosen
        for file, subset, records in group
    ]


def _point_names(source: Source, file: str, export: CvatExport) -> Iterator[PointName]:
    layout = KeypointLayout({}, bool(source.options.kpt_shape))
    frames = (ImageRecord.of(None, {}, shapes) for shapes in export.frames.values())
    found = {
        name: None
        for records in (export.images, frames)
        for record in records
        if record.has_points
        for name in CvatImage(file, record, layout).drawing().keypoint_names()
    }
    skeletons = {skeleton for skeleton, _ in found}
    yield from (
        name for name in export.labels if name in found or (name[0] and name[0] in skeletons)
    )
    yield from found


def _frames(source: Source, file: str, export: CvatExport) -> list[ImageRecord]:
    """Returns a video's frames, which the export names by their numbers."""
    if export.images or not export.frames:
        for _ in export.frames:
            source.report("unread-annotation", "a track beside <image> elements is not read", file)
        return []
    if len({s.attributes.get("task_id") for shapes in export.frames.values() for s in shapes}) > 1:
        raise PrepError(
            f"{source.tree.locate(file)} labels several videos, and does not name their frames.",
            "Export it as 'CVAT for images', with 'Save images'.",
        )
    folder = posixpath.dirname(file)
    saved = [i for i in source.images_in(folder) if _FRAME.fullmatch(posixpath.basename(i))]
    if not saved or len({posixpath.dirname(image) for image in saved}) > 1:
        raise PrepError(
            f"{source.tree.locate(file)} labels a video, and there is no single folder beside it "
            "of frames named like frame_000000.png.",
            "Export it as 'CVAT for images', with 'Save images'.",
        )
    records, shapes = [], dict(export.frames)
    for image in saved:
        number = int(_FRAME.findall(posixpath.basename(image))[0])
        attributes = export.video_size | {"name": posixpath.relpath(image, folder)}
        records.append(ImageRecord.of(None, attributes, shapes.pop(number, [])))
    for number, lost in shapes.items():
        source.report("missing-image", f"frame {number} was not found", file, lost[0].line)
    return records


def _entries(
    source: Source, file: str, subset: str, records: list[ImageRecord], layout: KeypointLayout
) -> list[ImageEntry]:
    # Datumaro names the file after its subset. A video's frames are named with no ending.
    bases = image_folders(source, file, subset or stem_of(posixpath.basename(file)))
    paths = with_suffixes(source, [record.name for record in records], bases)
    rows = [
        (record.line, path, CvatImage(file, record, layout))
        for record, path in zip(records, paths, strict=True)
    ]
    return source.annotated_entries(file, rows, bases)
