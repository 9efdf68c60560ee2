"""Gets a source's pack for a run of Ultralytics, and shows the packing in Ultralytics' log."""

import contextlib
import os
import re
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import xxhash
import yaml
from ultralytics.utils import LOGGER, RANK

from prep.catalog import Catalog, ImageTable
from prep.causes import CAUSES, NOTED
from prep.errors import PrepError
from prep.events import Listener
from prep.images.depth import deep_values
from prep.integrations.pack_cache import (
    CachedPack,
    DeclinedError,
    PackRequest,
    cached_pack,
    existing_pack,
    scratch_folder,
    writing_cache,
)
from prep.integrations.ultralytics import internals
from prep.integrations.ultralytics.own_loader import UnservedError, own_train_dataset
from prep.integrations.ultralytics.source import LocatedData
from prep.locations import read_image
from prep.shards.manifest import read_manifest
from prep.shards.stored_catalog import read_report
from prep.sources.options import SOURCE_FLAGS
from prep.sources.scan.report import count_lines, problem_lines
from prep.store import open_readable, open_store

_FLAG = re.compile(r"(?<![^\s(`])--([a-z][a-z-]*)")
_ABOUT_UNNAMED_FILES = ("unused-images", "unread-file")
_KEYPOINT_KEYS = ("kpt_shape", "flip_idx", "kpt_oks_sigmas", "kpt_names")
_TRIED_OF_A_TYPE = 3
_DECODER_NOISE = 3  # levels by which two decoders of one picture may differ, on average


def pack_of(
    data: LocatedData, args: Any, side: int, *, for_training: bool, stretch: bool
) -> CachedPack:
    """The pack of a source. For scoring alone, its train split is packed only by a training."""
    shares = [internals.get_split_fraction(args.fraction, split) for split in ("train", args.split)]
    flags: dict[str, Any] = {"oriented": args.task == "obb"}
    if data.described and not (data.described.get("kpt_shape") or "kpt_shape" in data.flags):
        flags["format"] = "yolo-seg"  # to Ultralytics, such a YAML's long rows are polygons
    classes = _pasting_classes(args)
    kind = [args.task] * bool(data.plain_yaml or args.task == "pose")
    only = [xxhash.xxh32_hexdigest(str(classes).encode())] * (classes is not None)
    whole = PackRequest(
        source=_location(data, args),
        title=data.name,
        side=side,
        stretch=stretch,
        flags={**flags, **data.flags},
        select=partial(_selected, data, args, shares),
        selection="-".join(map(str, kind + shares + only)),
    )
    request, listener, pack = whole, _LogListener(), None
    if not for_training:  # a pack needs one train image
        select = partial(_selected, replace(data, described=None), args, [1, shares[1]])
        request = replace(whole, select=select, selection="-".join(["val", *kind, f"{shares[1]}"]))
        if not data.plain_yaml:
            with contextlib.suppress(PrepError):
                pack = existing_pack(whole, listener)
    try:
        pack = pack or cached_pack(request, listener)
    except DeclinedError as error:
        raise UnservedError(*error.args) from error
    except PrepError as error:
        texts = (text.replace(request.source, data.name) for text in error.args)
        raise type(error)(*map(in_terms_of_train, texts)) from error
    finally:
        listener.end()
    if RANK <= 0:
        _log_report(pack.url, data, for_training=for_training)
    return pack


def require_labels(catalog: Catalog, task: str, name: str) -> None:
    """Refuses data that lacks the kind of label which a model of this task learns from."""
    tables = catalog.train, catalog.val
    has_polygons = any(table.labels.has_polygon().any() for table in tables)
    if (task == "segment" and not has_polygons) or (task == "pose" and not catalog.kpt_shape):
        lacking = "polygons" if task == "segment" else "keypoints"
        raise PrepError(
            f"A {task} model needs {lacking}, and {name} has none.", "Use a detection model."
        )
    if task == "obb" and catalog.train.labels.corners is None:
        raise PrepError(
            f"An obb model needs oriented boxes, and {name} has none.",
            "Use a detection model, or make the shards with `prep run --oriented`, which fits "
            "a rectangle to each polygon.",
        )
    if task == "obb" and not has_polygons:
        raise PrepError(
            f"An obb model needs oriented boxes, and all those of {name} are upright.",
            "Use a detection model.",
        )
    for table in tables if task == "segment" else ():
        if (bare := np.flatnonzero(~table.labels.has_polygon() & ~table.labels.ignore)).size:
            image = table.paths[int(np.searchsorted(table.ends, bare[0], side="right"))]
            raise PrepError(
                f"A segment model needs a polygon for every object, and {name} has "
                f"{len(bare):,} with only a box; the first is in {image}.",
                "Outline or delete those objects, or use a detection model.",
            )


def in_terms_of_train(text: str) -> str:
    """Rewrites a message for a caller of `train()`, who has keywords and no command line.

    A source flag becomes its keyword. A sentence that advises any other flag is left out.
    """
    keywords = {name.replace("_", "-"): f"{name}=" for name in SOURCE_FLAGS} | {"src": "data="}
    sentences = re.split(r"(?<=\.) (?=[A-Z`])", text)
    return " ".join(
        sentence
        if "`prep " in sentence
        else _FLAG.sub(lambda flag: f"`{keywords[flag[1]]}`", sentence)
        for sentence in sentences
        if "`prep " in sentence or keywords.keys() >= {*_FLAG.findall(sentence)}
    )


def _selected(data: LocatedData, args: Any, shares: list[float], catalog: Catalog) -> Catalog:
    """The part of a scanned source that is packed."""
    theirs = data.plain_yaml and own_train_dataset(args, data.plain_yaml)
    if theirs:  # Ultralytics reads val by itself
        train = _as_ultralytics_lists(catalog, theirs)
        catalog = replace(catalog, train=train, val=catalog.val.take([]))
    else:
        require_labels(catalog, args.task, data.name)
        train, val = map(_first, (catalog.train, catalog.val), shares)
        catalog = replace(catalog, train=train, val=val)
    if args.task != "pose":  # keypoints that have no flip_idx would turn flips off
        train, val = (
            replace(table, labels=replace(table.labels, keypoints=None))
            for table in (catalog.train, catalog.val)
        )
        catalog = replace(catalog, train=train, val=val, kpt_shape=None, flip_idx=None)
    if (classes := _pasting_classes(args)) is not None:
        catalog = replace(catalog, train=_with_only(catalog.train, classes))
    if "pixel_range" not in data.flags and (deep := _first_deep_image(catalog)):
        name, values = deep
        if values.dtype == np.uint16:  # a checkpoint must see in `predict` what it saw in training
            train, val = (
                replace(table, pixel_ranges=[None] * len(table))
                for table in (catalog.train, catalog.val)
            )
            catalog = replace(catalog, train=train, val=val)
        elif theirs:
            raise DeclinedError(f"{name} holds values of type {values.dtype}.", "Give pixel_range.")
    if theirs:
        _require_same_pixels(catalog)
    return catalog


def _pasting_classes(args: Any) -> list[int] | None:
    """`classes`, if the others must be gone before a sample is made: they would hinder a paste."""
    is_needed = args.classes is not None and (args.copy_paste or args.cutmix)
    return np.unique(args.classes).tolist() if is_needed else None


def _with_only(table: ImageTable, classes: list[int]) -> ImageTable:
    kept, rows = np.isin(table.labels.classes, classes), table.rows.copy()
    rows["objects"] = np.bincount(table.owners[kept], minlength=len(table))
    return replace(table, rows=rows, labels=table.labels.take(kept))


def _require_same_pixels(catalog: Catalog) -> None:
    """Tries a few files of each type, since val and `predict` decode them as Ultralytics does."""
    rows_by_type = defaultdict(list)
    for row, key in enumerate(catalog.train.keys):
        rows_by_type[Path(key).suffix.lower()].append(row)
    for rows in rows_by_type.values():
        for row in rows[:: -(-len(rows) // _TRIED_OF_A_TYPE)]:
            image = catalog.train[row]
            file = Path(os.path.abspath(os.path.join(catalog.roots[0], image.location.key)))
            if (bgr := internals.imread(file)) is None:  # it would fail there
                continue
            rgb = image.decode(file.read_bytes())
            if rgb.shape != bgr.shape or cv2.absdiff(rgb, bgr[..., ::-1]).mean() > _DECODER_NOISE:
                raise DeclinedError(
                    f"prep does not decode {file} as Ultralytics does.",
                    "Save the images as RGB PNGs or JPEGs.",
                )


def _as_ultralytics_lists(catalog: Catalog, theirs: Any) -> ImageTable:
    """The train images that Ultralytics' dataset holds, each as often as it does."""
    table = catalog.train
    files = (os.path.join(catalog.roots[0], key) for key in table.keys)
    row_of = {_same_spelling(file): row for row, file in enumerate(files)}
    counts: Counter[int] = Counter()
    for label in theirs.labels:
        row = row_of.get(_same_spelling(label["im_file"]))
        has_objects = bool((label["bboxes"][:, 2:] > 0).all(axis=1).any())
        if row is None or has_objects != bool(table.rows["objects"][row]):
            raise DeclinedError(
                f"prep does not read {label['im_file']} or its labels as Ultralytics does.",
                "`prep check` shows what it finds there.",
            )
        counts[row] += 1
    rows = sorted(counts)
    table, weights = table.take(rows), np.array([counts[row] for row in rows], np.float64)
    if not any(len(label["segments"]) for label in theirs.labels):  # it keeps all of them, or none
        table = replace(table, labels=replace(table.labels, polygons=None))
    return replace(table, weights=weights if (weights > 1).any() else None)


def _same_spelling(file: str) -> str:
    return os.path.normcase(os.path.abspath(file))


def _first(images: ImageTable, amount: float | int) -> ImageTable:
    """A float is a fraction of the images, and an int a count."""
    count = amount if isinstance(amount, int) else max(round(len(images) * amount), 1)
    return images if count >= len(images) else images.take(range(count))


def _first_deep_image(catalog: Catalog) -> tuple[str, np.ndarray] | None:
    """The name and values of an image for which the scan chose a range."""
    for table in (catalog.train, catalog.val):
        for row in (row for row, ends in enumerate(table.pixel_ranges) if ends):
            location = table[row].location
            values = deep_values(read_image(open_readable(catalog.roots[location.root]), location))
            if values is not None:
                return table.paths[row], values
    return None


def _location(data: LocatedData, args: Any) -> str:
    """What prep reads. For a dataset YAML that is a copy, with the paths that Ultralytics found."""
    if (described := data.described) is None:
        return data.name
    body = {key: described[key] for key in _KEYPOINT_KEYS if described.get(key)}
    body |= {"path": str(described["path"]), "train": described["train"]}
    body["val"] = described[args.split]
    if data.flags or not args.single_cls:  # under which a label may have any class number
        body["names"] = described["names"]
    store = open_store(scratch_folder(ascii((data.name, args.split, "names" in body))))
    name = f"{described['path'].name or 'data'}.yaml"
    with writing_cache():
        if store.read_if_present(name) != (text := yaml.safe_dump(body).encode()):
            store.write(name, text)
    return store.locate(name)


def _log_report(url: str, data: LocatedData, *, for_training: bool) -> None:
    """Logs what the scan found, on every run. Whatever it left out or changed is a warning."""
    manifest = read_manifest(store := open_store(url))
    report = read_report(store, manifest)
    if data.plain_yaml:
        report["names"] = list(data.plain_yaml["names"].values())
    if not for_training:
        del report["splits"]["train"]
    for line in count_lines(report):
        LOGGER.info(f"prep: {in_terms_of_train(line)}")
    for cause in report["problem_counts"]:
        problems = [entry for entry in report["problems"] if entry["cause"] == cause]
        if cause == "pixel-range" and not manifest.pixel_range:
            LOGGER.warning(
                "prep: 16-bit images keep their upper 8 bits, as in Ultralytics, which leaves some "
                f"dark: {problems[0]['message'].partition(', and ')[0]}. "
                "Pass pixel_range=(BLACK, WHITE) to brighten them."
            )
        elif not (data.described and cause in _ABOUT_UNNAMED_FILES):
            lines = map(in_terms_of_train, problem_lines(report | {"problems": problems}, 3))
            say = LOGGER.info if CAUSES[cause][1] == NOTED else LOGGER.warning
            say("prep: " + "\n".join(filter(None, lines)))


class _LogListener(Listener):
    """Shows the packing in Ultralytics' own log and progress bar."""

    _bar: Any = None

    def note(self, message: str) -> None:
        LOGGER.info(f"prep: {message}")

    def warn(self, message: str) -> None:
        LOGGER.warning(f"prep: {in_terms_of_train(message)}")

    def begin(self, activity: str, total: int, unit: str, done: int = 0) -> None:
        self.end()
        self._bar = internals.TQDM(desc=f"prep: {activity}", total=total, initial=done)

    def advance(self, count: int) -> None:
        self._bar.update(count)

    def end(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
