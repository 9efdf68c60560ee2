"""S3 as it really answers, played by loopback servers where MinIO cannot be made to."""

import itertools
import json
import os
import shutil
import ssl
import subprocess
import sys
import threading
from http.server import ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from prep.errors import AccessDeniedError, StoreError
from prep.store import open_store, remote
from prep.store.aws import AwsConnection
from tests.conftest import S3_KEYS
from tests.proxy import Handler, serving
from tests.support import require

STORED = {"ETag": '"1"', "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}


def scripted(answer):
    """A handler that replies with `answer(request)`: a status, headers and a body."""

    class Scripted(Handler):
        def respond(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.reply(*answer(self))

        do_GET = do_HEAD = do_PUT = respond  # noqa: N815

    return Scripted


def error(status, code):
    return status, {}, f"<Error><Code>{code}</Code></Error>".encode()


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """Writes the AWS config file."""
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    return (tmp_path / "config").write_text


@pytest.mark.parametrize("keys", [{}, {"AWS_SKIP_SIGNATURE": "true"}])
@pytest.mark.parametrize(
    "lines", ["endpoint_url = {}", "services = lab\n[services lab]\ns3 =\n  endpoint_url = {}"]
)
def test_the_config_files_endpoint_and_region_hold_with_keys_in_the_environment(
    configure, monkeypatch, lines, keys
):
    seen = []
    with serving(scripted(lambda r: seen.append(r.headers) or (200, STORED, b"value"))) as endpoint:
        configure("[default]\nregion = auto\n" + lines.format(endpoint))
        for name, value in keys.items():
            monkeypatch.setenv(name, value)
        for name in ("AWS_ENDPOINT_URL", "AWS_REGION"):
            monkeypatch.delenv(name)
        assert AwsConnection("bucket", os.environ).endpoint == endpoint  # before any request
        assert open_store("s3://bucket").read("key") == b"value"
    assert ("/auto/s3/" in seen[0].get("Authorization", "")) == (not keys)


def test_a_private_authority_is_trusted_through_aws_ca_bundle(tmp_path, monkeypatch):
    require(shutil.which("openssl"), "needs `openssl` on the PATH")
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    for command in (
        f"{new} -subj /CN=authority -keyout ca.key -out ca.pem",
        f"{new} -subj /CN=server -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key {leaf}",
    ):
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), scripted(lambda _: (200, STORED, b"value"))) as tls:
        tls.socket = context.wrap_socket(tls.socket, server_side=True)
        threading.Thread(target=tls.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://127.0.0.1:{tls.server_port}")
        with pytest.raises(StoreError, match=r"not trusted.*AWS_CA_BUNDLE"):
            open_store("s3://bucket").read("key")
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        assert open_store("s3://bucket").read("key") == b"value"
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "absent.pem"))
        with pytest.raises(StoreError, match=r"absent.pem.*AWS_CA_BUNDLE"):
            open_store("s3://bucket").read("key")
        tls.shutdown()


@pytest.mark.parametrize("status", [301, 400])
def test_a_buckets_region_is_found(monkeypatch, status):
    def answer(request):
        if "/eu-north-1/s3/" in request.headers.get("Authorization", ""):
            return 200, STORED, b"" if request.command == "HEAD" else b"value"
        return status, {"x-amz-bucket-region": "eu-north-1"}, b""

    with serving(scripted(answer)) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        assert open_store("s3://bucket").stat("key")
        assert open_store("s3://bucket").read("key") == b"value"


@pytest.mark.parametrize(
    "refusal",
    [error(409, "ConditionalRequestConflict"), error(400, "RequestTimeout"), error(429, "Slow")],
)
def test_an_upload_is_sent_again_when_the_server_asks_for_that(monkeypatch, refusal):
    uploads = itertools.count(1)

    def answer(request):
        is_accepted = request.command == "PUT" and next(uploads) > 4
        return (200, STORED, b"") if is_accepted else refusal

    with serving(scripted(answer)) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        assert open_store("s3://bucket").create("key", b"value")
    assert next(uploads) == 6


def test_an_upload_that_outlasts_its_time_out_and_the_patience_gets_longer(monkeypatch):
    allowed, may_answer, client_for = [], threading.Event(), remote.client_for

    def answer(request):
        if request.command == "PUT":
            may_answer.wait()
        return 200, STORED, b""

    def client_that_first_times_out(connection, region, silence):
        allowed.append(silence)
        if len(allowed) > 1:
            may_answer.set()
        return client_for(connection, region, 600 if may_answer.is_set() else 0.05)

    with serving(scripted(answer)) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        store = open_store("s3://bucket")
        store.read("key")
        monkeypatch.setattr(remote, "client_for", client_that_first_times_out)
        clock = SimpleNamespace(monotonic=lambda: 1 + 3600 * len(allowed), sleep=lambda _: None)
        monkeypatch.setattr(remote, "time", clock)  # each attempt takes an hour
        try:
            assert store.create("key", b"value")
        finally:
            may_answer.set()
    assert allowed == [10, 40]


def test_a_shard_is_given_the_time_that_a_shared_slow_link_needs():
    shard, link, workers = 56_000_000, 20e6 / 8, 16
    assert remote._silence_allowed(shard) > 2 * shard / (link / workers)


EXPIRING_KEYS = """
import datetime, json, pathlib, sys
if pathlib.Path(sys.argv[1]).exists():
    sys.exit("the sign-in has lapsed")
soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=2)
print(json.dumps(json.loads(sys.argv[2]) | {"Version": 1, "Expiration": soon.isoformat()}))
"""


def test_a_failed_renewal_of_credentials_is_retried_and_then_named(
    bucket, configure, tmp_path, monkeypatch
):
    script, lapsed = tmp_path / "keys.py", tmp_path / "lapsed"
    script.write_text(EXPIRING_KEYS)
    keys = json.dumps(dict(zip(("AccessKeyId", "SecretAccessKey"), S3_KEYS.values(), strict=True)))
    configure(f"[default]\ncredential_process = {sys.executable} -S {script} {lapsed} '{keys}'")
    for name in S3_KEYS:
        monkeypatch.delenv(name)
    store = open_store(bucket)
    store.write("key", b"value")
    lapsed.touch()
    remote.client_for.cache_clear()  # a client asks for new keys only every few minutes
    with pytest.raises(StoreError, match=r"could not be got or renewed.*has lapsed") as caught:
        store.impatient().read("key")
    assert not isinstance(caught.value, AccessDeniedError)
    clock = SimpleNamespace(monotonic=lambda: 1, sleep=lambda _: lapsed.unlink())
    monkeypatch.setattr(remote, "time", clock)  # the user signs in during the first pause
    assert store.read("key") == b"value"


@pytest.mark.parametrize("path", ["//pets", "/./pets//", "/cats/../pets"])
def test_a_url_with_stray_slashes_is_the_folder_that_it_looks_like(bucket, path):
    store = open_store(bucket + path)
    store.write("train/key", b"value")
    assert store.url == f"{bucket}/pets"
    assert [entry.key for entry in store.walk("train")] == ["train/key"]


@pytest.mark.parametrize("key", ["images//a.jpg", "images/../a.jpg", "images/a\tb.jpg"])
@pytest.mark.parametrize("listing", ["walk", "children"])
def test_a_key_that_stops_a_listing_is_named(monkeypatch, key, listing):
    item = f"<Key>{key}</Key><Size>1</Size><LastModified>2026-01-01T00:00:00Z</LastModified>"
    body = f"<ListBucketResult><Contents>{item}</Contents></ListBucketResult>".encode()
    with serving(scripted(lambda _: (200, {}, body))) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        with pytest.raises(StoreError, match="Rename or delete") as caught:
            getattr(open_store("s3://bucket"), listing)("images")
    assert repr(key) in str(caught.value)
