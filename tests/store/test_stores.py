import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from prep.errors import NotFoundError, StoreError
from prep.store import open_store
from tests.conftest import S3_KEYS


@pytest.fixture(params=["folder", "bucket", "container"])
def store(request, tmp_path):
    root = tmp_path if request.param == "folder" else request.getfixturevalue(request.param)
    return open_store(f"{root}/some place")


@pytest.mark.parametrize("key", ["a/b.txt", "a[1] 猫.jpg", "9k_%20(1)#2.jpg"])
def test_what_is_written_is_read_listed_and_deleted(store, key):
    store.write(key, b"0123456789")
    assert store.read(key) == b"0123456789"
    assert [bytes(store.read_range(key, start, 4)) for start in (2, 8, 10)] == [b"2345", b"89", b""]
    assert [(entry.key, entry.size) for entry in store.walk()] == [(key, 10)]
    store.delete([key, "never there"])
    assert (store.stat(key), list(store.walk())) == (None, [])
    with pytest.raises(NotFoundError):
        store.read(key)


def test_one_of_many_creators_wins(store, request):
    if store.url.startswith("s3://"):
        request.getfixturevalue("minio")
    with ThreadPoolExecutor(8) as threads:
        won = list(threads.map(lambda n: store.create("key", bytes([n]) * 9999), range(8)))
    assert sum(won) == 1
    assert store.read("key") == bytes([won.index(True)]) * 9999


def test_a_reader_never_sees_part_of_a_file(store):
    versions = [bytes([n]) * 300_000 for n in range(12)]
    store.write("key", versions[0])
    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(lambda: [store.write("key", data) for data in versions])
        while not writing.done():
            assert store.read("key") in versions
    assert store.read("key") == versions[-1]


def test_a_pickled_store_holds_no_credential(bucket):
    store = open_store(bucket)
    store.write("key", b"value")
    assert S3_KEYS["AWS_SECRET_ACCESS_KEY"].encode() not in pickle.dumps(store)
    assert pickle.loads(pickle.dumps(store)).read("key") == b"value"


def test_an_aws_profile_gives_keys_and_endpoint(bucket, s3_server, tmp_path, monkeypatch):
    keys = "".join(f"{name.lower()} = {value}\n" for name, value in S3_KEYS.items())
    (tmp_path / "config").write_text(f"[profile lab]\nendpoint_url = {s3_server}\n{keys}")
    for name in (*S3_KEYS, "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("AWS_PROFILE", "lab")
    open_store(bucket).write("key", b"value")
    assert open_store(bucket).read("key") == b"value"
    monkeypatch.setenv("AWS_PROFILE", "lba")
    with pytest.raises(StoreError, match=r"lba.*AWS_PROFILE"):
        open_store(bucket).read("key")


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("AWS_ENDPOINT_URL", "127.0.0.1:9", "AWS_ENDPOINT_URL is not a whole URL"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:9\r", "AWS_ENDPOINT_URL is not a whole URL"),
        ("AWS_ACCESS_KEY_ID", "testkey\n", "stray characters"),
    ],
)
def test_a_mistyped_setting_is_an_error_and_not_a_panic(monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(StoreError, match=message):
        open_store("s3://bucket").read("key")


def test_a_store_that_never_answered_names_the_endpoint_setting():
    with pytest.raises(StoreError, match="AWS_ENDPOINT_URL"):
        open_store("s3://bucket").read("key")


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("ftp://host/a", "s3://, gs://"),
        ("s3://me:secret@bucket", "environment"),
        (Path("s3://bucket/a"), "Begin it with s3://"),
        ("az://me:secret@account/a", "environment"),
        ("az://pets@account.example.com/a", "environment"),
        ("s3://", "names no bucket"),
        ("s3:///pets", "names no bucket"),
        ("s3://<bucket>/pets", "names no bucket"),
        ("http://", "names no host"),
    ],
)
def test_a_url_that_cannot_be_used_is_refused(url, message):
    with pytest.raises(StoreError, match=message) as caught:
        open_store(url)
    assert "secret" not in str(caught.value)


FORKING = """
import os, sys, psutil
from prep.errors import StoreError
from prep.store import open_store
store = open_store(sys.argv[1])
store.write("key", b"value")
if not os.fork():
    store.write("child", store.read_range("key", 1, 3))
    print([entry.key for entry in store.walk()], store.create("key", b""), store.stat("none"))
    [helper] = psutil.Process().children()
    helper.kill()
    try:
        store.read("key")
    except StoreError:  # unless the next helper had already taken over
        pass
    store.delete(["key"])
    print(store.read_if_present("key"), flush=True)
    os._exit(0)
os.wait()
print(store.read("child"))
"""


def test_a_forked_child_uses_a_bucket_after_its_parent_has(bucket):
    printed = subprocess.check_output(
        [sys.executable, "-c", FORKING, bucket], timeout=120, text=True
    )
    assert printed.splitlines() == ["['child', 'key'] False None", "None", "b'alu'"]
