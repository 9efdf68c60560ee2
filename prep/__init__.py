"""A faster data loader for YOLO training, from packs or from stored augmented epochs."""

import importlib
from typing import TYPE_CHECKING, Any

from prep.errors import PrepError, explaining_opencv
from prep.version import __version__

if TYPE_CHECKING:
    from prep.dataset import Dataset
    from prep.dataset import open_dataset as open
    from prep.engine.run.main import run

__all__ = ["Dataset", "PrepError", "__version__", "open", "run"]

# Loaded on use, so that training never imports the engine and `prep --help` stays quick.
_LAZY = {
    "run": ("prep.engine.run.main", "run"),
    "open": ("prep.dataset", "open_dataset"),
    "Dataset": ("prep.dataset", "Dataset"),
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'prep' has no attribute {name!r}")
    module, attribute = _LAZY[name]
    with explaining_opencv():
        return getattr(importlib.import_module(module), attribute)
