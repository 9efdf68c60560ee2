"""Combines our trainer or validator with Ultralytics' class for the model's task."""

import os
from collections.abc import Mapping
from typing import Any, TypeVar

from ultralytics.models.rtdetr.train import RTDETRTrainer
from ultralytics.models.rtdetr.val import RTDETRValidator
from ultralytics.models.yolo import detect, obb, pose, segment

from prep.errors import PrepError
from prep.integrations.ultralytics import internals
from prep.integrations.ultralytics.own_loader import is_ultralytics, overridden_method

T = TypeVar("T")

# Ultralytics' classes for each task that shards can serve.
TASKS: dict[str, dict[str, type]] = {
    "detect": {"trainer": detect.DetectionTrainer, "validator": detect.DetectionValidator},
    "segment": {"trainer": segment.SegmentationTrainer, "validator": segment.SegmentationValidator},
    "pose": {"trainer": pose.PoseTrainer, "validator": pose.PoseValidator},
    "obb": {"trainer": obb.OBBTrainer, "validator": obb.OBBValidator},
}
_RTDETR: dict[str, type] = {"trainer": RTDETRTrainer, "validator": RTDETRValidator}


def for_task(own: type[T], role: str, arguments: Mapping[str, Any]) -> type[T]:
    """A new subclass of `own`, with Ultralytics' trainer or validator for the model behind it."""
    task = arguments.get("task", "detect")
    if task not in TASKS:
        raise PrepError(
            f"Shards cannot serve a model whose task is {task}.",
            f"Use a model for one of: {', '.join(TASKS)}.",
        )
    is_rtdetr = task == "detect" and "RTDETR" in _head(str(arguments.get("model") or ""))
    theirs = (_RTDETR if is_rtdetr else TASKS[task])[role]
    if issubclass(own, theirs) or any(issubclass(own, each) for each in _specialised(role)):
        return type(own.__name__, (own,), {"__module__": own.__module__})
    return type(own.__name__, (own, theirs), {"__module__": own.__module__})


def with_prep(given: Any, ours: type) -> type | None:
    """A user's trainer or validator, with `ours` between it and the class that it derives from.

    None for one of Ultralytics' own classes, which is how a user asks for its loader, for one
    that derives from none that prep serves, and for one to which `data` may mean anything.
    """
    if not isinstance(given, type):
        return None
    if issubclass(given, ours):
        return given
    theirs = next((kind for kind in given.__mro__ if is_ultralytics(kind)), None)
    served = [kind for roles in (*TASKS.values(), _RTDETR) for kind in roles.values()]
    if theirs is given or theirs not in served or overridden_method(given, ["get_dataset"]):
        return None
    return type(given.__name__, (given, ours, theirs), {"__module__": given.__module__})


def _specialised(role: str) -> list[type]:
    """Ultralytics' classes beyond detection. A user's class that derives from one keeps it."""
    return [roles[role] for roles in (*TASKS.values(), _RTDETR) if roles is not TASKS["detect"]]


def _head(model: str) -> str:
    """The name of a model's last layer, which alone tells RT-DETR from other detectors."""
    if model.lower().endswith((".yaml", ".yml")):
        return str(internals.yaml_model_load(model)["head"][-1][2])
    if not os.path.exists(model):
        return "RTDETR" if "rtdetr" in os.path.basename(model).lower() else ""
    if model.lower().endswith(".pt"):
        return str(internals.load_checkpoint(model)[0].yaml["head"][-1][2])
    return str(internals.BaseBackend.read_metadata(model).get("head", ""))
