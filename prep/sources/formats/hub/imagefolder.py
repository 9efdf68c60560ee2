"""Hugging Face's imagefolder: images, and a `metadata.jsonl` or `.csv` with a row for each."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from prep.errors import PrepError
from prep.sources.annotations import ImageEntry, Subset
from prep.sources.discover.source import Source
from prep.sources.formats.common.annotation_files import all_files_fitting
from prep.sources.formats.common.tables import records
from prep.sources.formats.hub import HubTable, hub_files, hub_splits, hub_subsets
from prep.sources.formats.hub.rows import BOX_KEYS, HubRow
from prep.sources.limits import MAX_ANNOTATION_BYTES
from prep.text import numbered_lines

TITLE = "a Hugging Face imagefolder"

_BOXES = re.compile(rf"\b({'|'.join(BOX_KEYS)})\b", re.IGNORECASE)


def recognises(source: Source) -> bool:
    is_csv = posixpath.basename(source.path).lower() == "metadata.csv"
    return source.path.lower().endswith(".jsonl") or (
        is_csv and fits(source.tree.head(source.path))
    )


def find(source: Source) -> list[str]:
    return all_files_fitting(source, r"metadata\.(jsonl|csv)", fits)


def fits(head: str) -> bool:
    return bool(re.search("file.?name", head, re.IGNORECASE)) and bool(_BOXES.search(head))


def read(source: Source, files: list[str]) -> list[Subset]:
    tables = []
    for split, group in hub_files(source, files).items():
        for file in group:
            text = source.tree.text(file, MAX_ANNOTATION_BYTES)
            place, is_csv = source.tree.locate(file), file.lower().endswith(".csv")
            rows = records(text, place, "file_name") if is_csv else _json_rows(text, place)
            entries = named_entries(source, file, rows)
            # One file at the top may list the folders of all the splits.
            is_shared = len(files) == 1 and posixpath.dirname(file) == source.home
            splits = _by_folder(source, entries) if is_shared and entries else {split: entries}
            tables += [HubTable(name, file, chosen, {}) for name, chosen in splits.items()]
    return hub_subsets(source, tables)


def _by_folder(source: Source, entries: list[ImageEntry]) -> dict[str, list[ImageEntry]]:
    folders = defaultdict(list)
    for entry in entries:
        folders[posixpath.dirname(entry.image)].append(entry)
    splits = hub_splits(source, folders)
    return {split: [e for folder in splits[split] for e in folders[folder]] for split in splits}


def named_entries(
    source: Source, file: str, rows: Iterator[tuple[int, dict[str, Any]]]
) -> list[ImageEntry]:
    """Returns the images that the rows name by `file_name`, from the file's own folder."""
    named = []
    for line, row in rows:
        name = row.get("file_name") or row.get("image_file_name")
        if isinstance(name, str):
            named.append((line, name, HubRow.of(file, line, row)))
        else:
            source.report("label-without-image", "the row has no file_name", file, line)
    return source.annotated_entries(file, named, source.bases(file))


def _json_rows(text: str, place: str) -> Iterator[tuple[int, dict[str, Any]]]:
    fix = "Write one JSON object on each line."
    for line, content in numbered_lines(text):
        try:
            row = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise PrepError(f"Line {line} of {place} is not valid JSON: {error}.", fix) from None
        if not isinstance(row, dict):
            raise PrepError(f"Line {line} of {place} is not a JSON object.", fix)
        yield line, row
