"""Federated credentials, against a loopback server that plays Google's."""

import json
import sys
from urllib.parse import parse_qs

import pytest

from prep.errors import StoreError
from prep.store import open_store
from tests.proxy import Handler, serving
from tests.store.test_s3 import STORED


class Google(Handler):
    def do_POST(self):  # noqa: N802
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if parse_qs(body)["subject_token"] == ["ci-job"]:
            answer = {"access_token": "federated", "expires_in": 3600}
        else:
            return self.reply(400, {}, b'{"error": "invalid_grant"}')
        return self.reply(200, {}, json.dumps(answer).encode())

    def do_GET(self):  # noqa: N802
        self.reply(200, STORED, self.headers["Authorization"].encode())


@pytest.fixture
def sign_in(tmp_path, monkeypatch):
    """Writes a file of credentials, and a workload's own token beside it."""

    def sign_in(subject="ci-job"):
        (tmp_path / "token").write_text(subject)
        described = {
            "type": "external_account",
            "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/a",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": f"{endpoint}/token",
            "credential_source": {"file": str(tmp_path / "token")},
        }
        (tmp_path / "credentials.json").write_text(json.dumps(described))

    with serving(Google) as endpoint:
        monkeypatch.setenv("GOOGLE_BASE_URL", endpoint)
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "credentials.json"))
        yield sign_in


def test_requests_carry_the_token_that_was_exchanged(sign_in):
    sign_in()
    assert open_store("gs://bucket").read("key") == b"Bearer federated"


def test_a_refused_exchange_is_named(sign_in):
    sign_in(subject="another")
    with pytest.raises(StoreError, match=r"could not be got or renewed.*invalid_grant"):
        open_store("gs://bucket").read("key")


def test_without_google_auth_the_cause_is_named(sign_in, monkeypatch):
    sign_in()
    monkeypatch.setitem(sys.modules, "google.auth", None)
    with pytest.raises(StoreError, match=r"external_account, which need google-auth"):
        open_store("gs://bucket").read("key")
