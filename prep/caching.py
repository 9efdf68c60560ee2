"""A `cached_property` for values that a loader's threads compute."""

import contextlib
import functools
from typing import TypeVar

T = TypeVar("T")


class cached_property(functools.cached_property[T]):  # noqa: N801
    """Takes no lock, as from Python 3.12 on. In 3.11, a fork could leave that held for good."""

    def __set_name__(self, owner: type[object], name: str) -> None:
        super().__set_name__(owner, name)
        self.lock = contextlib.nullcontext()
