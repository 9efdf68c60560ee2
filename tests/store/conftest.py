import base64
import email.utils
import hmac
import os
import secrets
import shutil
import socket
import subprocess
import urllib.request

import pytest

from tests.support import free_port, require, wait_for

ACCOUNT, KEY = "lab", base64.b64encode(b"a key for tests").decode()


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    """The blob endpoint of an account on Azurite, Microsoft's emulator of Azure Storage."""
    program, port = shutil.which("azurite-blob"), free_port()
    require(program, "needs `azurite-blob` on the PATH (npm's azurite)")
    flags = "--inMemoryPersistence --disableTelemetry --skipApiVersionCheck --silent"
    server = subprocess.Popen(
        [program, "--blobHost", "127.0.0.1", "--blobPort", str(port), *flags.split()],
        env=os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"},
        cwd=tmp_path_factory.mktemp("azurite"),
        stdout=subprocess.DEVNULL,
    )

    def is_listening():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(is_listening)
        yield f"http://127.0.0.1:{port}/{ACCOUNT}"
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def container(azurite, monkeypatch):
    """The az:// URL of a new, empty container, with a connection string in the environment."""
    name = f"test-{secrets.token_hex(4)}"
    headers = {"x-ms-date": email.utils.formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    signed = "PUT" + "\n" * 12 + "".join(f"{key}:{value}\n" for key, value in headers.items())
    signed += f"/{ACCOUNT}/{ACCOUNT}/{name}\nrestype:container"
    signature = base64.b64encode(hmac.digest(base64.b64decode(KEY), signed.encode(), "sha256"))
    headers["Authorization"] = f"SharedKey {ACCOUNT}:{signature.decode()}"
    url = f"{azurite}/{name}?restype=container"
    urllib.request.urlopen(urllib.request.Request(url, headers=headers, method="PUT")).close()
    fields = f"DefaultEndpointsProtocol=http;AccountName={ACCOUNT};AccountKey={KEY}"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", f"{fields};BlobEndpoint={azurite};")
    return f"az://{name}"
