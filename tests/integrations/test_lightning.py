import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from prep import PrepError
from prep.loader import ShardLoader
from tests.loader.datasets import LABELLED, build, marked_sample, train_keys
from tests.support import free_port
from tests.trainer.builders import LOOPBACK, TORCHRUN, report_of

pytestmark = pytest.mark.filterwarnings("ignore")

EVERY_KEY = [key for epoch in range(3) for key in train_keys(epoch, range(20))]


@pytest.fixture(scope="module")
def parts():
    """Imported here, so that only the process that runs these tests pays for Lightning."""
    from tests.integrations import lightning_parts

    return lightning_parts


def fit(parts, url, checkpoint=None, *, batch_size=4, model=None, **options):
    model = model or parts.Recorder()
    trainer = parts.quiet_trainer(**{"max_epochs": 3} | options)
    trainer.fit(model, parts.ShardDataModule(url, batch_size=batch_size), ckpt_path=checkpoint)
    return model


def test_a_bare_loader_stops_and_names_the_data_module(parts, numbered):
    with pytest.raises(PrepError, match="ShardDataModule"):
        parts.quiet_trainer(max_epochs=1).fit(parts.Recorder(), ShardLoader(numbered, 4))


def test_a_training_ends_by_saying_how_long_it_waited(parts, numbered, capsys, monkeypatch):
    clock, fetch = SimpleNamespace(now=0), ShardLoader._fetch

    class Slow(parts.Recorder):
        def on_train_batch_end(self, *_):
            clock.now += 3

    def slow_fetch(*arguments):
        clock.now += 1
        return fetch(*arguments)

    stopped = SimpleNamespace(monotonic=lambda: clock.now, time=time.time)
    monkeypatch.setattr("prep.status.reporter.time", stopped)
    monkeypatch.setattr(ShardLoader, "_fetch", slow_fetch)
    fit(parts, numbered, model=Slow(), max_epochs=1)
    assert capsys.readouterr().out == "prep: the training waited for data 25% of the time.\n"


@pytest.mark.parametrize("length", [{"max_epochs": 3}, {"max_epochs": -1, "max_steps": 15}])
@pytest.mark.parametrize("val_samples", [0, 2])
def test_a_resume_from_any_checkpoint_goes_on_with_the_next_sample(
    parts, tmp_path, length, val_samples
):
    class Validated(parts.Recorder):
        def validation_step(self, batch, _):
            assert batch["keys"] == ["val-00000000", "val-00000001"]

    url, saver = tmp_path / "data", parts.SaveEverywhere(tmp_path)
    build(url, epochs=3, train_samples=20, val_samples=val_samples, shard_size=20)
    assert fit(parts, url, model=Validated(), callbacks=[saver], **length).keys == EVERY_KEY
    for checkpoint, steps in saver.saved.items():
        if steps in (5, 7, 15):
            resumed = fit(parts, url, checkpoint, model=Validated(), **length)
            assert resumed.keys == EVERY_KEY[4 * steps :], checkpoint.name
            assert resumed.trainer.global_step == 15
    assert report_of(url).state == "finished"  # and there is only one


def test_a_resume_with_another_batch_size_sees_each_sample_once(parts, numbered, tmp_path):
    fit(parts, numbered, callbacks=[parts.SaveEverywhere(tmp_path)])
    for steps, batch_size in [(7, 3), (7, 20), (10, 1), (10, 7)]:
        resumed = fit(parts, numbered, tmp_path / f"step-{steps}.ckpt", batch_size=batch_size)
        assert resumed.keys == EVERY_KEY[4 * steps :]


def test_an_epoch_that_max_steps_cut_short_is_finished_by_a_longer_training(
    parts, numbered, tmp_path
):
    first = fit(parts, numbered, max_epochs=-1, max_steps=7)
    first.trainer.save_checkpoint(tmp_path / "after.ckpt", weights_only=False)
    assert first.keys + fit(parts, numbered, tmp_path / "after.ckpt").keys == EVERY_KEY


def test_limited_epochs_take_the_first_steps_of_each(parts, numbered, tmp_path):
    expected = [key for epoch in range(3) for key in train_keys(epoch, range(12))]
    saver = parts.SaveEverywhere(tmp_path)
    assert fit(parts, numbered, limit_train_batches=3, callbacks=[saver]).keys == expected
    for name, steps in [("step", 3), ("epoch", 3), ("step", 4)]:
        resumed = fit(parts, numbered, tmp_path / f"{name}-{steps}.ckpt", limit_train_batches=3)
        assert resumed.keys == expected[4 * steps :]


def test_samples_whose_gradients_were_still_accumulating_are_seen_again(parts, numbered, tmp_path):
    whole = fit(
        parts, numbered, accumulate_grad_batches=2, callbacks=[parts.SaveEverywhere(tmp_path)]
    )
    assert (whole.keys, whole.trainer.global_step) == (EVERY_KEY, 9)
    resumed = fit(parts, numbered, tmp_path / "step-8.ckpt", accumulate_grad_batches=2)
    assert (resumed.keys, resumed.trainer.global_step) == (EVERY_KEY[4 * 7 :], 9)


def test_only_a_stored_checkpoint_is_reported(parts, numbered, tmp_path):
    from lightning.pytorch.callbacks import ModelCheckpoint

    class FullDisk(ModelCheckpoint):
        def on_train_epoch_end(self, trainer, model):
            if trainer.current_epoch == 1:
                self.dirpath = tmp_path / "data/manifest.json/not-a-folder"
            super().on_train_epoch_end(trainer, model)

    with pytest.raises(NotADirectoryError):
        fit(parts, numbered, enable_checkpointing=True, callbacks=[FullDisk(tmp_path / "saved")])
    report = report_of(numbered)
    assert (report.state, report.epoch, report.checkpoint_epoch) == ("stopped", 1, 1)


def test_a_replay_is_said_once(parts, numbered, caplog):
    fit(parts, numbered, batch_size=20, max_epochs=4)
    assert caplog.text.count("stores 3 of the 4 epochs") == 1


def test_true_bf16_trains(parts, numbered):
    assert fit(parts, numbered, max_epochs=1, precision="bf16-true").keys == EVERY_KEY[:20]


def test_two_ranks_read_disjoint_slices_and_resume_from_and_to_one(parts, numbered, tmp_path):
    fit(parts, numbered, max_epochs=2, callbacks=[parts.SaveEverywhere(tmp_path)])
    launch = "--nproc-per-node=2", f"--master-port={free_port()}", parts.__file__
    command = [*TORCHRUN, *launch, numbered, tmp_path, tmp_path / "step-2.ckpt"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    first, second = (json.loads(Path(tmp_path, f"rank-{n}.json").read_text()) for n in (0, 1))
    for name, expected in [("fresh", EVERY_KEY[:40]), ("resumed", EVERY_KEY[8:40])]:
        steps = zip(first[name], second[name], strict=True)
        assert [key for own, other in steps for key in own + other] == expected
    assert "ShardDataModule" in first["bare"]
    alone = fit(parts, numbered, tmp_path / "fresh/step-4.ckpt", max_epochs=2)
    assert alone.keys == EVERY_KEY[28:40]


def test_targets_are_in_each_familys_form(parts, tmp_path):
    build(tmp_path, marked_sample, **LABELLED)

    def first_batch(**options):
        return next(iter(parts.ShardDataModule(tmp_path, 2, **options).train_dataloader()))

    batch = first_batch()
    assert type(batch) is dict
    assert batch["images"][1, :, 16, 30].tolist() == pytest.approx([1, 0, 0], abs=0.03)
    assert {name: value.tolist() for name, value in batch["targets"][1].items()} == {
        "boxes": [[18, 8, 42, 24]],
        "labels": [3],
        "keypoints": [[[18, 8, 1], [0, 0, 0]]],
        "ignore_boxes": [[8, 28, 30, 38]],
        "ignore_labels": [2],
    }
    batch = first_batch(target_format="detr", normalize=((0.5, 0.5, 0.5), (0.5, 0.25, 0.5)))
    assert batch["images"][1, :, 16, 30].tolist() == pytest.approx([1, -2, -1], abs=0.1)
    assert batch["targets"][1]["class_labels"].tolist() == [2]
    assert (batch["targets"][1]["boxes"] * 128).tolist() == [[30, 16, 24, 16]]


def test_a_small_box_keeps_an_area_in_16_bits():
    from prep.integrations.per_image import PerImageConverter
    from prep.loader import Batch

    targets = torch.tensor([[0, 0, 600.0 / 640, 0.5, 1 / 640, 0.5]])
    images = torch.zeros(1, 3, 2, 640, dtype=torch.uint8)
    batch = Batch(
        images=images, targets=targets, keys=["a"], paths=["a"], global_size=1, counts=[1]
    )
    convert = PerImageConverter(target_format="torchvision", dtype=torch.bfloat16)
    assert convert(batch)["targets"][0]["boxes"][0, ::2].tolist() == [600, 604]


def test_a_torchvision_detector_lowers_its_loss(parts, blocks):
    from torchvision.models.detection import FCOS
    from torchvision.models.detection.anchor_utils import AnchorGenerator

    torch.manual_seed(0)
    data, losses, scored = parts.ShardDataModule(blocks, batch_size=8), [], []
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 8, 8), torch.nn.ReLU())
    backbone.out_channels = 32

    class Detector(parts.LightningModule):
        def __init__(self):
            super().__init__()
            anchors = AnchorGenerator(((8,),), ((1.0,),))
            self.net = FCOS(backbone, data.num_classes, 64, 96, anchor_generator=anchors)

        def training_step(self, batch, _):
            loss = sum(self.net(batch["images"], batch["targets"]).values())
            losses.append(loss.item())
            return loss

        def validation_step(self, batch, _):
            scored.extend(self.net(batch["images"]))

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), 0.003)

    parts.quiet_trainer(max_epochs=15, check_val_every_n_epoch=15).fit(Detector(), data)
    assert sum(losses[-4:]) < 0.6 * sum(losses[:4])
    assert len(scored) == 3


NOTEBOOK = """
import sys
from prep.integrations.lightning import ShardDataModule
from tests.integrations.lightning_parts import Recorder, quiet_trainer

class Saved(Recorder):
    def on_train_end(self):
        with open(f"{sys.argv[2]}/rank-{self.global_rank}.txt", "w") as file:
            print(*self.keys, file=file)

data = ShardDataModule(sys.argv[1], batch_size=2)
assert data.num_classes  # which reads the bucket before the ranks are forked
quiet_trainer(devices=2, strategy="ddp_notebook", max_epochs=1).fit(Saved(), data)
"""


def test_a_notebook_forks_its_ranks_after_it_has_read_the_bucket(bucket, tmp_path):
    build(bucket, val_samples=0)
    environment = os.environ | {"MASTER_PORT": str(free_port()), "GLOO_SOCKET_IFNAME": LOOPBACK}
    command = [sys.executable, "-c", NOTEBOOK, bucket, tmp_path]
    subprocess.run(command, check=True, timeout=300, env=environment, cwd=Path(__file__).parents[2])
    seen = [key for file in tmp_path.glob("rank-*.txt") for key in file.read_text().split()]
    assert sorted(seen) == train_keys(0, range(12))
    assert report_of(bucket).state == "finished"
