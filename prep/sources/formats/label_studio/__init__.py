"""Label Studio's JSON, JSON-MIN and CSV exports, and the files of its target storage."""

import pickle
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from prep.errors import PrepError
from prep.sources.annotations import Subset
from prep.sources.discover.names import find_names
from prep.sources.discover.source import Source
from prep.sources.formats.common.annotation_files import files_fitting, image_folders
from prep.sources.formats.common.keypoint_names import KeypointLayout, keypoint_layout
from prep.sources.formats.common.tables import find_header
from prep.sources.formats.label_studio.regions import TaskRegions
from prep.sources.formats.label_studio.tasks import Task, read_tasks
from prep.sources.paths import folded, split_named
from prep.sources.problems import quoted
from prep.units import counted

TITLE = "Label Studio"

_FILES = r".+\.(json|csv|tsv)|\d+"
_KEYS = re.compile(r'"(from_name|was_cancelled|total_annotations)"\s*:')
_MIN_KEYS = re.compile(r'"(original_width|annotation_id)"\s*:')
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")

_Labelled = list[tuple[str, TaskRegions]]  # each task's image, as it is written, and its regions


def recognises(source: Source) -> bool:
    is_named = re.fullmatch(_FILES, posixpath.basename(source.path), re.IGNORECASE)
    return bool(is_named) and fits(source.tree.head(source.path))


def find(source: Source) -> list[str]:
    return files_fitting(source, _FILES, fits)


def fits(head: str) -> bool:
    if (start := head.lstrip()[:1]) in ("[", "{"):
        return bool(_KEYS.search(head) or (start == "[" and _MIN_KEYS.search(head)))
    return all(find_header(head, column) for column in ("annotation_id", "annotator"))


def read(source: Source, files: list[str]) -> list[Subset]:
    groups = defaultdict(list)  # the files of single tasks go together
    for file in files:
        is_single = source.tree.head(file).lstrip().startswith("{")
        groups[posixpath.dirname(file) if is_single else file].append(file)
    splits = source.by_split({place: place for place in groups})
    tasks = {
        place: _labelled(source, place, read_tasks(source, groups[place]))
        for places in splits.values()
        for place in places
    }
    point_names = (
        name
        for group in tasks.values()
        for _, regions in group
        if b"keypoint" in regions.packed
        for name in regions.drawing().keypoint_names()
    )
    layout = keypoint_layout(source, files[0], point_names)
    names, on_disk = find_names(source, map(posixpath.dirname, files)), _upload_finder(source)
    return [
        Subset(
            split=split,
            entries=source.annotated_entries(
                place,
                [
                    (None, on_disk(image), one._replace(layout=layout))
                    for image, one in tasks[place]
                ],
                image_folders(source, groups[place][0], split_named(source.show(place)) or ""),
            ),
            names=names,
            named_in_labels=True,
            kpt_shape=layout.kpt_shape,
            flip_idx=layout.flip_idx,
        )
        for split, places in splits.items()
        for place in places
    ]


def _labelled(source: Source, place: str, tasks: list[Task]) -> _Labelled:
    """The tasks that have one image and an annotation. The others are reported."""
    layout, labelled = KeypointLayout({}, bool(source.options.kpt_shape)), _Labelled()
    for task in tasks:
        if len(task.images) != 1:
            message = f"task {task.id} names {len(task.images)} images, not 1"
            source.report("missing-image", message, task.file)
        elif not task.annotations:
            message = f"task {task.id}, of {quoted(task.images[0])}, was skipped or is not done"
            source.report("unfinished-task", message, task.file)
        else:
            packed = pickle.dumps(_results(source, task))
            labelled.append((task.images[0], TaskRegions(task.file, task.id, packed, layout)))
    if count := sum(task.has_predictions for task in tasks):
        message = f"the predictions in {counted(count, 'task')} are not read"
        source.report("unread-annotation", message, place)
    if tasks and not labelled:
        raise PrepError(
            f"No task in {source.tree.locate(place)} has both one image and an annotation.",
            "Each task's data must name one image file; videos are not read."
            if any(task.annotations for task in tasks)
            else "Submit the annotations in Label Studio, and export again; "
            "predictions are not read.",
        )
    return labelled


def _results(source: Source, task: Task) -> Any:
    """Those of the annotation that is marked as ground truth, or else of the latest."""
    *others, chosen = sorted(
        task.annotations,
        key=lambda one: (bool(one.get("ground_truth")), str(one.get("updated_at") or "")),
    )
    for other in others:
        message = (
            f"task {task.id} has {len(task.annotations)} annotations; {quoted(chosen.get('id'))} "
            f"is read, and {quoted(other.get('id'))} is not"
        )
        source.report("unread-annotation", message, task.file)
    return chosen.get("result")


def _upload_finder(source: Source) -> Callable[[str], str]:
    """Gives the path of the user's own copy of an upload.

    Label Studio's copy has a prefix, underscores for spaces, and no other punctuation.
    """
    present = defaultdict(set)
    for name in map(posixpath.basename, source.images_in(source.home)):
        present[_as_uploaded(name)].add(name)

    def on_disk(path: str) -> str:
        name = unquote(posixpath.basename(path))
        if "upload/" not in path or _as_uploaded(name) in present:
            return path
        name = _UPLOAD_PREFIX.sub("", name)
        own = present.get(_as_uploaded(name), ())
        return next(iter(own)) if len(own) == 1 else name

    return on_disk


def _as_uploaded(name: str) -> str:
    return re.sub(r"[^-\w.]", "", folded(unquote(name)).replace(" ", "_"))
