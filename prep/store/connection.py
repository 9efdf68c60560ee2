"""The connection to each bucket or HTTP origin, and its obstore clients, shared in a process."""

import functools
import http.client
import os
import re
import ssl
import urllib.request
from datetime import timedelta
from email.message import Message
from typing import Any

from obstore.store import HTTPStore

from prep.errors import StoreError

_PROBE_SECONDS = 3


class Connection:
    """The settings for one bucket or HTTP origin. Each cloud has a subclass.

    Attributes:
        probe_url: An address on the server that answers without credentials, if only to refuse.
        credentials_hint: Which settings give this cloud's credentials, for error messages.
        address_hint: Which settings give its address.
        credential_failure: Why the credentials could not be renewed, until they are.
    """

    noun = "bucket"
    probe_url: str
    credentials_hint: str
    address_hint: str
    region: str | None = None
    ca_bundle: str | None = None
    credential_failure: Exception | None = None

    def new_client(self, region: str | None, **options: Any) -> Any:
        """Makes an obstore client with these keywords. Nothing is contacted until it is used."""
        raise NotImplementedError

    def find_region(self) -> None:
        """Asks the server for the bucket's `region`, in a cloud whose requests must name it."""

    def probe(self) -> Message:
        """Returns the headers of the server's answer to an unsigned request; none on failure."""
        request = urllib.request.Request(self.probe_url, method="HEAD")
        opener = urllib.request.OpenerDirector()  # with no handler that would follow a redirect
        opener.add_handler(urllib.request.ProxyHandler())
        try:
            if request.type == "https":
                context = ssl.create_default_context(cafile=self.ca_bundle)
                opener.add_handler(urllib.request.HTTPSHandler(context=context))
            opener.add_handler(urllib.request.HTTPHandler())
            with opener.open(request, timeout=_PROBE_SECONDS) as answer:
                headers: Message = answer.headers
                return headers
        except (OSError, ValueError, http.client.HTTPException):
            return Message()


class HttpConnection(Connection):
    credentials_hint = "plain HTTP sends none, so the files must be public"
    address_hint = "the URL"

    def __init__(self, url: str) -> None:
        self._url, self.probe_url = url, f"{url}/"

    def new_client(self, region: str | None, **options: Any) -> HTTPStore:
        return HTTPStore(self._url, **options)


def checked_endpoint(endpoint: str, setting: str) -> str:
    """Returns an endpoint without its last slash, and refuses one on which obstore would panic."""
    if not re.fullmatch(r"https?://\S+", endpoint, re.IGNORECASE):
        raise StoreError(
            f"{setting} is not a whole URL.",
            "Begin it with http:// or https://, as in http://localhost:9000, and leave out spaces.",
        )
    return endpoint.rstrip("/")


def connection_to(root: str) -> Connection:
    """Returns the connection to a bucket (`s3://name`) or HTTP origin, from the environment."""
    settings = tuple(
        (name, os.environ[name])
        for name in os.environ
        if name.startswith(("AWS_", "GOOGLE_", "AZUR"))
    )
    return _connection(root, settings)


@functools.lru_cache(maxsize=32)
def _connection(root: str, settings: tuple[tuple[str, str], ...]) -> Connection:
    scheme, _, name = root.partition("://")
    if scheme == "s3":
        from prep.store.aws import AwsConnection  # botocore is slow to import

        return AwsConnection(name, dict(settings))
    if scheme == "az":
        from prep.store.azure import AzureConnection

        return AzureConnection(name, dict(settings))
    if scheme == "gs":
        from prep.store.gcs import GoogleConnection

        return GoogleConnection(name, dict(settings))
    return HttpConnection(root)


@functools.lru_cache(maxsize=64)
def client_for(connection: Connection, region: str | None, silence: float) -> Any:
    """Returns a client that gives a request up after `silence` seconds without a byte of reply."""
    options = {
        "allow_http": True,
        "read_timeout": timedelta(seconds=silence),
        "timeout": timedelta(days=1),  # a slow transfer that keeps moving is no fault
    }
    retries = {"max_retries": 3, "retry_timeout": timedelta(seconds=15)}
    return connection.new_client(region, client_options=options, retry_config=retries)
