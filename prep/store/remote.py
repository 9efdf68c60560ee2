"""A store in a bucket or behind HTTP: retries passing faults, and explains lasting ones."""

import itertools
import re
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, TypeVar

from obstore import exceptions

from prep.errors import AccessDeniedError, NotFoundError, StoreError
from prep.store.base import Data, Entry, Store
from prep.store.clients import client_for

T = TypeVar("T")

_CLIENT_ERROR = re.compile(r"status code: 4(?!08|09|29)\d\d|without LOCATION|builder error")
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

    def impatient(self) -> Self:
        return type(self)(self.url, patience=0)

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
                if "416 Range Not Satisfiable" in str(error):
                    return memoryview(b"")
                raise

        return self._request("read", key, fetch)

    def write(self, key: str, data: Data) -> None:
        self._request("write", key, lambda client, path: client.put(path, data), len(data))

    def create(self, key: str, data: Data) -> bool:
        def put(client: Any, path: str) -> bool:
            try:
                client.put(path, data, mode="create")
            except exceptions.AlreadyExistsError:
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
        # A store that has never answered is more likely mistyped than down, so it fails at once.
        deadline = time.monotonic() + (self._patience if self._has_answered else 0)
        pause = 0.1
        while True:
            try:
                client = client_for(self._root, uploads=upload_size > 1 << 20)
                result = send(client, (self._prefix + key).rstrip("/"))
            except (exceptions.BaseError, OSError, ValueError) as error:
                if not _may_pass(error) or time.monotonic() + pause > deadline:
                    problem = self._explain(action, key, error)
                    self._has_answered |= isinstance(problem, NotFoundError)
                    raise problem from error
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

    def _explain(self, action: str, key: str, error: Exception) -> StoreError:
        text, place = str(error), self.locate(key)
        if "NoSuchBucket" in text or "ContainerNotFound" in text:
            return StoreError(
                f"The bucket {self._root} does not exist.", "Create it, or check its name."
            )
        if isinstance(error, FileNotFoundError | exceptions.NotFoundError):
            return NotFoundError(f"{place} does not exist.", "Check the URL.")
        code = re.search(r"<Code>(\w+)</Code>", text)
        refused = exceptions.PermissionDeniedError | exceptions.UnauthenticatedError
        if isinstance(error, refused) or re.search(r"status code: 40[13]", text):
            return AccessDeniedError(
                f"Cannot {action} {place}: access was refused ({code[1] if code else 'HTTP 403'}).",
                "Check the credentials (for S3, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                "or AWS_PROFILE) and their rights to the bucket.",
            )
        if "without LOCATION" in text:
            return StoreError(
                f"The bucket {self._root} is in another region.", "Set AWS_REGION to its region."
            )
        if isinstance(error, exceptions.NotSupportedError):
            return StoreError(
                f"Cannot {action} {place}: the server does not answer ranged requests.",
                "Serve the folder with one that does, such as nginx.",
            )
        reason = code[1] if code else text.partition("\n")[0][:300]
        return StoreError(
            f"Cannot {action} {place}: {reason}.",
            "Check that the store is up, has space, and is at this address "
            "(for S3, AWS_ENDPOINT_URL); then try again.",
        )


def _may_pass(error: Exception) -> bool:
    return isinstance(error, exceptions.GenericError) and not _CLIENT_ERROR.search(str(error))
