"""Real processes: torchrun, `--nproc`, a producer that is still writing, and signals."""

import contextlib
import os
import signal
import subprocess
import time

import psutil
import pytest

from prep.store import open_store
from tests.support import PREP, free_port, wait_for
from tests.trainer.builders import (
    LOOPBACK,
    TORCHRUN,
    fingerprint,
    fingerprints_seen,
    metrics_of,
    report_of,
    stored_fingerprint,
)
from trainer.model.checkpoint import read_checkpoint


@pytest.fixture
def start():
    """Starts a command, and ends it and its children when the test does."""
    started = []

    def spawn(*command, **options):
        environment = os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK, "OMP_NUM_THREADS": "1"}
        started.append(psutil.Popen([*map(str, command)], env=environment, **options))
        return started[-1]

    yield spawn
    for process in started:
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in [*process.children(recursive=True), process]:
                member.kill()
        process.communicate()


def waits_for_data(data, training):
    assert training.poll() is None
    report = report_of(data)
    return report if report and report.state == "waiting" else None


def listening_addresses(process):
    sockets = [s for member in (process, *process.children()) for s in member.net_connections()]
    return {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN}


def test_torchrun_trains_beside_the_producer_is_killed_and_resumes_on_one_process(
    demo_source, bucket, start, run, tmp_path
):
    data, out = f"{bucket}/demo", tmp_path / "out"
    flags = "--epochs=3", "--imgsz=64", "--shard-size=8", "--workers=0"
    producer = start(PREP, "run", "--src", demo_source, "--out", data, *flags)
    while not open_store(data).stat("train/epoch-0000/shard-00002.index.json"):
        assert producer.poll() is None
        time.sleep(0.005)
    producer.suspend()  # a slow producer: it is alive, with epoch 0 not yet whole

    torchrun = start(
        *(*TORCHRUN, "--nproc-per-node=2", f"--master-port={free_port()}", "--no-python"),
        *(PREP, "train", "--data", data, "--out", out, "--batch-size=24", "--device=cpu"),
        "--checkpoint-seconds=0",
    )
    report = wait_for(lambda: (r := waits_for_data(data, torchrun)) and r.samples and r)
    assert (report.epoch, report.world_size, report.checkpoint_epoch) == (0, 2, 0)
    assert listening_addresses(torchrun) == {"127.0.0.1"}
    for rank in torchrun.children():
        rank.kill()
    assert torchrun.wait(60)
    position = read_checkpoint(f"{out}/last.pt").training["position"]
    assert position["epoch"] == 0
    assert 0 < position["samples"] < 128

    producer.resume()
    run({"batch_size": 24}, data=data, resume=True, val_every=3)
    assert producer.wait(60) == 0
    keys = [[f"train-{epoch:04d}-{number:08d}" for number in range(128)] for epoch in range(3)]
    assert fingerprints_seen(out) == [fingerprint(epoch) for epoch in keys]
    ended = report_of(data)
    assert (ended.name, ended.state, ended.world_size) == (report.name, "finished", 1)


def test_nproc_shares_one_shard_scores_each_image_once_and_saves_on_sigterm(tiny, start, tmp_path):
    data, out = tmp_path / "data", tmp_path / "out"
    tiny(epochs=2, train_samples=7, val_samples=1)  # the second rank has nothing to score
    expected = [stored_fingerprint(data, 0)]
    (data / "train/epoch-0001").rename(tmp_path / "withheld")
    flags = "--data", data, "--out", out, "--batch-size=4", "--nproc=2", "--device=cpu"
    training = start(PREP, "train", *flags, stderr=subprocess.PIPE, text=True)
    wait_for(lambda: (r := waits_for_data(data, training)) and r.epoch == 1)
    ranks = training.children()
    assert listening_addresses(training) == {"127.0.0.1"}
    training.send_signal(signal.SIGTERM)
    _, said = training.communicate(timeout=60)

    assert training.returncode == 1
    assert said.count("Error:") == 1
    assert "Error: Stopped by SIGTERM" in said
    assert "Traceback" not in said
    # The withheld shard is named too, if the signal comes over a second into the wait.
    warnings = [line for line in said.splitlines() if "Warning" in line]
    assert [
        line for line in warnings if "epoch-0001/shard-00000.tar is not there" not in line
    ] == []
    assert "on 2 × cpu" in said
    assert fingerprints_seen(out) == expected
    assert metrics_of(out)["images"] == 1
    assert report_of(data).state == "stopped"
    assert wait_for(
        lambda: not any(r.is_running() and r.status() != psutil.STATUS_ZOMBIE for r in ranks)
    )
