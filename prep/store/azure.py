"""Azure's account, endpoint and credentials, from the URL and the variables that `az` reads."""

from collections.abc import Mapping
from typing import Any

from obstore.store import AzureStore

from prep.errors import StoreError
from prep.store.connection import Connection, checked_endpoint

_CONNECTION_STRING = "AZURE_STORAGE_CONNECTION_STRING"
_PUBLIC_CLOUD = "core.windows.net"
_EMULATOR = "http://127.0.0.1:10000"


class AzureConnection(Connection):
    """For `az://container` or `az://container@account`. obstore reads its own variables too."""

    noun = "container"
    credentials_hint = f"{_CONNECTION_STRING}, or AZURE_STORAGE_ACCOUNT and AZURE_STORAGE_KEY"
    address_hint = "the account's name, or AZURE_STORAGE_ENDPOINT"

    def __init__(self, location: str, environment: Mapping[str, str]) -> None:
        self._container, _, host = location.partition("@")
        named, _, domain = host.partition(".")
        fields = _connection_fields(environment.get(_CONNECTION_STRING, ""))
        if named and fields.get("accountname", named) != named:
            fields = {}  # it is another account's
        account = (
            named
            or fields.get("accountname")
            or environment.get("AZURE_STORAGE_ACCOUNT_NAME")
            or environment.get("AZURE_STORAGE_ACCOUNT")
        )
        endpoint = (
            fields.get("blobendpoint")
            or environment.get("AZURE_STORAGE_ENDPOINT")
            or environment.get("AZURE_ENDPOINT")
        )
        is_emulated = fields.get("usedevelopmentstorage", "").lower() == "true" or (
            environment.get("AZURE_STORAGE_USE_EMULATOR", "").lower() in ("1", "true")
        )
        if is_emulated:
            endpoint = environment.get("AZURITE_BLOB_STORAGE_URL") or _EMULATOR
        elif endpoint:
            account = account or endpoint.partition("://")[2].partition(".")[0]
        elif account:
            suffix = domain.partition(".")[2] or fields.get("endpointsuffix") or _PUBLIC_CLOUD
            endpoint = f"https://{account}.blob.{suffix}"
        else:
            raise StoreError(
                f"az://{location} names no storage account.",
                f"Write az://{location}@ACCOUNT, or set {self.credentials_hint}.",
            )
        self.endpoint = checked_endpoint(endpoint, "Azure's blob endpoint")
        self.probe_url = f"{self.endpoint}/{self._container}"
        signature = fields.get("sharedaccesssignature")
        key = fields.get("accountkey") or (not signature and environment.get("AZURE_STORAGE_KEY"))
        self._settings: dict[str, Any] = {
            "account_name": account,
            "account_key": key,
            "sas_key": signature,
            "use_emulator": is_emulated,
            "endpoint": not is_emulated and self.endpoint,
        }

    def new_client(self, region: str | None, **options: Any) -> AzureStore:
        given = {name: value for name, value in self._settings.items() if value}
        return AzureStore(self._container, **options, **given)


def _connection_fields(text: str) -> dict[str, str]:
    """Parses `Name=value;...`, with the names in lower case."""
    pairs = (field.partition("=") for field in text.split(";") if field.strip())
    fields = {name.strip().lower(): value.strip() for name, _, value in pairs}
    if fields and not fields.keys() & {"accountname", "blobendpoint", "usedevelopmentstorage"}:
        raise StoreError(
            f"{_CONNECTION_STRING} has neither an AccountName nor a BlobEndpoint.",
            "Copy the whole string from the account's Access keys, and put it in quotes.",
        )
    return fields
