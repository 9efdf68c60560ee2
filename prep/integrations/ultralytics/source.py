"""Works out what Ultralytics' `data` names: a dataset of shards, or a source to pack."""

import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from ultralytics.data.utils import check_det_dataset, convert_ndjson_to_yolo_if_needed
from ultralytics.utils import LOGGER, ROOT

from prep.errors import DamagedError, NotFoundError, PrepError, StoreError
from prep.shards.layout import is_own_file
from prep.shards.manifest import read_manifest
from prep.store import is_remote, open_file, open_store

_BUILT_IN = ("demo", "coco128")
_YAML = (".yaml", ".yml")
_TAR = (".tar", ".gz", ".tgz", ".bz2", ".xz")  # Ultralytics unpacks these; prep reads only zips
_FILES = (*_YAML, *_TAR, ".zip", ".json", ".ndjson", ".jsonl", ".csv", ".txt", ".xml", ".parquet")


class UnservedError(PrepError):
    """What prep cannot do, and Ultralytics' own loader can."""

    def announce(self) -> None:
        LOGGER.warning(f"prep: {self.cause} Ultralytics' own loader reads it.")


@dataclass(frozen=True)
class LocatedSource:
    name: str  # for a run's arguments and checkpoints: it stays right from any working folder
    described: dict[str, Any] | None = None  # its dataset YAML, as Ultralytics reads it


def is_source(data: str) -> bool:
    """False for a dataset of shards, and for a place where `prep run` may be about to write one."""
    is_missing = not (is_remote(data) or os.path.exists(data))
    if data.startswith("ul://") or (is_missing and _is_named_dataset(data)):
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


def locate_source(data: str, split: str) -> LocatedSource:
    """The source, with `split` as its val. What Ultralytics reads means what it says there."""
    data = str(convert_ndjson_to_yolo_if_needed(data, split=split))
    is_local = os.path.exists(data)
    if is_for_ultralytics(data) or (is_local and split != "val"):
        try:
            described = check_det_dataset(data, split=split)
        except Exception as error:  # it raises all kinds, and prep reads more YAMLs than it does
            if split != "val" or not is_local or _suffix(data) not in _YAML:
                raise PrepError(f"{data} cannot be read: {error}", "Check `data`.") from error
            reason = str(error).partition("\n")[0]
            LOGGER.warning(f"prep: reading {data} by its own rules, as Ultralytics says: {reason}")
        else:
            return _described(described)
    require_val_split(split)
    return LocatedSource(open_store(data).url if is_local or is_remote(data) else data)


def is_for_ultralytics(data: str) -> bool:
    """Whether it is left to Ultralytics to find, download or unpack this source."""
    if data.startswith(("http://", "https://")):
        return _suffix(data) in (*_YAML, *_TAR, ".zip")
    if is_remote(data) or data in _BUILT_IN:
        return False
    return _suffix(data) in (*_YAML, *_TAR) or (
        not os.path.exists(data) and _is_named_dataset(data)
    )


def require_val_split(split: str) -> None:
    if split != "val":
        raise PrepError(
            f"Shards are scored on val, not on {split!r}.",
            "Leave split out. Only a dataset YAML outside a bucket can give another.",
        )


def _suffix(data: str) -> str:
    return PurePosixPath(data.partition("?")[0] if "://" in data else data).suffix.lower()


def _is_file(url: str) -> bool:
    if is_remote(url) and url.count("/") < 3:  # a bucket or a host
        return False
    folder, name = open_file(url)
    return bool(Path(name).suffix) and folder.stat(name) is not None


def _is_named_dataset(data: str) -> bool:
    return data in _BUILT_IN or Path(ROOT, "cfg/datasets", f"{data}.yaml").is_file()


def _described(described: dict[str, Any]) -> LocatedSource:
    file, top = (Path(os.path.abspath(described[key])) for key in ("yaml_file", "path"))
    if described["channels"] != 3:
        raise UnservedError(
            f"{file} has channels: {described['channels']}, and prep gives 3.",
            "Remove that line for RGB, or leave this dataset to Ultralytics' own loader.",
        )
    return LocatedSource(str(file), described | {"yaml_file": str(file), "path": top})
