"""Brings each of Label Studio's exports to one form: tasks, with their images and annotations."""

import base64
import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from prep.errors import PrepError
from prep.sources.discover.source import Source
from prep.sources.formats.common.annotation_files import load_json
from prep.sources.formats.common.tables import records
from prep.sources.formats.label_studio.regions import GEOMETRY
from prep.sources.limits import MAX_ANNOTATION_BYTES
from prep.sources.paths import is_image


@dataclass
class Task:
    """One task. Several rows or files of an export may each add an annotation to it."""

    file: str
    id: int
    images: tuple[str, ...]
    annotations: list[dict[str, Any]]
    has_predictions: bool


def read_tasks(source: Source, files: list[str]) -> list[Task]:
    tasks: dict[tuple[int, tuple[str, ...]], Task] = {}
    for file in files:
        for number, entry in enumerate(_entries(source, file), 1):
            task = _task(file, number, entry)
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


def _task(file: str, number: int, entry: dict[str, Any]) -> Task:
    if isinstance(entry.get("task"), dict):  # a target storage has a file for each annotation
        entry = entry["task"] | {"annotations": [entry]}
    if isinstance(data := entry.get("data"), dict):
        given = entry.get("annotations", entry.get("completions"))
    else:
        data, results = entry, list(_flat_results(entry))
        flat = {"id": entry.get("annotation_id"), "updated_at": entry.get("updated_at")}
        given = [flat | {"result": results}] if results or flat["id"] else []
    done = [
        annotation
        for annotation in (given if isinstance(given, list) else [])
        if isinstance(annotation, dict)
        and not (annotation.get("was_cancelled") or annotation.get("skipped"))
    ]
    paths = {_path(value) for value in data.values() if isinstance(value, str)}
    images = sorted(filter(is_image, paths))
    links = [image for image in images if "/" in image]  # the data may repeat the bare name
    name = str(entry.get("id"))
    return Task(
        file,
        int(name) if name.isdecimal() and len(name) < 19 else number,
        tuple(links or images),
        done,
        bool(entry.get("predictions")),
    )


def _flat_results(row: dict[str, Any]) -> Iterator[Any]:
    """JSON-MIN and CSV keep a list of regions under each control's name, with no types or ids.

    A shape and its label, from two controls, are known by having the same place.
    """
    for control, regions in row.items():
        if isinstance(regions, str) and regions.startswith("[{"):
            yield regions  # a cell that is not whole JSON, which leaves its image out
        seen: Counter[str] = Counter()
        for region in regions if isinstance(regions, list) else ():
            if isinstance(region, dict):
                seen[place := repr([region.get(key) for key in GEOMETRY])] += 1
                kind = next((key for key in region if key.endswith("labels")), control)
                result = {"id": f"{place} {seen[place]}", "from_name": control, "type": kind}
                yield result | region | {"value": region}


def _path(link: str) -> str:
    """The file that a link names, which may be served by Label Studio or be a signed URL."""
    path, _, query = link.partition("?")
    fields = dict(field.partition("=")[::2] for field in query.split("&"))
    if "fileuri" in fields:
        with contextlib.suppress(ValueError):
            return base64.urlsafe_b64decode(unquote(fields["fileuri"])).decode()
    return unquote(fields["d"]) if "d" in fields else path
