"""Checks that an optional extra is installed, and says how to add it."""

from importlib.util import find_spec

from prep.errors import PrepError

_TRAIN = ("torch", "torchvision", "tensorboard", "faster_coco_eval")
_MODULES = {
    "train": _TRAIN,
    "export": (*_TRAIN, "onnx", "onnxscript"),
    "lightning": ("lightning",),
    "parquet": ("pyarrow",),
    "transformers": ("transformers", "accelerate"),
    "ultralytics": ("ultralytics",),
}


class MissingExtraError(PrepError, ModuleNotFoundError):
    """A module of an optional extra is not installed."""


def require_extra(extra: str, purpose: str = "This") -> None:
    if missing := [module for module in _MODULES[extra] if find_spec(module) is None]:
        raise MissingExtraError(
            f"{purpose} needs the `{extra}` extra: {', '.join(missing)} cannot be found.",
            f"Install it with: pip install 'mosaic-prep[{extra}]'",
        )
