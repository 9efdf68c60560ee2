"""`prep run --ahead 2 --evict` and `prep train`, as two processes that are each killed once."""

import json
import os
import threading

import torch

import prep
from prep.shards.listing import read_evictions
from prep.status.trainers import read_trainer_reports
from prep.store import open_store
from tests.engine.processes import run_arguments, started
from tests.shapes import write_source
from tests.support import wait_for
from trainer.train.loop import train
from trainer.train.options import TrainOptions


def train_here(data, out):
    options = {"device": "cpu", "val_every": 12, "resume": True, "timeout": 120}
    train(TrainOptions(data=str(data), out=str(out), settings={"batch_size": 4}, **options))


def test_twelve_epochs_pass_through_a_window_of_four(tmp_path):
    source, data = write_source(tmp_path / "source"), tmp_path / "data"
    store, most, ended = open_store(data), [0], threading.Event()
    producing = run_arguments(source, data, 12, "--ahead", 2, "--evict", "--workers", 0)
    training = ["train", "--data", str(data), "--out", str(tmp_path / "windowed"), "--resume"]
    training += ["--batch-size", "4", "--device", "cpu", "--val-every", "12"]

    def count_epochs():
        while not ended.wait(0.005):
            most[0] = max(most[0], len(os.listdir(data / "train")))

    def reported():
        return [(report.state, report.epoch) for report in read_trainer_reports(store)]

    with started(producing) as producer:
        wait_for(lambda: (data / "train/epoch-0002/index.json").exists())
        threading.Thread(target=count_epochs, daemon=True).start()
        with started(training) as trainer:
            wait_for(lambda: len(read_evictions(store)) >= 2)
            producer.kill()
            [(_, stuck_at)] = wait_for(lambda: [r for r in reported() if r[0] == "waiting"])
            with started(producing) as producer:
                wait_for(lambda: reported()[0][1] > stuck_at)
                trainer.kill()
                assert reported()[0][1] < 11
                trainer.wait()
                train_here(data, tmp_path / "windowed")
                _, said = producer.communicate(timeout=200)
                assert producer.returncode == 0, said
    ended.set()
    assert 3 <= most[0] <= 4
    assert read_evictions(store) >= set(range(8))

    prep.run(source, tmp_path / "whole", epochs=12, imgsz=64, shard_size=5, workers=0)
    train_here(tmp_path / "whole", tmp_path / "plain")
    runs = [tmp_path / name for name in ("windowed", "plain")]
    ours, theirs = (json.loads((run / "metrics.json").read_text())["history"] for run in runs)
    assert [epoch["key_sum"] for epoch in ours] == [epoch["key_sum"] for epoch in theirs]
    assert len(ours) == 12
    # Equal weights mean equal pixels and labels, in the same order.
    torch.testing.assert_close(*(torch.load(run / "last.pt")["weights"] for run in runs))
