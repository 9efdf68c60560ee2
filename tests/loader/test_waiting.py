"""Training while the run is still writing."""

import itertools
import logging
import threading
import time
from types import SimpleNamespace

import pytest

from prep.errors import NotFoundError, PrepError
from prep.loader import ShardLoader, waiting
from prep.shards.layout import eviction_key
from prep.status.heartbeat import Failure, Heartbeat, write_failure, write_heartbeat
from prep.status.window import write_eviction
from prep.store import open_store
from tests.loader.datasets import build, keys_of, plan, train_keys, write
from tests.loader.servers import folder_server
from tests.support import wait_for


@pytest.fixture(params=["folder", "bucket", "http"])
def place(request, tmp_path):
    """Where the run writes, and where the loader reads."""
    if request.param == "http":
        with folder_server(tmp_path) as address:
            yield tmp_path, address
    else:
        url = tmp_path if request.param == "folder" else request.getfixturevalue("bucket")
        yield url, url


@pytest.fixture
def stopped_clock(monkeypatch):
    """The loader's time stands still, so that no wait or heartbeat ages on a slow machine."""
    now = time.time()
    clock = SimpleNamespace(monotonic=lambda: 0, time=lambda: now)
    monkeypatch.setattr(waiting, "time", clock)
    return clock


def test_it_follows_a_run_that_starts_after_it(place, caplog):
    out, url = place
    manifest, waits = [], []

    def start_once_awaited():
        wait_for(lambda: "There is no dataset at" in caplog.text)
        manifest.append(plan(out, epochs=2, train_samples=6))

    def write_when_asked(epoch):
        waits.append((epoch, threading.current_thread()))
        write(out, manifest[0], manifest[0].epoch_shards("train", epoch))

    starter = threading.Thread(target=start_once_awaited)
    starter.start()
    loader = ShardLoader(url, 4, on_wait=write_when_asked)
    starter.join()

    assert keys_of(loader) + keys_of(loader) == train_keys(0, range(6)) + train_keys(1, range(6))
    assert set(waits) == {(epoch, threading.current_thread()) for epoch in (0, 1)}


def test_it_says_why_it_waits_and_outlasts_a_failed_run(tmp_path, caplog):
    manifest = plan(tmp_path)
    shards = manifest.epoch_shards("train")
    write(tmp_path, manifest, shards[:1])
    write_failure(open_store(tmp_path), Failure(cause="The disk is full."))

    def restart_once_told(_):
        if caplog.records:
            write(tmp_path, manifest, shards[1:])

    loader = ShardLoader(tmp_path, 3, on_wait=restart_once_told)
    assert keys_of(loader) == train_keys(0, range(12))
    (record,) = caplog.records
    assert record.levelno == logging.WARNING  # shown even where logging is not set up
    assert "shard-00001.tar is not there yet: its run failed (The disk is full)" in record.message
    assert loader.wait_seconds >= 1


@pytest.mark.parametrize(
    ("heartbeat_age", "failure_age", "cause"),
    [
        (None, None, "no run is writing"),
        (500, None, "no run is writing"),
        (0, None, "still working"),
        (0, 500, "still working"),
        (5, 0, r"failed \(Out of memory\)"),
    ],
)
def test_a_time_out_gives_the_cause(tmp_path, stopped_clock, heartbeat_age, failure_age, cause):
    plan(tmp_path)
    store, now = open_store(tmp_path), stopped_clock.time()
    if heartbeat_age is not None:
        write_heartbeat(store, Heartbeat(samples_per_second=1, time=now - heartbeat_age))
    if failure_age is not None:
        write_failure(store, Failure(cause="Out of memory.", time=now - failure_age))
    with pytest.raises(NotFoundError, match=f"shard-00000.tar did not appear within.*{cause}"):
        list(ShardLoader(tmp_path, 4, timeout=0))


def test_a_time_out_names_the_rolling_window(tmp_path, stopped_clock):
    plan(tmp_path, ahead=2)
    write_heartbeat(open_store(tmp_path), Heartbeat(samples_per_second=0))
    with pytest.raises(NotFoundError, match=r"--ahead 2 past the trainers.*does not report"):
        list(ShardLoader(tmp_path, 4, timeout=0))


def test_time_spent_training_does_not_count_toward_the_time_out(tmp_path, stopped_clock):
    manifest, waits = plan(tmp_path), itertools.count()
    first, second, _ = manifest.epoch_shards("train")
    write(tmp_path, manifest, [first])

    def write_on_the_second_wait(_):
        if next(waits) == 1:
            write(tmp_path, manifest, [second])

    batches = iter(ShardLoader(tmp_path, 4, timeout=10, on_wait=write_on_the_second_wait))
    next(batches)
    stopped_clock.monotonic = lambda: (
        1000
    )  # a long step, all through which the next shard was missing
    assert next(batches).keys == train_keys(0, range(4, 8))


def test_an_abandoned_wait_loses_nothing(tmp_path):
    manifest = plan(tmp_path)
    shards = manifest.epoch_shards("train")
    write(tmp_path, manifest, shards[:1])

    def give_up(_):
        raise KeyboardInterrupt

    loader, batches = ShardLoader(tmp_path, 3, on_wait=give_up), []
    with pytest.raises(KeyboardInterrupt):
        batches.extend(loader)
    assert loader.state_dict()["samples"] == 3
    write(tmp_path, manifest, shards[1:])
    assert keys_of([*batches, *loader]) == train_keys(0, range(12))


def test_waiting_for_a_later_epoch_does_not_block_an_earlier_one(tmp_path):
    manifest = plan(tmp_path, epochs=9)
    write(tmp_path, manifest, manifest.epoch_shards("train"))
    loader = ShardLoader(tmp_path, 12, read_concurrency=1)
    for _ in range(2):
        loader.set_epoch(0)
        assert keys_of(loader) == train_keys(0, range(12))


@pytest.mark.parametrize("name", ["mistyped", "."])
def test_a_path_with_no_sign_of_a_run_soon_fails(tmp_path, monkeypatch, caplog, name):
    monkeypatch.setattr(waiting, "UNPROMISING_SECONDS", 0.1)
    (tmp_path / "data.yaml").touch()
    with pytest.raises(NotFoundError, match=r"There is no dataset at .* Check the path"):
        ShardLoader(tmp_path / name, 4, timeout=None)


@pytest.mark.parametrize("name", ["coco8.yaml", "train.json"])
def test_a_sources_file_is_refused_without_a_wait(tmp_path, caplog, name):
    (tmp_path / "train.json").touch()
    with pytest.raises(NotFoundError, match=r"not a dataset of shards.*prep run --src"):
        ShardLoader(tmp_path / name, 4)
    assert not caplog.records


@pytest.mark.parametrize("scanning", [False, True])
def test_a_folder_made_for_a_run_gets_the_whole_time_out(tmp_path, monkeypatch, caplog, scanning):
    monkeypatch.setattr(waiting, "UNPROMISING_SECONDS", 0)
    if scanning:
        open_store(tmp_path).write("status/scan.json", b"{}")
    run = threading.Thread(target=lambda: wait_for(lambda: caplog.records) and build(tmp_path))
    run.start()
    assert len(list(ShardLoader(tmp_path, 4))) == 3
    run.join()


def evict(url, manifest, epoch, kinds=("tar", "index")):
    store = open_store(url)
    write_eviction(store, epoch)
    shards = manifest.epoch_shards("train", epoch)
    store.delete(getattr(shard, kind) for shard in shards for kind in kinds)


@pytest.mark.parametrize("gone", [("tar", "index"), ("tar",)])
def test_an_evicted_epoch_is_an_error_and_not_a_wait(place, gone):
    out, url = place
    evict(out, build(out, epochs=2), 1, gone)
    loader = ShardLoader(url, 4, epochs=4)
    loader.set_epoch(2)
    assert len(keys_of(loader)) == 12  # prefetching into the evicted epoch does no harm
    with pytest.raises(PrepError, match=r"Stored epoch 1 of .* was evicted.*prep run --restore"):
        list(loader)


def test_an_epoch_restored_after_it_was_prefetched_is_read(tmp_path):
    manifest = build(tmp_path, epochs=2, train_samples=4)
    evict(tmp_path, manifest, 1)
    loader = ShardLoader(tmp_path, 4, read_concurrency=1)
    list(loader)
    wait_for(lambda: loader._prefetcher._wanted.failed_at == 1)
    write(tmp_path, manifest, manifest.epoch_shards("train", 1))
    open_store(tmp_path).delete([eviction_key(1)])
    assert keys_of(loader) == train_keys(1, range(4))


def test_prefetching_into_an_epoch_to_come_is_quiet_and_shares_its_looks(tmp_path, caplog):
    manifest = plan(tmp_path, epochs=2, shard_size=12)
    write(tmp_path, manifest, manifest.epoch_shards("train"))
    looks = []

    def note(path, _):
        if path.startswith("/train/epoch-0001"):
            looks.append(time.monotonic())

    with folder_server(tmp_path, note) as address:
        loader = ShardLoader(address, 1, timeout=0)
        assert len(keys_of(loader)) == 12
        wait_for(lambda: len(looks) >= 6)
        loader.close()
    # One look at a time, with pauses that only grow: threads on their own would ask at once.
    assert looks[5] - looks[0] >= 5 * 0.02
    assert not caplog.records
