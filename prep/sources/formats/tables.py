"""Splits CSV into rows, with whichever delimiter a spreadsheet chose."""

import csv
import io
import itertools
import re
from collections.abc import Iterator

from prep.errors import PrepError

Row = tuple[int, list[str]]  # its line and its fields

_TITLE_ROWS = 10


def first_rows(text: str) -> Iterator[tuple[str, list[str]]]:
    """The rows that may be the header, as each delimiter splits them."""
    for delimiter in ",;\t|":
        for _, fields in itertools.islice(table_rows(text[:8192], delimiter, ""), _TITLE_ROWS):
            yield delimiter, fields


def heading(field: str) -> str:
    """A column's heading in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", field.lower())


def table_rows(
    text: str, delimiter: str, place: str, header: list[str] | None = None
) -> Iterator[Row]:
    """The rows after the header that are not blank, with their fields trimmed."""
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
