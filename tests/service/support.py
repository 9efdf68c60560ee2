"""Real runs, and the real server on a loopback port."""

import contextlib
import json
import re
import socket
import subprocess
import tarfile
import threading

import httpx
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from prep.status.trainers import TrainerReport, write_trainer_report
from prep.store import open_store
from service.app import create_app
from service.stores import open_root
from tests.support import PREP, wait_for

# `demo` has 128 train and 32 val images, so an epoch is 4 shards and val is 1.
SMALL = {"workers": 0, "imgsz": 128, "shard_size": 32}
SCRIPT = "<script>window.injected = true</script>"
IMAGE_TAG = '<img src=x onerror="window.injected = true">'
ODD_NAME = 'a "b" <i>#?%20\\ü'
TRAINER = {
    "state": "training",
    "epoch": 1,
    "epochs": 3,
    "samples": 48,
    "world_size": 2,
    "samples_per_second": 70.5,
    "waiting_share": 0.25,
}


@contextlib.contextmanager
def serving(root, port=0, **options):
    """A client of the service, which runs on a thread so that tests can shorten its timers."""
    with socket.create_server(("127.0.0.1", port)) as listening:
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address = f"http://127.0.0.1:{listening.getsockname()[1]}"
        app = create_app(open_root(str(root)), **options)
        config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listening],))
        thread.start()
        try:
            wait_for(lambda: server.started)
            with httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextlib.contextmanager
def serving_process(root):
    """`prep serve` and its address, for the tests that send it signals."""
    command = [PREP, "serve", root, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, re.search(r"http://[\d.:]+", process.stderr.readline())[0]
        finally:
            process.kill()


def get(client, path, status=200, **query):
    """The body at a path under /v1/datasets, which must come with that status."""
    response = client.get(f"/v1/datasets{path}", params=query)
    assert response.status_code == status, response.text
    return response.json()


def scrape(client):
    """Each series' value, by its name and its labels' values."""
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


def report_trainer(url, name, **changes):
    write_trainer_report(open_store(url), TrainerReport(name=name, **TRAINER | changes))


def damage_sample(folder, tar, key):
    """Flips one bit of a sample's picture."""
    with tarfile.open(folder / tar) as archive:
        [offset] = (m.offset_data for m in archive if m.name == f"{key}.jpg")
    data = bytearray((folder / tar).read_bytes())
    data[offset + 200] ^= 1
    (folder / tar).write_bytes(data)


def report_problems(folder, cause, listed, count):
    """Makes the source's report list that many problems of one cause, out of `count`."""
    [path] = folder.glob("catalog/*/report.json")
    problems = [{"cause": cause, "message": "why", "file": f"{n}.txt"} for n in range(listed)]
    changes = {"problems": problems, "problem_counts": {cause: count}}
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_manifest(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
