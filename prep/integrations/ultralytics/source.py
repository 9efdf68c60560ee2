"""Works out what Ultralytics' `data` names: a dataset of shards, or a source to pack."""

import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from ultralytics.utils import LOGGER, ROOT

from prep.errors import DamagedError, NotFoundError, PrepError, StoreError
from prep.integrations.ultralytics import internals
from prep.shards.layout import is_own_file
from prep.shards.manifest import read_manifest
from prep.sources import is_mix
from prep.store import is_remote, open_file, open_store

_BUILT_IN = ("demo", "coco128")
_YAML = (".yaml", ".yml")
_TAR = (".tar", ".gz", ".tgz", ".bz2", ".xz")  # Ultralytics unpacks these; prep reads only zips
_FILES = (*_YAML, *_TAR, ".zip", ".json", ".ndjson", ".jsonl", ".csv", ".txt", ".xml", ".parquet")


@dataclass(frozen=True)
class LocatedData:
    """What `data` names."""

    name: str  # for a run's arguments and checkpoints: it stays right from any working folder
    is_source: bool
    flags: Mapping[str, Any]  # the source flags that the user gave
    described: dict[str, Any] | None = None  # its dataset YAML, as Ultralytics reads it

    @property
    def plain_yaml(self) -> dict[str, Any] | None:
        """The dataset YAML, if no flag changes its meaning from what it is to Ultralytics."""
        return None if self.flags else self.described

    @property
    def is_readable_by_ultralytics(self) -> bool:
        if not self.described and os.path.isfile(self.name) and zipfile.is_zipfile(self.name):
            with zipfile.ZipFile(self.name) as archive:  # which prep reads where it is
                return any(_suffix(member) in _YAML for member in archive.namelist())
        return self.described is not None


def locate_data(args: Any, flags: Mapping[str, Any]) -> LocatedData:
    """Finds `args.data`, with `args.split` as its val. A dataset YAML is left to Ultralytics."""
    if not (data := os.fspath(args.data or "")):
        raise PrepError("data is missing.", "Give a source, or what `prep run` wrote.")
    if not is_source(data):
        _require_val_split(args.split)
        unusable = [f"{key}={value}" for key, value in flags.items()]
        if any(internals.get_split_fraction(args.fraction, s) != 1 for s in ("train", "val")):
            unusable.append(f"fraction={args.fraction}")
        if unusable:
            raise PrepError(
                f"{', '.join(unusable)} cannot take effect: {data} is read as it was made.",
                "Leave that out, or give the source as data.",
            )
        return LocatedData(open_store(data).url, is_source=False, flags={})
    data = str(internals.convert_ndjson_to_yolo_if_needed(data, args.fraction, split=args.split))
    if described := _described(data, args.split, flags):
        return LocatedData(described["yaml_file"], True, flags, described)
    if args.split == "test":
        flags = {**flags, "val_split": "test"}
    else:
        _require_val_split(args.split)
    return LocatedData(data if data in _BUILT_IN else open_store(data).url, True, flags)


def is_source(data: str) -> bool:
    """False for a dataset of shards, and for a place where `prep run` may be about to write one."""
    is_missing = not (is_remote(data) or os.path.exists(data))
    if data.startswith("ul://") or (is_missing and (_is_named_dataset(data) or _is_in_zip(data))):
        return True
    if _suffix(data) in _FILES and not os.path.isdir(data):
        return True
    store = open_store(data)
    try:
        read_manifest(store)
    except (NotFoundError, DamagedError):
        pass
    else:
        return False
    if _is_file(store.url):
        return True
    try:
        folders, files = store.children()
    except StoreError:  # a web server lists nothing
        return False
    is_unwritten = {*folders} <= {"status"} and all(is_own_file(file.key) for file in files)
    return not (is_unwritten or "catalog" in folders)


def _described(data: str, split: str, flags: Mapping[str, Any]) -> dict[str, Any] | None:
    """The source's dataset YAML as Ultralytics reads it, after any download that it asks for."""
    is_local = os.path.exists(data)
    is_yaml_folder = os.path.isdir(data) and any(Path(data).glob("*.yaml"))
    is_other_split = is_local and split not in ("val", "test")
    if not (_is_left_to_ultralytics(data) or is_yaml_folder or is_other_split):
        return None
    if is_local and is_mix(data):
        return None
    try:
        described: dict[str, Any] = internals.check_det_dataset(data, split=split)
    except Exception as error:  # it raises all kinds, and prep reads more YAMLs than it does
        if is_other_split or not (is_yaml_folder or (is_local and _suffix(data) in _YAML)):
            raise PrepError(f"{data} cannot be read: {error}", "Check `data`.") from error
        if not (flags or is_yaml_folder):
            reason = str(error).partition("\n")[0]
            LOGGER.warning(f"prep: reading {data} by its own rules, as Ultralytics says: {reason}")
        return None
    file, top = (os.path.abspath(described[key]) for key in ("yaml_file", "path"))
    return described | {"yaml_file": file, "path": Path(top)}


def _is_left_to_ultralytics(data: str) -> bool:
    """Whether Ultralytics finds, downloads or unpacks this source."""
    if data.startswith(("http://", "https://")):
        return _suffix(data) in (*_YAML, *_TAR, ".zip")
    if is_remote(data) or data in _BUILT_IN or _is_in_zip(data):
        return False
    return _suffix(data) in (*_YAML, *_TAR) or (
        not os.path.exists(data) and _is_named_dataset(data)
    )


def _require_val_split(split: str) -> None:
    if split != "val":
        raise PrepError(
            f"This data can be scored on val, not on {split!r}.",
            "Leave split out. A source also has test, and a dataset YAML any split.",
        )


def _suffix(data: str) -> str:
    return PurePosixPath(data.partition("?")[0] if "://" in data else data).suffix.lower()


def _is_file(url: str) -> bool:
    if is_remote(url) and url.count("/") < 3:  # a bucket or a host
        return False
    folder, name = open_file(url)
    return bool(Path(name).suffix) and folder.stat(name) is not None


def _is_in_zip(data: str) -> bool:
    return any(above.suffix.lower() == ".zip" and above.is_file() for above in Path(data).parents)


def _is_named_dataset(data: str) -> bool:
    return data in _BUILT_IN or Path(ROOT, "cfg/datasets", f"{data}.yaml").is_file()
