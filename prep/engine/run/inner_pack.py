"""Fills a dataset's inner pack, so that a frame or a row group is read only once."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, replace

from prep.catalog import Catalog, ImageTable
from prep.engine.executors.executor import Executor
from prep.engine.run.tasks import one_thread
from prep.events import Listener
from prep.frames import frame_member, is_tile
from prep.locations import shared_read
from prep.samples.spec import SampleSpec
from prep.shards.inner_pack import PackedImage, read_parts, remove_parts, write_parts
from prep.shards.layout import Split
from prep.shards.manifest import Manifest
from prep.store import Store

_IMAGES_IN_A_TASK, _GROUPS_IN_A_TASK = 256, 4


@dataclass(frozen=True)
class PackingTask:
    store: Store
    dataset_id: str
    spec: SampleSpec
    roots: tuple[str, ...]
    split: Split
    table: ImageTable


def pack_images(task: PackingTask) -> dict[str, PackedImage]:
    """Cuts a task's tiles, copies its other images, and stores them all."""
    with one_thread():
        return write_parts(task.store, task.dataset_id, task.split, _encoded_images(task))


def is_costly(table: ImageTable) -> bool:
    """Whether any of these images is to be read from an inner pack."""
    return any(is_tile(member) or shared_read(member) for member in filter(None, table.members))


def few_groups(table: ImageTable) -> ImageTable:
    """The images of a few frames or row groups from all over a split, for a trial."""
    groups = _groups(table)
    spread = groups[:: max(len(groups) // _GROUPS_IN_A_TASK, 1)][:_GROUPS_IN_A_TASK]
    return table.take([row for rows in spread for row in rows]) if groups else table


def with_inner_pack(
    store: Store,
    manifest: Manifest,
    spec: SampleSpec,
    catalog: Catalog,
    splits: Collection[Split],
    executor: Executor,
    listener: Listener,
) -> Catalog:
    """Packs what the inner pack lacks of `splits`, and returns the catalog that reads from it.

    That catalog is for rendering alone: its tiles' digests are those of their encoded bytes.
    """
    tables = {"train": catalog.train, "val": catalog.val}
    for split in splits:
        table = tables[split]
        if not is_costly(table):
            continue
        groups = _groups(table)
        packed = read_parts(store, manifest.dataset_id, split)
        missing = [[row for row in rows if table.paths[row] not in packed] for rows in groups]
        total, left = sum(map(len, groups)), sum(map(len, missing))
        if left:
            words = ("Cutting", "tiles") if catalog.tiling else ("Copying", "images")
            listener.begin(f"{words[0]} {split}", total, words[1], total - left)
            tasks = (
                PackingTask(
                    store, manifest.dataset_id, spec, catalog.roots, split, table.take(rows)
                )
                for rows in _in_tasks(missing)
            )
            for written in executor.map(pack_images, tasks):
                packed |= written
                listener.advance(len(written))
            listener.end()
        tables[split] = _relocated(table, packed, root=len(catalog.roots))
    if tables == {"train": catalog.train, "val": catalog.val}:
        return catalog
    roots = (*catalog.roots, store.url)
    return replace(catalog, roots=roots, train=tables["train"], val=tables["val"])


def remove_spent_parts(store: Store, manifest: Manifest, catalog: Catalog) -> None:
    """Deletes what a whole dataset holds twice. Stored epochs keep train, for further epochs."""
    if is_costly(catalog.val):
        remove_parts(store, "val")
    if manifest.pack and is_costly(catalog.train):
        remove_parts(store, "train")


def _groups(table: ImageTable) -> list[list[int]]:
    """The rows of the images that are costly to reach, grouped by the read that reaches them."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for row, member in enumerate(table.members):
        whole = frame_member(member) if is_tile(member) else member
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


def _encoded_images(task: PackingTask) -> Iterator[tuple[str, bytes]]:
    # Imported here, so that a driver that only hands out tasks does not load the compiler.
    from prep.samples.encode import VAL_QUALITY
    from prep.samples.image_cache import image_reader
    from prep.samples.tiles import INTERMEDIATE, TileEncoding, cut_tiles

    encoding = TileEncoding(quality := task.spec.quality)  # a pack takes these bytes as they are
    if quality and task.split == "val":
        encoding = TileEncoding(max(quality, VAL_QUALITY), "444")
    elif quality and not task.spec.is_pack:
        encoding = TileEncoding(max(quality, INTERMEDIATE.quality or 0))
    read, images = image_reader(task.roots), list(task.table)
    tiles = [image for image in images if is_tile(image.location.member)]
    for place, data in cut_tiles(tiles, read, encoding):
        yield tiles[place].path, data
    for image in images:
        if not is_tile(image.location.member):
            yield image.path, read(image)


def _relocated(table: ImageTable, packed: dict[str, PackedImage], root: int) -> ImageTable:
    keys, members, rows = list(table.keys), list(table.members), table.rows.copy()
    for row, path in enumerate(table.paths):
        if at := packed.get(path):
            keys[row], members[row] = at.tar, ("bytes", at.offset, at.length)
            rows["root"][row], rows["digest"][row] = root, at.digest
    return replace(table, keys=keys, members=members, rows=rows)
