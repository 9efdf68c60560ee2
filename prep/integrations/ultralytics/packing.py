"""Gets a source's pack for a run of Ultralytics, and shows the packing in Ultralytics' log."""

import contextlib
from dataclasses import replace
from typing import Any

import xxhash
import yaml
from ultralytics.data.utils import get_split_fraction
from ultralytics.utils import LOGGER, RANK
from ultralytics.utils.tqdm import TQDM

from prep.causes import CAUSES, NOTED
from prep.errors import PrepError
from prep.events import Listener
from prep.integrations.pack_cache import (
    CachedPack,
    PackRequest,
    cached_pack,
    existing_pack,
    packs_folder,
    writing_cache,
)
from prep.integrations.ultralytics.source import LocatedSource
from prep.shards.manifest import read_manifest
from prep.shards.stored_catalog import read_report
from prep.sources.scan.report import count_lines, problem_lines
from prep.store import open_store

_FOR_FLAGS = "To give flags, make a pack with `prep run --defer all`, and pass that as data."


def pack_of(source: LocatedSource, args: Any, side: int, *, for_training: bool) -> CachedPack:
    """For scoring alone, the train split is packed only if a training has done so."""
    train, val = (get_split_fraction(args.fraction, split) for split in ("train", args.split))
    whole = PackRequest(
        source=_location(source, args, train="train"),
        title=source.name,
        side=side,
        oriented=args.task == "obb",
        train=train,
        val=val,
    )
    request, listener, pack = whole, _LogListener(), None
    if not for_training:  # a pack needs one train image, which val can lend
        lent = _location(source, args, train=args.split)
        request = replace(whole, source=lent, train=1, allow_empty=True)
        with contextlib.suppress(PrepError):  # the train split may be gone
            pack = existing_pack(whole, listener)
    try:
        pack = pack or cached_pack(request, listener)
    except PrepError as error:
        cause, fix = (text.replace(request.source, source.name) for text in error.args)
        raise type(error)(cause, f"{fix} {_FOR_FLAGS}" if "--" in fix else fix) from error
    finally:
        listener.end()
    if RANK <= 0:
        _log_report(pack.url, source, for_training=for_training)
    return pack


def _location(source: LocatedSource, args: Any, *, train: str) -> str:
    """What prep reads. For a dataset YAML that is a copy, with the paths that Ultralytics found."""
    if (described := source.described) is None:
        return source.name
    body = {key: described[key] for key in ("kpt_shape", "flip_idx") if described.get(key)}
    body |= {"path": str(described["path"]), "train": described[train]}
    body["val"] = described[args.split]
    if not args.single_cls:  # under which a label may have any class number
        body["names"] = described["names"]
    identity = ascii((source.name, train, args.split, "names" in body))
    folder = packs_folder() / "yaml" / xxhash.xxh3_64_hexdigest(identity.encode())
    store, name = open_store(folder), f"{described['path'].name or 'data'}.yaml"
    with writing_cache():
        if store.read_if_present(name) != (text := yaml.safe_dump(body).encode()):
            store.write(name, text)
    return store.locate(name)


def _log_report(url: str, source: LocatedSource, *, for_training: bool) -> None:
    """What the scan found, on every run. Whatever it left out or changed is a warning."""
    store = open_store(url)
    report = read_report(store, read_manifest(store))
    if source.described:
        report["names"] = list(source.described["names"].values())
    if not for_training:
        del report["splits"]["train"]
    for line in count_lines(report):
        LOGGER.info(f"prep: {line}")
    for cause in report["problem_counts"]:
        is_note = CAUSES[cause][1] == NOTED
        # A YAML says what to read, so notes of what else lies there are beside the point.
        if source.described and is_note and cause not in ("few-labels", "no-label-file"):
            continue
        problems = [entry for entry in report["problems"] if entry["cause"] == cause]
        text = "\n".join(problem_lines(report | {"problems": problems}, 3))
        (LOGGER.info if is_note else LOGGER.warning)(f"prep: {text}")


class _LogListener(Listener):
    """Shows the packing in Ultralytics' own log and progress bar."""

    _bar: Any = None

    def note(self, message: str) -> None:
        LOGGER.info(f"prep: {message}")

    def warn(self, message: str) -> None:
        LOGGER.warning(f"prep: {message}")

    def begin(self, activity: str, total: int, unit: str, done: int = 0) -> None:
        self.end()
        self._bar = TQDM(desc=f"prep: {activity}", total=total, initial=done)

    def advance(self, count: int) -> None:
        self._bar.update(count)

    def end(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
