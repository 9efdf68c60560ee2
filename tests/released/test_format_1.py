"""Files as the first release wrote them. Every later release must open them: never remake them.

The source is five pictures of `demo`. The checkpoint is `prep train`'s after one epoch, with each
kernel set to its own mean so that it compresses.
"""

import json
import lzma
import shutil
from pathlib import Path

import pytest

import prep
from prep.loader import ShardLoader
from tests.shapes import shard_files, stored_samples
from tests.support import prep_command
from trainer.model.checkpoint import read_checkpoint
from trainer.train.loop import train
from trainer.train.options import TrainOptions

RELEASED = Path(__file__).parent / "format-1"


@pytest.fixture
def dataset(tmp_path):
    return shutil.copytree(RELEASED / "dataset", tmp_path / "dataset")


def test_the_dataset_opens_whole(dataset):
    assert "All 9 samples in 5 shards" in prep_command("verify", dataset).stdout
    stored = [annotation for *_, annotation in stored_samples(dataset, "train/*0/*.tar")]
    [batch] = ShardLoader(dataset, batch_size=4)
    assert batch.images.shape == (4, 3, 64, 64)
    assert batch.targets[:, 1].tolist() == [kind for each in stored for kind in each["classes"]]
    assert batch.keypoints.shape == (len(batch.targets), 5, 3)


def test_a_rerun_knows_the_dataset_and_extends_it(dataset):
    extended = prep.run(RELEASED / "source", dataset, epochs=3, imgsz=64, shard_size=2, workers=0)
    assert extended.status().epochs_done == 3
    assert shard_files(RELEASED / "dataset").items() < shard_files(dataset).items()


def test_the_loader_state_resumes(dataset):
    loader = ShardLoader(dataset, batch_size=3)
    loader.load_state_dict(json.loads((RELEASED / "loader-state.json").read_text()))
    assert [list(batch.keys) for batch in loader] == [[f"train-0001-0000000{n}" for n in (1, 2, 3)]]


def test_the_checkpoint_loads_and_resumes(dataset, tmp_path):
    (tmp_path / "out").mkdir()
    path = tmp_path / "out/last.pt"
    path.write_bytes(lzma.decompress((RELEASED / "last.pt.xz").read_bytes()))
    assert read_checkpoint(str(path)).keypoints == 5
    options = {"settings": {"epochs": 2}, "device": "cpu", "resume": True}
    train(TrainOptions(data=str(dataset), out=str(tmp_path / "out"), **options))
    history = json.loads((tmp_path / "out/metrics.json").read_text())["history"]
    assert [(epoch["epoch"], epoch["samples"]) for epoch in history] == [(0, 4), (1, 4)]
