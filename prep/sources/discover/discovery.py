"""Lists the sources and chooses their formats: the quick step before any image is read."""

import dataclasses
import posixpath
from dataclasses import dataclass

import xxhash

from prep.errors import PrepError
from prep.events import Listener
from prep.sources.annotations import ImageEntry, Subset, UnreadableLabels
from prep.sources.classes import agreed_keypoints, inherit_names
from prep.sources.discover.audit import FileAudit, audit_files, unused_files
from prep.sources.discover.packed import PackedEntries, pack_entries
from prep.sources.discover.source import Source
from prep.sources.formats import read_source
from prep.sources.limits import MAX_IMAGE_BYTES, MAX_LABEL_BYTES
from prep.sources.options import SourceOptions, name_of
from prep.sources.paths import IMAGE_FOLDERS, is_image, is_within, portable
from prep.sources.problems import Problem
from prep.store import ReadableStore
from prep.units import counted
from prep.version import READER_VERSION, __version__


@dataclass(frozen=True, kw_only=True)
class DiscoveredSource:
    """One source's format, subsets and problems, ready to be scanned."""

    name: str
    format: str
    store: ReadableStore  # the whole disk or bucket
    folder: str  # the root's path in the store: it holds every image
    prefix: str = ""  # tells this source's images from those of the others
    label: str = ""  # starts its files' paths in the report; a val source has no prefix
    subsets: list[Subset]
    problems: list[Problem]
    searched: list[str]
    checksum: int  # changes with its files, and with the readers' version
    refused_images: dict[int, str]  # by version: why a file is not even opened

    def show(self, path: str | None = None) -> str:
        """A file's path, or the source's own, as the report gives it."""
        relative = posixpath.relpath(path or self.folder, self.folder)
        return portable(posixpath.normpath(self.label + relative))


@dataclass(frozen=True, kw_only=True)
class Discovery:
    """All that is known of the sources before their images are read."""

    options: SourceOptions
    roots: tuple[str, ...]  # the catalog's roots
    fingerprint: str  # while this stays the same, so does the catalog
    folders: tuple[str, ...]  # those that are searched for, or hold, images and labels
    sources: list[DiscoveredSource]  # their subsets' entries have moved to `packed`
    packed: list[PackedEntries]
    kpt_shape: tuple[int, int] | None
    flip_idx: tuple[int, ...] | None


def discover_sources(options: SourceOptions, listener: Listener) -> Discovery:
    """Lists the sources and reads their annotation files, but no image or per-image labels."""
    audits: list[FileAudit] = []
    sources = [_discover(location, options, listener, audits) for location in options.sources]
    if len(sources) > 1:
        sources = _with_prefixes(sources)
    if options.replaces_val:
        if any(subset.split == "val" for found in sources for subset in found.subsets):
            flag = "--val" if options.val else "--val-fraction"
            listener.note(f"{flag} takes the place of the source's own val split.")
        sources = [_only(found, "train", "train") for found in sources]
    train_subsets = [subset for found in sources for subset in found.subsets]
    if options.val is not None:
        found = _discover(options.val, dataclasses.replace(options, val=None), listener, audits)
        has_val = any(subset.split == "val" for subset in found.subsets)
        found = _only(found, "val" if has_val else "train", "val")
        sources.append(
            dataclasses.replace(found, subsets=inherit_names(train_subsets, found.subsets))
        )
    for found, audit in zip(sources, audits, strict=True):
        found.problems.extend(
            unused_files(audit, [other for other in audits if other is not audit])
        )
    audits.clear()
    if len(sources) > 1:
        sources = _with_labels(sources)
    _check_names(sources[: len(options.sources)])
    kpt_shape, flip_idx = agreed_keypoints([p for found in sources for p in found.subsets], options)
    roots = tuple(found.store.locate(found.folder[1:]) for found in sources)
    settings = dataclasses.replace(options, sources=roots, val=options.val and roots[-1])
    facts = [(found.format, found.prefix, found.checksum, found.problems) for found in sources]
    return Discovery(
        options=options,
        roots=roots,
        fingerprint=xxhash.xxh3_128_hexdigest(ascii((__version__, settings, facts)).encode()),
        folders=tuple(
            found.store.locate(folder[1:]) for found in sources for folder in found.searched
        ),
        sources=sources,
        packed=pack_entries([subset for found in sources for subset in found.subsets]),
        kpt_shape=kpt_shape,
        flip_idx=flip_idx,
    )


def _discover(
    location: str, options: SourceOptions, listener: Listener, audits: list[FileAudit]
) -> DiscoveredSource:
    """Reads one source's annotation files, and adds the audit of its files to `audits`."""
    name = name_of(location)
    if location == "demo":
        from prep.sources.builtin.demo import demo_folder

        location, options = demo_folder(), dataclasses.replace(options, format=None)
    elif location == "coco128":
        from prep.sources.builtin.coco128 import coco128_folder

        location = coco128_folder(listener)
    source = Source(location, options)
    try:
        format_name, subsets = _read(source, name, listener)
    except PrepError as error:
        if not (links := sorted(p for p in source.tree.broken_links if is_within(p, source.home))):
            raise
        raise PrepError(
            f"{error.cause} It holds {counted(len(links), 'broken link')}, "
            f"such as {source.tree.locate(links[0])}.",
            f"Fetch what they point to, as with `dvc pull`. If that is not the cause: {error.fix}",
        ) from error
    audits.append(audit_files(source, subsets))
    refused_images = {
        source.tree.version(path): f"the file is larger than the limit of {MAX_IMAGE_BYTES:,} bytes"
        for path, size in source.tree.oversized.items()
        if size > MAX_IMAGE_BYTES and is_image(path)
    }
    source.tree.drop_listings()
    if name == "coco128" and all(subset.names is None for subset in subsets):
        from prep.sources.builtin.coco128 import as_published

        subsets = as_published(subsets)
    image_folders = {
        entry.image.rpartition("/")[0] or "/" for subset in subsets for entry in subset.entries
    }
    return DiscoveredSource(
        name=name,
        format=format_name,
        store=source.tree.store,
        folder=_root(source.home, sorted(image_folders)),
        subsets=subsets,
        problems=source.problems + audits[-1].problems,
        searched=sorted(source.searched | image_folders),
        checksum=source.tree.checksum + READER_VERSION,
        refused_images=refused_images,
    )


def _read(source: Source, name: str, listener: Listener) -> tuple[str, list[Subset]]:
    format_name, subsets, remark = read_source(source)
    listener.note(f"Reading {name} as {remark}.")
    subsets = [_checked(source, subset) for subset in subsets if subset.entries]
    if not any(subset.split == "train" for subset in subsets):
        raise PrepError(
            f"The source {source.tree.locate(source.path)} has no training images.",
            "Check that it is the dataset's folder or annotation file.",
        )
    return format_name, subsets


def _checked(source: Source, subset: Subset) -> Subset:
    """Counts each image's repeats in one entry, and marks label files too large to read."""
    entries: dict[str, ImageEntry] = {}
    for entry in subset.entries:
        name = portable(entry.image)
        if isinstance(entry.labels, str) and entry.labels in source.tree.oversized:
            reason = f"it is larger than the limit of {MAX_LABEL_BYTES:,} bytes"
            entry = entry._replace(labels=UnreadableLabels(entry.labels, reason))
        if (earlier := entries.get(name)) and earlier.labels == entry.labels:
            entry = entry._replace(repeats=earlier.repeats + 1)
        elif earlier:
            message = f"it is listed twice in {subset.split}, with different labels"
            source.report("repeated-image", message, entry.image)
        entries[name] = entry
    return dataclasses.replace(subset, entries=list(entries.values()))


def _root(home: str, image_folders: list[str]) -> str:
    """The folder that images are named from, the same wherever the dataset is kept."""
    shared = posixpath.commonpath(image_folders)
    if is_within(shared, home):
        return home
    folder = shared
    while folder != "/":
        folder, name = posixpath.split(folder)
        if name.lower() in IMAGE_FOLDERS:
            return folder
    above = posixpath.dirname(home)
    return above if is_within(shared, above) else shared


def _only(found: DiscoveredSource, split: str, new_split: str) -> DiscoveredSource:
    """The source with only one split's subsets, which become `new_split`."""
    subsets = [dataclasses.replace(p, split=new_split) for p in found.subsets if p.split == split]
    return dataclasses.replace(found, subsets=subsets)


def _with_prefixes(sources: list[DiscoveredSource]) -> list[DiscoveredSource]:
    """Gives each source a name of its own, which starts its images' paths."""
    named: dict[str, DiscoveredSource] = {}
    for found in sources:
        if any(found.checksum == other.checksum for other in named.values()):
            raise PrepError(f"The source {found.name} is given twice.", "Give each source once.")
        names = (found.name, *(f"{found.name}-{n}" for n in range(2, len(sources) + 2)))
        name = next(name for name in names if name not in named)
        named[name] = dataclasses.replace(found, name=name, prefix=f"{name}/")
    return list(named.values())


def _with_labels(sources: list[DiscoveredSource]) -> list[DiscoveredSource]:
    """Makes the report's paths say which source they are in, unless all start from one folder."""
    if not sources[0].prefix and len({(s.store.url, s.folder) for s in sources}) == 1:
        return sources
    *others, last = sources
    if last.name in (other.name for other in others):  # only a val source's name may be taken
        last = dataclasses.replace(last, name=f"{last.name}-val")
    return [dataclasses.replace(found, label=f"{found.name}/") for found in (*others, last)]


def _check_names(sources: list[DiscoveredSource]) -> None:
    nameless = [
        found.name for found in sources if all(subset.is_nameless for subset in found.subsets)
    ]
    if 0 < len(nameless) < len(sources):
        raise PrepError(
            f"Sources are merged by class name, and {nameless[0]} has no class names.",
            "Put a classes.txt in its folder, with one name on each line.",
        )
