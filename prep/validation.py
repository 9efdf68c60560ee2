"""Checks stored JSON against the type that it should have. Every reader of it shares this call."""

import functools
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

T = TypeVar("T")

Count = Annotated[int, Field(strict=True, ge=0)]
PositiveCount = Annotated[int, Field(strict=True, ge=1)]

_adapter: Any = functools.cache(TypeAdapter)


def validated(kind: type[T], value: Any) -> T:
    """Converts parsed JSON to `kind`, such as a dataclass, passing over unknown keys.

    Raises `ValueError`, with the first fault on one line.
    """
    try:
        converted: T = _adapter(kind).validate_python(value)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, fault['loc'])) or 'it'}: {fault['msg']}") from None
    return converted
