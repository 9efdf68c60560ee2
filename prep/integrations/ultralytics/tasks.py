"""Combines our trainer or validator with Ultralytics' class for the model's task."""

from collections.abc import Mapping
from typing import TypeVar

from prep.errors import PrepError

T = TypeVar("T")


def for_task(own: type[T], task: str, theirs: Mapping[str, type]) -> type[T]:
    """A new subclass of `own`, with Ultralytics' class for the task behind it."""
    if task not in theirs:
        raise PrepError(
            f"Shards cannot serve a model whose task is {task}.",
            f"Use a model for one of: {', '.join(theirs)}.",
        )
    return type(own.__name__, (own, theirs[task]), {"__module__": own.__module__})
