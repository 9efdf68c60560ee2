"""What the small JSON files under `status/` share: their timing, and how they are parsed.

None of them is a lock, and a damaged one reads as absent.
"""

from typing import TypeVar, get_type_hints

import orjson

BEAT_SECONDS = 3.0
FRESH_SECONDS = 20.0
SILENT_SECONDS = 120.0

T = TypeVar("T")


def parse_record(kind: type[T], data: bytes | None) -> T | None:
    """Parses a status file into the dataclass `kind`; None if it is absent or damaged."""
    try:
        body = orjson.loads(data or b"")
        types = {name: int | float if t is float else t for name, t in get_type_hints(kind).items()}
        values = {name: body[name] for name in types if name in body}
        sound = all(isinstance(value, types[name]) for name, value in values.items())
        return kind(**values) if sound else None
    except (ValueError, TypeError):
        return None
