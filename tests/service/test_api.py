import hashlib
import json
import os
import shutil
import tarfile
import time
from collections import Counter
from pathlib import Path
from urllib.parse import quote

import pytest

from prep.shards.manifest import read_manifest
from prep.sources.builtin.demo import demo_folder
from prep.status.epochs import write_written
from prep.status.heartbeat import Heartbeat, write_heartbeat
from prep.store import open_store
from prep.store.folder import FolderStore
from tests.service.support import (
    IMAGE_TAG,
    ODD_NAME,
    SCRIPT,
    TRAINER,
    damage_sample,
    edit_manifest,
    get,
    report_trainer,
    scrape,
    serving,
)
from tests.support import prep_command

ODD = f"/{quote(ODD_NAME, safe='')}"


def every_page(client, path, **query):
    items, offset = [], 0
    while offset is not None:
        page = get(client, path, offset=offset, **query)
        items += page[path.rpartition("/")[2]]
        offset = page["next_offset"]
    assert len(items) == page["total"]
    return items


def test_the_list_holds_datasets_and_nothing_else(root, client):
    (root / "notes").mkdir()
    (root / "notes.txt").write_text("not a dataset")
    body = get(client, "")
    assert [(each["name"], each["state"]) for each in body["datasets"]] == [
        (ODD_NAME, "complete"),
        ("demo", "complete"),
    ]
    assert body["unreadable"] == []
    for path in ("/notes", "/notes/trainers", "/notes/report", "/notes.txt", "/absent/shards"):
        get(client, path, 404)


def test_a_root_that_is_a_dataset_is_served_under_its_own_name(made):
    with serving(made / "demo") as client:
        assert [each["name"] for each in get(client, "")["datasets"]] == ["demo"]
        assert get(client, "/demo")["shards_done"] == 13
        get(client, "/train", 404)


def test_class_counts_are_the_sources(client):
    demo = Path(demo_folder())
    [path] = [path for path in demo.rglob("*.json") if "train" in str(path.relative_to(demo))]
    annotations = json.loads(path.read_text())
    names = {category["id"]: category["name"] for category in annotations["categories"]}
    counts = Counter(names[each["category_id"]] for each in annotations["annotations"])
    dataset = get(client, "/demo")
    assert dict(zip(dataset["names"], dataset["class_counts"], strict=True)) == counts
    splits = get(client, "/demo/report")["splits"]
    assert splits["train"] == {"images": 128, "boxes": counts.total()}


def test_time_left_follows_from_the_heartbeat(root, client):
    edit_manifest(root / "demo", epochs=5)
    write_heartbeat(open_store(root / "demo"), Heartbeat(samples_per_second=64))
    dataset = get(client, "/demo")
    assert (dataset["samples_per_second"], dataset["seconds_left"]) == (64, 4)


def test_shards_carry_their_files_size_and_checksum(root, client):
    shards = every_page(client, "/demo/shards", limit=5)
    assert [shard["url"] for shard in shards] == sorted(map(str, (root / "demo").rglob("*.tar")))
    for shard in shards:
        with open(shard["url"], "rb") as file, tarfile.open(shard["url"]) as tar:
            assert shard["sha256"] == hashlib.file_digest(file, "sha256").hexdigest()
            assert shard["samples"] == len(tar.getnames()) / 2
            assert int(tar.getnames()[0][-12:-4]) == shard["first_position"]
        assert (shard["bytes"], shard["problem"]) == (os.path.getsize(shard["url"]), None)


@pytest.mark.parametrize("limit", [1, 3, 1000])
def test_filters_and_pages_agree_with_the_files(root, client, limit):
    edit_manifest(root / "demo", epochs=6)
    train = root / "demo/train"
    shutil.rmtree(train / "epoch-0000")
    for name in ("shard-00001.tar", "shard-00003.tar", "shard-00003.index.json"):
        (train / "epoch-0001" / name).unlink()
    for name in ("index.json", "shard-00002.index.json"):  # as a killed run leaves it
        (train / "epoch-0002" / name).unlink()
    written = {("train", 0): range(4), ("train", 1): range(4), ("train", 2): [0, 1, 3]}
    write_written(store := open_store(root / "demo"), read_manifest(store), written)
    rows = ["mmmm", "dmdm", "ddpd", "pppp", "pppp", "pppp"]
    planned = [("train", e, n, s) for e, row in enumerate(rows) for n, s in enumerate(row)]
    planned.append(("val", 0, 0, "d"))

    def shards(**query):
        found = every_page(client, "/demo/shards", limit=limit, **query)
        return [(s["split"], s["epoch"], s["number"], s["state"][0]) for s in found]

    assert shards() == planned
    for state in ("done", "pending", "missing"):
        assert shards(state=state) == [shard for shard in planned if shard[3] == state[0]]
    assert shards(epoch=0) == planned[:4]
    assert shards(epoch=4, state="pending") == planned[16:20]
    assert shards(split="val") == planned[-1:]
    assert shards(epoch=6) == []
    for state, numbers in {"done": [], "partial": [1, 2], "pending": [0, 3, 4, 5]}.items():
        epochs = every_page(client, "/demo/epochs", limit=limit, state=state)
        assert [epoch["epoch"] for epoch in epochs] == numbers
    drawn = [
        "".join(state[0] * count for state, count in row["runs"])
        for row in get(client, "/demo/grid")["rows"]
        for _ in range(row["epochs"])
    ]
    assert drawn == [*rows, "d"]


def test_a_huge_plan_is_paged_without_being_walked(root, client):
    edit_manifest(root / "demo", epochs=10**12)
    page = get(client, "/demo/shards", offset=4 * 10**12 - 1)
    assert [(shard["epoch"], shard["number"]) for shard in page["shards"]] == [
        (10**12 - 1, 3),
        (0, 0),
    ]
    assert get(client, "/demo/epochs", state="pending")["total"] == 10**12 - 3
    assert len(get(client, "/demo/grid")["rows"]) == 3


@pytest.mark.parametrize(
    ("dataset", "tar", "key", "kind"),
    [
        ("demo", "train/epoch-0002/shard-00001.tar", "train-0002-00000040", "jpeg"),
        ("demo", "val/shard-00000.tar", "val-00000031", "jpeg"),
        (ODD_NAME, "train/epoch-0000/shard-00000.tar", "train-0000-00000002", "png"),
    ],
)
def test_a_sample_is_what_its_tar_holds(root, client, monkeypatch, dataset, tar, key, kind):
    with tarfile.open(root / dataset / tar) as archive:
        image, labels = (archive.extractfile(m).read() for m in archive if m.name.startswith(key))
    whole_reads, read = [], FolderStore.read
    monkeypatch.setattr(FolderStore, "read", lambda s, k: whole_reads.append(k) or read(s, k))
    path = f"/{quote(dataset, safe='')}/samples/{key}"
    picture = client.get(f"/v1/datasets{path}/image")
    assert (picture.content, picture.headers["content-type"]) == (image, f"image/{kind}")
    body = {name: value for name, value in get(client, path).items() if value is not None}
    assert body == json.loads(labels) | {"key": key}
    assert "manifest.json" in whole_reads
    assert tar not in whole_reads


def test_a_page_of_samples_leaves_out_those_that_are_not_there(root, client):
    (root / "demo/train/epoch-0001/shard-00001.tar").unlink()
    page = get(client, "/demo/samples", epoch=1, offset=30, limit=4)
    assert [sample["key"] for sample in page["samples"]] == [
        f"train-0001-000000{n}" for n in (30, 31)
    ]
    assert (page["total"], page["next_offset"]) == (128, 34)


def test_a_damaged_shard_is_named_and_spoils_only_itself(root, client):
    epoch = root / "demo/train/epoch-0000"
    assert not any(shard["problem"] for shard in get(client, "/demo/shards")["shards"])
    os.truncate(epoch / "shard-00001.tar", 1000)
    (epoch / "shard-00002.index.json").write_text("{")
    problems = [shard["problem"] for shard in get(client, "/demo/shards", epoch=0)["shards"]]
    assert (problems[0], problems[3]) == (None, None)
    assert "has 1,000 bytes" in problems[1]
    assert "is damaged" in problems[2]
    assert "--repair" in get(client, "/demo/samples/train-0000-00000033/image", 409)["detail"]


@pytest.mark.parametrize(
    "damage",
    [
        "",
        "[]",
        '{"format_version": 99}',
        {"epochs": 10**30},
        {"names": [["a"]]},
        {"class_counts": "many"},
    ],
)
def test_one_damaged_manifest_does_not_take_the_list_down(root, client, damage):
    if isinstance(damage, str):
        (root / "demo/manifest.json").write_text(damage)
    else:
        edit_manifest(root / "demo", **damage)
    body = get(client, "")
    assert [each["name"] for each in body["datasets"]] == [ODD_NAME]
    [unreadable] = body["unreadable"]
    assert unreadable == {"name": "demo", "cause": get(client, "/demo", 409)["detail"]}
    assert str(root / "demo/manifest.json") in unreadable["cause"]
    assert scrape(client)["prep_dataset_readable", "demo"] == 0


def test_a_folder_whose_name_is_not_utf8_is_served(root, client):
    os.rename(root / "demo", os.fsencode(root) + b"/caf\xe9")
    name = get(client, "")["datasets"][1]["name"]
    assert get(client, f"/{quote(name)}/shards")["total"] == 13
    assert scrape(client)["prep_dataset_shards_done", name] == 13


def test_the_sources_problems_are_counted_and_filtered(client):
    report = get(client, f"{ODD}/report", cause="duplicate-label", limit=1)
    assert report["causes"] == {"duplicate-label": report["total"]}
    assert report["problems"][0]["file"] == f"labels/train/{IMAGE_TAG}.txt"
    assert get(client, f"{ODD}/report", cause="clipped")["problems"] == []
    assert get(client, ODD)["names"] == [SCRIPT, "<script>"]


def test_a_trainers_report_is_shown_and_a_damaged_one_is_passed_over(root, client):
    report_trainer(root / "demo", "a")
    (root / "demo/status/trainers/damaged.json").write_text("{")
    [trainer] = get(client, "/demo/trainers")["trainers"]
    assert trainer.items() >= (TRAINER | {"name": "a", "silent": False}).items()


def test_metrics_give_a_pace_only_for_trainers_that_are_at_work(root, client):
    for state in ("training", "waiting", "stopped", "finished"):
        report_trainer(root / "demo", state, state=state)
    report_trainer(root / "demo", "crashed", time=time.time() - 600)
    series = scrape(client)

    def trainers_in(gauge):
        return {key[2] for key in series if key[0] == f"prep_trainer_{gauge}"}

    assert trainers_in("waiting_ratio") == {"training", "waiting"}
    assert trainers_in("samples_per_second") == {"training", "waiting"}
    assert len(trainers_in("epoch")) == 5


def test_metrics_keep_names_as_text_and_forget_deleted_datasets(root, client):
    name = 'x"} 1\nprep_injected{a="\\'
    report_trainer(root / ODD_NAME, name)
    (root / "demo/val/shard-00000.tar").unlink()
    series = scrape(client)
    assert series["prep_trainer_waiting_ratio", ODD_NAME, name] == 0.25
    assert not any(key[0] == "prep_injected" for key in series)
    shards = [
        series[f"prep_dataset_shards_{kind}", "demo"] for kind in ("done", "planned", "missing")
    ]
    assert shards == [12, 13, 1]
    states = {
        key[2] for key, on in series.items() if key[:2] == ("prep_dataset_state", "demo") and on
    }
    assert states == {"stalled"}
    shutil.rmtree(root / "demo")
    assert not any("demo" in key for key in scrape(client))


def test_unknown_things_are_404_and_bad_queries_422(client):
    for path in (
        "samples/train-0003-00000000",
        "samples/val-00000032",
        "samples/x",
        "epochs/3/ready",
    ):
        get(client, f"/demo/{path}", 404)
    get(client, f"{ODD}/samples", 404, split="val")
    assert "/openapi.json" in get(client, "/demo/shard", 404)["detail"]
    for query in (
        {"state": "ready"},
        {"epoch": -1},
        {"limit": 1001},
        {"offset": "x"},
        {"epochs": 1},
    ):
        assert next(iter(query)) in get(client, "/demo/shards", 422, **query)["detail"]
    for timeout in ("nan", -1, 3601):
        get(client, "/demo/epochs/0/ready", 422, timeout=timeout)


def assert_down(root, cause):
    with serving(root) as client:
        for path in ("/readyz", "/v1/datasets", "/v1/datasets/demo/shards"):
            response = client.get(path)
            assert response.status_code == 503
            assert cause in response.json()["detail"]
        assert client.get("/healthz").status_code == 200
        assert scrape(client)["prep_store_up",] == 0


def test_an_unreachable_store_is_a_503_that_names_the_cause(uncached, request, tmp_path):
    assert_down(tmp_path / "unmounted", "There is no folder")
    assert_down("s3://bucket", "Check that the store is up")  # without `bucket`, nothing listens
    assert_down(f"{request.getfixturevalue('bucket')}-other", "does not exist")


def test_a_wrong_key_is_a_503_that_says_so(minio, bucket, uncached, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")
    assert_down(bucket, "access was refused")


def test_a_store_that_comes_back_is_served_again(root, client, tmp_path):
    assert get(client, "/demo")["state"] == "complete"
    root.rename(tmp_path / "away")
    get(client, "/demo", 503)
    (tmp_path / "away").rename(root)
    assert get(client, "/demo")["state"] == "complete"


def test_a_page_of_samples_names_the_damaged_and_gives_the_rest(root, client):
    damage_sample(root / "demo", "val/shard-00000.tar", "val-00000001")
    page = get(client, "/demo/samples", split="val", limit=3)
    assert [sample["key"] for sample in page["samples"]] == ["val-00000000", "val-00000002"]
    [damaged] = page["damaged"]
    assert (damaged["key"], "--repair" in damaged["problem"]) == ("val-00000001", True)


def test_box_sizes_are_those_of_the_command(root, client):
    printed = json.loads(prep_command("check", "demo", "--imgsz", 128, "--json").stdout)
    sizes, ranges = get(client, "/demo/box-sizes"), ("imgsz", "small", "medium", "large")
    assert [sizes[name] for name in ranges] == [printed["box_sizes"][name] for name in ranges]
    assert sum(map(sum, sizes["counts"])) == printed["splits"]["train"]["boxes"]


@pytest.mark.parametrize("kept", [0, 300, None])
def test_a_damaged_catalog_is_named(root, client, kept):
    [path] = root.glob("demo/catalog/*/train.npz")
    path.unlink() if kept is None else os.truncate(path, kept)
    assert f"{path} is damaged" in get(client, "/demo/box-sizes", 409)["detail"]
