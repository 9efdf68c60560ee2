"""Connections and their obstore clients, shared within a process."""

import functools
import os
from datetime import timedelta
from typing import Any

from prep.errors import ForkedError
from prep.store.connection import Connection, GoogleConnection, HttpConnection

_first_user: int | None = None


def connection_to(root: str) -> Connection:
    """Returns the connection to a bucket (`s3://name`) or HTTP origin, from the environment."""
    global _first_user
    if _first_user not in (None, os.getpid()):
        # obstore's threads do not survive a fork: a request here would hang, and the parent too.
        raise ForkedError(
            f"{root} cannot be used in a process forked after its parent used a remote store.",
            "Read from the parent process, or start workers with 'spawn' or 'forkserver'.",
        )
    _first_user = os.getpid()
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
    return GoogleConnection(name, dict(settings)) if scheme == "gs" else HttpConnection(root)


@functools.lru_cache(maxsize=64)
def client_for(connection: Connection, region: str | None, silence: float) -> Any:
    """Returns a client that gives a request up after `silence` seconds without a byte of reply."""
    return connection.new_client(
        region,
        {
            "allow_http": True,
            "read_timeout": timedelta(seconds=silence),
            "timeout": timedelta(days=1),  # a slow transfer that keeps moving is no fault
        },
        {"max_retries": 3, "retry_timeout": timedelta(seconds=15)},
    )
