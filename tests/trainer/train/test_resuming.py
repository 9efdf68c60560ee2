import os
import signal

import pytest
import torch

from prep.errors import PrepError
from prep.store import open_store
from tests.trainer.builders import before_step, fingerprints_seen, metrics_of, stored_fingerprint
from trainer.model.checkpoint import read_checkpoint
from trainer.train import loop


def terminate(*_):
    os.kill(os.getpid(), signal.SIGTERM)


def crash():
    raise MemoryError


def test_stops_and_crashes_leave_the_weights_of_an_unbroken_training(tiny, run, tmp_path, caplog):
    """Over a replay with deferred steps, which must end on the stored epoch without mosaic."""
    tiny(epochs=2, mosaic_until=1, deferred={"hsv_s": 0.0, "hsv_v": 0.4})  # three steps an epoch
    settings = {"epochs": 3, "augment": {"hsv_s": 0.9}, "seed": 7}
    run(settings, out=str(tmp_path / "unbroken"))
    assert caplog.text.count("stores 2 of the 3 epochs") == 1

    with before_step(4, terminate), pytest.raises(PrepError, match=r"SIGTERM.*--resume"):
        run(settings)
    position = read_checkpoint(f"{tmp_path}/out/last.pt").training["position"]
    assert (position["epoch"], position["samples"]) == (1, 4)
    with before_step(7, crash), pytest.raises(MemoryError):  # a step after the last checkpoint
        run(resume=True)
    run(resume=True)

    ours, unbroken = (torch.load(tmp_path / out / "last.pt") for out in ("out", "unbroken"))
    torch.testing.assert_close(ours["weights"], unbroken["weights"], rtol=0, atol=0)
    expected = [stored_fingerprint(tmp_path / "data", epoch) for epoch in (0, 0, 1)]
    assert fingerprints_seen(tmp_path / "out") == expected


@pytest.mark.cuda
def test_a_training_moves_between_a_gpu_and_a_cpu(tiny, run, tmp_path):
    tiny(epochs=2)
    with before_step(1, terminate), pytest.raises(PrepError, match="SIGTERM"):
        run(device="cuda", precision="fp16")
    with before_step(3, terminate), pytest.raises(PrepError, match="SIGTERM"):
        run(resume=True)
    run(device="cuda", resume=True)
    expected = [stored_fingerprint(tmp_path / "data", epoch) for epoch in (0, 1)]
    assert fingerprints_seen(tmp_path / "out") == expected


def test_a_stop_while_scoring_repeats_only_the_scoring(tiny, run, tmp_path):
    tiny()
    with before_step(2, terminate), pytest.raises(PrepError, match="SIGTERM"):
        run()
    assert metrics_of(tmp_path / "out")["map50"] is None
    with before_step(3, crash):
        run(resume=True)
    assert metrics_of(tmp_path / "out")["images"] == 1


def test_results_go_to_a_bucket_and_resume_from_it(tiny, run, bucket, tmp_path):
    tiny()
    with before_step(0, terminate), pytest.raises(PrepError, match=f"{bucket}/run/last.pt"):
        run(out=f"{bucket}/run")
    run(out=f"{bucket}/run", resume=True)
    assert fingerprints_seen(f"{bucket}/run") == [stored_fingerprint(tmp_path / "data", 0)]
    assert len(list(open_store(f"{bucket}/run").walk("tensorboard"))) == 2
    assert read_checkpoint(f"{bucket}/run/best.pt").names == ["a", "b", "c"]


def test_a_damaged_shard_stops_the_training_with_its_progress_saved(tiny, run, tmp_path):
    tiny(shard_size=3)
    tar = tmp_path / "data/train/epoch-0000/shard-00001.tar"
    whole = tar.read_bytes()
    tar.write_bytes(whole[:512])
    with pytest.raises(PrepError, match=r"shard-00001\.tar.*--resume"):
        run(timeout=0)
    tar.write_bytes(whole)
    with before_step(0, crash):
        run(resume=True)
    assert fingerprints_seen(tmp_path / "out") == [stored_fingerprint(tmp_path / "data", 0)]


def test_divergence_is_named_and_spares_the_last_checkpoint(tiny, run, tmp_path, monkeypatch):
    tiny(epochs=2)
    monkeypatch.setattr(loop, "learning_rate", lambda _, __, seen: 1e30 if seen > 5 else 1e-3)
    with pytest.raises(PrepError, match=r"diverged.*lower --lr"):
        run()
    last = read_checkpoint(f"{tmp_path}/out/last.pt")
    assert last.training["position"]["epoch"] == 1
    assert all(tensor.isfinite().all() for tensor in last.weights.values())


def test_by_default_each_training_gets_a_folder_and_a_resume_takes_the_last(
    tiny, run, tmp_path, monkeypatch
):
    tiny(train_samples=2)
    monkeypatch.chdir(tmp_path)
    run(out=None)
    with before_step(0, crash), pytest.raises(MemoryError):
        run(out=None)
    run(out=None, resume=True)
    assert sorted(os.listdir("runs")) == ["data", "data-2"]
    assert len(metrics_of("runs/data-2")["history"]) == 1
