"""The connection to Google Cloud Storage, with the kinds of credentials that obstore lacks."""

import json
import os
from collections.abc import Mapping
from datetime import UTC
from pathlib import Path
from typing import Any

from obstore.store import GCSStore

from prep.errors import StoreError
from prep.store.connection import Connection, checked_endpoint

_OBSTORES_KINDS = ("service_account", "authorized_user")
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


class GoogleConnection(Connection):
    credentials_hint = "GOOGLE_APPLICATION_CREDENTIALS, or `gcloud auth application-default login`"
    address_hint = "storage.googleapis.com, or GOOGLE_BASE_URL"

    def __init__(self, bucket: str, environment: Mapping[str, str]) -> None:
        endpoint = environment.get("GOOGLE_BASE_URL") or "https://storage.googleapis.com"
        self._bucket = bucket
        self.probe_url = f"{checked_endpoint(endpoint, 'GOOGLE_BASE_URL')}/{bucket}"
        self._credentials = _delegated_credentials(environment)

    def new_client(self, region: str | None, **options: Any) -> GCSStore:
        provider = self._credentials and self._current_token
        return GCSStore(self._bucket, credential_provider=provider, **options)

    def _current_token(self) -> Any:
        from google.auth.transport.requests import Request

        try:
            self._credentials.refresh(Request())
        except Exception as error:  # obstore would pass it on as a refusal by the server
            self.credential_failure = error
            raise
        self.credential_failure = None
        token, expiry = self._credentials.token, self._credentials.expiry
        return {"token": token, "expires_at": expiry and expiry.replace(tzinfo=UTC)}


def _delegated_credentials(environment: Mapping[str, str]) -> Any:
    """Loads federated or impersonated credentials with google-auth; None for any others."""
    if any(name.startswith(("GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SKIP_SIG")) for name in environment):
        return None
    settings = Path(os.environ.get("APPDATA", "") if os.name == "nt" else Path.home() / ".config")
    named = environment.get("GOOGLE_APPLICATION_CREDENTIALS")
    path = Path(named or settings / "gcloud/application_default_credentials.json")
    if not (named or path.exists()):
        return None
    try:
        if (kind := json.loads(path.read_bytes())["type"]) in _OBSTORES_KINDS:
            return None
        import google.auth
        import google.auth.transport.requests

        # Given the scope at once, it would also look up the project, which needs more rights.
        credentials, _ = google.auth.default()
        scope: Any = getattr(credentials, "with_scopes", None)
        return scope([_SCOPE]) if scope else credentials
    except ImportError:
        raise StoreError(
            f"{path} holds credentials of the type {kind}, which need google-auth.",
            "Install the `gcs` extra, or run `pip install google-auth requests`.",
        ) from None
    except Exception as error:  # google-auth raises many kinds for a file that lacks a field
        raise StoreError(
            f"Cannot read the credentials in {path} ({type(error).__name__}: {error}).",
            f"Check {GoogleConnection.credentials_hint}.",
        ) from error
