import functools
import gc
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from prep.sources.builtin.photos import write_photos
from tests.support import free_port, require

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

S3_KEYS = {"AWS_ACCESS_KEY_ID": "testkey", "AWS_SECRET_ACCESS_KEY": "testsecret123"}


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: needs a CUDA GPU")
    gc.set_threshold(100_000)  # or importing and tracing torch spend much of their time collecting
    # A shell's background job ignores Ctrl-C, and so would every process that a test starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Nothing here may reach a developer's own cloud account, or any outside address.
    for name in [
        name for name in os.environ if name.startswith(("AWS_", "AZUR", "GOOGLE_", "RAY_"))
    ]:
        del os.environ[name]
    refusing = socket.socket()  # bound and never listening, so no other program can answer there
    refusing.bind(("127.0.0.1", 0))
    config.add_cleanup(refusing.close)
    os.environ.update(
        S3_KEYS,
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{refusing.getsockname()[1]}",
        AWS_CONFIG_FILE=os.devnull,
        AWS_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        YOLO_OFFLINE="true",
        NO_ALBUMENTATIONS_UPDATE="1",
        OMP_NUM_THREADS="1",  # tests run side by side, and spinning threads would starve them
    )
    if "PREP_DATA_DIR" in os.environ:
        os.environ["PREP_DATA_DIR"] = os.path.abspath(os.environ["PREP_DATA_DIR"])


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session")
def real_data():
    """Finds a real dataset by name."""

    def find(name):
        folder = Path(os.environ.get("PREP_DATA_DIR", "/nowhere"), name)
        require(folder.is_dir(), f"needs the dataset {name} under $PREP_DATA_DIR")
        return folder

    return find


@pytest.fixture(scope="session")
def photos_like(real_data, tmp_path_factory):
    """Finds a real dataset, or else generates one of its name and size. CI uses the real one."""

    @functools.cache
    def find(name, count):
        try:
            return real_data(name)
        except pytest.skip.Exception:
            return write_photos(tmp_path_factory.mktemp("photos") / name, count)

    return find


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """The endpoint of a real MinIO server, or else of moto's, which pip installs. CI uses MinIO."""
    port = free_port()
    try:
        command = [_minio_program(), "server", tmp_path_factory.mktemp("minio"), "--quiet"]
        command, health = [*command, "--address", f"127.0.0.1:{port}"], "minio/health/cluster"
    except pytest.skip.Exception:
        command = [sys.executable, "-m", "moto.server", "--host=127.0.0.1", f"--port={port}"]
        health = "moto-api/data.json"
    home = tmp_path_factory.mktemp("s3-home")
    environment = os.environ | {
        "HOME": str(home),
        "MINIO_ROOT_USER": S3_KEYS["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": S3_KEYS["AWS_SECRET_ACCESS_KEY"],
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    with open(home / "server.log", "wb") as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        _wait_until_ready(f"http://127.0.0.1:{port}/{health}")
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="session")
def minio(request):
    """The same endpoint, for what moto does not do: check keys and rights, and settle races."""
    _minio_program()
    return request.getfixturevalue("s3_server")


def _minio_program():
    program = shutil.which("minio")
    require(program, "needs `minio` on the PATH (conda-forge's minio-server)")
    return program


def _wait_until_ready(url):
    deadline = time.monotonic() + 60
    while True:
        try:
            with urllib.request.urlopen(url, timeout=5):
                return
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """The s3:// URL of a new, empty bucket, with the environment pointing at its server."""
    import botocore.session

    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server)
    name = f"test-{secrets.token_hex(4)}"
    keys = {name.lower(): value for name, value in S3_KEYS.items()}
    client = botocore.session.Session().create_client("s3", endpoint_url=s3_server, **keys)
    client.create_bucket(Bucket=name)
    return f"s3://{name}"


@pytest.fixture(scope="session")
def pack(tmp_path_factory):
    """130 images: at a global batch of 6, more steps than partners reach back, and a short last."""
    from tests.packs import make_pack  # it imports torch

    return make_pack(tmp_path_factory.mktemp("pack"), count=130, val=7, shard_size=16)
