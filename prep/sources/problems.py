"""Records what was repaired, left out or noted. `prep.causes` lists the kinds."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from prep.causes import CAUSES
from prep.errors import redact
from prep.sources.limits import MAX_LISTED_PROBLEMS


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
        if self.file == ".":  # the whole source
            return self.message
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.message}"


class ProblemLog:
    """Collects problems, and only counts those past a limit: every row of a source may have one."""

    def __init__(self, problems: Iterable[Problem] = ()) -> None:
        self._kept: dict[str, list[Problem]] = defaultdict(list)
        self._dropped: Counter[str] = Counter()
        self.add(problems)

    def add(self, problems: Iterable[Problem]) -> None:
        for problem in problems:
            self._kept[problem.cause].append(problem._replace(message=redact(problem.message)))
            if len(self._kept[problem.cause]) > 2 * MAX_LISTED_PROBLEMS:
                self._trim(problem.cause)

    def add_splits(self, logs: Iterable["ProblemLog"]) -> None:
        """Adds the logs of a source's splits. An image that is in both has its problems once."""
        problems: Counter[Problem] = Counter()
        for log in logs:
            kept, dropped = log.result()
            problems |= Counter(kept)
            self._dropped += dropped
        self.add(problems.elements())

    def result(self) -> tuple[list[Problem], Counter[str]]:
        """Returns the listed problems, and how many more there are of each cause."""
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
    """Quotes a user's value for a message, shortened and with any secret hidden."""
    text = redact(repr(value)[:4000])  # before it is cut, which could part a password from its @
    return text if len(text) <= 80 else f"{text[:77]}..."
