"""How a pack's workers start and end."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from itertools import islice
from pathlib import Path

import psutil
import pytest

import prep
from tests.engine.processes import is_gone
from tests.packs import epochs_of, loader_for, make_pack, samples_of
from tests.support import free_port, require, wait_for

SCRIPT = """
import os, sys, time
from prep.loader import ShardLoader

loader = ShardLoader(sys.argv[1], 65, workers=2)
print(sum(len(batch.keys) for batch in loader), flush=True)
if sys.argv[2:]:
    if not os.fork():  # as a DataLoader's worker would, it keeps the loader's sockets open
        sys.stdin.read()
        os._exit(0)
    time.sleep(600)
"""
RANK_SCRIPT = """
import json, pathlib, sys, psutil
from prep.loader import ShardLoader

loader = ShardLoader(sys.argv[1], 16, workers=1)
paths = [path for batch in loader for path in batch.paths]
workers = [child.pid for child in psutil.Process().children()]
pathlib.Path(f"{loader.rank}.json").write_text(json.dumps([paths, workers]))
"""


def workers_of(process=None):
    children = psutil.Process(process and process.pid).children()
    return [c for c in children if not is_gone(c) and "prep.samples.pack.worker" in c.cmdline()]


def test_a_script_with_no_main_guard_and_no_room_in_dev_shm_runs(pack, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    mount = 'mount -t tmpfs -o size=16k tmpfs /dev/shm && exec "$@"'
    small_shm = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    require(
        subprocess.run([*small_shm, "true"]).returncode == 0, "needs `unshare` and user namespaces"
    )
    command = [*small_shm, sys.executable, tmp_path / "train.py", pack]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stdout, result.stderr) == (0, "130\n", "")


def test_ranks_under_torchrun_share_an_epoch_and_end_their_workers(pack, tmp_path):
    (tmp_path / "train.py").write_text(RANK_SCRIPT)
    torchrun = Path(__file__).parents[1] / "trainer/loopback_torchrun.py"
    command = [sys.executable, torchrun, f"--master-port={free_port()}", "--nproc-per-node=2"]
    subprocess.run([*command, "train.py", pack], cwd=tmp_path, check=True, timeout=300)
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    paths, workers = ([each for rank in ranks for each in rank[part]] for part in (0, 1))
    assert (len(paths), len(set(paths)), len(workers)) == (130, 130, 2)
    assert not any(map(psutil.pid_exists, workers))


def test_sigkill_leaves_no_process_and_no_file(pack, tmp_path):
    before = set(os.listdir("/dev/shm"))
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT, pack, "stay"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path)},
    ) as training:
        try:
            assert training.stdout.readline() == b"130\n"
            workers = workers_of(training)
            mapped = {each.path for worker in workers for each in worker.memory_maps()}
            wait_for(lambda: len(psutil.Process(training.pid).children()) == 3)
        finally:
            training.kill()
        assert len(workers) == 2
        wait_for(lambda: all(map(is_gone, workers)))
    assert not list(tmp_path.iterdir())
    assert not {f"/dev/shm/{name}" for name in set(os.listdir("/dev/shm")) - before} & mapped


def test_a_killed_worker_is_replaced_and_no_sample_is_lost(pack, caplog):
    with loader_for(pack, 6, workers=2) as loader:
        batches = iter(loader)
        seen = list(islice(batches, 3))
        workers_of()[0].send_signal(signal.SIGKILL)
        seen += batches
    assert samples_of(seen) == samples_of(epochs_of(loader_for(pack, 6), 1))
    assert "was ended by signal 9" in caplog.text
    assert not workers_of()


def test_workers_start_whatever_a_notebook_has_set(tmp_path, monkeypatch, caplog):
    pack = make_pack(tmp_path, count=8, val=0, side=1024, imgsz=1024)  # more than a socket holds
    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])
    socket.setdefaulttimeout(60)
    try:
        [batch] = epochs_of(loader_for(pack, 8, workers=1, epochs=1, augment={"imgsz": 32}), 1)
    finally:
        socket.setdefaulttimeout(None)
    assert (len(batch.keys), caplog.text) == (8, "")


def test_workers_share_memory_as_macos_does(pack, monkeypatch):
    expected = samples_of(epochs_of(loader_for(pack, 65), 1))
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert samples_of(epochs_of(loader_for(pack, 65, workers=1), 1)) == expected


def test_a_conversion_may_import_torch_in_a_worker_and_its_errors_arrive(pack):
    def convert(labels):
        import torch

        raise ValueError(f"{torch.tensor(labels.targets).shape[1]} columns")

    with pytest.raises(RuntimeError, match="ValueError: 6 columns"):
        epochs_of(loader_for(pack, 65, workers=1, convert=convert), 1)
    with pytest.raises(prep.PrepError, match="cannot be sent to the loader's workers"):
        epochs_of(loader_for(pack, 65, workers=1, convert=threading.Lock().acquire), 1)


def test_workers_that_keep_dying_raise(pack, monkeypatch):
    monkeypatch.setattr(sys, "executable", "false")
    with pytest.raises(prep.PrepError, match="exited with status 1"):
        next(iter(loader_for(pack, 6, workers=2)))


def test_a_dropped_loader_ends_its_workers(pack):
    loader = loader_for(pack, 6, workers=1)
    batch = next(iter(loader))
    workers, pixels = workers_of(), batch.images.clone()
    del loader
    assert [is_gone(worker) for worker in workers] == [True]
    assert batch.images.equal(pixels)
