"""A store in a bucket or behind HTTP: retries passing faults, and explains lasting ones."""

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator
from email.utils import parsedate_to_datetime
from typing import Any, Self, TypeVar

from obstore import exceptions

from prep.errors import NotFoundError, StoreError
from prep.store import faults, helper
from prep.store.base import Data, Entry, Store, offset_of
from prep.store.connection import client_for, connection_to

T = TypeVar("T")

_REPLY_SECONDS = 10.0
_LARGEST_SMALL_UPLOAD = 2**20
_SECONDS_FOR_ANY_UPLOAD = 240.0
_SLOWEST_BYTES_PER_SECOND = 50_000  # 50 workers that share 20 Mbit/s
_LIST_PAGE = 1000


class RemoteStore(Store):
    def __init__(self, url: str, *, patience: float, has_answered: bool = False) -> None:
        self.url = url
        scheme, _, rest = url.partition("://")
        host, _, prefix = rest.partition("/")
        # An HTTP path is already percent-encoded, so it stays in the client's base URL.
        self._is_http = scheme.startswith("http")
        self._root = url if self._is_http else f"{scheme}://{host}"
        self._prefix = f"{prefix}/" if prefix and not self._is_http else ""
        self._patience = patience
        self._has_answered = has_answered

    def impatient(self, seconds: float = 0) -> Self:
        patience = min(seconds, self._patience)
        return type(self)(self.url, patience=patience, has_answered=self._has_answered)

    def clock_offset(self) -> float:
        connection = connection_to(self._root)

        def read_clock() -> float | None:
            headers = connection.probe()
            try:  # a cache adds the `Age` of an answer that it has kept
                date = parsedate_to_datetime(headers.get("Date", "")).timestamp()
                return date + int(headers.get("Age", 0)) + 0.5
            except ValueError:
                return None

        return offset_of(connection.probe_url, read_clock)

    def child(self, folder: str) -> Store:
        url = self.locate(folder).rstrip("/")
        return RemoteStore(url, patience=self._patience, has_answered=self._has_answered)

    def read(self, key: str) -> bytes:
        return self._request("read", key, lambda client, path: bytes(client.get(path).bytes()))

    def read_range(self, key: str, start: int, length: int) -> memoryview:
        def fetch(client: Any, path: str) -> memoryview:
            try:
                return memoryview(client.get_range(path, start=start, length=length))
            except exceptions.GenericError as error:
                if faults.starts_past_the_end(error):
                    return memoryview(b"")
                raise

        return memoryview(self._request("read", key, fetch))  # a helper returns bytes

    def write(self, key: str, data: Data) -> None:
        self._request("write", key, lambda client, path: client.put(path, data), len(data))

    def create(self, key: str, data: Data) -> bool:
        def put(client: Any, path: str) -> bool:
            try:
                client.put(path, data, mode="create")
            except exceptions.AlreadyExistsError as error:
                if faults.asks_for_retry(error):  # S3's 409 says only that two writes collided
                    raise
                return False
            return True

        return self._request("write", key, put, len(data))

    def delete(self, keys: Iterable[str]) -> None:
        def remove(client: Any, paths: list[str]) -> None:
            try:
                client.delete(paths)
            except FileNotFoundError:  # GCS and Azure stop at a missing key, where S3 goes on
                for path in paths if len(paths) > 1 else ():
                    remove(client, [path])

        paths = (self._prefix + key for key in keys)
        while batch := list(itertools.islice(paths, _LIST_PAGE)):
            self._request("delete from", "", lambda client, _: remove(client, batch))

    def stat(self, key: str) -> Entry | None:
        try:
            return self._entry(self._request("read", key, lambda client, path: client.head(path)))
        except NotFoundError:
            return None

    def walk(self, folder: str = "") -> Iterator[Entry]:
        def collect(client: Any, path: str) -> list[Entry]:
            pages = client.list(path or None, chunk_size=_LIST_PAGE)
            return [self._entry(item) for page in pages for item in page]

        return iter(self._request("list", folder.strip("/"), collect))

    def children(self, folder: str = "") -> tuple[list[str], list[Entry]]:
        listing = self._request(
            "list", folder.strip("/"), lambda client, path: client.list_with_delimiter(path or None)
        )
        folders = [path.removeprefix(self._prefix) for path in listing["common_prefixes"]]
        return folders, [self._entry(item) for item in listing["objects"]]

    def _entry(self, item: dict[str, Any]) -> Entry:
        modified = item["last_modified"].timestamp()
        key = item["path"].removeprefix(self._prefix)
        return Entry(key, item["size"], modified, item["e_tag"] or str(modified))

    def _request(
        self, action: str, key: str, send: Callable[[Any, str], T], upload_size: int = 0
    ) -> T:
        if self._is_http and action != "read":
            raise StoreError(
                f"Cannot {action} {self.url}: plain HTTP can only be read, file by file.",
                "Give the folder or bucket behind it.",
            )
        if helper.must_delegate():
            result = helper.delegate(
                functools.partial(self._request, action, key, send, upload_size)
            )
            self._has_answered = True
            return result
        connection = connection_to(self._root)
        silence, pause, first_fault = _silence_allowed(upload_size), 0.1, None
        has_asked_region = False
        while True:
            region = connection.region
            try:
                client = client_for(connection, region, silence)
                result = send(client, (self._prefix + key).rstrip("/"))
            except (exceptions.BaseError, OSError, ValueError) as error:
                if faults.status_of(error) in (301, 400) and not has_asked_region:
                    has_asked_region = True
                    connection.find_region()
                    if connection.region != region:
                        continue
                self._has_answered |= faults.asks_for_retry(error)
                first_fault = first_fault or time.monotonic()
                # A store that has never answered is more likely mistyped than down.
                is_in_time = (
                    self._has_answered and time.monotonic() + pause < first_fault + self._patience
                )
                if not (is_in_time and faults.may_pass(error, connection)):
                    problem = faults.explained(
                        error, connection, self._root, action, self.locate(key)
                    )
                    self._has_answered |= isinstance(problem, NotFoundError)
                    raise problem from error
                if upload_size and faults.has_timed_out(error):
                    silence *= 4
                time.sleep(pause)
                pause = min(2 * pause, 3.0)
            except BaseException as error:
                if type(error).__name__ != "PanicException":  # Rust's, which cannot be imported
                    raise
                raise StoreError(
                    f"Cannot {action} {self.locate(key)}: the request cannot be made ({error}).",
                    "Check the URL, the endpoint and the credentials for stray characters, "
                    "such as a line ending.",
                ) from error
            else:
                self._has_answered = True
                return result


def _silence_allowed(upload_size: int) -> float:
    """Seconds to wait for a reply. An upload's progress cannot be seen, so it goes by size."""
    if upload_size <= _LARGEST_SMALL_UPLOAD:
        return _REPLY_SECONDS
    needed = _SECONDS_FOR_ANY_UPLOAD + upload_size / _SLOWEST_BYTES_PER_SECOND
    return 2.0 ** math.ceil(math.log2(needed))  # few distinct values, so that clients are shared
