"""Names all that the integration uses of Ultralytics beyond its documented classes.

Ultralytics releases about daily. Other modules reach these as `internals.NAME`, so that a release
which lacks one still imports, and its own loader takes over.
"""

import pkgutil
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

from prep.errors import PrepError

# What prep calls or replaces, by the module that it is looked up in.
_USED = {
    "data.base": ("BaseDataset", "imread"),
    "data.build": ("build_yolo_dataset",),
    "data.dataset": ("YOLODataset", "load_dataset_cache_file", "save_dataset_cache_file"),
    "data.utils": (
        "_replace_image",
        "check_det_dataset",
        "convert_ndjson_to_yolo_if_needed",
        "get_split_fraction",
    ),
    "engine.trainer": ("_YOLO_CLI_COMMAND",),
    "nn.backends.base": ("BaseBackend",),
    "nn.tasks": ("load_checkpoint", "yaml_model_load"),
    "utils.callbacks": ("add_integration_callbacks",),
    "utils.checks": ("check_imgsz",),
    "utils.tqdm": ("TQDM",),
}
# The methods that prep overrides or calls, by their class.
_METHODS = {
    "data.base:BaseDataset": ("cache_images", "check_cache_ram"),
    "data.dataset:YOLODataset": ("close_mosaic",),
    "engine.exporter:Exporter": ("get_int8_calibration_dataloader",),
    "engine.predictor:BasePredictor": ("inference", "postprocess", "preprocess", "setup_source"),
    "engine.trainer:BaseTrainer": (
        "_close_dataloader_mosaic",
        "build_dataset",
        "check_resume",
        "get_dataloader",
        "get_dataset",
        "get_validator",
        "resume_training",
        "run_callbacks",
        "save_model",
        "validate",
    ),
    "models.yolo.detect:DetectionValidator": (
        "_prepare_batch",
        "_process_batch",
        "build_dataset",
        "gather_stats",
        "get_dataloader",
        "init_metrics",
        "match_predictions",
        "scale_preds",
        "update_metrics",
    ),
    "nn.backends.base:BaseBackend": ("read_metadata",),
}
# The modules whose code makes a training's samples. prep does their work, and so cannot obey a
# change to them.
DATA_MODULES = tuple(
    f"ultralytics.data.{name}" for name in ("augment", "base", "build", "dataset", "utils")
)
# Where a trainer looks up the functions that build its dataset and loader.
BUILDERS = {
    "ultralytics.models.yolo.detect.train": ("build_dataloader", "build_yolo_dataset"),
    "ultralytics.models.rtdetr.train": ("RTDETRDataset",),
}

_MODULE_OF = {name: f"ultralytics.{module}" for module, names in _USED.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return pkgutil.resolve_name(f"{_MODULE_OF[name]}:{name}")
    except (ImportError, AttributeError) as error:
        raise PrepError(_lacks(name), "Upgrade mosaic-prep.") from error


def replaced(name: str, value: object) -> AbstractContextManager[Any]:
    """Gives Ultralytics `value` in place of one of its own, for the length of a `with` block."""
    return mock.patch(f"{_MODULE_OF[name]}.{name}", value)


def missing() -> str | None:
    """A sentence that names an internal which the installed release lacks, if there is one."""
    paths = [f"{module}:{name}" for name, module in _MODULE_OF.items()]
    paths += [f"ultralytics.{owner}.{name}" for owner, names in _METHODS.items() for name in names]
    paths += [f"{module}:{name}" for module, names in BUILDERS.items() for name in names]
    for path in (*paths, *DATA_MODULES):
        try:
            pkgutil.resolve_name(path)
        except (ImportError, AttributeError):
            return _lacks(path.rpartition(":")[2])
    return None


def _lacks(name: str) -> str:
    return f"This release of Ultralytics has no {name}, which prep needs."
