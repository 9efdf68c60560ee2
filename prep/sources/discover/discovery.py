"""Lists the sources and chooses their formats: the quick step before any image is read."""

import dataclasses
import itertools
import pickle
import posixpath
from array import array
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import xxhash

from prep.causes import LEFT_OUT
from prep.errors import PrepError
from prep.events import Listener
from prep.sources.annotations import ImageEntry, LabelSchema, Subset, UnreadableLabels
from prep.sources.classes import agreed_keypoints, inherit_names
from prep.sources.discover.audit import FileAudit, audit_files, is_harmless, unused_files
from prep.sources.discover.source import Source
from prep.sources.formats import read_source
from prep.sources.limits import MAX_IMAGE_BYTES, MAX_LABEL_BYTES
from prep.sources.mix import Mix, read_mix
from prep.sources.options import SourceOptions, flag_name, name_of
from prep.sources.paths import IMAGE_FOLDERS, is_image, is_within, portable
from prep.sources.problems import Problem
from prep.store import ReadableStore
from prep.units import counted
from prep.version import READER_VERSION, __version__


class PackedEntries(NamedTuple):
    """One scan task's images, pickled for its worker: as objects, a million would take 500 MB."""

    subset: int
    versions: Sequence[int]
    pickled: bytes

    def unpack(self) -> list[ImageEntry]:
        return [ImageEntry(*fields) for fields in pickle.loads(self.pickled)]


@dataclass(frozen=True, kw_only=True)
class DiscoveredSource:
    """One source's format, subsets and problems, ready to be scanned."""

    name: str
    format: str
    options: SourceOptions  # its member's
    member: int  # which of the mix's members it is, or is the separate val source of
    store: ReadableStore  # the whole disk or bucket
    folder: str  # the root's path in the store: it holds every image
    prefix: str = ""  # tells this source's images from those of the others
    label: str = ""  # starts its files' paths in the report; a val source has no prefix
    subsets: list[Subset]
    problems: list[Problem]
    searched: list[str]
    checksum: int  # changes with its files, its entry in a mix, and the readers' version
    refused_images: dict[int, str]  # by version: why a file is not even opened

    def show(self, path: str | None = None) -> str:
        """Formats a file's path, or the source's own, for the report."""
        relative = posixpath.relpath(path or self.folder, self.folder)
        return portable(posixpath.normpath(self.label + relative))


@dataclass(frozen=True, kw_only=True)
class Discovery:
    """All that is known of the sources before their images are read."""

    options: SourceOptions
    mix: Mix
    roots: tuple[str, ...]  # the catalog's roots
    fingerprint: str  # while this stays the same, so does the catalog
    folders: tuple[str, ...]  # those that are searched for, or hold, images and labels
    sources: list[DiscoveredSource]  # their subsets' entries have moved to `packed`
    packed: list[PackedEntries]
    kpt_shape: tuple[int, int] | None
    flip_idx: tuple[int, ...] | None

    @property
    def subsets(self) -> list[Subset]:
        return [subset for found in self.sources for subset in found.subsets]


def discover_sources(options: SourceOptions, listener: Listener) -> Discovery:
    """Lists the sources and reads their annotation files, but no image or per-image labels."""
    mix, audits = read_mix(options), list[FileAudit]()
    numbers = [number for number, member in enumerate(mix.members) if not member.is_val]
    sources = [_discover(mix, number, listener, audits) for number in numbers]
    sources = _with_prefixes(sources) if len(sources) > 1 else sources
    for found in sources:
        if found.options.replaces_val and any(subset.split == "val" for subset in found.subsets):
            flag = flag_name(options.val_choice or found.options.val_choice or "")
            whose = found.name if found.prefix else "the source"
            listener.note(f"{flag} takes the place of {whose}'s own val split.")
    sources = [_only(one, "train", "train") if one.options.replaces_val else one for one in sources]
    if options.val_split != "test":
        sources += _val_sources(mix, sources, listener, audits)
    elif not any(subset.split == "val" for found in sources for subset in found.subsets):
        raise PrepError(
            f"{', '.join(options.sources)} has no test split.",
            "Name one under `test` in its dataset YAML, or call its folder or file `test`.",
        )
    for found, audit in zip(sources, audits, strict=True):
        found.problems.extend(
            unused_files(audit, [other for other in audits if other is not audit])
        )
    audits.clear()
    if len(sources) > 1:
        sources = _with_labels(sources)
    kpt_shape, flip_idx = agreed_keypoints([p for found in sources for p in found.subsets], options)
    roots = tuple(found.store.locate(found.folder[1:]) for found in sources)
    settings = dataclasses.replace(options, sources=roots, val=options.val and roots[-1])
    facts = [(found.format, found.prefix, found.checksum, found.problems) for found in sources]
    return Discovery(
        options=options,
        mix=mix,
        roots=roots,
        fingerprint=xxhash.xxh3_128_hexdigest(ascii((__version__, settings, facts)).encode()),
        folders=tuple(
            found.store.locate(folder[1:]) for found in sources for folder in found.searched
        ),
        sources=sources,
        packed=_pack_entries([subset for found in sources for subset in found.subsets]),
        kpt_shape=kpt_shape,
        flip_idx=flip_idx,
    )


def _val_sources(
    mix: Mix, train: list[DiscoveredSource], listener: Listener, audits: list[FileAudit]
) -> list[DiscoveredSource]:
    """Discovers the separate val sources: each member's own, and then those of the whole mix."""
    everything = [subset for found in train for subset in found.subsets]
    # Where classes are edited, what a number means is known only after the scan.
    if mix.names or any(member.edits_classes for member in mix.members):
        everything = [dataclasses.replace(s, named_in_labels=True) for s in everything]
    sources = []
    for number, member in enumerate(mix.members):
        if member.is_val:
            found, followed = _discover(mix, number, listener, audits), everything
        elif member.options.val:
            found = _discover(mix, number, listener, audits, member.options.val)
            found = dataclasses.replace(found, prefix=train[number].prefix)
            followed = train[number].subsets
        else:
            continue
        has_val = any(subset.split == "val" for subset in found.subsets)
        found = _only(found, "val" if has_val else "train", "val")
        sources.append(dataclasses.replace(found, subsets=inherit_names(followed, found.subsets)))
    count = sum(member.is_val for member in mix.members)
    return sources[:-count] + _with_prefixes(sources[-count:]) if count > 1 else sources


def _discover(
    mix: Mix, number: int, listener: Listener, audits: list[FileAudit], val: str | None = None
) -> DiscoveredSource:
    """Reads the annotation files of a member, or of its `val`. Adds their audit to `audits`."""
    member = mix.members[number]
    location, options = val or member.options.sources[0], member.options
    if val or member.is_val:
        options = dataclasses.replace(options, val=None, val_fraction=None)
    name = name_of(location)
    if location == "demo":
        from prep.sources.builtin.demo import demo_folder

        location, options = demo_folder(), dataclasses.replace(options, format=None)
    elif location == "coco128":
        from prep.sources.builtin.coco128 import coco128_folder

        location = coco128_folder(listener)
    source = Source(location, options)
    if sum(not other.is_val for other in mix.members) > 1 and _holds_only_images(source):
        source.options = dataclasses.replace(options, allow_empty=True)  # they are backgrounds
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

        subsets = as_published(subsets, with_val="val" in source.splits)
    image_folders = {
        entry.image.rpartition("/")[0] or "/" for subset in subsets for entry in subset.entries
    }
    if options.flip_idx:
        subsets = [dataclasses.replace(subset, flip_idx=options.flip_idx) for subset in subsets]
    entry = options.flags, member.weight, member.complete, sorted(member.kept or ()), mix.names
    return DiscoveredSource(
        name=name,
        format=format_name,
        options=options,
        member=number,
        store=source.tree.store,
        folder=_root(source.home, sorted(image_folders)),
        subsets=subsets,
        problems=source.problems + audits[-1].problems,
        searched=sorted(source.searched | image_folders),
        checksum=source.tree.checksum
        + xxhash.xxh3_64_intdigest(ascii(entry).encode(), READER_VERSION),
        refused_images=refused_images,
    )


def _holds_only_images(source: Source) -> bool:
    listings = (listing for _, listing in source.tree.walk(source.home, lenient=True))
    return not source.is_file and all(
        not listing.broken_links and all(is_image(n) or is_harmless(n) for n in listing.files)
        for listing in listings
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
    tests = [entry for subset in subsets if subset.split == "test" for entry in subset.entries]
    if tests and all(entry.labels is None for entry in tests):
        raise PrepError(
            f"The test split of {source.tree.locate(source.path)} has no labels to score on.",
            "Label it, or score on the val split.",
        )
    return format_name, [
        dataclasses.replace(subset, split="val") if subset.split == "test" else subset
        for subset in subsets
        if subset.split in source.splits
    ]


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
            entry = _fuller_entry(source, subset, earlier, entry)
        entries[name] = entry
    return dataclasses.replace(subset, entries=list(entries.values()))


def _fuller_entry(source: Source, subset: Subset, one: ImageEntry, other: ImageEntry) -> ImageEntry:
    """Chooses between two entries of one image. Unless one has all its objects, it is left out."""
    schema = LabelSchema.of(subset.names, subset.kpt_shape)
    ours, theirs = (_boxes(entry, schema) for entry in (one, other))
    message = f"it is listed twice in {subset.split}"
    if ours is None or theirs is None or not (ours <= theirs or theirs <= ours):
        reason = f"{message}; give all its objects in one entry"
        return other._replace(labels=UnreadableLabels(other.image, reason, "conflicting-labels"))
    source.report("repeated-image", message, other.image)
    return other if ours <= theirs else one


def _boxes(entry: ImageEntry, schema: LabelSchema) -> set[tuple[object, ...]] | None:
    """Returns the class and box of each object in an entry, or None if they are not all known."""
    if entry.labels is None or isinstance(entry.labels, str):
        return None
    annotation = entry.labels.parse(schema)
    if any(problem.action == LEFT_OUT for problem in annotation.problems):
        return None
    return {(raw.category, *raw.box) for raw in annotation.objects}


def _root(home: str, image_folders: list[str]) -> str:
    """Chooses the folder that image paths are relative to, so that they survive a move."""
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
    """Keeps only one split's subsets of a source, and assigns them to `new_split`."""
    subsets = [dataclasses.replace(p, split=new_split) for p in found.subsets if p.split == split]
    return dataclasses.replace(found, subsets=subsets)


def _with_prefixes(sources: list[DiscoveredSource]) -> list[DiscoveredSource]:
    """Gives each source a name of its own, which starts its images' paths."""
    named: dict[str, DiscoveredSource] = {}
    for found in sources:
        if any(found.checksum == other.checksum for other in named.values()):
            raise PrepError(f"The source {found.name} is given twice.", "Give each source once.")
        name = _free_name(found.name, named)
        named[name] = dataclasses.replace(found, name=name, prefix=f"{name}/")
    return list(named.values())


def _with_labels(sources: list[DiscoveredSource]) -> list[DiscoveredSource]:
    """Makes the report's paths say which source they are in, unless all start from one folder."""
    if not sources[0].prefix and len({(s.store.url, s.folder) for s in sources}) == 1:
        return sources
    named: dict[str, DiscoveredSource] = {}
    for found in sources:
        name = _free_name(found.name if found.name not in named else f"{found.name}-val", named)
        named[name] = dataclasses.replace(found, name=name, label=f"{name}/")
    return list(named.values())


def _free_name(name: str, taken: Container[str]) -> str:
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)


def _pack_entries(subsets: Sequence[Subset]) -> list[PackedEntries]:
    """Moves the subsets' entries into one group for each task, leaving their lists empty."""
    size = min(max(sum(len(subset.entries) for subset in subsets) // 64, 32), 512)
    packed = []
    for number, subset in enumerate(subsets):
        subset.entries.reverse()
        while subset.entries:
            entries = [subset.entries.pop() for _ in subset.entries[-size:]]
            versions = array("Q", [entry.version for entry in entries])
            packed.append(PackedEntries(number, versions, pickle.dumps([*map(tuple, entries)])))
    return packed
