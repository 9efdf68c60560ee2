"""The errors that reach users. Each says what went wrong and what to do about it."""


class PrepError(Exception):
    """A failure that the user can act on; `str()` gives cause and fix on one line."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return " ".join(f"{self.cause} {self.fix}".splitlines()).strip()


class StoreError(PrepError):
    """A folder or bucket could not be read or written."""


class NotFoundError(StoreError):
    """The store answered, and has no such file."""


class AccessDeniedError(StoreError):
    """A bucket refused the credentials, or they lack a right."""


class ForkedError(StoreError):
    """A remote store was used in a forked child, where its client would hang."""


class DamagedError(PrepError):
    """A stored file is not what prep wrote."""
