import pytest
import torch

from prep.errors import PrepError
from tests.loader.datasets import plan
from tests.trainer.builders import metrics_of
from trainer.model.checkpoint import read_checkpoint
from trainer.train.launch import launch
from trainer.train.options import TrainOptions


def test_an_earlier_training_is_neither_replaced_nor_resumed_wrongly(tiny, run, tmp_path):
    tiny(epochs=2, train_samples=2)
    run(val_every=2)
    out, other = tmp_path / "out", tmp_path / "other"
    plan(other, dataset_id="e" * 32)
    before = (out / "last.pt").stat().st_mtime_ns, metrics_of(out)
    with pytest.raises(PrepError, match=r"already holds a training.*--resume"):
        run()
    with pytest.raises(PrepError, match=r"another dataset.*--weights"):
        run(data=str(other), resume=True)
    with pytest.raises(PrepError, match="is of size n, and --model is s"):
        run({"model": "s"}, weights=str(out / "best.pt"), out=str(tmp_path / "tuned"))
    with pytest.raises(PrepError, match="has --seed 0, which a resume cannot change"):
        run({"seed": 1}, resume=True)
    with pytest.raises(PrepError, match="already past the end of epoch 1"):
        run({"epochs": 1}, resume=True)
    assert ((out / "last.pt").stat().st_mtime_ns, metrics_of(out)) == before


class ForeignModel:
    pass


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"model": ForeignModel()}, "not a checkpoint of `prep train`"),
        ({"weight": torch.zeros(1)}, "not a checkpoint of `prep train`"),
        ({"format": "mosaic-prep detector", "version": 2}, "version 2.*Upgrade"),
    ],
)
def test_foreign_and_newer_checkpoints_are_named_as_such(tmp_path, body, message):
    torch.save(body, tmp_path / "weights.pt")
    with pytest.raises(PrepError, match=message):
        read_checkpoint(str(tmp_path / "weights.pt"))


@pytest.mark.parametrize(
    ("fields", "settings", "options", "message"),
    [
        ({"width": 48, "height": 48}, {}, {}, "--imgsz of 64 or more"),
        ({}, {"multi_scale": True}, {}, "--imgsz of 128 or more"),
        ({}, {"augment": {"hsv_s": 0.1}}, {}, "prep run --defer hsv"),
        ({}, {}, {"device": "0,1"}, "For several GPUs, give --nproc"),
        ({}, {}, {"device": "99"}, "GPU 99 is needed"),
        ({}, {}, {"weights": "missing.pt"}, r"missing\.pt"),
        ({}, {}, {"data": "missing", "timeout": 0}, "There is no dataset at"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(
    tiny, run, tmp_path, fields, settings, options, message
):
    tiny(**fields)
    with pytest.raises(PrepError, match=message):
        run(settings, **options)
    assert not (tmp_path / "out").exists()


def test_nproc_is_refused_under_torchrun(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(PrepError, match="--nproc-per-node"):
        launch(TrainOptions(data="unused"), 2)


def test_without_a_val_split_the_score_says_that_it_is_of_training_samples(
    tiny, run, tmp_path, capsys
):
    tiny(val_samples=0)
    run()
    metrics = metrics_of(tmp_path / "out")
    assert (metrics["split"], metrics["images"]) == ("train", 5)
    assert "has no val split" in capsys.readouterr().err


def test_a_world_size_left_in_the_environment_is_named(run, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(PrepError, match=r"WORLD_SIZE is 2, but .* has no RANK, MASTER_ADDR"):
        run()
