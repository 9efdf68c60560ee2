"""Folders, buckets and plain HTTP: what is read, passing faults and lasting damage."""

import itertools
import json
import shutil
import threading
from collections import Counter

import pytest

from prep.errors import DamagedError, StoreError
from prep.loader import ShardLoader
from prep.shards.layout import ShardId
from tests.loader.datasets import build, grey_sample, keys_of, plan, shade, train_keys, write
from tests.loader.servers import folder_server
from tests.proxy import faulty_proxy
from tests.support import wait_for

TAR = "train/epoch-0000/shard-00001.tar"
INDEX = "train/epoch-0000/shard-00001.index.json"


@pytest.fixture(params=["folder", "http"])
def url(request, tmp_path):
    build(tmp_path)
    if request.param == "folder":
        yield tmp_path
    else:
        with folder_server(tmp_path) as address:
            yield address


def assert_whole(batches, samples):
    assert keys_of(batches) == train_keys(0, range(samples))
    shades = [value for batch in batches for value in batch.images[:, 1, 9, 9].tolist()]
    assert shades == [shade(0, position) for position in range(samples)]


def test_a_bucket_reads_like_a_folder(bucket):
    build(f"{bucket}/some/prefix", train_samples=14)
    assert_whole(list(ShardLoader(f"{bucket}/some/prefix", 3)), 14)


def test_two_ranks_read_no_byte_twice_and_each_index_once(tmp_path):
    build(tmp_path, train_samples=24, shard_size=12)
    requests = []
    with folder_server(tmp_path, lambda *request: requests.append(request)) as address:
        for rank in range(2):
            list(ShardLoader(address, 2, rank=rank, world_size=2))

    spans = sorted((span for path, span in requests if path == f"/{TAR}"), key=min)
    assert len(spans) == 6
    samples_end = (tmp_path / TAR).stat().st_size - 1024
    assert list(itertools.chain(*spans)) == list(range(samples_end))
    assert requests.count((f"/{INDEX}", None)) == 2


def test_a_resume_reads_nothing_before_its_offset(tmp_path):
    build(tmp_path)
    loader = ShardLoader(tmp_path, 5)
    next(iter(loader))
    requests = []
    with folder_server(tmp_path, lambda *request: requests.append(request)) as address:
        resumed = ShardLoader(address, 5)
        resumed.load_state_dict(loader.state_dict())
        list(resumed)

    assert not [path for path, _ in requests if "shard-00000" in path]
    sixth = json.loads((tmp_path / INDEX).read_text())["samples"][1]
    assert min(span.start for path, span in requests if path == f"/{TAR}") == sixth["offset"]


def test_prefetching_crosses_the_epochs_end_and_stays_out_of_the_state(tmp_path):
    build(tmp_path, epochs=9, train_samples=4)
    read = []
    with folder_server(tmp_path, lambda path, span: span and read.append(path)) as address:
        loader = ShardLoader(address, 4, prefetch=1, read_concurrency=2)
        list(loader)
        wait_for(lambda: len(read) >= 4)
        assert (loader.state_dict()["epoch"], loader.state_dict()["samples"]) == (0, 4)
        loader.set_epoch(1)
        list(loader)
        wait_for(lambda: len(read) >= 5)

    assert sorted(read) == [f"/train/epoch-000{epoch}/shard-00000.tar" for epoch in range(5)]


def test_reads_overlap_as_far_as_asked(tmp_path):
    build(tmp_path)
    together, room, excess = threading.Barrier(3), threading.Semaphore(3), []

    def meet(path, span):
        if span:
            if not room.acquire(blocking=False):
                excess.append(path)
            together.wait(60)  # no read ends until three are open
            room.release()

    with folder_server(tmp_path, meet) as address:
        assert_whole(list(ShardLoader(address, 1, read_concurrency=3)), 12)
    assert not excess


def test_passing_faults_before_a_bucket_skip_nothing(bucket, s3_server, monkeypatch):
    build(bucket, train_samples=40, shard_size=8)
    faults = {"00000": "busy", "00001": "reset", "00002": "cut", "00003": "flip"}
    requests, dealt = Counter(), Counter()

    def twice_for_each_file(path):
        requests[path] += 1
        fault = faults.get(path.partition("shard-")[2][:5]) if requests[path] <= 2 else None
        dealt[fault] += 1
        return fault

    with faulty_proxy(s3_server, twice_for_each_file) as address:
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)
        assert_whole(list(ShardLoader(bucket, 2)), 40)
    assert all(dealt[fault] >= 2 for fault in faults.values())


def test_an_outage_is_outlasted_or_named_and_the_epoch_then_goes_on(tmp_path):
    build(tmp_path)
    refusals = iter(())

    def fault_for(path):
        return next(refusals, None) if path == f"/{TAR}" else None

    with folder_server(tmp_path) as origin, faulty_proxy(origin, fault_for) as address:
        refusals = itertools.repeat("busy", 5)  # more than the client's own retries
        assert_whole(list(ShardLoader(address, 4)), 12)

        refusals = itertools.repeat("busy")
        loader, batches = ShardLoader(address, 4, timeout=0), []
        with pytest.raises(StoreError, match=f"Cannot read {address}/{TAR}"):
            batches.extend(loader)
        refusals = iter(())
        assert_whole([*batches, *loader], 12)


def cut_at_a_header(folder, offset):
    (folder / TAR).write_bytes((folder / TAR).read_bytes()[:offset])


def flip_a_bit(folder, offset):
    data = bytearray((folder / TAR).read_bytes())
    data[offset + 700] ^= 4
    (folder / TAR).write_bytes(data)


@pytest.mark.parametrize("damage", [cut_at_a_header, flip_a_bit])
@pytest.mark.parametrize("batch_size", [3, 4])
def test_damage_names_shard_and_sample_at_its_own_step(url, tmp_path, damage, batch_size):
    damage(tmp_path, json.loads((tmp_path / INDEX).read_text())["samples"][2]["offset"])
    loader, batches = ShardLoader(url, batch_size), []
    with pytest.raises(DamagedError, match=f"{TAR}.* sample train-0000-00000006"):
        batches.extend(loader)
    assert_whole(batches, {3: 6, 4: 4}[batch_size])
    assert loader.state_dict()["samples"] == len(keys_of(batches))


def test_a_lost_tar_is_damage_and_the_epoch_goes_on_after_a_repair(url, tmp_path):
    (tmp_path / TAR).rename(tmp_path / "aside")
    loader, batches = ShardLoader(url, 4, timeout=0.05), []
    with pytest.raises(DamagedError, match=f"{TAR} is gone.* sample train-0000-00000004"):
        batches.extend(loader)
    (tmp_path / "aside").rename(tmp_path / TAR)
    assert_whole([*batches, *loader], 12)


def test_a_damaged_index_is_named(url, tmp_path):
    (tmp_path / INDEX).write_bytes((tmp_path / INDEX).read_bytes()[:-9])
    with pytest.raises(DamagedError, match=f"{INDEX} is damaged"):
        list(ShardLoader(url, 4))


def test_a_dataset_replaced_under_the_loader_is_not_mixed_in(tmp_path):
    build(tmp_path / "data")
    loader = ShardLoader(tmp_path / "data", 4)
    shutil.rmtree(tmp_path / "data")
    build(tmp_path / "data", dataset_id="e" * 32)
    with pytest.raises(DamagedError, match="belongs to another dataset"):
        list(loader)


def test_an_image_that_disagrees_with_its_labels_is_named(tmp_path):
    def smaller(*arguments):
        pixels, labels = grey_sample(*arguments)
        return pixels[:16], labels | {"height": 32}

    write(tmp_path, plan(tmp_path), [ShardId("train", 0, 0)], smaller)
    with pytest.raises(DamagedError, match="train-0000-00000000 does not decode"):
        next(iter(ShardLoader(tmp_path, 1)))
