"""Ctrl-C, forks, stalled workers and changed settings: none may change a batch in silence."""

import itertools
import multiprocessing
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

import prep
from prep.loader import ShardLoader
from tests.loader.datasets import ALL_DEFERRED, build
from tests.loader.test_process import in_forks
from tests.packs import epochs_of, loader_for, make_pack, samples_of

LOADER = str(Path(prep.__file__).parent / "loader")


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    return make_pack(tmp_path_factory.mktemp("pack"), count=12, val=1, side=32, imgsz=32)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    build(folder := tmp_path_factory.mktemp("stored"), epochs=2, deferred=ALL_DEFERRED)
    return folder


def interrupted_at(moment, loader, batches):
    """Runs a loop with a Ctrl-C at the loader's line of that count. True if it had so many."""
    lines = itertools.count()

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(LOADER):
            return None
        if event == "line" and next(lines) == moment:
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        for batch in loader:
            batches.append(batch)
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


@pytest.mark.parametrize("kind", ["pack", "stored"])
def test_batches_are_exact_after_a_ctrl_c_at_any_line(request, kind):
    options = {"epochs": 2, "prefetch": 1, "threads": 1, "read_concurrency": 1}
    url = request.getfixturevalue(kind)
    expected = samples_of(epochs_of(loader_for(url, 6, **options), 2))
    for moment in itertools.count():
        with loader_for(url, 6, **options) as loader:
            batches = []
            was_interrupted = interrupted_at(moment, loader, batches)
            while len(batches) < 4:
                batches += loader
        assert samples_of(batches) == expected, f"after an interrupt at line event {moment}"
        if not was_interrupted:
            break
    assert moment > 100


def test_a_batch_stays_as_it_was_in_a_forked_child(pack):
    context = multiprocessing.get_context("fork")
    went_on = context.Event()

    def compare(images, pixels):
        went_on.wait()
        sys.exit(images.numpy().tobytes() != pixels)

    with loader_for(pack, 1, prefetch=1) as loader:
        images = next(iter(loader)).images
        child = context.Process(target=compare, args=(images, images.numpy().tobytes()))
        child.start()
        del images
        assert sum(1 for _ in loader) == 11
    went_on.set()
    child.join()
    assert child.exitcode == 0


def test_a_child_forked_while_an_image_is_decoded_can_open_a_loader(pack, monkeypatch):
    expected = samples_of(epochs_of(loader_for(pack, 6), 1))
    decoding, forked, parent = threading.Event(), threading.Event(), psutil.Process().pid
    decode = prep.samples.pack.images.PackImage._decode

    def slow_decode(image):
        if psutil.Process().pid == parent:
            decoding.set()
            forked.wait()
        return decode(image)

    monkeypatch.setattr(prep.samples.pack.images.PackImage, "_decode", slow_decode)
    training = threading.Thread(target=epochs_of, args=(loader_for(pack, 6), 1))
    training.start()
    try:
        decoding.wait()
        assert in_forks(lambda: samples_of(epochs_of(loader_for(pack, 6), 1))) == [expected]
    finally:
        forked.set()
        training.join()


IMPORTS_THAT_A_FORK_COULD_CUT = """
import sys, threading
from numba.core.compiler_lock import global_compiler_lock
from prep.loader import ShardLoader

def report(event, arguments):
    if event == "import" and threading.current_thread().name.startswith("prep-"):
        if not global_compiler_lock.is_locked():  # a fork waits for that
            print(arguments[0])

sys.addaudithook(report)
print(len(list(ShardLoader(sys.argv[1], 6, workers=0, augment={"blur": 1, "mixup": 1}))))
"""


def test_no_fork_can_leave_a_module_half_imported_by_the_loaders_threads(pack):
    command = [sys.executable, "-c", IMPORTS_THAT_A_FORK_COULD_CUT, pack]
    assert subprocess.check_output(command, text=True).split() == ["2"]


def test_a_stopped_worker_is_named_and_replaced(pack, caplog):
    before = set(psutil.Process().children())
    with loader_for(pack, 1, workers=1) as loader:
        batches = iter(loader)
        seen = [next(batches)]
        [worker] = set(psutil.Process().children()) - before
        worker.send_signal(signal.SIGSTOP)
        # Only for the stopped worker, so that a slow machine may take its time over the next.
        loader._prefetcher._painter._workers[0].stall_seconds = 1
        seen += batches
    assert samples_of(seen) == samples_of(epochs_of(loader_for(pack, 1), 1))
    assert "A worker of the loader did nothing for" in caplog.text
    assert not worker.is_running()


@pytest.mark.parametrize("kind", ["pack", "stored"])
@pytest.mark.parametrize(
    ("options", "change"),
    [
        ({"multi_scale": True}, "multi_scale was False and is now True"),
        ({"quad": True}, "quad was False and is now True"),
        ({"random_size": True}, "random_size was False and is now True"),
        ({"augment": {"hsv_s": 0}}, "hsv_s was 0.7 and is now 0.0"),
    ],
)
def test_a_resume_with_other_options_is_refused_by_name(request, kind, options, change):
    url = request.getfixturevalue(kind)
    with pytest.raises(prep.PrepError, match=change):
        ShardLoader(url, 4, **options).load_state_dict(ShardLoader(url, 4).state_dict())


@pytest.mark.parametrize("kind", ["pack", "stored"])
def test_webdataset_gives_unfinished_samples_only_when_asked(request, kind):
    dataset = prep.open(request.getfixturevalue(kind))
    with pytest.raises(prep.PrepError, match="ShardLoader, or pass stored=True"):
        dataset.webdataset()
    assert sum(1 for _ in dataset.webdataset(stored=True)) == 12


@pytest.mark.parametrize(("epochs", "rank", "said"), [(3, 0, 1), (3, 1, 0), (2, 0, 0)])
def test_a_replay_is_said_once_by_the_first_rank(stored, caplog, epochs, rank, said):
    epochs_of(ShardLoader(stored, 6, epochs=epochs, rank=rank, world_size=2), epochs)
    assert ["stores 2 of the 3 epochs" in each.message for each in caplog.records] == [True] * said


def test_a_fork_waits_while_a_worker_is_being_started(pack, monkeypatch):
    """The child would inherit a pipe whose closing `Popen` waits for, and so hang the loader."""
    starting, forked, events, popen = threading.Event(), threading.Event(), [], subprocess.Popen

    def held_up(*arguments, **options):
        starting.set()
        forked.wait(0.5)
        process = popen(*arguments, **options)
        events.append("started")
        return process

    monkeypatch.setattr(subprocess, "Popen", held_up)
    with ShardLoader(pack, 6, workers=1) as loader:
        loader.start()
        starting.wait()
        child = multiprocessing.get_context("fork").Process(target=int)
        child.start()
        events.append("forked")
        forked.set()
        child.join()
        assert len(next(iter(loader)).keys) == 6
    assert events == ["started", "forked"]
