import json
import os
import shutil

import pytest

import prep
from prep.errors import PrepError
from prep.store.folder import FolderStore
from tests.shapes import shard_files
from tests.support import prep_command


def stamps(folder):
    return {p: p.stat().st_mtime_ns for p in folder.rglob("*") if p.is_file()}


def test_a_dataset_does_not_depend_on_where_its_source_lies(run, out, expected, pristine):
    assert run().manifest.dataset_id == prep.open(pristine / "out").manifest.dataset_id
    assert shard_files(out) == expected


def test_more_epochs_are_added_to_those_that_are_kept(run, out, expected):
    run(epochs=3)
    before = stamps(out / "train")
    assert run(epochs=6).status().state == "complete"
    assert before.items() <= stamps(out / "train").items()
    assert shard_files(out) == expected


def test_a_finished_run_writes_nothing_and_reads_no_image(run, out, monkeypatch):
    run()
    before, keys, read = stamps(out), [], FolderStore.read
    monkeypatch.setattr(FolderStore, "read", lambda s, key: keys.append(key) or read(s, key))
    run(workers=None)
    assert stamps(out) == before
    assert "manifest.json" in keys
    assert not [key for key in keys if key.endswith(".jpg")]


def test_fewer_epochs_remove_nothing(run, out, expected):
    run()
    assert run(epochs=2).manifest.epochs == 6
    assert shard_files(out) == expected


@pytest.mark.parametrize(
    "lost",
    [
        "train/epoch-0001/shard-00002.tar",
        "train/epoch-0004/shard-00000.index.json",
        "train/epoch-0005/index.json",
        "val/shard-00000.tar",
        "manifest.json",
    ],
)
def test_a_rerun_makes_what_is_missing(run, out, expected, lost):
    run()
    (out / lost).unlink()
    assert run().status().state == "complete"
    assert shard_files(out) == expected


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"settings": {"degrees": 5}}, "degrees was 0.0 and is now 5.0"),
        ({"imgsz": 96}, "imgsz was 64 and is now 96"),
        ({"lossless": True}, "quality was 90 and is now lossless"),
        ({"recipe": "darknet"}, "recipe was yolov5"),
        ({"shard_size": 4}, "shard_size was 5"),
        ({"defer": "hsv"}, "defer was"),
    ],
)
def test_other_settings_are_refused_by_name_and_nothing_is_touched(run, out, options, named):
    run(epochs=1)
    before = stamps(out)
    with pytest.raises(PrepError, match=f"{named}.*--overwrite"):
        run(**options)
    assert stamps(out) == before


def edit_a_label_to_the_same_length(source):
    path = source / "labels/train/3.txt"
    before = path.stat()
    path.write_text(path.read_text().replace("0.5\n", "0.4\n"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (edit_a_label_to_the_same_length, "labels changed for: images/train/3.jpg"),
        (lambda s: (s / "images/val/1.jpg").unlink(), "val images removed.*images/val/1.jpg"),
        (
            lambda s: shutil.copy(s / "images/train/0.jpg", s / "images/train/2.jpg"),
            "images changed",
        ),
        (lambda s: shutil.copy(s / "images/train/0.jpg", s / "images/train/x.jpg"), "images added"),
        (
            lambda s: (s / "data.yaml").write_text(
                "train: images/train\nval: images/val\nnames: [a, b]"
            ),
            "names was",
        ),
    ],
)
def test_a_changed_source_is_refused_by_name(run, source, edit, named):
    run(epochs=1)
    edit(source)
    with pytest.raises(PrepError, match=f"{named}.*--frozen"):
        run()


def test_a_source_that_was_only_touched_goes_on(run, source, out, expected):
    run(epochs=1)
    for path in source.rglob("*"):
        path.touch()
    run()
    assert shard_files(out) == expected


def test_frozen_goes_on_with_the_stored_labels(run, source, out, expected):
    run(epochs=1)
    edit_a_label_to_the_same_length(source)
    (source / "labels/train/4.txt").write_text("half a ro")
    run(frozen=True)
    assert shard_files(out) == expected


def test_overwrite_removes_only_what_prep_wrote(run, out, expected):
    run(epochs=8, seed=5, shard_size=2)
    mine = [out / "notes.txt", out / "train/epoch-0007/keep.tar", out / "status/mine.json"]
    for path in mine:
        path.write_text("mine")
    run(overwrite=True)
    assert all(path.read_text() == "mine" for path in mine)
    assert shard_files(out) == expected | {"train/epoch-0007/keep.tar": b"mine"}
    assert len(list((out / "catalog").iterdir())) == 1


def test_overwrite_with_a_bad_source_loses_nothing(run, source, out, expected):
    run()
    shutil.rmtree(source / "labels")
    with pytest.raises(PrepError, match="label"):
        run(overwrite=True)
    assert shard_files(out) == expected


def test_a_dataset_that_ends_without_mosaic_cannot_be_extended(run):
    assert run(epochs=3, settings={"close_mosaic": 1}).manifest.mosaic_until == 2
    with pytest.raises(PrepError, match=r"cannot be extended.*close_mosaic"):
        run(epochs=4, settings={"close_mosaic": 1})


def test_another_tools_manifest_is_left_alone(run, out):
    out.mkdir()
    (out / "manifest.json").write_text('{"name": "my web app"}')
    with pytest.raises(PrepError, match="not prep's"):
        run(overwrite=True)
    assert json.loads((out / "manifest.json").read_text()) == {"name": "my web app"}


def test_the_source_is_never_written_to(run, source):
    before = stamps(source)
    run()
    with pytest.raises(PrepError, match="inside the source"):
        run(to=source / "images/train/shards")
    with pytest.raises(PrepError, match="inside the source"):
        run(to=source / "images")  # its train shards would land among the train images
    with pytest.raises(PrepError, match="the source's own folder"):
        run(to=source)
    assert stamps(source) == before


def test_shards_are_not_taken_for_a_source(pristine, out):
    with pytest.raises(PrepError, match=r"holds shards.*prep verify"):
        prep.run(pristine / "out", out, epochs=1, workers=0)


@pytest.mark.parametrize("given", [{"kpt_shape": "5,2"}, {"flip_idx": "1,0"}, {"kpt_shape": 5}])
def test_python_is_told_how_to_give_a_list_of_numbers(run, given):
    with pytest.raises(PrepError, match=r"Give whole numbers, as in \("):
        run(**given)


@pytest.mark.parametrize("overwrite", [False, True])
def test_another_tools_shards_are_left_alone(run, out, overwrite):
    (out / "val").mkdir(parents=True)
    (out / "val/shard-00000.tar").write_text("mine")
    with pytest.raises(PrepError, match=r"val/shard-00000\.tar, which prep did not write"):
        run(overwrite=overwrite)
    assert list(stamps(out)) == [out / "val/shard-00000.tar"]


def test_overwrite_spares_shards_that_are_numbered_as_webdataset_numbers_them(run, out):
    run(epochs=1)
    (out / "val/shard-000000.tar").write_text("mine")
    run(epochs=1, overwrite=True)
    assert (out / "val/shard-000000.tar").read_text() == "mine"


def test_overwrite_without_room_loses_nothing_and_counts_what_it_frees(
    run, out, expected, monkeypatch
):
    run()
    usage = shutil.disk_usage(out)._replace(free=1000)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: usage)
        with pytest.raises(PrepError, match="need about"):
            run(epochs=100, overwrite=True)
        assert shard_files(out) == expected
        held = prep.open(out).status().bytes
        patch.setattr(
            shutil,
            "disk_usage",
            lambda path: usage._replace(free=held - sum(map(len, shard_files(out).values()))),
        )
        assert run(epochs=2, overwrite=True).status().state == "complete"


def test_a_repair_finds_the_source_where_the_latest_run_did(run, source, out, expected):
    run()
    moved = source.rename(source.with_name("moved"))
    prep.run(moved, out, epochs=6, imgsz=64, shard_size=5, workers=0)
    (out / "train/epoch-0002/shard-00001.tar").unlink()
    prep_command("verify", out, "--repair", "--workers", 0)
    assert shard_files(out) == expected


def test_frozen_says_when_it_cannot_read_the_source_that_was_given(
    run, source, out, expected, caplog
):
    run(epochs=1)
    (source / "data.yaml").write_text("train: [")
    run(frozen=True)
    assert "data.yaml" in caplog.text
    assert f"Images are read from {source}" in caplog.text
    assert shard_files(out) == expected
