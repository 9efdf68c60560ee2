"""CVAT's XML, version 1.1: for images, and for video with its frames saved."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain

from prep.errors import PrepError
from prep.sources.annotations import ImageEntry, Subset
from prep.sources.discover.source import Source
from prep.sources.formats.common.annotation_files import files_fitting, image_folders, with_suffixes
from prep.sources.formats.common.drawing import KeypointLayout, PointName, keypoint_layout
from prep.sources.formats.cvat.shapes import (
    CvatExport,
    CvatImage,
    ImageRecord,
    helper_labels,
    parse_export,
)
from prep.sources.limits import MAX_ANNOTATION_BYTES
from prep.sources.paths import child, is_image, split_named, stem_of
from prep.sources.problems import quoted

TITLE = "CVAT XML"

_FRAME = re.compile(r"frame_([0-9]{1,9})(?:\.\w+)?")
_FIRST_FRAME = re.compile(r"frame_0+(?![0-9])")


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
    records = {file: _records(source, file, export) for file, export in exports.items()}
    helpers = helper_labels(chain(*records.values())) if layout.slots else frozenset()
    # A project's export has all its subsets in one file, and a folder of images for each.
    groups: dict[str, list[tuple[str, str, list[ImageRecord]]]] = defaultdict(list)
    for file, export in exports.items():
        if attributes := sorted(export.attributes - {""}):
            message = f"the shapes' attributes are not read: {quoted(attributes)}"
            source.report("unread-part", message, file)
        by_subset = defaultdict(list)
        for record in records[file]:
            by_subset[record.subset].append(record)
        for subset, group in by_subset.items():
            # Whoever put a task's export in a folder named for a split has the last word.
            stated = subset or ("" if split_named(source.show(file)) else export.subset)
            folder = child(posixpath.dirname(file), f"images/{stated}")
            groups[folder if split_named(stated) else file].append((file, subset, group))
    return [
        Subset(
            split=split,
            entries=_entries(source, file, subset, group, layout, helpers),
            names=exports[file].class_names or None,
            named_in_labels=True,
            kpt_shape=layout.kpt_shape,
            flip_idx=layout.flip_idx,
        )
        for split, chosen in source.by_split(groups).items()
        for file, subset, group in chain(*chosen)
    ]


def refuse_shifted_frames(source: Source, subsets: list[Subset]) -> None:
    """Refuses labels of frames 0 to N-1 beside frames 1 to N, in any format that CVAT exports.

    Only its own XML says which frames a task had, so that they can be matched.
    """
    lost = (p for p in source.problems if p.cause in ("missing-image", "label-without-image"))
    if not (problem := next((p for p in lost if _FIRST_FRAME.search(str(p))), None)):
        return
    labelled = {entry.image for subset in subsets for entry in subset.entries if entry.labels}
    for folder in sorted(set(map(posixpath.dirname, labelled))):
        names = filter(is_image, source.tree.listing(folder).files)
        frames = {int(frame[1]): frame[0] for frame in map(_FRAME.fullmatch, names) if frame}
        is_from_one = bool(frames) and sorted(frames) == list(range(1, len(frames) + 1))
        if is_from_one and child(folder, frames[len(frames)]) not in labelled:
            raise PrepError(
                f"The frames in {source.tree.locate(folder)} count from 1, and their labels from "
                f"0, as in {source.show(problem.file)}. Every box would be a frame off.",
                "Export it with 'Save images', or give ffmpeg `-start_number 0`. If the first "
                "frame was deleted, delete its labels too.",
            )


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


def _records(source: Source, file: str, export: CvatExport) -> list[ImageRecord]:
    """Returns the export's images, or a video's frames under the names of their saved files."""
    shapes = dict(export.frames)
    if len({s.attributes.get("task_id") for group in shapes.values() for s in group}) > 1:
        raise PrepError(
            f"{source.tree.locate(file)} labels several videos, and does not name their frames.",
            "Export it as 'CVAT for images', with 'Save images'.",
        )
    if export.images or not shapes:
        tracked = {str(number): group for number, group in shapes.items()}
        records = [r.with_shapes(tracked[r.id]) if r.id in tracked else r for r in export.images]
        for frame in sorted(tracked.keys() - {record.id for record in records}):
            for shape in tracked[frame]:
                message = f"a track's frame {frame} is not among the <image>s"
                source.report("missing-image", message, file, shape.line)
        frames = [_FRAME.fullmatch(r.name) for r in records if "." not in r.name]
        numbers = [int(frame[1]) for frame in frames if frame]
        if not records or len(set(numbers)) < len(records):
            return records
        saved = _saved_frames(source, file, export.frame_range or range(max(numbers) + 1), numbers)
        return [
            r._replace(name=saved.get(n, r.name)) for r, n in zip(records, numbers, strict=True)
        ]
    if not (saved := _saved_frames(source, file, export.frame_range, shapes)):
        raise PrepError(
            f"{source.tree.locate(file)} labels a video, and there is no single folder beside it "
            "of frames named like frame_000000.png.",
            "Export it as 'CVAT for images', with 'Save images'.",
        )
    for number in shapes.keys() - saved.keys():
        source.report(
            "missing-image", f"frame {number} was not found", file, shapes[number][0].line
        )
    return [
        ImageRecord.of(None, export.video_size | {"name": name}, shapes.get(number, []))
        for number, name in saved.items()
        if number in shapes or not export.frame_range or number in export.frame_range
    ]


def _saved_frames(
    source: Source, file: str, shown: range | None, labelled: Collection[int]
) -> dict[int, str]:
    """Maps a video's frame numbers to the saved files, which ffmpeg numbers otherwise than CVAT."""
    folder = posixpath.dirname(file)
    images = [i for i in source.images_in(folder) if _FRAME.fullmatch(posixpath.basename(i))]
    if len({posixpath.dirname(image) for image in images}) != 1:
        return {}
    saved = {int(_FRAME.findall(image)[-1]): posixpath.relpath(image, folder) for image in images}
    numbers = sorted(saved)
    lacks_first = 0 in labelled and numbers[0] == 1
    if not lacks_first and (not shown or all(number in shown for number in numbers)):
        return saved
    if shown and len(numbers) == len(shown) == numbers[-1] - numbers[0] + 1:
        moved = dict(zip(shown, map(saved.__getitem__, numbers), strict=True))
    elif numbers[0] == 1:
        moved = {number - 1: name for number, name in saved.items()}
    else:
        return saved
    first = min(moved)
    message = f"the saved frames are not numbered as CVAT's: its frame {first} is {moved[first]}"
    source.report("frame-numbers", message, file)
    return moved


def _entries(
    source: Source,
    file: str,
    subset: str,
    records: list[ImageRecord],
    layout: KeypointLayout,
    helpers: frozenset[str],
) -> list[ImageEntry]:
    # Datumaro names the file after its subset. A video's frames are named with no ending.
    bases = image_folders(source, file, subset or stem_of(posixpath.basename(file)))
    paths = with_suffixes(source, [record.name for record in records], bases)
    rows = [
        (record.line, path, CvatImage(file, record, layout, helpers))
        for record, path in zip(records, paths, strict=True)
    ]
    return source.annotated_entries(file, rows, bases)
