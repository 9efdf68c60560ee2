"""Ultralytics' own data loading: when it must take over, and how it runs on a read-only source."""

import base64
import contextlib
import hashlib
import importlib
import importlib.metadata
import inspect
import os
import random
import re
import sys
from collections.abc import Callable, Collection, Iterator
from copy import copy
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from ultralytics.utils import DEFAULT_CFG_DICT, LOGGER, RANK

from prep.errors import PrepError
from prep.integrations.pack_cache import scratch_folder
from prep.integrations.ultralytics import internals

T = TypeVar("T")

# Where the functions and classes in Ultralytics' data modules come from, if nobody replaced them.
_STOCK_PACKAGES = {"ultralytics", "prep", "torch", "numpy", "PIL", *sys.stdlib_module_names}


class UnservedError(PrepError):
    """Something that prep cannot do as Ultralytics does."""


def announce_takeover(reason: str) -> None:
    if RANK <= 0:
        LOGGER.warning(f"prep: {reason} Ultralytics' own loader reads the data.")


def overridden_method(owner: object, names: Collection[str]) -> str | None:
    """A sentence that names one of these methods which the user wrote, if there is one."""
    kind = owner if isinstance(owner, type) else type(owner)
    for holder in (owner, *kind.__mro__):
        for name in names:
            if name in vars(holder) and not _is_stock(vars(holder)[name]):
                return f"{kind.__name__} has its own {name}."
    return None


def changed_data_code() -> str | None:
    """A sentence that names a part of Ultralytics' data loading that was patched or edited."""
    watched = {**dict.fromkeys(internals.DATA_MODULES), **internals.BUILDERS}
    for module_name, names in watched.items():
        members = vars(importlib.import_module(module_name))
        for name in names or members:
            value = members[name]
            parts = vars(value) if inspect.isclass(value) and is_ultralytics(value) else {}
            if not all(map(_is_stock, (value, *parts.values()))):
                return f"{module_name}.{name} has been patched."
    installed = "".join(
        package.read_text("RECORD") or ""
        for package in importlib.metadata.distributions(name="ultralytics")
    )
    for module_name in internals.DATA_MODULES:
        listed = f"{module_name.replace('.', '/')}.py,sha256="
        digest = base64.urlsafe_b64encode(hashlib.sha256(_code_of(module_name)).digest())
        if listed in installed and listed + digest.decode().rstrip("=") not in installed:
            return f"{sys.modules[module_name].__file__} has been edited."
    return None


def unknown_data_argument(args: Any, known: Collection[str]) -> str | None:
    """A sentence that names a newer release's argument, if it is on and its loader reads it."""
    code = b"".join(map(_code_of, internals.DATA_MODULES)).decode()
    read = set(re.findall(r"(?:\b(?:hyp|cfg)\.|getattr\((?:hyp|cfg), \")(\w+)", code))
    for name in sorted(read.intersection(DEFAULT_CFG_DICT).difference(known)):
        if value := getattr(args, name):
            return f"{name}={value} is newer than this prep."
    return None


def built_read_only(build: Callable[[], T], args: Any) -> T:
    """Builds a dataset or loader of Ultralytics, which would otherwise write into the source.

    Its label cache, and its repaired copies of JPEGs, go to prep's cache folder.
    """
    wanted_cache, args.cache = args.cache, False
    repaired = scratch_folder("repaired images")
    try:
        with _writing_to_cache(repaired, keeps_labels=True):
            built = build()
    finally:
        args.cache = wanted_cache
    dataset = getattr(built, "dataset", built)
    if isinstance(dataset, internals.BaseDataset):
        if copies := set(repaired.iterdir()):
            for row, file in enumerate(dataset.im_files):
                if (copy_file := _copy_of(file, repaired)) in copies:
                    dataset.npy_files[row] = copy_file
        if wanted_cache:  # "disk" would put a file beside each image
            dataset.cache = "ram"
            if dataset.check_cache_ram():
                dataset.cache_images()
    return built


def letterboxed_to(dataset: T, canvas: tuple[int, int] | None, args: Any) -> T:
    """Makes a val dataset of Ultralytics give one height and width, as it does for an export."""
    if canvas and isinstance(dataset, internals.BaseDataset):
        dataset.rect, dataset.imgsz = False, canvas
        dataset.transforms = dataset.build_transforms(hyp=copy(args))
    return dataset


def own_train_dataset(args: Any, described: dict[str, Any]) -> Any:
    """The images and labels that Ultralytics would train on; None if it would refuse them."""
    plain = copy(args)
    plain.cache, plain.rect, plain.classes = False, False, None
    fraction = internals.get_split_fraction(args.fraction, "train")
    draws = random.getstate()  # `multi_scale` draws from it, on a first run as on a later one
    try:
        with _writing_to_cache(None, keeps_labels=False):
            dataset = internals.build_yolo_dataset(
                plain, described["train"], 1, described, mode="scan", fraction=fraction
            )
    except Exception:  # it raises all kinds
        return None
    finally:
        random.setstate(draws)
    return dataset if has_label_files(dataset) else None


def has_label_files(dataset: Any) -> bool:
    return any(map(os.path.isfile, dataset.label_files))


@contextlib.contextmanager
def _writing_to_cache(repaired: Path | None, *, keeps_labels: bool) -> Iterator[None]:
    load, save = internals.load_dataset_cache_file, internals.save_dataset_cache_file

    def cached(path: Path) -> Path:
        return scratch_folder(os.path.abspath(path)) / "labels.cache"

    def save_labels(prefix: str, path: Path, labels: dict[str, Any], version: str) -> None:
        labels["version"] = version
        if keeps_labels:
            save(prefix, cached(path), labels, version)

    def save_repaired(file: str, write: Callable[[str], None]) -> None:
        if repaired:
            draft = _copy_of(file, repaired).with_suffix(".jpg")
            write(str(draft))
            np.save(draft.with_suffix(".npy"), internals.imread(draft))
            draft.unlink()

    with (
        internals.replaced("load_dataset_cache_file", lambda path: load(cached(path))),
        internals.replaced("save_dataset_cache_file", save_labels),
        internals.replaced("_replace_image", save_repaired),
    ):
        yield


def _copy_of(file: str, folder: Path) -> Path:
    """Ultralytics reads an image's `.npy` file in its place, unless the image is newer."""
    return folder / f"{hashlib.sha256(os.fsencode(os.path.abspath(file))).hexdigest()[:24]}.npy"


def is_ultralytics(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "ultralytics"


def _is_stock(value: object) -> bool:
    """False for a function, class or other callable that a user or another library supplied."""
    value = getattr(value, "__func__", value)  # of a bound or static method
    if inspect.isfunction(value):  # `functools.wraps` copies `__module__`, and not this
        module = value.__globals__.get("__name__", "")
        return module.partition(".")[0] in _STOCK_PACKAGES
    if inspect.isclass(value):
        return value.__module__.partition(".")[0] in _STOCK_PACKAGES
    return type(value).__name__ not in ("partial", "partialmethod", "Mock", "MagicMock")


def _code_of(module_name: str) -> bytes:
    return Path(inspect.getfile(importlib.import_module(module_name))).read_bytes()
