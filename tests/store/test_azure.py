import base64

import pytest

import prep
from prep.errors import AccessDeniedError, StoreError
from prep.store import open_store
from prep.store.azure import AzureConnection
from tests.shapes import shard_files, write_source
from tests.store.conftest import ACCOUNT, KEY


def test_a_source_in_a_container_makes_the_same_shards_in_one(container, tmp_path):
    write_source(tmp_path / "source")
    url = f"{container}@{ACCOUNT}.blob.core.windows.net"
    for entry in open_store(tmp_path).walk():
        open_store(url).write(entry.key, (tmp_path / entry.key).read_bytes())
    small = {"epochs": 2, "imgsz": 64, "workers": 0}
    prep.run(tmp_path / "source/data.yaml", tmp_path / "out", **small)
    assert prep.run(f"{url}/source/data.yaml", f"{url}/out", **small).status().state == "complete"
    expected = shard_files(tmp_path / "out")
    assert {key: open_store(f"{container}/out").read(key) for key in expected} == expected


@pytest.fixture
def without_connection_string(container, azurite, monkeypatch):
    open_store(container).write("key", b"value")
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", azurite)
    monkeypatch.setenv("AZURE_STORAGE_KEY", KEY)
    return container


@pytest.mark.parametrize("named", [f"@{ACCOUNT}", f"@{ACCOUNT}.dfs.core.windows.net", ""])
def test_the_account_comes_from_the_url_or_from_azs_variable(
    without_connection_string, monkeypatch, named
):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", "another" if named else ACCOUNT)
    assert open_store(without_connection_string + named).read("key") == b"value"


def test_errors_speak_of_azure(without_connection_string, monkeypatch):
    with pytest.raises(StoreError, match="The container az://absent@lab does not exist"):
        open_store(f"az://absent@{ACCOUNT}").children()
    monkeypatch.setenv("AZURE_STORAGE_KEY", base64.b64encode(b"wrong").decode())
    with pytest.raises(AccessDeniedError, match="AZURE_STORAGE_KEY") as caught:
        open_store(f"{without_connection_string}@{ACCOUNT}").read("key")
    assert "AWS" not in str(caught.value)


@pytest.mark.parametrize(
    ("location", "text", "endpoint"),
    [
        ("c", "AccountName=a;AccountKey=a2V5", "https://a.blob.core.windows.net"),
        ("c", "AccountName=a;EndpointSuffix=core.test", "https://a.blob.core.test"),
        ("c@b.dfs.core.usgovcloudapi.net", "", "https://b.blob.core.usgovcloudapi.net"),
        ("c@b", "AccountName=a;BlobEndpoint=http://127.0.0.1:9", "https://b.blob.core.windows.net"),
        ("c", "UseDevelopmentStorage=true", "http://127.0.0.1:10000"),
    ],
)
def test_the_endpoint_is_worked_out_as_azures_own_tools_do(location, text, endpoint):
    environment = {"AZURE_STORAGE_CONNECTION_STRING": text}
    assert AzureConnection(location, environment).endpoint == endpoint


def test_settings_that_name_no_account_are_refused():
    with pytest.raises(StoreError, match="az://pets@ACCOUNT"):
        AzureConnection("pets", {})
    with pytest.raises(StoreError, match="in quotes"):  # the shell cut it at the first semicolon
        AzureConnection("c", {"AZURE_STORAGE_CONNECTION_STRING": "DefaultEndpointsProtocol=https"})
