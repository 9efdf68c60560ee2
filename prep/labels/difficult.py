"""Marks the ignore regions that are single objects, which their source calls difficult.

A trainer that cannot mask its loss learns those as objects. The column is N booleans.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]


def blank(example: Flags, count: int) -> Flags:
    return np.zeros(count, np.bool_)


def mapped(flags: Flags, *_: object) -> Flags:
    return flags


clipped = mapped


def to_arrays(flags: Flags) -> dict[str, NDArray[Any]]:
    return {"difficult": flags}


def from_arrays(arrays: Mapping[str, NDArray[Any]]) -> Flags | None:
    return arrays.get("difficult")


def to_json(flags: Flags) -> list[Any]:
    return list(flags.tolist())


def from_json(flags: list[Any]) -> Flags:
    return np.array(flags, np.bool_)
