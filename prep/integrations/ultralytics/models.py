"""`YOLO` and `RTDETR`: Ultralytics' own models, which read their data through prep."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any
from unittest import mock

import numpy as np
from ultralytics.cfg import get_cfg
from ultralytics.engine.model import Model
from ultralytics.models import rtdetr, yolo
from ultralytics.utils import LOGGER

from prep.errors import PrepError
from prep.integrations.ultralytics import arguments
from prep.integrations.ultralytics.calibration import calibrate_from_shards
from prep.integrations.ultralytics.data import TIMEOUT, ShardData, await_dataset
from prep.integrations.ultralytics.source import UnservedError, is_source
from prep.integrations.ultralytics.tasks import TASKS
from prep.integrations.ultralytics.trainer import ShardTrainer
from prep.integrations.ultralytics.validator import ShardValidator
from prep.store import is_remote, open_store


class _FromShards(Model):
    """Puts prep's trainer and validator in place. Tasks such as classify stay as they are."""

    @property
    def task_map(self) -> dict[str, dict[str, Any]]:
        ours = {"trainer": ShardTrainer, "validator": ShardValidator}
        theirs: dict[str, dict[str, Any]] = super().task_map
        return {task: roles | ours if task in TASKS else roles for task, roles in theirs.items()}

    def train(self, trainer: Any = None, **kwargs: Any) -> Any:  # type: ignore[override]
        if not self._reads_through_prep(trainer, ShardTrainer):
            return super().train(trainer, **kwargs)
        if not (kwargs.get("resume") or kwargs.get("cfg")):
            kwargs = self._fitting_size(kwargs.get("data")) | kwargs
        with _own_command():  # for a list of datasets
            return self._served(super().train, "trainer", trainer, kwargs)

    def val(self, validator: Any = None, **kwargs: Any) -> Any:
        if not self._reads_through_prep(validator, ShardValidator):
            return super().val(validator, **kwargs)
        size = self._fitting_size(kwargs.get("data") or self._trained_on())
        return self._served(super().val, "validator", validator, size | kwargs)

    def tune(self, use_ray: bool = False, iterations: int = 300, *args: Any, **kwargs: Any) -> Any:
        data = kwargs.get("data")
        kwargs = self._fitting_size(data) | kwargs
        if self.task in TASKS and isinstance(data, str | os.PathLike):
            with suppress(UnservedError):  # each trial says so
                kwargs |= self._tuning_arguments(kwargs)
        with _own_command():
            return super().tune(use_ray, iterations, *args, **kwargs)

    def export(self, **kwargs: Any) -> str:
        if self.task not in TASKS:
            return super().export(**kwargs)
        if not kwargs.get("data") and _is_int8(kwargs):
            kwargs["data"] = self._trained_on()
        usual = self.callbacks["on_export_start"]
        with mock.patch.dict(self.callbacks, on_export_start=[calibrate_from_shards, *usual]):
            return super().export(**kwargs)

    def _reads_through_prep(self, given: Any, ours: type) -> bool:
        """Says so where it does not, since nothing else would show it."""
        if self.task not in TASKS:
            LOGGER.warning(f"prep: Ultralytics' own loader reads the data of a {self.task} model.")
        elif isinstance(given, type) and not issubclass(given, ours):
            LOGGER.warning(
                f"prep: {given.__name__} reads its data by itself. To read through prep, derive "
                f"it from {ours.__name__}."
            )
        else:
            return True
        return False

    def _served(
        self, method: Callable[..., Any], role: str, given: Any, kwargs: dict[str, Any]
    ) -> Any:
        """Runs `train` or `val`, with Ultralytics' own class where only that can read the data."""
        try:
            return method(given, **kwargs)
        except UnservedError as error:
            if given:
                raise
            error.announce()
        return method(super().task_map[self.task][role], **kwargs)

    def _trained_on(self) -> str | None:
        """The checkpoint's data, unless it is a path on the machine that it came from."""
        data = self.overrides.get("data")
        return data if isinstance(data, str) and (is_remote(data) or os.path.exists(data)) else None

    def _fitting_size(self, data: Any) -> dict[str, int]:
        """The checkpoint's size is only a default, so it gives way to what shards can give."""
        if self.task not in TASKS or not isinstance(data, str | os.PathLike):
            return {}
        if is_source(os.fspath(data)):
            return {}
        manifest = await_dataset(open_store(data), TIMEOUT)
        side = max(manifest.width, manifest.height)
        own = int(np.max(self.overrides.get("imgsz") or side))
        return {"imgsz": min(own, side) if manifest.pack else side}

    def _tuning_arguments(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        """What the dataset decides. Each trial gets every argument as if the user had set it.

        It also checks the data now, since the tuner scores a trial that fails as 0, and goes on.
        """
        given = {key: value for key, value in kwargs.items() if key in vars(get_cfg())}
        args = get_cfg(overrides=self.overrides | given)
        data = ShardData(args, TIMEOUT)
        data.release()
        data.require_val()
        arguments.reconcile(args, {*self.overrides, *given}, data, replay=False)
        if not data.manifest.pack:
            fixed = {*arguments.AUGMENTATION} - {*(data.manifest.deferred or ())}
            if searched := sorted(fixed.intersection(kwargs.get("space") or fixed)):
                raise PrepError(
                    f"{', '.join(searched)} cannot be tuned: {data.url} holds stored epochs.",
                    "Tune from the source or a pack, or give a `space` without them.",
                )
        decided = ("epochs", "imgsz", *(() if data.manifest.pack else arguments.AUGMENTATION))
        return {key: getattr(args, key) for key in decided}


class RTDETR(_FromShards, rtdetr.RTDETR):
    """Ultralytics' `RTDETR`, trained through prep's loader.

    `data` may be any source that prep reads, a pack, or stored epochs.

    Example:
        >>> RTDETR("rtdetr-l.pt").train(data="data.yaml", epochs=100)
    """


class YOLO(_FromShards, yolo.YOLO):
    """Ultralytics' `YOLO`, trained through prep's loader.

    `data` may be any source that prep reads, a pack, or stored epochs.

    Example:
        >>> YOLO("yolo26n.pt").train(data="data.yaml", epochs=100)
    """

    def __init__(self, model: Any = "yolo26n.pt", task: Any = None, verbose: bool = False) -> None:
        super().__init__(model, task, verbose)
        if isinstance(self, rtdetr.RTDETR):  # it changes its class for such a model
            self.__class__ = RTDETR  # type: ignore[assignment]
        elif not isinstance(self, _FromShards):  # and for YOLO-World and YOLOE
            kind = type(self).__name__
            LOGGER.warning(f"prep: Ultralytics' own loader reads the data of a {kind} model.")


def _own_command() -> AbstractContextManager[Any]:
    """Makes the `yolo` processes that Ultralytics starts for trials read through prep too."""
    command = [sys.executable, "-P", "-m", __package__]
    return mock.patch("ultralytics.engine.trainer._YOLO_CLI_COMMAND", command)


def _is_int8(kwargs: dict[str, Any]) -> bool:
    asked = {key: kwargs[key] for key in ("int8", "quantize") if key in kwargs}
    return get_cfg(overrides=asked).quantize in (8, "w8a16")
