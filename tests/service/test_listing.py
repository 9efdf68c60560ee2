"""The incremental listing of large datasets, and the sharing of reads among clients."""

import shutil
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from benchmarks.service_data import add_shard, stand_in_manifest
from prep.shards.layout import MANIFEST, ShardId
from prep.status.heartbeat import Heartbeat, write_heartbeat
from prep.store import open_store
from prep.store.folder import FolderStore
from service import cache, listing
from service.listing import EpochLister
from tests.service.support import get, serving

PLAN = stand_in_manifest(epochs=500, shards_per_epoch=3)  # too large to be listed whole
WHOLE_EPOCHS = 40


class ClockedLister:
    """A listing whose clock the test moves, and whose requests it counts."""

    def __init__(self, store, monkeypatch):
        self.store, self.now, self.requests = store, 0.0, []
        monkeypatch.setattr(listing, "time", SimpleNamespace(monotonic=lambda: self.now))
        children = store.children
        store.children = lambda folder: self.requests.append(folder) or children(folder)
        self._listing = EpochLister(store, PLAN)

    def after(self, seconds):
        """The epoch and number of each shard that counts as done."""
        self.now += seconds
        self.requests.clear()
        found = self._listing.refresh()
        return {(epoch, number) for (_, epoch), each in found.items() for number in each.sizes}


@pytest.fixture
def watched(anywhere, monkeypatch):
    store = open_store(anywhere)
    shards = [ShardId("train", epoch, n) for epoch in range(WHOLE_EPOCHS) for n in range(3)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda shard: add_shard(store, shard), shards))
    watched = ClockedLister(store, monkeypatch)
    watched.done = {(shard.epoch, shard.number) for shard in shards}
    assert watched.after(0) == watched.done
    return watched


def test_new_shards_show_at_the_next_refresh_for_a_few_requests(watched):
    for epoch, number in [(40, 0), (41, 0), (40, 1), (499, 2), (40, 2), (41, 2)]:
        add_shard(watched.store, ShardId("train", epoch, number))
        watched.done.add((epoch, number))
        assert watched.after(1) == watched.done
        assert len(watched.requests) <= 14
    for stray in (ShardId("train", 41, 3), ShardId("train", 500, 0), ShardId("val", 0, 0)):
        add_shard(watched.store, stray)
    assert watched.after(1) == watched.done


def test_deletions_in_whole_epochs_show_within_one_sweep_or_after_a_pause(watched):
    def delete_and_see(number, pauses):
        lost = {(epoch, number) for epoch in range(number, WHOLE_EPOCHS, 7)}
        watched.store.delete(ShardId("train", *shard).tar for shard in lost)
        watched.done -= lost
        assert [watched.after(seconds) for seconds in pauses][-1] == watched.done

    delete_and_see(0, [1] * 5)  # 8 small epochs a second
    delete_and_see(1, [60])
    watched.store.delete([entry.key for entry in watched.store.walk("train/epoch-0003")])
    assert watched.after(0) == {shard for shard in watched.done if shard[0] != 3}


def test_in_a_folder_a_deletion_shows_at_the_next_refresh(tmp_path, monkeypatch):
    store = open_store(tmp_path)
    for number in range(3):
        add_shard(store, ShardId("train", 7, number))
    time.sleep(0.05)  # longer than a tick of the file system's clock
    watched = ClockedLister(store, monkeypatch)
    assert len(watched.after(0)) == len(watched.after(0)) == 3
    assert "train/epoch-0007" not in watched.requests
    (tmp_path / ShardId("train", 7, 1).tar).unlink()
    assert watched.after(0) == {(7, 0), (7, 2)}


def test_more_clients_make_no_more_store_requests(made, monkeypatch):
    monkeypatch.setattr(cache, "REFRESH_SECONDS", 600)
    monkeypatch.setattr(cache, "EXPIRY_SECONDS", 600)
    requests = []
    explained = FolderStore._explained  # every file operation passes through it
    monkeypatch.setattr(
        FolderStore, "_explained", lambda *call: requests.append(call[1:]) or explained(*call)
    )

    def requests_for(clients):
        requests.clear()
        paths = ["", "/epochs", "/shards", "/grid", "/trainers", "/report", "/samples"]
        with serving(made) as client, ThreadPoolExecutor(clients) as pool:
            asked = [f"/demo{path}" for path in paths for _ in range(clients)]
            list(pool.map(lambda path: get(client, path), asked))
        return Counter(requests)

    alone = requests_for(1)
    assert alone.total() > 20
    assert requests_for(32) == alone


def test_a_dataset_that_is_made_again_is_not_confused_with_the_old_one(root, client):
    before = get(client, "/demo/samples/train-0000-00000000")
    shutil.rmtree(root / "demo")
    next(root.iterdir()).rename(root / "demo")
    assert get(client, "/demo")["shards_done"] == 1
    assert get(client, "/demo/samples/train-0000-00000000")["sources"] != before["sources"]


def test_a_long_list_rereads_running_datasets_at_once_and_the_others_in_time(tmp_path, monkeypatch):
    def states_after(seconds):
        clock.now += seconds
        manifests_read.clear()
        client.get("/metrics").raise_for_status()
        return {each["name"]: each["state"] for each in get(client, "")["datasets"]}

    def recording_read(store, key):
        if key == MANIFEST:
            manifests_read.append(store.url)
        return read(store, key)

    for number in range(400):
        (tmp_path / str(number)).mkdir()
        (tmp_path / str(number) / MANIFEST).write_bytes(stand_in_manifest(1, 1).to_bytes())
    write_heartbeat(open_store(tmp_path / "0"), Heartbeat(samples_per_second=1))
    monkeypatch.setattr(Heartbeat, "is_fresh", lambda *_: True)  # however slow the machine is
    clock, manifests_read, read = SimpleNamespace(now=100.0), [], FolderStore.read
    monkeypatch.setattr(cache, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(FolderStore, "read", recording_read)
    with serving(tmp_path) as client:
        assert Counter(states_after(0).values()) == {"running": 1, "stalled": 399}
        for name in ("0", "1", "2"):
            add_shard(open_store(tmp_path / name), ShardId("train", 0, 0))
        assert states_after(3.5)["0"] == "complete"
        assert manifests_read == [str(tmp_path / "0")]
        assert get(client, "/1")["state"] == "complete"  # asked for by name, it is always fresh
        assert states_after(10)["2"] == "complete"
