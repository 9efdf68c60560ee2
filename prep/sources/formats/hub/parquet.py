"""Parquet as the Hugging Face Hub keeps it: a row for each image, with its bytes and `objects`."""

import contextlib
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import xxhash

from prep.errors import PrepError
from prep.sources.annotations import ImageEntry, Subset
from prep.sources.discover.source import Source
from prep.sources.formats.common.label_files import files_with_suffix
from prep.sources.formats.hub import ClassLabels, HubTable, class_labels, hub_files, hub_subsets
from prep.sources.formats.hub.imagefolder import named_entries
from prep.sources.formats.hub.rows import BOX_KEYS, HubRow
from prep.sources.paths import is_image, portable
from prep.sources.problems import quoted
from prep.store.parquet import open_parquet, read_cell
from prep.units import counted

TITLE = "Hugging Face Parquet"

_DEPTH = 3
_TAIL_BYTES = 1 << 16
_NUMBERED = re.compile(r"(.+)-[0-9]+-of-([0-9]{1,9})[^/]*")


def recognises(source: Source) -> bool:
    return source.path.lower().endswith(".parquet")


def find(source: Source) -> list[str]:
    listings = dict(source.tree.walk(source.path, _DEPTH))
    files = files_with_suffix(source, listings, ".parquet")
    if source.options.format or not any(listing.has_images for listing in listings.values()):
        return files
    return [file for file in files if _mentions_boxes(source, file)]  # not embeddings or scores


def read(source: Source, files: list[str]) -> list[Subset]:
    splits = hub_files(source, files)
    _require_one_configuration(source, splits["train"])
    if not source.is_file:
        _count_files(source, [file for group in splits.values() for file in group])
    tables = []
    for split, (first, *others) in splits.items():
        tables.append(table := _table(source, split, first))
        # To look would cost a row group of images in every file.
        is_embedded = any(entry.container for entry in table.entries)
        tables += [_table(source, split, file, is_embedded) for file in others]
    return hub_subsets(source, tables)


def _mentions_boxes(source: Source, file: str) -> bool:
    """Returns whether the footer's column names mention boxes. This needs no pyarrow."""
    store, entry = source.tree.store, source.tree.store.stat(file[1:])
    start = max(entry.size - _TAIL_BYTES, 0) if entry else 0
    return b"box" in bytes(store.read_range(file[1:], start, _TAIL_BYTES))


def _require_one_configuration(source: Source, files: list[str]) -> None:
    """Refuses a folder of several configurations, such as `full` and `mini`, which overlap."""
    firsts = [file for file in files if re.search(r"train-0+-of-\d+[^/]*$|/train/0+\.\w+$", file)]
    if len({posixpath.dirname(file) for file in firsts}) > 1:
        raise PrepError(
            f"{source.tree.locate(source.home)} holds several configurations, among them those of "
            f"{source.show(firsts[0])} and {source.show(firsts[1])}.",
            "Give --src the folder of the one to use, or each of them to merge them.",
        )


def _count_files(source: Source, files: list[str]) -> None:
    """Reports a split with more or fewer files than names such as `0-of-3` promise."""
    splits = defaultdict(list)
    for match in filter(None, map(_NUMBERED.fullmatch, files)):
        splits[match[1]].append(match)
    for group in splits.values():
        if wrong := next((match for match in group if int(match[2]) != len(group)), None):
            message = (
                f"it is one of {int(wrong[2])}, and its split has {counted(len(group), 'file')}"
            )
            source.report("file-count", message, wrong[0])


def _table(source: Source, split: str, file: str, is_embedded: bool = False) -> HubTable:
    version = source.tree.use(file)
    with open_parquet(source.tree.store, file[1:]) as reader:
        parquet = reader.file
        leaves = [parquet.schema.column(n) for n in range(len(parquet.schema))]
        # Bytes that are not text are pictures or masks, which the driver never reads.
        blobs = [leaf.path for leaf in leaves if _holds_bytes(leaf)]
        others = [leaf.path for leaf in leaves if leaf.path not in blobs]
        image = _image_column(source, file, blobs, others)
        groups = (reader.read_group(n, others).to_pylist() for n in range(parquet.num_row_groups))
        count = parquet.metadata.row_group(0).num_rows if parquet.num_row_groups else 0
        if image and (is_embedded or _has_bytes(source, file, version, image, count)):
            entries = list(_embedded(file, version, image, groups))
        else:
            rows = (_with_file_name(row, image) for group in groups for row in group)
            entries = named_entries(source, file, enumerate(rows, 1))
        return HubTable(split, file, entries, _class_labels(parquet.schema_arrow.metadata))


def _holds_bytes(leaf: Any) -> bool:
    return bool(leaf.physical_type == "BYTE_ARRAY" and leaf.logical_type.type == "NONE")


def _image_column(source: Source, file: str, blobs: list[str], others: list[str]) -> str | None:
    """Finds the column of the images' bytes; None where a `file_name` column names files."""
    columns = list(dict.fromkeys(path.partition(".")[0] for path in (*blobs, *others)))
    plain = [path for path in blobs if re.fullmatch(r"[^.]+(\.bytes)?", path)]
    image = min(
        plain, key=lambda path: path.partition(".")[0] not in ("image", "img"), default=None
    )
    has_boxes = any(part in BOX_KEYS for path in others for part in path.split("."))
    if not has_boxes or not (image or "file_name" in columns):
        raise PrepError(
            f"{source.tree.locate(file)} has no {'image' if has_boxes else '`bbox`'} "
            f"among its columns, {quoted(columns)}.",
            "Give a detection dataset, whose rows have an image and `objects` with a `bbox`.",
        )
    for path in blobs:
        if path != image:
            source.report("unread-annotation", f"the column {quoted(path)} is not read", file)
    return image


def _has_bytes(source: Source, file: str, version: int, column: str, rows: int) -> bool:
    """Whether the first row group holds images. An image feature may hold only their paths."""
    store = source.tree.store
    return any(read_cell(store, file[1:], column, 0, version, row) for row in range(min(rows, 100)))


def _with_file_name(row: dict[str, Any], image: str | None) -> dict[str, Any]:
    feature = row.get(image.partition(".")[0]) if image else None
    path = feature.get("path") if isinstance(feature, dict) else None
    return row | {"file_name": path} if path else row


def _embedded(
    file: str, version: int, column: str, groups: Iterator[list[dict[str, Any]]]
) -> Iterator[ImageEntry]:
    """Yields an entry for each embedded image, named by its original path or else its row."""
    count, taken = 0, set()
    for group, rows in enumerate(groups):
        for place, row in enumerate(rows):
            given = str(_with_file_name(row, column).get("file_name")).replace("\\", "/")
            name = portable(posixpath.basename(given))
            name = name if is_image(name) and name not in taken else f"{count:06d}"
            taken.add(name)
            yield ImageEntry(
                f"{file}/{name}",
                xxhash.xxh3_64_intdigest(str(count).encode(), seed=version),
                HubRow.of(file, count + 1, row),
                file,
                ("parquet", column, group, version, place),
            )
            count += 1


def _class_labels(metadata: dict[bytes, bytes] | None) -> ClassLabels:
    with contextlib.suppress(ValueError, RecursionError):
        return class_labels(json.loads((metadata or {}).get(b"huggingface", b"{}")))
    return {}
