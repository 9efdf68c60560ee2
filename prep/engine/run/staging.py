"""Stages tiles and Parquet rows in the dataset, so that a frame or row group is read only once.

They are kept in parts: a tar of whole images and then its list, both named by the tar's digest.
So parts need no order, and concurrent runs cannot spoil each other's.
"""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import orjson

from prep.catalog import Catalog, ImageTable, content_digest, frame_member, is_tile
from prep.engine.executors import Executor
from prep.engine.run.tasks import one_thread
from prep.errors import NotFoundError
from prep.events import Listener
from prep.locations import shared_read
from prep.samples.spec import SampleSpec
from prep.shards.images import ImageSpan, locate_images, relocated
from prep.shards.layout import STAGED, Split, delete_shard_files, is_own_file
from prep.shards.manifest import Manifest
from prep.shards.sample import Sample
from prep.shards.writer import build_shard
from prep.store import Store
from prep.validation import validated

_PART_BYTES = 64_000_000  # bounds a worker's memory, however many tiles a frame has
_READS_AT_ONCE = 16
_EXTENSIONS = {b"\xff\xd8": "jpg", b"\x89P": "png"}
_IMAGES_IN_A_TASK, _GROUPS_IN_A_TASK = 256, 4

_Images = Iterator[tuple[str, bytes]]  # each one's path and bytes
_Encoder = Callable[[ImageTable], _Images]


@dataclass(frozen=True)
class _PartList:
    dataset_id: str
    size: int  # of the tar
    images: dict[str, tuple[int, int, str]]  # each one's offset, length and digest, by its path


def _stage(
    store: Store, dataset_id: str, encode: _Encoder, split: Split, table: ImageTable
) -> dict[str, ImageSpan]:
    """Stores a task's images in parts, and returns where each one lies."""
    staged: dict[str, ImageSpan] = {}
    with one_thread():
        images = encode(table)
        while samples := list(_next_part(images)):
            tar, index = build_shard(dataset_id, samples, {})
            key = f"{STAGED}/{split}/{content_digest(tar)}.tar"
            spans = locate_images(key, index, samples)
            listed = _PartList(dataset_id, len(tar), {p: at[1:] for p, at in spans.items()})
            store.write(key, tar)
            store.write(_list_key(key), orjson.dumps(listed))
            staged |= spans
    return staged


def discard_part(store: Store, tar: str) -> None:
    store.delete([_list_key(tar)])
    store.delete([tar])


def needs_staging(table: ImageTable) -> bool:
    """True if any of these images is a tile, or shares a costly read with others."""
    return any(is_tile(member) or shared_read(member) for member in filter(None, table.members))


def few_groups(table: ImageTable) -> ImageTable:
    """Returns the images of a few frames or row groups from all over a split, for a trial."""
    groups = _groups(table)
    spread = groups[:: max(len(groups) // _GROUPS_IN_A_TASK, 1)][:_GROUPS_IN_A_TASK]
    return table.take([row for rows in spread for row in rows]) if groups else table


def with_staged_images(
    store: Store,
    manifest: Manifest,
    spec: SampleSpec,
    catalog: Catalog,
    splits: Collection[Split],
    executor: Executor,
    listener: Listener,
) -> Catalog:
    """Stages what is not yet staged of `splits`, and returns a catalog that reads it from there.

    That catalog is for rendering alone: its tiles' digests are those of their encoded bytes.
    """
    tables = {"train": catalog.train, "val": catalog.val}
    for split in splits:
        table = tables[split]
        if not needs_staging(table):
            continue
        groups = _groups(table)
        staged = _read_parts(store, manifest.dataset_id, split)
        missing = [[row for row in rows if table.paths[row] not in staged] for rows in groups]
        total, left = sum(map(len, groups)), sum(map(len, missing))
        if left:
            words = ("Cutting", "tiles") if catalog.tiling else ("Copying", "images")
            listener.begin(f"{words[0]} {split}", total, words[1], total - left)
            encode = partial(_encoded_images, spec, catalog.roots, split)
            stage = partial(_stage, store, manifest.dataset_id, encode, split)
            for written in executor.map(stage, map(table.take, _in_tasks(missing))):
                staged |= written
                listener.advance(len(written))
            listener.end()
        tables[split] = relocated(table, staged, root=len(catalog.roots))
    if tables == {"train": catalog.train, "val": catalog.val}:
        return catalog
    roots = (*catalog.roots, store.url)
    return replace(catalog, roots=roots, train=tables["train"], val=tables["val"])


def remove_spent_parts(store: Store, manifest: Manifest, catalog: Catalog) -> None:
    """Deletes what a whole dataset holds twice. Stored epochs keep train, for further epochs."""
    if needs_staging(catalog.val):
        delete_shard_files(store, f"{STAGED}/val")
    if manifest.pack and needs_staging(catalog.train):
        delete_shard_files(store, f"{STAGED}/train")


def _groups(table: ImageTable) -> list[list[int]]:
    """Groups the rows of the images to stage by the frame or row group that holds them."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for row, member in enumerate(table.members):
        whole = frame_member(member)
        if (shared := shared_read(whole)) or is_tile(member):
            groups[int(table.rows["root"][row]), table.keys[row], shared or whole].append(row)
    return list(groups.values())


def _in_tasks(groups: list[list[int]]) -> Iterator[list[int]]:
    """Joins whole groups into tasks that are worth sending, and still short."""
    rows: list[int] = []
    for number, group in enumerate(filter(None, groups), 1):
        rows += group
        if len(rows) >= _IMAGES_IN_A_TASK or number % _GROUPS_IN_A_TASK == 0:
            yield rows
            rows = []
    if rows:
        yield rows


def _encoded_images(
    spec: SampleSpec, roots: tuple[str, ...], split: Split, table: ImageTable
) -> _Images:
    """Cuts and encodes a table's tiles, and reads its other images as they are."""
    # Imported here, so that a driver that only hands out tasks does not load the compiler.
    from prep.samples.source_images import INTERMEDIATE, TileEncoding, cut_tiles, image_reader
    from prep.samples.whole_images import VAL_QUALITY

    encoding = TileEncoding(quality := spec.quality)  # a pack takes these bytes as they are
    if quality and split == "val":
        encoding = TileEncoding(max(quality, VAL_QUALITY), "444")
    elif quality and not spec.is_pack:
        encoding = TileEncoding(max(quality, INTERMEDIATE.quality or 0))
    read, images = image_reader(roots), list(table)
    tiles = [image for image in images if is_tile(image.location.member)]
    for place, data in cut_tiles(tiles, read, encoding):
        yield tiles[place].path, data
    for image in images:
        if not is_tile(image.location.member):
            yield image.path, read(image)


def _next_part(images: _Images) -> Iterator[Sample]:
    size = 0
    for number, (path, data) in enumerate(images, 1):
        names = orjson.dumps({"sources": [path]})
        yield Sample(f"{number:08d}", _EXTENSIONS.get(data[:2], "bin"), data, names)
        if (size := size + len(data)) >= _PART_BYTES:
            return


def _read_parts(store: Store, dataset_id: str, split: Split) -> dict[str, ImageSpan]:
    """Finds a split's staged images, in those parts that are whole and this dataset's."""
    sizes = {entry.key: entry.size for entry in store.walk(f"{STAGED}/{split}")}

    def images(tar: str) -> dict[str, ImageSpan]:
        with contextlib.suppress(NotFoundError, ValueError):
            listed = validated(_PartList, orjson.loads(store.read(_list_key(tar))))
            if (listed.dataset_id, listed.size) == (dataset_id, sizes[tar]):
                return {path: ImageSpan(tar, *at) for path, at in listed.images.items()}
        return {}

    tars = sorted(key for key in sizes if key.endswith(".tar") and is_own_file(key))
    with ThreadPoolExecutor(_READS_AT_ONCE) as threads:
        return {path: at for part in threads.map(images, tars) for path, at in part.items()}


def _list_key(tar: str) -> str:
    return f"{tar.removesuffix('.tar')}.json"
