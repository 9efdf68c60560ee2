"""Works out what Ultralytics' `data` names: a dataset of shards, or a source to pack."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xxhash
import yaml
from ultralytics.data.utils import check_det_dataset, convert_ndjson_to_yolo_if_needed
from ultralytics.utils import ROOT

from prep.errors import DamagedError, NotFoundError, PrepError, StoreError
from prep.integrations.pack_cache import packs_folder
from prep.shards.layout import is_own_file
from prep.shards.manifest import read_manifest
from prep.store import is_remote, open_file, open_store

_BUILT_IN = ("demo", "coco128")
_YAML = (".yaml", ".yml")
_READ_BY_PREP = ("train", "names", "kpt_shape", "flip_idx")
_PASSED_ON = ("kpt_oks_sigmas", "kpt_names")


@dataclass(frozen=True)
class Source:
    name: str  # for a run's arguments and checkpoints: it stays right from any working folder
    location: str  # what prep reads
    extras: dict[str, Any] = field(default_factory=dict)  # of its YAML, which a pack does not hold


def is_source(data: str) -> bool:
    """False for a dataset of shards, and for a place where `prep run` may be about to write one."""
    if data.startswith("ul://") or data.lower().endswith((*_YAML, ".ndjson")):
        return True
    if not is_remote(data) and not os.path.exists(data) and _is_named_dataset(data):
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


def locate_source(data: str, split: str) -> Source:
    """The source, with `split` as its val. A local YAML's paths mean what Ultralytics says."""
    data = str(convert_ndjson_to_yolo_if_needed(data, split=split))
    is_there = is_remote(data) or os.path.exists(data)
    if not is_remote(data) and (
        data.lower().endswith(_YAML) or not (is_there or data in _BUILT_IN)
    ):
        try:
            described = check_det_dataset(data, split=split)
        except Exception as error:  # it raises all kinds, and prep reads more YAMLs than it does
            if split != "val" or not is_there:
                raise PrepError(f"{data} cannot be read: {error}", "Check `data`.") from error
        else:
            return _described(described, split)
    require_val_split(split)
    name = open_store(data).url if is_there else data
    return Source(name, name)


def require_val_split(split: str) -> None:
    if split != "val":
        raise PrepError(
            f"Shards are scored on val, not on {split!r}.",
            "Leave split out. Only a local dataset YAML can give another.",
        )


def _is_file(url: str) -> bool:
    if is_remote(url) and url.count("/") < 3:  # a bucket or a host
        return False
    folder, name = open_file(url)
    return bool(Path(name).suffix) and folder.stat(name) is not None


def _is_named_dataset(data: str) -> bool:
    return data in _BUILT_IN or Path(ROOT, "cfg/datasets", f"{data}.yaml").is_file()


def _described(described: dict[str, Any], split: str) -> Source:
    file, top = (Path(os.path.abspath(described[key])) for key in ("yaml_file", "path"))
    if described["channels"] != 3:
        raise PrepError(
            f"{file} has channels: {described['channels']}, and prep gives 3.",
            "Remove that line for RGB, or use Ultralytics' own YOLO for this dataset.",
        )
    extras = {key: described[key] for key in _PASSED_ON if described.get(key)}
    if split == "val" and top == file.parent:
        return Source(str(file), str(file), extras)
    # The folder may come from Ultralytics' settings, so prep reads a copy with whole paths.
    body = {key: described[key] for key in _READ_BY_PREP if described.get(key)}
    text = yaml.safe_dump(body | {"path": str(top), "val": described[split]}).encode()
    folder = packs_folder() / "yaml" / xxhash.xxh3_64_hexdigest(f"{file!r} {split}".encode())
    store, name = open_store(folder), f"{top.name}.yaml"
    if store.read_if_present(name) != text:
        store.write(name, text)
    return Source(str(file), store.locate(name), extras)
