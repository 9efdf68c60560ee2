"""`YOLO` and `RTDETR`: Ultralytics' own models, which read their data through prep."""

import json
import os
import sys
import tempfile
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, ClassVar
from unittest import mock

import numpy as np
from ultralytics.cfg import get_cfg
from ultralytics.engine.model import Model
from ultralytics.models import rtdetr, yolo

from prep.errors import PrepError
from prep.integrations.ultralytics import arguments, internals
from prep.integrations.ultralytics.arguments import OwnArguments
from prep.integrations.ultralytics.data import TIMEOUT, ShardData, await_dataset
from prep.integrations.ultralytics.export import prepare_exporter
from prep.integrations.ultralytics.own_loader import announce_takeover
from prep.integrations.ultralytics.predictor import predictor_for
from prep.integrations.ultralytics.record import TrainingRecord, as_json
from prep.integrations.ultralytics.source import is_source, locate_data
from prep.integrations.ultralytics.tasks import TASKS, with_prep
from prep.integrations.ultralytics.trainer import ShardTrainer
from prep.integrations.ultralytics.validator import ShardValidator
from prep.sources.options import VAL_CHOICES
from prep.store import is_remote, open_store


class _FromShards(Model):
    """Puts prep's trainer, validator and predictor in place. Other tasks stay as they are."""

    # prep's own arguments on the command line, which Ultralytics' parser would refuse.
    command_arguments: ClassVar[dict[str, Any]] = {}

    @property
    def task_map(self) -> dict[str, dict[str, Any]]:
        roles: dict[str, dict[str, Any]] = super().task_map
        task = getattr(self, "task", None)
        if task not in roles or self._obstacle():
            return roles
        predictor = predictor_for(self._record(), roles[task]["predictor"])
        ours = {"trainer": ShardTrainer, "validator": ShardValidator, "predictor": predictor}
        return roles | {task: roles[task] | ours}

    def train(self, trainer: Any = None, **kwargs: Any) -> Any:  # type: ignore[override]
        kwargs = self.command_arguments | kwargs
        trainer = trainer or self._of_subclass("trainer", ShardTrainer)
        ours = trainer and with_prep(trainer, ShardTrainer)
        if (reason := self._obstacle()) or (trainer and not ours):
            announce_takeover(reason or f"The trainer is {getattr(trainer, '__name__', trainer)}.")
            return super().train(trainer, **kwargs)
        if not (kwargs.get("resume") or kwargs.get("cfg")):
            kwargs = self._dataset_defaults(kwargs.get("data")) | kwargs
        with _own_command(OwnArguments()):  # for a list of datasets
            return super().train(ours, **kwargs)

    def val(self, validator: Any = None, **kwargs: Any) -> Any:
        kwargs = self.command_arguments | kwargs
        validator = validator or self._of_subclass("validator", ShardValidator)
        ours = validator and with_prep(validator, ShardValidator)
        if self._obstacle() or (validator and not ours):
            return super().val(validator, **kwargs)
        if data := kwargs.get("data") or self._trained_on():
            flags = self._source_flags(data)
            if kwargs.get("split", "val") != "val" or kwargs.keys() & VAL_CHOICES:
                flags = {key: flags[key] for key in flags if key not in VAL_CHOICES}
            kwargs = self._dataset_defaults(data) | flags | kwargs
            kwargs["data"] = data
        return super().val(ours, **kwargs)

    def tune(self, use_ray: bool = False, iterations: int = 300, *args: Any, **kwargs: Any) -> Any:
        if reason := self._obstacle():
            announce_takeover(reason)
            return super().tune(use_ray, iterations, *args, **kwargs)
        data = kwargs.get("data")
        own, kwargs = OwnArguments.among(
            self._dataset_defaults(data) | self.command_arguments | kwargs
        )
        if isinstance(data, str | os.PathLike):
            kwargs |= self._tuning_arguments(own, kwargs)
        with _own_command(own):
            kwargs |= own.as_dict() if use_ray else {}  # its trials call `train`
            return super().tune(use_ray, iterations, *args, **kwargs)

    def export(self, **kwargs: Any) -> str:
        if self._obstacle():
            return super().export(**kwargs)
        if not kwargs.get("data") and _is_int8(kwargs):
            kwargs["data"] = self._trained_on()
        usual, flags = self.callbacks["on_export_start"], self._source_flags(kwargs.get("data"))
        with tempfile.TemporaryDirectory(prefix="prep-") as scratch:
            prepare = partial(prepare_exporter, self._record(), flags, Path(scratch))
            with mock.patch.dict(self.callbacks, on_export_start=[prepare, *usual]):
                return super().export(**kwargs)

    def _obstacle(self) -> str | None:
        """Why this model is left to Ultralytics altogether, if it is."""
        return internals.missing() if self.task in TASKS else f"The task is {self.task}."

    def _of_subclass(self, role: str, ours: type) -> Any:
        """The trainer or validator that a user's own `task_map` names, if it names one."""
        named = self.task_map.get(self.task or "", {}).get(role)
        return None if named is ours else named

    def _record(self) -> TrainingRecord:
        return TrainingRecord.of(getattr(self, "model", None))

    def _trained_on(self) -> str | None:
        """The checkpoint's data, unless it is a path on the machine that it came from."""
        data = self.overrides.get("data")
        if not isinstance(data, str):
            return None
        in_zip = any(above.is_file() for above in Path(data).parents)
        return data if is_remote(data) or os.path.exists(data) or in_zip else None

    def _source_flags(self, data: Any) -> dict[str, Any]:
        """The flags with which a source gives the pictures, and the val split, of the training."""
        record = self._record()
        flags = OwnArguments.among(record.arguments)[0].flags
        if not ((flags or record.picture_flags()) and data and is_source(os.fspath(data))):
            return {}
        trained_on = self._trained_on()
        if trained_on and os.path.abspath(data) == os.path.abspath(trained_on):
            return flags
        return record.picture_flags()

    def _dataset_defaults(self, data: Any) -> dict[str, Any]:
        """What a checkpoint brings is only a default, and gives way to what shards can give."""
        if not isinstance(data, str | os.PathLike) or is_source(os.fspath(data)):
            return {}
        manifest = await_dataset(open_store(data), TIMEOUT)
        side = max(manifest.width, manifest.height)
        own = self.overrides.get("imgsz") or side
        fits = manifest.pack and np.less_equal(own, (manifest.height, manifest.width)).all()
        merged = {"single_cls": True} if arguments.pack_defaults(manifest).get("single_cls") else {}
        return {"imgsz": own if fits else side} | merged

    def _tuning_arguments(self, own: OwnArguments, kwargs: dict[str, Any]) -> dict[str, Any]:
        """What the dataset decides. Each trial gets every argument as if the user had set it.

        It also checks the data now, since the tuner scores a trial that fails as 0, and goes on.
        """
        given = {key: value for key, value in kwargs.items() if key in vars(get_cfg())}
        args = get_cfg(overrides=self.overrides | given)
        if (located := locate_data(args, own.flags)).plain_yaml:
            return {}
        data = ShardData(located, args, stretch=isinstance(self, RTDETR))
        data.release()
        data.require_val()
        if located.is_source:
            return {}
        arguments.reconcile(args, {*self.overrides, *given}, data.manifest, data.url)
        args.imgsz = data.require_size(args.imgsz)
        if not data.manifest.pack:
            fixed = {*arguments.AUGMENTATION} - {*(data.manifest.deferred or ())}
            if searched := sorted(fixed.intersection(kwargs.get("space") or fixed)):
                raise PrepError(
                    f"{', '.join(searched)} cannot be tuned: {data.url} holds stored epochs.",
                    "Tune from the source or a pack, or give a `space` without them.",
                )
        return {key: getattr(args, key) for key in ("epochs", "imgsz", *arguments.AUGMENTATION)}


class RTDETR(_FromShards, rtdetr.RTDETR):
    """Ultralytics' `RTDETR`, trained through prep's loader.

    `data` may be any source that prep reads, a pack, or stored epochs.

    Example:
        >>> RTDETR("rtdetr-l.pt").train(data="data.yaml", epochs=100)
    """


class YOLO(_FromShards, yolo.YOLO):
    """Ultralytics' `YOLO`, trained through prep's loader.

    `data` may be any source that prep reads, a pack, or stored epochs. `train` also takes any
    setting of the `ultralytics` recipe, and any source flag.

    Example:
        >>> YOLO("yolo26n.pt").train(data="data.yaml", epochs=100)
        >>> YOLO("yolo26n.pt").train(data="export.zip", val_fraction=0.1, balance=0.5)
    """

    def __init__(self, model: Any = "yolo26n.pt", task: Any = None, verbose: bool = False) -> None:
        super().__init__(model, task, verbose)
        if isinstance(self, rtdetr.RTDETR):  # it changes its class for such a model
            self.__class__ = RTDETR  # type: ignore[assignment]
        elif not isinstance(self, _FromShards):  # and for YOLO-World and YOLOE
            announce_takeover(f"The model is a {type(self).__name__}.")


def _own_command(own: OwnArguments) -> AbstractContextManager[Any]:
    """Makes the `yolo` processes that Ultralytics starts for trials read through prep too."""
    words = [f"{key}={value!r}" for key, value in json.loads(as_json(own.as_dict())).items()]
    return internals.replaced(
        "_YOLO_CLI_COMMAND", [sys.executable, "-P", "-m", __package__, *words]
    )


def _is_int8(kwargs: dict[str, Any]) -> bool:
    asked = {key: kwargs[key] for key in ("int8", "quantize") if key in kwargs}
    return get_cfg(overrides=asked).quantize in (8, "w8a16")
