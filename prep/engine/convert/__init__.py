"""`prep convert`: writes a source, a mix or a pack as a plain YOLO or COCO folder."""

import contextlib
import itertools
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from prep.catalog import Catalog, ImageTable, frame_member
from prep.causes import NOTED
from prep.engine.convert.images import file_stems, write_images
from prep.engine.convert.writers import WRITERS
from prep.engine.executors import Executor
from prep.engine.job import require_outside
from prep.engine.pack_source import find_pack, scan_pack
from prep.errors import PrepError
from prep.events import Listener
from prep.samples.source_images import image_reader
from prep.shards.stored_catalog import read_report
from prep.sources import SourceOptions, read_sources
from prep.sources.scan.class_edits import renumbered
from prep.store import is_remote
from prep.units import counted

_DRAFT = ".prep-convert"  # holds the files until all are written


@dataclass(frozen=True)
class Conversion:
    """What `convert` wrote."""

    folder: Path
    report: dict[str, Any]  # on the source
    splits: dict[str, ImageTable]  # with the images' new names, sizes and labels
    notes: list[str]  # what the format cannot hold, and which images are not exact copies


def convert(options: SourceOptions, to: str, out: str, listener: Listener) -> Conversion:
    """Reads a source with its flags, and writes it to the new or empty folder `out`.

    >>> convert(SourceOptions(sources=("demo",)), "coco", "demo-coco", Listener())  # doctest: +SKIP
    """
    if to not in WRITERS:
        raise PrepError(f"--to is {to!r}.", f"Give {' or '.join(WRITERS)}.")
    folder = _empty_folder(out)
    require_outside(str(folder), filter(os.path.isdir, options.sources))
    catalog, report, notes, test = _read(options, listener)
    require_outside(str(folder), catalog.roots)
    parts = {"train": (catalog, catalog.train), "val": (catalog, catalog.val)}
    parts |= {"test": (test, test.val)} if test else {}
    writer, encoded, splits = WRITERS[to], Counter[str](), dict[str, ImageTable]()
    listener.begin("Writing", sum(len(table) for _, table in parts.values()), "images")
    with _draft_of(folder) as draft, contextlib.ExitStack() as cleanup:
        cleanup.callback(listener.end)
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
        cleanup.callback(pool.shutdown, cancel_futures=True)
        for split, (owner, table) in parts.items():
            if len(table):
                (place := draft / writer.image_folders[split]).mkdir(parents=True)
                read, stems = image_reader(owner.roots), file_stems(table.paths)
                write = partial(write_images, table, stems, read, place, writer.applies_exif)
                written = []
                for images, reasons in pool.map(write, _by_file(table)):
                    written += images
                    encoded.update(reasons)
                    listener.advance(len(images))
                splits[split] = ImageTable.of(written)
        named = replace(catalog, names=test.names) if test else catalog
        notes += writer.write_labels(draft, named, report, splits)
    notes += (f"{counted(n, 'image')} saved anew: {reason}." for reason, n in encoded.items())
    return Conversion(folder, report, splits, notes)


def _read(
    options: SourceOptions, listener: Listener
) -> tuple[Catalog, dict[str, Any], list[str], Catalog | None]:
    """Returns the catalog, its report, any notes, and a catalog whose val is the test split."""
    if pack := find_pack(options):
        catalog = scan_pack(pack, Executor(), listener)
        notes = ["The images are the pack's, at the size and quality at which it stores them."]
        return catalog, read_report(pack.store, pack.manifest), notes, None
    scanned = read_sources(options, listener)
    catalog, report = scanned.catalog, scanned.report
    unused = [problem for problem in report["problems"] if "test split" in problem["message"]]
    if options.val_split == "test":
        return catalog, report, [], None
    try:
        test = read_sources(replace(options, val_split="test"), Listener(), scanned.cache)
    except PrepError as error:
        notes = [f"The test split is not written. {error.cause}"] if unused else []
        return catalog, report, notes, None
    if test.catalog.val.paths == test.catalog.train.paths:  # the source has no other split
        return catalog, report, [], None
    report = _with_repairs_of(report, test.report, unused)
    return catalog, report, [], _with_classes_of(catalog, test.catalog)


def _with_repairs_of(
    report: dict[str, Any], test: dict[str, Any], outdated: list[dict[str, Any]]
) -> dict[str, Any]:
    """Adds the test split's repairs to a report, in place of the notes that it is not used."""
    known = set(map(repr, report["problems"]))  # both readings meet train's problems
    added = [p for p in test["problems"] if p["action"] != NOTED and repr(p) not in known]
    counts = Counter(report["problem_counts"]) + Counter(p["cause"] for p in added)
    return report | {
        "problems": [p for p in report["problems"] if p not in outdated] + added,
        "problem_counts": counts - Counter(p["cause"] for p in outdated),
    }


def _with_classes_of(catalog: Catalog, test: Catalog) -> Catalog:
    """Numbers the test split's classes as the other splits do, and its own after theirs."""
    if test.names == catalog.names:
        return test
    names = (*catalog.names, *(name for name in test.names if name not in catalog.names))
    return renumbered(test, names, [names.index(name) for name in test.names])


def _by_file(table: ImageTable) -> Iterator[list[int]]:
    """Groups the rows that are tiles of one frame, so that it is decoded once."""

    def shared(row: int) -> object:
        return table.rows["root"][row], table.keys[row], frame_member(table.members[row])

    return (list(rows) for _, rows in itertools.groupby(range(len(table)), shared))


def _empty_folder(out: str) -> Path:
    if is_remote(out):
        raise PrepError(f"--out is {out}.", "Give a folder on this machine, and upload that.")
    folder = Path(os.path.realpath(os.path.expanduser(out.removeprefix("file://"))))
    if folder.exists() and (not folder.is_dir() or os.listdir(folder)):
        what = f"already holds {min(os.listdir(folder))}" if folder.is_dir() else "is a file"
        raise PrepError(f"The output, {folder}, {what}.", "Give a new or empty folder as --out.")
    return folder


@contextlib.contextmanager
def _draft_of(folder: Path) -> Iterator[Path]:
    """Yields a hidden folder to fill, whose contents move up once it is whole."""
    draft, is_new = folder / _DRAFT, not folder.exists()
    with contextlib.ExitStack() as cleanup:
        try:
            draft.mkdir(parents=True)
            cleanup.callback(_remove_draft, draft, is_new)
            yield draft
            for path in sorted(draft.iterdir(), key=Path.is_file):  # the YAML comes last
                path.rename(folder / path.name)
        except OSError as error:
            cause = f"Cannot write {error.filename or folder}: {error.strerror}."
            raise PrepError(cause, "Free some space, or choose another --out.") from error


def _remove_draft(draft: Path, with_folder: bool) -> None:
    shutil.rmtree(draft, ignore_errors=True)
    if with_folder:
        with contextlib.suppress(OSError):  # it holds the result, unless that failed
            draft.parent.rmdir()
