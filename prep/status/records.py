"""Writes and reads the small JSON files under `status/`.

None of them is a lock, and a damaged one reads as absent. A record's `time` is stored by the
store's clock, and is by this machine's in memory, so no two machines' clocks are ever compared.
"""

import functools
from dataclasses import asdict
from typing import Any, TypeVar, get_type_hints

import orjson

from prep.store import Entry, Store
from prep.store.clock import TOLERANCE_SECONDS

BEAT_SECONDS = 3.0
FRESH_SECONDS = 20.0
SILENT_SECONDS = 120.0

T = TypeVar("T")


def write_record(store: Store, key: str, record: Any) -> None:
    """Stores a dataclass that has a `time`."""
    store.write(key, orjson.dumps(asdict(record) | {"time": record.time + store.clock_offset()}))


def read_record(kind: type[T], store: Store, key: str) -> T | None:
    """Reads a status file as the dataclass `kind`; None if it is absent or damaged."""
    data = store.read_if_present(key)
    entry = None if data is None else store.stat(key)
    return parse_record(kind, store, entry, data) if entry and data else None


@functools.cache
def _field_types(kind: type) -> dict[str, Any]:
    return {name: int | float if t is float else t for name, t in get_type_hints(kind).items()}


def parse_record(kind: type[T], store: Store, entry: Entry, data: bytes) -> T | None:
    """Parses the bytes of the status file `entry`; None if they are damaged."""
    try:
        body = orjson.loads(data)
        types = _field_types(kind)  # type: ignore[arg-type]  # a class is hashable
        values = {name: body[name] for name in types if name in body}
        if not all(isinstance(value, types[name]) for name, value in values.items()):
            return None
        written = values.get("time", entry.modified)
        if entry.modified > 0 and written > entry.modified + TOLERANCE_SECONDS:
            written = entry.modified  # an earlier release wrote the time by its own clock
        return kind(**values | {"time": written - store.clock_offset()})
    except (ValueError, TypeError):
        return None
