"""S3's endpoint, region, certificates and credentials, found as AWS's own tools find them."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import botocore.session
from botocore.configprovider import ConfiguredEndpointProvider
from botocore.exceptions import BotoCoreError, ClientError
from obstore.store import S3Store

from prep.errors import StoreError
from prep.store.connection import Connection, checked_endpoint

_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


class AwsConnection(Connection):
    """obstore reads only the environment, so botocore supplies profiles, SSO and the rest."""

    credentials_hint = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
    address_hint = "AWS_ENDPOINT_URL, or the profile's endpoint_url"

    def __init__(self, bucket: str, environment: Mapping[str, str]) -> None:
        self._bucket = bucket
        session = botocore.session.Session()
        try:
            self.endpoint = _endpoint(session, environment)
            self.region = environment.get("AWS_REGION") or session.get_config_variable("region")
            self.ca_bundle = session.get_config_variable("ca_bundle") or None
            self._credentials = _credentials(session, environment, self.endpoint)
        except (BotoCoreError, ClientError) as error:
            raise StoreError(f"AWS settings: {error}.", "Check AWS_PROFILE and ~/.aws.") from error
        server = self.endpoint or f"https://s3.{self.region or 'us-east-1'}.amazonaws.com"
        self.probe_url = f"{server}/{bucket}"

    def new_client(self, region: str | None, **options: Any) -> S3Store:
        settings: dict[str, Any] = {
            "endpoint": self.endpoint,
            "region": region,
            "credential_provider": self._credentials and self._current_keys,
        }
        if self.ca_bundle:
            options["client_options"]["root_certificate"] = _certificates(self.ca_bundle)
        given = {name: value for name, value in settings.items() if value}
        return S3Store(self._bucket, **options, **given)

    def find_region(self) -> None:
        self.region = self.probe().get("x-amz-bucket-region") or self.region

    def _current_keys(self) -> dict[str, Any]:
        try:
            keys = self._credentials.get_frozen_credentials()
        except Exception as error:  # obstore would pass it on as a refusal by the server
            self.credential_failure = error
            raise
        self.credential_failure = None
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            # botocore renews temporary keys ten minutes ahead, so ask it again within that time.
            "expires_at": datetime.now(UTC) + timedelta(minutes=9),
        }


def _endpoint(session: Any, environment: Mapping[str, str]) -> str | None:
    """Returns the S3 server that the user has chosen; None for Amazon's."""
    if variable := next(filter(environment.get, _ENDPOINT_VARIABLES), None):
        return checked_endpoint(environment[variable], variable)
    if session.get_config_variable("ignore_configured_endpoint_urls"):
        return None
    provider = ConfiguredEndpointProvider(session.full_config, session.get_scoped_config(), "s3")
    endpoint = provider.provide()
    return checked_endpoint(endpoint, "The AWS profile's endpoint_url") if endpoint else None


def _credentials(session: Any, environment: Mapping[str, str], endpoint: str | None) -> Any:
    """botocore's credentials; None where obstore needs none, or finds them in the environment."""
    if environment.get("AWS_SKIP_SIGNATURE", "").lower() in ("1", "true"):
        return None
    if environment.get("AWS_ACCESS_KEY_ID") and not environment.get("AWS_PROFILE"):
        return None
    if endpoint and "amazonaws.com" not in endpoint:
        # An instance role means nothing to another S3 server, so do not go asking for one.
        session.get_component("credential_provider").remove("iam-role")
    if credentials := session.get_credentials():
        return credentials
    raise StoreError(
        "No AWS credentials were found.",
        "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; "
        "for a public bucket, set AWS_SKIP_SIGNATURE=true.",
    )


def _certificates(path: str) -> bytes:
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        raise StoreError(
            f"Cannot read the certificates in {path}: {error.strerror}.",
            "Check AWS_CA_BUNDLE, or the AWS profile's ca_bundle.",
        ) from error
