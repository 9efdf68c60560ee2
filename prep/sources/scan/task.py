"""The scan's unit of work, which runs on a worker: reads some images and their labels."""

import posixpath
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

from prep.catalog import ImageTable, SourceImage, content_digest
from prep.causes import LEFT_OUT
from prep.errors import NotFoundError, PrepError
from prep.images import ImageInfo, UnreadableImageError, ValueSpan, probe
from prep.locations import ImageLocation, read_image, shared_read
from prep.sources.annotations import Annotation, Category, ImageEntry, LabelParser, LabelSchema
from prep.sources.discover.discovery import PackedEntries
from prep.sources.formats.yolo.traits import Trait
from prep.sources.limits import MAX_OBJECTS, MIN_SIDE
from prep.sources.paths import below, portable, stem_of
from prep.sources.problems import Problem
from prep.sources.scan.cache import ProbeResult, ScanCache
from prep.sources.scan.oriented import fit_rectangles
from prep.sources.scan.repair import Scale, fit_labels, needs_scaling, set_upright
from prep.store import ReadableStore, is_remote

_REMOTE_THREADS, _READS_AHEAD = 16, 24
_LARGE_FILE = 16_000_000  # bytes: such an image is read only in its turn


@dataclass(frozen=True, kw_only=True)
class ScanTask:
    """Some images of one subset, with all that a worker needs to read them."""

    number: int
    store: ReadableStore  # the whole disk or bucket
    root: int
    folder: str  # the root's path in the store
    prefix: str  # tells this source's images from those of the others
    entries: PackedEntries
    cached: dict[int, ProbeResult]
    parse: LabelParser | None
    schema: LabelSchema
    points: int  # keypoints for each object
    exif: str  # the format's rule
    forced_exif: str | None
    size_mismatch: str | None  # the flag


@dataclass(kw_only=True)
class ScanTaskResult:
    """A task's usable images, and the problems that it met."""

    number: int
    root: int
    table: ImageTable = field(init=False)  # its classes index `categories`
    cache: ScanCache = field(init=False)
    categories: dict[Category, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    exif_ignored: int = 0
    skipped: set[str] = field(default_factory=set)  # the labels of shapes that are not read
    row_traits: Counter[Trait] = field(default_factory=Counter)
    shapes: Counter[str] = field(default_factory=Counter)  # see `fit_rectangles`
    spans: dict[int, ValueSpan] = field(default_factory=dict)  # by row, of images over 8 bits


def run_scan_task(task: ScanTask) -> ScanTaskResult:
    """Proves that each image decodes, parses its labels and fits them to it."""
    entries, root = task.entries.unpack(), task.store.child(task.folder[1:])
    # Rows that share one read are taken in order, or that read would be made again and again.
    if is_remote(task.store.url) and not shared_read(entries[0].member):
        read = _read_ahead(task, root, entries)
    else:
        read = (_read(task, root, entry, ahead=False) for entry in entries)
    fetched = [
        (_probe(task, root, entry, data), annotation)
        for entry, (data, annotation) in zip(entries, read, strict=True)
    ]
    result = ScanTaskResult(number=task.number, root=task.root)
    images: list[SourceImage] = []
    probes = {}
    for entry, (probed, annotation) in zip(entries, fetched, strict=True):
        probes[entry.version], first = probed, len(result.problems)
        if annotation.row_traits:
            result.row_traits.update(annotation.row_traits)
        result.skipped.update(label for label, _ in annotation.skipped)
        if problems := _reasons_to_leave_out(task, entry, probed, annotation):
            result.problems += problems
        elif not isinstance(probed, str):
            if probed[0].span:
                result.spans[len(images)] = probed[0].span
            images.append(_source_image(task, entry, *probed, annotation, result))
        result.problems[first:] = (_naming(entry, problem) for problem in result.problems[first:])
    table, has_rows = ImageTable.of(images), bool(result.row_traits)
    result.table = fit_rectangles(table, result.shapes, may_be_either=has_rows)
    result.cache = ScanCache.of(probes)
    return result


def _naming(entry: ImageEntry, problem: Problem) -> Problem:
    """Adds the image's name to a problem in a file that describes many images."""
    name = posixpath.basename(entry.image)
    if name in problem.message or stem_of(posixpath.basename(problem.file)) == stem_of(name):
        return problem
    return problem._replace(message=f"{problem.message} (image {portable(name)})")


def _location(task: ScanTask, entry: ImageEntry) -> ImageLocation:
    return ImageLocation(task.root, below(entry.file, task.folder), entry.member)


def _read_ahead(
    task: ScanTask, root: ReadableStore, entries: list[ImageEntry]
) -> Iterator[tuple[bytes | None, Annotation]]:
    """Hides a bucket's latency. The threads decode nothing, so one large frame is held at most."""
    with ThreadPoolExecutor(_REMOTE_THREADS) as pool:
        reads: deque[Future[tuple[bytes | None, Annotation]]] = deque()
        for entry in entries:
            reads.append(pool.submit(_read, task, root, entry, ahead=True))
            if len(reads) >= _READS_AHEAD:
                yield reads.popleft().result()
        while reads:
            yield reads.popleft().result()


def _read(
    task: ScanTask, root: ReadableStore, entry: ImageEntry, *, ahead: bool
) -> tuple[bytes | None, Annotation]:
    """Parses an image's labels. With `ahead`, prefetches its bytes unless cached or large."""
    data, location = None, _location(task, entry)
    with _still_there():
        if ahead and entry.version not in task.cached:
            if location.member:
                data = read_image(root, location)
            elif len(start := root.read_range(location.key, 0, _LARGE_FILE)) < _LARGE_FILE:
                data = bytes(start)
        if isinstance(entry.labels, str):
            assert task.parse, "a subset with label files says how to parse them"
            return data, task.parse(task.store.read(entry.labels[1:]), entry.labels, task.schema)
    return data, entry.labels.parse(task.schema) if entry.labels else Annotation(entry.image)


def _probe(
    task: ScanTask, root: ReadableStore, entry: ImageEntry, data: bytes | None
) -> ProbeResult:
    if cached := task.cached.get(entry.version):
        return cached
    if data is None:
        with _still_there():
            data = read_image(root, _location(task, entry))
    try:
        return probe(data), content_digest(data)
    except UnreadableImageError as error:
        return f"the file {error.cause}"


@contextmanager
def _still_there() -> Iterator[None]:
    try:
        yield
    except NotFoundError as error:
        raise PrepError(
            f"{error.cause} It was there when the source was listed.",
            "If files are being moved, run again. Workers on other machines need the source "
            "in a bucket or on a shared mount.",
        ) from error


def _reasons_to_leave_out(
    task: ScanTask, entry: ImageEntry, probed: ProbeResult, annotation: Annotation
) -> list[Problem]:
    if isinstance(probed, str):
        return [Problem("unreadable-image", probed, entry.image)]
    info = probed[0]
    if min(info.width, info.height) < MIN_SIDE:
        message = f"it is {info.width}×{info.height}, and each side needs {MIN_SIDE} pixels"
        return [Problem("tiny-image", message, entry.image)]
    if len(annotation.objects) > MAX_OBJECTS:
        message = f"it has more than the limit of {MAX_OBJECTS:,} objects"
        return [Problem("too-many-objects", message, entry.image)]
    if _holds_fractions(annotation):
        message = (
            f"the boxes of {posixpath.basename(entry.image)} look like fractions of its sides; "
            "this format holds pixels"
        )
        return [
            Problem("fraction-coordinates", message, annotation.file, annotation.objects[0].line)
        ]
    if annotation.drawn_upright and task.forced_exif != "ignore":
        set_upright(annotation, info)
    size = info.size(_orientation(task, info, annotation.size))
    if needs_scaling(annotation, size, task.size_mismatch) is None:
        message = (
            f"{_both_sizes(annotation, size)}; give --size-mismatch scale if it was stretched "
            "since, or ignore if that size is only wrong"
        )
        return [Problem("unknown-scale", message, entry.image)]
    lost = [one for label, one in annotation.skipped if label in task.schema.skipped_classes]
    return lost + [problem for problem in annotation.problems if problem.action == LEFT_OUT]


def _both_sizes(annotation: Annotation, size: tuple[int, int]) -> str:
    return "it is {}×{}, but its annotation says {}×{}".format(*size, *annotation.size or ())


def _holds_fractions(annotation: Annotation) -> bool:
    """Whether boxes that should be in pixels look like fractions of the image.

    Whole numbers, as in 0 0 1 1, are placeholders. A centre plus a width may reach 2.
    """
    boxes = [] if annotation.normalised else [raw.box for raw in annotation.objects]
    return all(max(box) <= 2 for box in boxes) and any(value % 1 for box in boxes for value in box)


def _source_image(
    task: ScanTask,
    entry: ImageEntry,
    info: ImageInfo,
    digest: str,
    annotation: Annotation,
    result: ScanTaskResult,
) -> SourceImage:
    result.problems += annotation.problems
    if info.lacks_end_marker:
        result.problems.append(Problem("no-end-marker", "its pixels are all there", entry.image))
    if info.lost_fraction:
        message = f"{max(info.lost_fraction, 0.0001):.2%} of its picture is lost"
        result.problems.append(Problem("short-jpeg", message, entry.image))
    orientation = _orientation(task, info, annotation.size)
    result.exif_ignored += orientation != info.orientation
    size = info.size(orientation)
    scale: Scale = size if annotation.normalised else (1, 1)
    if (stated := annotation.size) and stated != size:
        cause = "size-mismatch"
        if needs_scaling(annotation, size, task.size_mismatch):
            cause, scale = "resized-image", (size[0] / stated[0], size[1] / stated[1])
        result.problems.append(Problem(cause, _both_sizes(annotation, size), entry.image))
    result.shapes["stated"] += any(raw.oriented for raw in annotation.objects)
    labels = fit_labels(annotation, size, scale, task.points, result.categories, result.problems)
    key = below(entry.image, task.folder)
    path = portable(task.prefix + key)
    location, image_id = _location(task, entry), annotation.image_id
    return SourceImage(
        path, location, *size, orientation, digest, labels, image_id, weight=entry.repeats
    )


def _orientation(task: ScanTask, info: ImageInfo, stated: tuple[int, int] | None) -> int:
    rule = task.forced_exif or task.exif
    stored, turned = info.size(1), info.size(info.orientation)
    if not task.forced_exif and stored != turned and stated in (stored, turned):
        rule = "apply" if stated == turned else "ignore"
    return info.orientation if rule == "apply" else 1
