"""Everything that can be repaired, left out or remarked on, and what is done about each."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from prep.sources.limits import MAX_LISTED_PROBLEMS

LEFT_OUT = "image left out"
NOTED = "noted"  # nothing was changed, so `--strict` lets it pass

# cause: what it is, and what is done
CAUSES = {
    "unreadable-image": ("unreadable image", LEFT_OUT),
    "tiny-image": ("image too small", LEFT_OUT),
    "missing-image": ("listed image that is not there", LEFT_OUT),
    "unreadable-labels": ("unreadable label file", LEFT_OUT),
    "malformed-label": ("malformed label", LEFT_OUT),
    "unknown-class": ("unknown class", LEFT_OUT),
    "pixel-coordinates": ("pixels where fractions belong", LEFT_OUT),
    "fraction-coordinates": ("fractions where pixels belong", LEFT_OUT),
    "too-many-objects": ("too many objects", LEFT_OUT),
    "repeated-id": ("image id used twice", LEFT_OUT),
    "missing-list": ("val list that is not there", "no val split"),
    "repeated-image": ("image listed twice", "last entry kept"),
    "second-label-file": ("second XML file for one image", "file left out"),
    "label-without-image": ("label with no image", "label left out"),
    "unread-annotation": ("annotation of a kind that is not read", "annotation left out"),
    "empty-box": ("box with no area in its image", "box dropped"),
    "origin-row": ("Darknet row centred at 0 0", "box dropped"),
    "duplicate-label": ("duplicate label", "duplicate dropped"),
    "clipped": ("label past the image's edge", "clipped"),
    "swapped-corners": ("box with swapped corners", "corners put in order"),
    "confidence": ("row with a confidence", "confidence dropped"),
    "bad-polygon": ("malformed polygon", "box kept"),
    "keypoint-outside": ("keypoint outside the image", "marked missing"),
    "no-end-marker": ("JPEG with no end marker", "read as it is"),
    "resized-image": ("image resized since it was labelled", "labels scaled"),
    "size-mismatch": ("stated size is not the image's", "image's size used"),
    "moved-paths": ("paths found by their endings", NOTED),
    "few-labels": ("most images have no labels", NOTED),
    "maybe-keypoints": ("polygons that may be keypoints", NOTED),
    "class-names": ("doubt about class names", NOTED),
    "unused-images": ("images outside train and val", NOTED),
    "unread-file": ("file that was not read", NOTED),
    "train-val-overlap": ("image in both train and val", NOTED),
}


class Problem(NamedTuple):
    """One thing that was repaired, left out or noted, and where."""

    cause: str  # a key of `CAUSES`
    message: str
    file: str
    line: int | None = None

    @property
    def action(self) -> str:
        return CAUSES[self.cause][1]

    @property
    def sort_key(self) -> tuple[str, int, str, str]:
        return self.file, self.line or 0, self.cause, self.message

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.message}"


class ProblemLog:
    """Collects problems, and only counts those past a limit: every row of a source may have one."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self._kept: dict[str, list[Problem]] = defaultdict(list)
        self._dropped: Counter[str] = Counter()
        self.add(problems)

    def add(self, problems: Iterable[Problem]) -> None:
        for problem in problems:
            self._kept[problem.cause].append(problem)
            if len(self._kept[problem.cause]) > 2 * MAX_LISTED_PROBLEMS:
                self._trim(problem.cause)

    def result(self) -> tuple[list[Problem], Counter[str]]:
        """Those that are kept, and how many more there are of each cause."""
        for cause in self._kept:
            self._trim(cause)
        return [problem for kept in self._kept.values() for problem in kept], +self._dropped

    def _trim(self, cause: str) -> None:
        kept = self._kept[cause]
        kept.sort(key=lambda problem: problem.sort_key)
        self._dropped[cause] += len(kept[MAX_LISTED_PROBLEMS:])
        del kept[MAX_LISTED_PROBLEMS:]


class LabelError(Exception):
    """A label that cannot be understood. Its image is left out, or it would teach background."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(cause, message)
        self.cause = cause
        self.message = message


def quoted(value: object) -> str:
    """A user's value, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
