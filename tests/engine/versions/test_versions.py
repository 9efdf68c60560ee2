"""`prep diff`, `prep status ROOT` and `prep remove`."""

import json
import os
import re
import shutil
import time

import pytest

import prep
from prep.cli.remove import remove
from prep.engine.versions.diff import compare, open_versions
from prep.events import Listener
from prep.samples.requested_settings import non_default_settings
from prep.shards.manifest import read_manifest
from prep.status.heartbeat import HeartbeatThread
from prep.status.origin import read_origin
from prep.status.reporter import Reporter
from prep.store import open_store
from tests.engine.conftest import SMALL
from tests.shapes import shard_files
from tests.support import prep_command


def differences(a, b=None, **flags):
    found = compare(*open_versions(str(a), b and str(b), flags, Listener()))
    return {key: value for key, value in found.items() if value and key not in ("a", "b")}


def place(path):
    return {"split": path.split("/")[0], "path": f"images/{path}.jpg"}


def move(source, old, new):
    for kind, extension in (("images", "jpg"), ("labels", "txt")):
        (source / f"{kind}/{old}.{extension}").rename(source / f"{kind}/{new}.{extension}")


def test_diff_names_every_kind_of_change_and_nothing_else(pristine, source):
    images = source / "images"
    (images / "train/new.jpg").write_bytes((images / "train/0.jpg").read_bytes() + b"\0")
    (images / "train/2.jpg").write_bytes((images / "train/2.jpg").read_bytes() + b"\0")
    (images / "train/4.jpg").unlink()
    (source / "labels/train/3.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    move(source, "train/7", "val/7")
    move(source, "train/9", "train/nine")
    assert differences(pristine / "out", source) == {
        "added": [place("train/new")],
        "removed": [place("train/4")],
        "changed": [place("train/2")],
        "moved": [{"from": place("train/7"), "to": place("val/7")}],
        "renamed": [{"from": place("train/9"), "to": place("train/nine")}],
        "labels_changed": [place("train/3")],
        "classes": [
            {"name": "red", "a": {"train": 6, "val": 2}, "b": {"train": 6, "val": 2}},
            {"name": "blue", "a": {"train": 6, "val": 1}, "b": {"train": 4, "val": 2}},
        ],
    }
    said = prep_command("diff", pristine / "out", source).stdout
    assert "between splits: 1\n  train: images/train/7.jpg -> val: images/val/7.jpg" in said
    assert re.search(r"blue +6 -> 4 \(-2\) +1 -> 2 \(\+1\)", said)


def test_reordered_classes_and_one_new_polygon_relabel_only_that_image(pristine, source):
    (source / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [blue, red]")
    for path in source.glob("labels/*/*.txt"):
        path.write_text(f"{1 - int(path.read_text()[0])}{path.read_text()[1:]}")
    (source / "labels/train/5.txt").write_text("0 0.25 0.25 0.75 0.25 0.75 0.75\n")
    found = differences(pristine / "source", source)
    assert found["labels_changed"] == [place("train/5")]
    assert found["schema"] == {"names": {"a": ("red", "blue"), "b": ("blue", "red")}}


def test_diff_compares_the_settings_of_two_datasets(pristine, run, out):
    run(2, settings={"degrees": 10})
    found = json.loads(prep_command("diff", pristine / "out", out, "--json").stdout)
    assert found["settings"] == {"degrees": {"a": 0, "b": 10}, "epochs": {"a": 6, "b": 2}}
    assert not found["same"]
    assert differences(out, out)["same"]


def test_diff_compares_the_training_lengths_of_two_packs(run, out, tmp_path):
    run(50, defer="all")
    prep.run(like=out, out=tmp_path / "longer", epochs=80, workers=0)
    assert differences(out, tmp_path / "longer")["settings"] == {"epochs": {"a": 50, "b": 80}}


@pytest.mark.parametrize(
    ("options", "changed"),
    [
        ({}, {}),
        ({"recipe": "ultralytics"}, {}),  # whose close_mosaic is longer than these epochs
        ({"settings": {"degrees": 10, "close_mosaic": 1}}, {"degrees": 10, "close_mosaic": 1}),
        ({"settings": {"rect": True}, "seed": 3}, {"rect": True, "seed": 3}),
        ({"recipe": "yolov4", "settings": {"mosaic": 0}}, {"mosaic": False}),
        ({"lossless": True, "defer": "hsv"}, {"lossless": True, "defer": ["hsv"]}),
    ],
)
def test_changed_settings_are_those_that_were_given(run, out, options, changed):
    manifest = run(2, **options).manifest
    origin = read_origin(open_store(out), manifest)
    assert non_default_settings(manifest, origin) == {"imgsz": 64, "shard_size": 5} | changed


def test_status_lists_the_datasets_below_a_folder(pristine, run, source, tmp_path):
    root = tmp_path / "root"
    run(1, root / "pets/v2", settings={"degrees": 10})
    shutil.copytree(pristine / "out", root / "broken")
    (root / "broken/manifest.json").write_text("{")
    for foreign in (root, root / "app"):
        foreign.mkdir(exist_ok=True)
        (foreign / "manifest.json").write_text('{"name": "my web app"}')
    (root / "loop").symlink_to(root / "app")
    _, broken, pets = prep_command("status", root).stdout.splitlines()
    assert re.match(r"broken +unreadable .*manifest.json is damaged", broken)
    today = time.strftime("%Y-%m-%d", time.localtime((root / "pets").stat().st_mtime))
    assert re.fullmatch(rf"pets/v2 +complete +1/1 +15 .* {today} .* {source} .*degrees=10.*", pets)
    assert "Settings degrees=10 shard_size=5\n" in prep_command("status", root / "pets/v2").stdout


def test_status_lists_and_remove_empties_a_prefix(source, bucket):
    for name in ("v1", "v10"):
        prep.run(source, f"{bucket}/{name}", epochs=1, **SMALL)
    assert "is no dataset" in prep_command("remove", bucket, "--yes", ok=False).stderr
    prep_command("remove", f"{bucket}/v1", "--yes")
    [left] = json.loads(prep_command("status", bucket, "--json").stdout)["datasets"]
    assert (left["name"], left["state"], left["sources"]) == ("v10", "complete", [str(source)])
    assert not list(open_store(bucket).walk("v1"))


@pytest.fixture
def copy(pristine, out):
    return shutil.copytree(pristine / "out", out)


def test_remove_asks_first_and_deletes_only_what_prep_wrote(copy, expected):
    for answer in ("", "n\n"):
        assert "Nothing was removed" in prep_command("remove", copy, input=answer, ok=False).stderr
    assert shard_files(copy) == expected
    (copy / "train/notes.txt").write_text("mine")
    (copy / ".manifest.json.0123456789ab.draft").write_text("a killed run's")
    prep_command("remove", copy, input="y\n")
    assert sorted(copy.rglob("*")) == [copy / "train", copy / "train/notes.txt"]


def test_remove_finishes_a_removal_that_was_cut_short_and_leaves_no_folder(copy):
    (copy / "manifest.json").unlink()
    prep_command("remove", copy, "--yes")
    assert not copy.exists()


@pytest.mark.parametrize("name", ["manifest.json", "val/shard-00000.tar"])
def test_remove_refuses_another_tools_files(out, name):
    (out / "val").mkdir(parents=True)
    (out / name).write_text("{}")
    assert "is no dataset" in prep_command("remove", out, "--yes", ok=False).stderr
    assert (out / name).exists()


def training(url):
    store = open_store(url)
    return Reporter(store, read_manifest(store), name="exp7", epochs=3, world_size=1, warn=print)


def rendering(url):
    return HeartbeatThread(open_store(url), read_manifest(open_store(url)))


@pytest.mark.parametrize(
    ("work", "named"),
    [(training, "the trainer 'exp7'"), (rendering, f"process {os.getpid()} on")],
    ids=["training", "rendering"],  # xdist needs the same ids in every process
)
def test_remove_is_refused_while_another_is_at_work(copy, expected, quick_beats, work, named):
    with work(copy):
        assert named in prep_command("remove", copy, "--yes", ok=False).stderr
        assert shard_files(copy) == expected
        prep_command("remove", copy, "--yes", "--force")
        assert not shard_files(copy)


@pytest.mark.parametrize("work", [training, rendering])
def test_one_that_has_just_died_is_no_obstacle(copy, monkeypatch, work):
    with work(copy):
        last_words = {p: p.read_bytes() for p in copy.glob("status/**/*.json")}
    for path, data in last_words.items():
        path.write_bytes(data)
    monkeypatch.setattr("prep.engine.versions.remove._QUIET_SECONDS", 0.6)
    remove(str(copy), yes=True)
    assert not copy.exists()
