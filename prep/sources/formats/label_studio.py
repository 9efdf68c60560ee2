"""Label Studio's JSON and JSON-MIN exports: a list of tasks, each an image and its annotations."""

import base64
import contextlib
import pickle
import posixpath
import re
from typing import Any, NamedTuple
from urllib.parse import unquote

from prep.errors import PrepError
from prep.sources.annotations import ImageEntry, Subset
from prep.sources.discover.names import find_names
from prep.sources.discover.source import Source
from prep.sources.formats.annotation_files import files_fitting, image_folders, load_json
from prep.sources.formats.keypoint_names import KeypointLayout, keypoint_layout
from prep.sources.formats.label_studio_regions import TaskRegions
from prep.sources.paths import folded, is_image, split_named
from prep.sources.problems import quoted

TITLE = "Label Studio JSON"

_KEYS = re.compile(
    r'"(from_name|original_width|was_cancelled|total_annotations|annotation_id)"\s*:'
)
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


class _Task(NamedTuple):
    image: str
    regions: TaskRegions


def recognises(source: Source) -> bool:
    return source.path.lower().endswith(".json") and fits(source.tree.head(source.path))


def find(source: Source) -> list[str]:
    return files_fitting(source, r".+\.json", fits)


def fits(head: str) -> bool:
    return head.lstrip().startswith("[") and bool(_KEYS.search(head))


def read(source: Source, files: list[str]) -> list[Subset]:
    splits = source.by_split({file: file for file in files})
    tasks = {file: _tasks(source, file) for group in splits.values() for file in group}
    point_names = (
        name
        for group in tasks.values()
        for task in group
        if b"keypoint" in task.regions.packed
        for name in task.regions.drawing().keypoint_names()
    )
    layout = keypoint_layout(source, files[0], point_names)
    names = find_names(source, map(posixpath.dirname, files))
    return [
        Subset(
            split=split,
            entries=_entries(source, file, tasks[file], layout),
            names=names,
            named_in_labels=True,
            kpt_shape=layout.kpt_shape,
            flip_idx=layout.flip_idx,
        )
        for split, group in splits.items()
        for file in group
    ]


def _tasks(source: Source, file: str) -> list[_Task]:
    document = load_json(source, file)
    if not isinstance(document, list) or not all(isinstance(task, dict) for task in document):
        raise PrepError(
            f"{source.tree.locate(file)} is not a list of Label Studio tasks.",
            "Export the project as JSON.",
        )
    layout, tasks = KeypointLayout({}, bool(source.options.kpt_shape)), []
    for number, task in enumerate(document, 1):
        name = task["id"] if isinstance(task.get("id"), int) else number
        data = task["data"] if isinstance(task.get("data"), dict) else task
        links = {key: _path(value) for key, value in data.items() if isinstance(value, str)}
        images = {path for path in links.values() if is_image(path)}
        results = _flat_results(task) if data is task else _results(source, file, name, task)
        if len(images) != 1:
            source.report("missing-image", f"task {name} names {len(images)} images, not 1", file)
        elif results is None:
            message = f"task {name}, of {quoted(images.pop())}, was skipped or is not done"
            source.report("unfinished-task", message, file)
        else:
            regions = TaskRegions(file, name, pickle.dumps(results), layout)
            tasks.append(_Task(images.pop(), regions))
    if count := sum(bool(task.get("predictions")) for task in document):
        source.report("unread-annotation", f"the predictions in {count:,} tasks are not read", file)
    if document and not tasks:
        raise PrepError(
            f"No task in {source.tree.locate(file)} has both one image and an annotation.",
            "Submit the annotations in Label Studio, and export again; predictions are not read.",
        )
    return tasks


def _results(source: Source, file: str, name: int, task: dict[str, Any]) -> Any:
    """Those of the annotation that is marked as ground truth, or else of the latest."""
    given = task.get("annotations", task.get("completions"))
    done = [
        annotation
        for annotation in (given if isinstance(given, list) else [])
        if isinstance(annotation, dict)
        and not (annotation.get("was_cancelled") or annotation.get("skipped"))
    ]
    done.sort(key=lambda one: (bool(one.get("ground_truth")), str(one.get("updated_at") or "")))
    for other in done[:-1]:
        message = (
            f"task {name} has {len(done)} annotations; {quoted(done[-1].get('id'))} is read, "
            f"and {quoted(other.get('id'))} is not"
        )
        source.report("unread-annotation", message, file)
    return done[-1].get("result") if done else None


def _flat_results(task: dict[str, Any]) -> list[dict[str, Any]] | None:
    """JSON-MIN keeps a list of regions under each control's name, and leaves out their types."""
    results = [
        region | {"value": region}
        for regions in task.values()
        if isinstance(regions, list)
        for region in regions
        if isinstance(region, dict)
    ]
    return results if results or task.get("annotation_id") else None


def _path(link: str) -> str:
    """The file that a link names, which may be served by Label Studio or be a signed URL."""
    path, _, query = link.partition("?")
    fields = dict(field.partition("=")[::2] for field in query.split("&"))
    if "fileuri" in fields:
        with contextlib.suppress(ValueError):
            return base64.urlsafe_b64decode(unquote(fields["fileuri"])).decode()
    return unquote(fields["d"]) if "d" in fields else path


def _entries(
    source: Source, file: str, tasks: list[_Task], layout: KeypointLayout
) -> list[ImageEntry]:
    present = {folded(posixpath.basename(image)) for image in source.images_in(source.home)}

    def on_disk(path: str) -> str:
        """An upload is given a prefix, which the user's own copy lacks."""
        name = posixpath.basename(path)
        spellings = {folded(name), folded(unquote(name))}
        is_upload = "/upload/" in path and spellings.isdisjoint(present)
        return _UPLOAD_PREFIX.sub("", name) if is_upload else path

    rows = [(None, on_disk(task.image), task.regions._replace(layout=layout)) for task in tasks]
    bases = image_folders(source, file, split_named(source.show(file)) or "")
    return source.annotated_entries(file, rows, bases)
