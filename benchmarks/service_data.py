"""A dataset of very many shards for the service's benchmark, in a folder or on MinIO.

A status comes from a listing, so each shard's two files are one-byte stand-ins.
"""

import contextlib
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import botocore.session

from prep.shards.layout import MANIFEST, ShardId
from prep.shards.manifest import Manifest
from prep.store import Store, open_store

KEYS = {"AWS_ACCESS_KEY_ID": "benchmark", "AWS_SECRET_ACCESS_KEY": "benchmark-secret"}
BUCKET = "benchmark"


def stand_in_manifest(epochs: int, shards_per_epoch: int) -> Manifest:
    return Manifest(
        dataset_id="0" * 32,
        catalog_id="0" * 32,
        prep_version="0",
        sources=[],
        settings={"recipe": "yolov5"},
        names=[f"class {number}" for number in range(80)],
        class_counts=list(range(80)),
        width=640,
        height=640,
        epochs=epochs,
        train_samples=512 * shards_per_epoch,
        val_samples=0,
        shard_size=512,
    )


def add_shard(store: Store, shard: ShardId) -> None:
    store.write(shard.tar, b"t")
    store.write(shard.index, b"i")


def write_stand_ins(url: str, on_disk: Path, manifest: Manifest, epochs: range) -> None:
    """Writes each epoch's first shard, and links the others to it where the store keeps them.

    MinIO keeps a small object as `KEY/xl.meta`, and would take many minutes over 200,000 PUTs.
    """
    store = open_store(url)
    store.write(MANIFEST, manifest.to_bytes())
    for epoch in epochs:
        first, *others = manifest.epoch_shards("train", epoch)
        add_shard(store, first)
        for shard in others:
            for model, key in ((first.tar, shard.tar), (first.index, shard.index)):
                if (on_disk / model).is_dir():
                    (on_disk / key).mkdir()
                    os.link(on_disk / model / "xl.meta", on_disk / key / "xl.meta")
                else:
                    os.link(on_disk / model, on_disk / key)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
        return port


@contextlib.contextmanager
def minio(folder: Path) -> Iterator[int]:
    """A MinIO server on loopback with one bucket, and this process's environment set for it."""
    port = free_port()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(KEYS, AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}", AWS_REGION="us-east-1")
    settings = {
        "HOME": str(folder),
        "MINIO_ROOT_USER": KEYS["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": KEYS["AWS_SECRET_ACCESS_KEY"],
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    command = ["minio", "server", str(folder / "minio"), f"--address=127.0.0.1:{port}", "--quiet"]
    with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL) as server:
        try:
            wait_for_port(port, server)
            botocore.session.Session().create_client("s3").create_bucket(Bucket=BUCKET)
            yield port
        finally:
            server.kill()


def wait_for_port(port: int, server: subprocess.Popen[bytes]) -> None:
    while server.poll() is None:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise SystemExit(f"{server.args!r} ended before it listened.")
