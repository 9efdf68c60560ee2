"""Hugging Face's imagefolder: images, and a `metadata.jsonl` or `.csv` with a row for each."""

import contextlib
import json
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from prep.errors import PrepError
from prep.sources.annotations import ImageEntry, Subset
from prep.sources.discover.source import Source
from prep.sources.formats.hub_dataset import HubTable, hub_subsets
from prep.sources.formats.hub_rows import BOX_KEYS, HubRow
from prep.sources.formats.label_files import by_image_folder
from prep.sources.formats.tables import first_rows, heading, table_rows
from prep.sources.limits import MAX_ANNOTATION_BYTES
from prep.sources.text import numbered_lines

TITLE = "a Hugging Face imagefolder"

_BOXES = re.compile(rf"\b({'|'.join(BOX_KEYS)})\b", re.IGNORECASE)


def recognises(source: Source) -> bool:
    is_csv = posixpath.basename(source.path).lower() == "metadata.csv"
    return source.path.lower().endswith(".jsonl") or (
        is_csv and fits(source.tree.head(source.path))
    )


def find(source: Source) -> list[str]:
    files = source.files_like(r"metadata\.(jsonl|csv)")
    return [file for file in files if fits(source.tree.head(file))]


def fits(head: str) -> bool:
    return bool(re.search("file.?name", head, re.IGNORECASE)) and bool(_BOXES.search(head))


def read(source: Source, files: list[str]) -> list[Subset]:
    tables = []
    for split, group in source.by_split({file: file for file in files}).items():
        for file in group:
            text = source.tree.text(file, MAX_ANNOTATION_BYTES)
            parse = _csv_rows if file.lower().endswith(".csv") else _json_rows
            entries = named_entries(source, file, parse(text, source.tree.locate(file)))
            # One file at the top may list the folders of all the splits.
            is_shared = len(files) == 1 and posixpath.dirname(file) == source.home
            splits = by_image_folder(source, entries) if is_shared and entries else {split: entries}
            tables += [HubTable(name, file, chosen) for name, chosen in splits.items()]
    return hub_subsets(source, tables)


def named_entries(
    source: Source, file: str, rows: Iterator[tuple[int, dict[str, Any]]]
) -> list[ImageEntry]:
    """The images that the rows name by `file_name`, from the file's own folder."""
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


def _csv_rows(text: str, place: str) -> Iterator[tuple[int, dict[str, Any]]]:
    headers = (row for row in first_rows(text) if "filename" in map(heading, row[1]))
    if not (found := next(headers, None)):
        raise PrepError(f"{place} has no file_name column.", "Name it so in the first row.")
    delimiter, header = found
    keys = ["file_name" if heading(name) == "filename" else name.lower() for name in header]
    for line, fields in table_rows(text, delimiter, place, header):
        yield line, dict(zip(keys, map(_cell, fields), strict=False))


def _cell(text: str) -> Any:
    """A list or a record in a cell is JSON, or the same as pandas writes it, in single quotes."""
    if text.startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text if '"' in text else text.replace("'", '"'))
    return text
