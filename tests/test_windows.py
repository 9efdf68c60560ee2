"""What Windows does differently. `.ci/run` runs these, and the cache's tests, under Wine."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

import prep
from prep.store import open_store
from tests.packs import epochs_of, loader_for, make_pack, samples_of
from tests.shapes import write_source
from tests.support import require, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows, or Wine")

TRAINING = """
import sys
from prep.loader import ShardLoader

loader = ShardLoader(sys.argv[1], 4, workers=1)
print(len(list(loader)), flush=True)
sys.stdin.read()
"""
CHANGED_LINE = """
import os, sys, psutil
from prep.integrations.ultralytics import YOLO

def check(trainer):
    commands = [child.cmdline() for child in psutil.Process().children()]
    assert sum("prep.samples.pack.worker" in command for command in commands) == 2
    assert all(map(os.path.isfile, trainer.train_loader.dataset.im_files))

model = YOLO("yolo11n.yaml")
model.add_callback("on_pretrain_routine_start", lambda it: setattr(it.args, "workers", 2))
model.add_callback("on_train_epoch_end", check)
model.train(data=sys.argv[1], epochs=1, imgsz=64, batch=4, plots=False, project=os.getcwd())
"""


@pytest.fixture
def other_drive(tmp_path):
    """A folder on the checkout's drive, which under Wine is not that of temporary files."""
    checkout = Path(__file__).parents[1]
    require(checkout.drive != tmp_path.drive, "needs TEMP on another drive than the checkout")
    with tempfile.TemporaryDirectory(dir=checkout, prefix="scratch-") as folder:
        yield Path(folder)


def test_worker_processes_give_the_bytes_that_a_thread_does(tmp_path):
    pack, pids = make_pack(tmp_path), {"convert": lambda labels: {"pid": [os.getpid()]}}
    batches = epochs_of(loader_for(pack, 4, workers=2, **pids), 2)
    assert samples_of(batches) == samples_of(epochs_of(loader_for(pack, 4), 2))
    assert len({pid for batch in batches for pid in batch.converted["pid"]} - {os.getpid()}) == 2


def test_a_killed_training_leaves_no_process_and_no_file(tmp_path):
    pack, temp = make_pack(tmp_path), tmp_path / "temp"
    temp.mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", TRAINING, pack]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(temp)}, **pipes) as training:
        assert training.stdout.readline().strip() == b"3"
        workers = psutil.Process(training.pid).children(recursive=True)
        assert workers
        assert list(temp.glob("prep-decoded-*"))
        training.kill()
    wait_for(lambda: not any(worker.is_running() for worker in workers))
    wait_for(lambda: not list(temp.glob("prep-*")))


def test_a_file_is_replaced_once_its_reader_lets_go(tmp_path, monkeypatch):
    store, replace, refused = open_store(tmp_path), os.replace, []
    store.write("status.json", b"old")
    with open(tmp_path / "status.json", "rb") as reader:

        def replace_and_let_go(*paths):
            try:
                replace(*paths)
            except PermissionError:
                refused.append(paths)
                reader.close()
                raise

        monkeypatch.setattr(os, "replace", replace_and_let_go)
        store.write("status.json", b"new")
    assert (len(refused), store.read("status.json")) == (1, b"new")


@pytest.mark.parametrize(
    "keys", ["path: {0}\ntrain: images/train", "train: {0}/images/train", "train: list.txt"]
)
def test_a_yaml_may_name_images_on_another_drive(other_drive, tmp_path, keys):
    top = write_source(other_drive, 4, 0).parent
    (tmp_path / "list.txt").write_text("\n".join(map(str, top.glob("images/*/*"))))
    (tmp_path / "data.yaml").write_text(f"{keys.format(top)}\nnames: [red, blue]\n")
    pack = prep.run(tmp_path / "data.yaml", tmp_path / "pack", defer="all", imgsz=64, workers=0)
    assert (pack.manifest.sources, pack.manifest.class_counts) == ([str(top)], [2, 2])


def test_the_changed_line_trains_from_another_drive_with_two_workers(other_drive, tmp_path):
    source = write_source(other_drive, 8, 2, side=64)
    folders = {"WIN_PD_OVERRIDE_LOCAL_APPDATA": str(tmp_path), "YOLO_CONFIG_DIR": str(tmp_path)}
    command = [sys.executable, "-c", CHANGED_LINE, source]
    subprocess.run(command, cwd=tmp_path, env=os.environ | folders, check=True, timeout=1200)
    assert list(tmp_path.glob("**/weights/last.pt"))
