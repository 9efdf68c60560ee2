"""`--overwrite` and `--frozen` check all that they can before they change anything."""

import shutil

import pytest

import prep
from prep.errors import PrepError
from prep.shards.layout import ORIGIN
from tests.engine.conftest import SMALL
from tests.engine.versions.test_versions import rendering, training
from tests.shapes import shard_files, write_source


@pytest.mark.parametrize(("work", "named"), [(training, "exp7"), (rendering, "a `prep run`")])
def test_overwrite_is_refused_while_another_is_at_work(run, out, quick_beats, work, named):
    first, kept = run(1).manifest, shard_files(out)
    with work(out):
        with pytest.raises(PrepError, match=f"in use by .*{named}.*--force"):
            run(1, seed=1, overwrite=True)
        assert shard_files(out) == kept
        assert run(1, seed=1, overwrite=True, force=True).manifest.dataset_id != first.dataset_id
    assert run(1, overwrite=True).manifest == first


@pytest.mark.parametrize("defer", ["", "all"])
def test_settings_that_cannot_work_remove_nothing(run, out, defer):
    run(1)
    kept = shard_files(out)
    with pytest.raises(PrepError, match="weight of zero"):
        run(overwrite=True, defer=defer, settings={"class_weights": "0,0"})
    assert shard_files(out) == kept


def test_a_sample_that_cannot_be_painted_removes_nothing(run, out, monkeypatch):
    run(1)
    kept = shard_files(out)
    monkeypatch.setattr("prep.samples.encode.paint_sample", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run(overwrite=True)
    assert shard_files(out) == kept


@pytest.mark.parametrize("image", ["train/7.jpg", "val/2.jpg"])
def test_frozen_overwrite_with_a_changed_image_removes_nothing(run, source, out, image):
    run(1)
    kept, path = shard_files(out), source / "images" / image
    path.write_bytes((original := path.read_bytes()) + b"\0")
    with pytest.raises(PrepError, match=f"{image} has changed.*Nothing was removed"):
        run(1, seed=1, frozen=True, overwrite=True)
    assert shard_files(out) == kept
    path.write_bytes(original)
    run(1, seed=1, frozen=True, overwrite=True)
    assert prep.run(like=out, epochs=2, workers=0).manifest.settings["seed"] == 1


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"val_fraction": 0.5}, "with --val-fraction 0.25, not --val-fraction 0.5"),
        ({}, "with --val-fraction 0.25, not no --val-fraction"),
        ({"val_fraction": 0.25, "drop_class": "red"}, "--drop-class red"),
    ],
)
def test_frozen_refuses_other_source_options_by_name(run, options, named):
    run(1, val_fraction=0.25)
    with pytest.raises(PrepError, match=named):
        run(2, frozen=True, **options)


@pytest.mark.parametrize("state", ["as it was", "source gone", "no record"])
def test_frozen_never_records_another_source(run, source, out, tmp_path, state):
    before, other = run(1).manifest, write_source(tmp_path / "other", count=13)
    if state == "source gone":
        shutil.rmtree(source)
    if state == "no record":
        (out / ORIGIN).unlink()
    with pytest.raises(PrepError, match="--src"):
        prep.run(other, out, epochs=2, frozen=True, **SMALL)
    assert prep.open(out).manifest == before


def test_frozen_follows_a_source_that_has_moved(run, source, out, expected):
    run(1)
    moved = source.rename(source.with_name("moved"))
    (moved / "labels/train/3.txt").write_text("edited")
    prep.run(moved, out, epochs=2, frozen=True, **SMALL)
    assert prep.run(like=out, epochs=6, frozen=True, workers=0).manifest.sources == [str(moved)]
    assert shard_files(out) == expected


def test_frozen_warns_where_an_older_dataset_cannot_tell(run, out, expected, caplog):
    run(1)
    (out / ORIGIN).unlink()
    run(frozen=True, val_fraction=0.5)
    assert "cannot check these source flags" in caplog.text
    assert shard_files(out) == expected
    assert not (out / ORIGIN).exists()
