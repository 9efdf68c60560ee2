"""Splits CSV into rows, with whichever delimiter a spreadsheet chose."""

import contextlib
import csv
import io
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from prep.errors import PrepError
from prep.sources.annotations import decimal_numbers
from prep.sources.limits import MAX_LABEL_BYTES
from prep.sources.problems import LabelError, quoted

Row = tuple[int, list[str]]  # its line and its fields

_TITLE_ROWS = 10
_COMMA_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_POINT_THOUSANDS = re.compile(r"-?[1-9]\.\d{3}")


def first_rows(text: str) -> Iterator[tuple[str, list[str]]]:
    """Yields the first rows, which may be the header, as each possible delimiter splits them."""
    for delimiter in ",;\t|":
        for _, fields in itertools.islice(table_rows(text[:8192], delimiter, ""), _TITLE_ROWS):
            yield delimiter, fields


def heading(field: str) -> str:
    """Normalises a column's heading to lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", field.lower())


def table_rows(
    text: str, delimiter: str, place: str, header: list[str] | None = None
) -> Iterator[Row]:
    """Yields each row after the header with its line number, trimmed. Blank rows are skipped."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LABEL_BYTES))  # a cell may hold masks
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    has_begun = header is None
    try:
        for given in reader:
            # Files joined end to end repeat their marks and headers; DOS ends a file with Ctrl-Z.
            fields = [field.strip().strip("\ufeff\x1a") for field in given]
            if fields == header:
                has_begun = True
            elif has_begun and any(fields):
                yield reader.line_num, fields
    except csv.Error as error:
        cause = f"Line {reader.line_num} of {place} is not valid CSV: {error}."
        raise PrepError(cause, "Export it again.") from None


def cell_numbers(texts: list[str], delimiter: str) -> list[float]:
    """Parses numbers that may have decimal commas. An ambiguous one, such as 1,200, is refused."""
    if delimiter == ";":  # a spreadsheet that writes these marks thousands with a point
        pointed = [text for text in texts if "." in text]
        doubtful = pointed if all(map(_POINT_THOUSANDS.fullmatch, pointed)) else []
    else:
        doubtful = list(filter(_COMMA_THOUSANDS.fullmatch, texts))
    if doubtful:
        message = f"the mark in {quoted(doubtful[0])} may be for thousands or for decimals"
        raise LabelError("malformed-label", message)
    return decimal_numbers(texts)


def find_header(text: str, column: str) -> tuple[str, list[str]] | None:
    """Returns the delimiter and the header of a table that has this column."""
    return next((row for row in first_rows(text) if heading(column) in map(heading, row[1])), None)


def records(text: str, place: str, column: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields each row's line and its cells by lower-case heading. `column` must be a heading."""
    if not (found := find_header(text, column)):
        raise PrepError(f"{place} has no {column} column.", "Name it so in the first row.")
    delimiter, header = found
    keys = [column if heading(name) == heading(column) else name.lower() for name in header]
    for line, fields in table_rows(text, delimiter, place, header):
        yield line, dict(zip(keys, map(_cell, fields), strict=False))


def _cell(text: str) -> Any:
    """Parses a cell that holds a list or a record, as JSON or in pandas' single quotes."""
    if text.startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text if '"' in text else text.replace("'", '"'))
    return text
