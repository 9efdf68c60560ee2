"""`--like`: the next version of a dataset, from the one before."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import prep
from prep.engine.versions.diff import compare, open_versions
from prep.errors import PrepError
from prep.events import Listener
from prep.shards.layout import ORIGIN
from prep.store import open_store
from prep.store.folder import FolderStore
from tests.engine.conftest import SMALL
from tests.shapes import shard_files
from tests.support import prep_command


def like(url, out=None, **options):
    return prep.run(like=url, out=out, workers=0, **options)


def edit(source):
    """A new image, a repainted one in each split, a lost one and a new label."""
    for name in ("train/new", "train/2", "val/1"):
        path = source / f"images/{name}.jpg"
        size = Image.open(io.BytesIO(path.read_bytes())).size if path.exists() else (90, 70)
        Image.new("RGB", size, (len(name), 200, 0)).save(path)
    (source / "images/train/4.jpg").unlink()
    (source / "labels/train/3.txt").write_text("0 0.4 0.4 0.2 0.2\n")


@pytest.fixture
def images_read(monkeypatch):
    names, read = set(), FolderStore.read

    def noting(store, key):
        if key.endswith(".jpg"):
            names.add("/".join(key.split("/")[-2:]))
        return read(store, key)

    monkeypatch.setattr(FolderStore, "read", noting)
    return names


@pytest.mark.parametrize(
    "options",
    [
        {"settings": {"degrees": 10, "close_mosaic": 1}, "seed": 4, "quality": 70, "defer": "hsv"},
        {"settings": {"class_weights": "blue:3"}, "val_fraction": 0.5, "lossless": True},
        {"settings": {"class_weights": np.array([1, 2])}, "shard_size": None},
        {"recipe": "yolov4", "settings": {"mixup": 1}, "rename_class": {"red": "warm"}},
        {"settings": {"rect": True}, "drop_class": "red", "defer": "all"},
    ],
)
def test_the_next_version_is_what_the_same_flags_would_make(run, source, out, tmp_path, options):
    run(2, **options)
    edit(source)
    made, fresh = like(out, tmp_path / "next"), run(2, tmp_path / "fresh", **options)
    assert made.manifest == fresh.manifest
    assert shard_files(tmp_path / "next") == shard_files(tmp_path / "fresh")


@pytest.mark.parametrize(
    ("first", "given", "whole"),
    [
        ({"settings": {"shear": 2}}, {"hyp": "med"}, {"settings": {"shear": 2}, "hyp": "med"}),
        ({"settings": {"rect": True}}, {"settings": {"rect": False}}, {}),
        ({"seed": 3, "defer": "hsv"}, {"seed": 0, "defer": ""}, {}),
        ({"lossless": True}, {"quality": 80}, {"quality": 80}),
        ({"settings": {"degrees": 5}}, {"recipe": "darknet"}, {"recipe": "darknet"}),
        ({"val_fraction": 0.5}, {"val_fraction": 0.7}, {"val_fraction": 0.7}),
        ({"defer": "all"}, {"imgsz": 96, "epochs": 7}, {"defer": "all", "imgsz": 96, "epochs": 7}),
        ({}, {"defer": "all"}, {"defer": "all", "epochs": None}),
    ],
)
def test_other_flags_override(run, out, tmp_path, first, given, whole):
    run(1, **first)
    made, fresh = (
        like(out, tmp_path / "a", **given),
        run(to=tmp_path / "b", **{"epochs": 1} | whole),
    )
    assert made.manifest == fresh.manifest
    assert shard_files(tmp_path / "a") == shard_files(tmp_path / "b")


def test_a_pack_reads_only_the_images_that_changed(run, source, out, tmp_path, images_read):
    run(defer="all")
    edit(source)
    images_read.clear()
    like(out, tmp_path / "next")
    assert images_read == {"train/new.jpg", "train/2.jpg", "val/1.jpg"}


def test_what_the_earlier_pack_has_lost_comes_from_the_source(run, out, tmp_path):
    run(defer="all")
    sound, epoch = shard_files(out), out / "train/epoch-0000"
    (epoch / "shard-00000.tar").unlink()
    (epoch / "shard-00001.index.json").write_text("{")
    with open(epoch / "shard-00002.tar", "r+b") as tar:
        tar.seek(900)
        tar.write(b"damage")
    like(out, tmp_path / "next")
    assert shard_files(tmp_path / "next") == sound


def test_a_pack_in_a_bucket_gives_its_images_to_the_next(run, source, bucket, images_read, out):
    run(to=f"{bucket}/v1", defer="all")
    images_read.clear()
    like(f"{bucket}/v1", out)
    assert not images_read
    assert shard_files(out) == {k: open_store(f"{bucket}/v1").read(k) for k in shard_files(out)}


def test_with_no_out_it_extends_the_dataset_from_any_folder(source, out, expected, monkeypatch):
    monkeypatch.chdir(source)
    prep.run("data.yaml", out, epochs=2, **SMALL)
    created = json.loads((out / ORIGIN).read_text())["created"]
    monkeypatch.chdir(out)
    prep_command("run", "--like", out, "--epochs", 6, "--workers", 0)
    assert shard_files(out) == expected
    status = json.loads(prep_command("status", out, "--json").stdout)
    assert (status["sources"], status["created"]) == ([str(source / "data.yaml")], created)


def test_a_changed_source_is_refused_with_like_first(run, source, out):
    run(1, val_fraction=0.5)
    edit(source)
    with pytest.raises(PrepError, match=rf"has changed.* `prep run --like {out} --out .*--overw"):
        like(out)
    found = compare(*open_versions(str(out), None, {}, Listener()))
    assert [each["path"] for each in found["labels_changed"]] == ["images/train/3.jpg"]
    assert not found["moved"]  # it was read with the recorded --val-fraction


def test_an_older_dataset_needs_its_source_once_more(run, source, out, tmp_path):
    run(2, settings={"degrees": 10, "close_mosaic": 1})
    shutil.rmtree(out / "status")
    with pytest.raises(PrepError, match=f"Give --src.*{source}"):
        like(out, tmp_path / "next")
    like(out, src=source)
    assert like(out, tmp_path / "next").manifest == prep.open(out).manifest


@pytest.mark.parametrize("is_recorded", [True, False], ids=["new", "of 0.2.0"])
def test_like_and_diff_read_the_source_where_it_was_from_any_working_folder(
    source, out, tmp_path, monkeypatch, is_recorded
):
    described = tmp_path / "configs/pets/data.yaml"
    described.parent.mkdir(parents=True)
    described.write_text(f"path: data\n{(source / 'data.yaml').read_text()}")
    for project in ("mine", "other"):
        shutil.copytree(source, tmp_path / project / "data")
    edit(tmp_path / "other/data")
    monkeypatch.chdir(tmp_path / "mine")
    made = prep.run(described, out, defer="all", **SMALL).manifest
    if not is_recorded:
        record = json.loads((out / ORIGIN).read_text())
        record.pop("working_folders", None)
        (out / ORIGIN).write_text(json.dumps(record))
    monkeypatch.chdir(tmp_path / "other")
    prep.run(described, out, defer="all", frozen=True, **SMALL)  # which reads no source
    assert compare(*open_versions(str(out), None, {}, Listener()))["same"]
    like(out, tmp_path / "v2")
    again = like(tmp_path / "v2", tmp_path / "v3").manifest
    assert (again.sources, again.dataset_id) == (made.sources, made.dataset_id)
