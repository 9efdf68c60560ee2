"""What a format's reader returns: images, and their labels as the files state them."""

import contextlib
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from prep.locations import Member
from prep.sources.limits import MAX_CLASSES, MAX_NAME_LENGTH
from prep.sources.problems import LabelError, Problem, quoted

Category = int | str  # a class's number in its subset, or its name where the subset has no list
_NO_NAMES = "is not a number, and no classes.txt or YAML names the classes"


class RawObject(NamedTuple):
    """One object as its file states it."""

    category: Category
    box: Sequence[float]  # x1, y1, x2, y2
    line: int | None = None
    ignore: bool = False
    keypoints: Sequence[float] = ()  # x, y, visibility, x, y, visibility, ...
    polygon: tuple[Sequence[float], ...] = ()  # each part x, y, x, y, ...
    oriented: bool = False  # a rotated box: `polygon` is its four corners, and `box` their extent
    corners: Sequence[float] = ()  # a rotated box that was drawn as well as `polygon`
    difficult: bool = False  # with `ignore`: one object that is hard to see, and not a crowd

    def marked(self, *, difficult: bool) -> "RawObject":
        """Makes the object an ignore region if its file calls it difficult."""
        return self._replace(ignore=True, difficult=True) if difficult else self


@dataclass(slots=True)
class Annotation:
    """One image's labels as its file states them."""

    file: str
    objects: list[RawObject] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    normalised: bool = False  # fractions of the image's sides, not pixels
    size: tuple[int, int] | None = None  # the image's width and height, where they are stated
    image_id: int | str | None = None
    drawn_upright: bool = False  # whatever `size` suggests; see `set_upright`
    row_traits: Sequence[tuple[str, int]] = ()  # evidence for `formats.yolo.traits`
    skipped: list[tuple[str, Problem]] = field(default_factory=list)  # see `pass_over`

    def report(self, cause: str, message: str, line: int | None = None) -> None:
        """Records a problem in this file. `cause` is a key of `CAUSES`."""
        self.problems.append(Problem(cause, message, self.file, line))

    @contextlib.contextmanager
    def reading(self, line: int | None = None, where: str = "") -> Iterator[None]:
        """Reports a `LabelError` that is raised inside the block, and carries on after it."""
        try:
            yield
        except LabelError as error:
            self.report(error.cause, where + error.message, line)

    def pass_over(self, what: str, line: int | None = None, label: str | None = None) -> None:
        """Reports an annotation that has no place in a catalog, such as "a polyline".

        If `label` turns out to be a class of the source, it was an object, and the image goes.
        """
        self.report("unread-annotation", f"{what} is not read", line)
        if label:
            self.skipped.append((label, self.problems[-1]._replace(cause="unread-object")))


class InlineLabels(Protocol):
    """One image's labels from a file for many images, kept compact until a worker parses them."""

    def parse(self, schema: "LabelSchema") -> Annotation: ...


class UnreadableLabels(NamedTuple):
    """Stands for labels that are known to be unusable, so that their image is left out."""

    file: str
    reason: str
    cause: str = "unreadable-labels"

    def parse(self, schema: "LabelSchema") -> Annotation:
        return Annotation(self.file, problems=[Problem(self.cause, self.reason, self.file)])


class ImageEntry(NamedTuple):
    """One image to scan, and where its labels are."""

    image: str  # its path in the file tree; made up, where it lies inside a `container`
    version: int  # what `FileTree.use` returned; changes whenever the image does
    labels: str | InlineLabels | None  # a label file's path, or the labels themselves
    container: str | None = None  # the file that holds it, if it has no file of its own
    member: Member = ()  # where in the container it is
    repeats: int = 1  # how many times the split lists it

    @property
    def file(self) -> str:
        return self.container or self.image


@dataclass(frozen=True, kw_only=True)
class Subset:
    """Images of one split that share their class names and their way of reading labels."""

    split: str
    entries: list[ImageEntry]
    names: tuple[str, ...] | None = None
    parse: "LabelParser | None" = None  # reads a label file, given its bytes and its path
    named_in_labels: bool = False  # the labels may name classes that `names` lacks
    number_names: dict[int, str] | None = None  # used if the labels' classes are all numbers
    kpt_shape: tuple[int, int] | None = None
    flip_idx: tuple[int, ...] | None = None
    kpt_oks_sigmas: tuple[float, ...] | None = None
    kpt_names: dict[int, list[str]] | None = None  # by class number
    category_ids: tuple[int | str, ...] | None = None
    exif: str = "apply"
    format: str | None = None  # of its labels, where a dataset YAML leads to another than YOLO

    @property
    def is_nameless(self) -> bool:
        return self.names is None and not self.named_in_labels


class LabelSchema(NamedTuple):
    """The classes and keypoints that label files are read against."""

    numbers: dict[str, int]  # each class name's number
    classes: int | None  # how many there are, if that is known
    kpt_shape: tuple[int, int] | None = None
    tracked_rows: frozenset[int] = frozenset()  # YOLO rows this long end in a confidence and an id
    has_angles: bool = False  # in rows of six fields, the last is neither a confidence nor an id
    skipped_classes: frozenset[str] = frozenset()  # those that have both objects and unread shapes
    has_field_before_box: bool = False  # in rows of six fields, the second is an id or a confidence

    @staticmethod
    def of(names: Sequence[str] | None, kpt_shape: tuple[int, int] | None = None) -> "LabelSchema":
        numbers = {name: number for number, name in enumerate(names or ())}
        return LabelSchema(numbers, None if names is None else len(names), kpt_shape)

    def class_number(self, text: str) -> int:
        """Parses a class field, which holds a number or a name, to the class's number."""
        try:
            number = float(text)
        except ValueError:
            if (name := class_name(text)) in self.numbers:
                return self.numbers[name]
            flaw = "is not among the class names" if self.numbers else _NO_NAMES
            raise LabelError("unknown-class", f"class {quoted(text)} {flaw}") from None
        count = self.classes or MAX_CLASSES
        if not (number.is_integer() and 0 <= number < count):
            raise LabelError(
                "unknown-class", f"class {quoted(text)} is not a whole number from 0 to {count - 1}"
            )
        return int(number)


LabelParser = Callable[[bytes, str, LabelSchema], Annotation]


def class_name(text: str) -> str:
    """Normalises a class name's spacing and Unicode form, so that names which look equal are."""
    if len(text) > MAX_NAME_LENGTH and len(text := text.strip()) > MAX_NAME_LENGTH:
        message = f"the name {text[:20]!r}... is past the limit of {MAX_NAME_LENGTH:,} characters"
        raise LabelError("unknown-class", message)
    return unicodedata.normalize("NFC", " ".join(text.split()))


def is_named(category: object) -> bool:
    """Returns whether a class is given by a name, and not by a number."""
    return isinstance(category, str) and not category.strip().isdecimal()


def finite_numbers(values: Any) -> list[float]:
    """Converts values to floats, and raises `LabelError` if any is not a usable number."""
    try:
        numbers = list(map(float, values))
        if sum(map(abs, numbers)) < 1e30:  # false for nan, and for what would overflow once scaled
            return numbers
    except (TypeError, ValueError, OverflowError):
        pass
    raise LabelError("malformed-label", f"not all of {quoted(values)} are usable numbers")


def decimal_numbers(texts: Iterable[str | None]) -> list[float]:
    """Like `finite_numbers`, for text that may have a comma as its decimal mark."""
    return finite_numbers([str(text).replace(",", ".") for text in texts])


def stated_size(width: Any, height: Any) -> tuple[int, int] | None:
    """Parses an annotation's image size; None if it is absent, or a placeholder such as 0."""
    try:
        across, down = map(round, finite_numbers([width, height]))
    except LabelError:
        return None
    return (across, down) if across > 0 and down > 0 else None


def outline_extent(polygon: Sequence[Sequence[float]]) -> tuple[float, float, float, float]:
    """Returns the bounding box of a polygon's parts, each x, y, x, y, ..."""
    if len(polygon) == 1:
        xs, ys = polygon[0][0::2], polygon[0][1::2]
    else:
        xs, ys = ([value for part in polygon for value in part[axis::2]] for axis in (0, 1))
    return min(xs), min(ys), max(xs), max(ys)
