"""Label Studio's JSON, JSON-MIN and CSV exports, and the files of its target storage."""

import base64
import contextlib
import pickle
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from prep.errors import PrepError
from prep.sources.annotations import Subset
from prep.sources.discover.names import find_names
from prep.sources.discover.source import Source
from prep.sources.formats.common.annotation_files import files_fitting, image_folders, load_json
from prep.sources.formats.common.drawing import KeypointLayout, keypoint_layout
from prep.sources.formats.common.tables import find_header, records
from prep.sources.formats.label_studio.regions import GEOMETRY, TaskRegions
from prep.sources.limits import MAX_ANNOTATION_BYTES
from prep.sources.paths import folded, is_image, split_named
from prep.sources.problems import quoted
from prep.units import counted

TITLE = "Label Studio"

_FILES = r".+\.(json|csv|tsv)|\d+"
_KEYS = re.compile(r'"(from_name|was_cancelled|total_annotations)"\s*:')
_MIN_KEYS = re.compile(r'"(original_width|annotation_id)"\s*:')
_NO_CHOICES = re.compile(r"^annotat(or|ion_id)$|_at$|_time$|text|transcri|caption|comment|note")
_ATTRIBUTE_TYPES = ("choices", "taxonomy", "textarea", "number", "rating")
_MIN_TEXTS = 20  # so many different values, seldom repeated, are typed and not chosen
_REGIONS_TEXT = re.compile(r"^\[\s*\{|original_width")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")

_Labelled = list[tuple[str, TaskRegions]]  # each task's image, as it is written, and its regions


@dataclass
class StudioTask:
    """One task. Several rows or files of an export may each add an annotation to it."""

    file: str
    id: int
    images: tuple[str, ...]
    has_pages: bool  # its images are a list, and each region says which it is on
    annotations: list[dict[str, Any]]
    has_predictions: bool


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
    splits = dict(source.with_splits(groups))
    tasks = {
        place: _labelled(source, place, _read_tasks(source, groups[place])) for place in splits
    }
    point_names = (
        name
        for group in tasks.values()
        for _, regions in group
        if b"keypoint" in regions.packed
        for name in regions.drawing().keypoint_names()
    )
    layout = keypoint_layout(source, files[0], point_names)
    names, on_disk = find_names(source, map(posixpath.dirname, files)), upload_finder(source)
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
        for place, split in splits.items()
    ]


def _read_tasks(source: Source, files: list[str]) -> list[StudioTask]:
    tasks: dict[tuple[int, tuple[str, ...]], StudioTask] = {}
    for file in files:
        entries = _entries(source, file)
        choices = _class_choices(source, file, entries)
        for number, entry in enumerate(entries, 1):
            task = _task(file, number, entry, choices)
            if (known := tasks.setdefault((task.id, task.images), task)) is not task:
                known.annotations += task.annotations
    return list(tasks.values())


def _entries(source: Source, file: str) -> list[dict[str, Any]]:
    place = source.tree.locate(file)
    if file.lower().endswith((".csv", ".tsv")):
        text = source.tree.text(file, MAX_ANNOTATION_BYTES)
        return [row for _, row in records(text, place, "annotation_id")]
    document = load_json(source, file)
    entries = document if isinstance(document, list) else [document]
    if not all(isinstance(entry, dict) for entry in entries):
        raise PrepError(
            f"{place} is not a list of Label Studio tasks.", "Export the project as JSON."
        )
    return entries


def _task(file: str, number: int, entry: dict[str, Any], choices: str | None) -> StudioTask:
    if isinstance(entry.get("task"), dict):  # a target storage has a file for each annotation
        entry = entry["task"] | {"annotations": [entry]}
    if isinstance(data := entry.get("data"), dict):
        given = entry.get("annotations", entry.get("completions"))
    else:
        data, results = entry, list(_flat_results(_with_choices(entry, choices)))
        flat = {"id": entry.get("annotation_id"), "updated_at": entry.get("updated_at")}
        given = [flat | {"result": results}] if results or flat["id"] else []
    done = [
        annotation
        for annotation in (given if isinstance(given, list) else [])
        if isinstance(annotation, dict)
        and not (annotation.get("was_cancelled") or annotation.get("skipped"))
    ]
    pages = next(filter(None, map(_pages, data.values())), None)
    paths = {linked_path(value) for value in data.values() if isinstance(value, str)}
    images = sorted(filter(is_image, paths))
    links = [image for image in images if "/" in image]  # the data may repeat the bare name
    name = str(entry.get("id"))
    return StudioTask(
        file,
        int(name) if name.isdecimal() and len(name) < 19 else number,
        tuple(pages or links or images),
        bool(pages),
        done,
        bool(entry.get("predictions")),
    )


def _pages(value: Any) -> list[str] | None:
    """Returns the images of a task's field, if it is a list of them."""
    if not (isinstance(value, list) and all(isinstance(link, str) for link in value)):
        return None
    paths = list(map(linked_path, value))
    return paths if all(map(is_image, paths)) else None


def _bare_controls(row: dict[str, Any]) -> list[str]:
    """Lists the controls of a flat export's row that hold shapes, unless some shape has a label."""
    shapes = {
        control: [one for one in value if isinstance(one, dict) and one.keys() & GEOMETRY]
        for control, value in row.items()
        if isinstance(value, list)
    }
    keys = (key for group in shapes.values() for shape in group for key in shape)
    is_labelled = any(key.endswith("labels") or key == "choices" for key in keys)
    return [] if is_labelled else [control for control in shapes if shapes[control]]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value in (None, "") else [value]


def _class_choices(source: Source, file: str, rows: list[dict[str, Any]]) -> str | None:
    """Finds the control in which a flat export lists one choice for each bare shape, in order."""
    bare = [(row, names) for row in rows if "data" not in row and (names := _bare_controls(row))]
    if not bare or any(len(names) > 1 for _, names in bare):
        return None
    counts = [(row, len(row[name])) for row, (name,) in bare]
    # Beside a single shape, only its place among JSON-MIN's keys tells a choice from task data.
    telling = [(row, count) for row, count in counts if count > 1]
    keys = list(bare[0][0])
    outputs = keys[keys.index("id") + 1 :] if "id" in keys and file.endswith(".json") else []
    controls = (key for row, _ in telling for key in row) if telling else outputs
    for control in dict.fromkeys(controls):
        lists = [(_as_list(row.get(control)), count) for row, count in telling or counts]
        fitting = [values for values, count in lists if len(values) == count]
        texts = [value for values in fitting for value in values if isinstance(value, str)]
        is_free_text = len(set(texts)) > max(len(texts) / 2, _MIN_TEXTS)
        is_other = is_free_text or _NO_CHOICES.search(control) or any(map(is_image, texts))
        if texts and 2 * len(fitting) >= len(lists) and not is_other:
            message = f"the shapes have no labels, so their choices in {quoted(control)} name them"
            source.report("class-names", message, file)
            return control
    return None


def _with_choices(row: dict[str, Any], control: str | None) -> dict[str, Any]:
    """Moves each choice into its shape. If their numbers differ, the shapes get no label."""
    if not control or not (bare := _bare_controls(row)):
        return row
    shapes, choices = row[bare[0]], _as_list(row.get(control))
    choices = choices if len(choices) == len(shapes) else [""] * len(shapes)
    named = [
        shape | (choice if isinstance(choice, dict) else {"choices": [choice]})
        for shape, choice in zip(shapes, choices, strict=True)
        if isinstance(shape, dict)
    ]
    return row | {bare[0]: named, control: None}


def _flat_results(row: dict[str, Any]) -> Iterator[Any]:
    """Rebuilds results from JSON-MIN or CSV, which list regions by control, with no ids.

    A shape and its label, from two controls, are matched by their equal coordinates.
    """
    for control, regions in row.items():
        if isinstance(regions, str) and _REGIONS_TEXT.search(regions):
            yield regions  # a cell that is not whole JSON, which leaves its image out
        seen: Counter[str] = Counter()
        for region in regions if isinstance(regions, list) else ():
            if isinstance(region, dict):
                seen[place := repr([region.get(key) for key in GEOMETRY])] += 1
                kind = next((key for key in region if key.endswith("labels")), control)
                result = {"id": f"{place} {seen[place]}", "from_name": control, "type": kind}
                yield result | region | {"value": region}


def linked_path(link: str) -> str:
    """Extracts the file's path from a Label Studio link or a signed URL."""
    path, _, query = link.partition("?")
    fields = dict(field.partition("=")[::2] for field in query.split("&"))
    if "fileuri" in fields:
        with contextlib.suppress(ValueError):
            return base64.urlsafe_b64decode(unquote(fields["fileuri"])).decode()
    return unquote(fields["d"]) if "d" in fields else path


def _labelled(source: Source, place: str, tasks: list[StudioTask]) -> _Labelled:
    """Picks the tasks that have an image and an annotation, and reports the others."""
    layout, labelled = KeypointLayout({}, bool(source.options.kpt_shape)), _Labelled()
    attributes: set[str] = set()
    for task in tasks:
        if len(task.images) != 1 and not task.has_pages:
            message = f"task {task.id} names {len(task.images)} images, not 1"
            source.report("missing-image", message, task.file)
        elif not task.annotations:
            message = f"task {task.id}, of {quoted(task.images[0])}, was skipped or is not done"
            source.report("unfinished-task", message, task.file)
        else:
            results = _results(source, task)
            attributes.update(_attribute_controls(results))
            for image, name, regions in _by_page(source, task, results):
                labelled.append(
                    (image, TaskRegions(task.file, name, pickle.dumps(regions), layout))
                )
    if attributes:
        message = f"the regions' attributes are not read: {quoted(sorted(attributes))}"
        source.report("unread-part", message, place)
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


def _by_page(source: Source, task: StudioTask, results: Any) -> list[tuple[str, int | str, Any]]:
    """Divides a task's results among its images, and gives each image an id of its own."""
    if len(task.images) == 1 or not isinstance(results, list):
        return [(task.images[0], task.id, results)]
    pages: list[list[Any]] = [[] for _ in task.images]
    for result in results:
        if (page := result.get("item_index") if isinstance(result, dict) else -1) is None:
            if not _has_geometry(result):  # such as a relation, or a choice for the whole task
                pages[0].append(result)
                continue
        elif isinstance(page, int) and 0 <= page < len(pages):
            pages[page].append(result)
            continue
        message = f"task {task.id} does not say which image a region is on; export it as JSON"
        source.report("malformed-label", message, task.file)
        return []
    return [(task.images[n], f"{task.id}-{n}", page) for n, page in enumerate(pages)]


def _has_geometry(result: Any) -> bool:
    value = result.get("value") if isinstance(result, dict) else None
    return isinstance(value, dict) and bool(value.keys() & GEOMETRY)


def _attribute_controls(results: Any) -> set[str]:
    """Names the controls that add a choice, a text or a number to regions which have a label."""
    regions = list(filter(_has_geometry, results if isinstance(results, list) else ()))
    labelled = {str(one.get("id")) for one in regions if str(one.get("type")).endswith("labels")}
    attributes = (one for one in regions if one.get("type") in _ATTRIBUTE_TYPES)
    return {str(one.get("from_name")) for one in attributes if str(one.get("id")) in labelled}


def _results(source: Source, task: StudioTask) -> Any:
    """Returns the regions of the ground-truth annotation, or else of the latest."""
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


def upload_finder(source: Source) -> Callable[[str], str]:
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
