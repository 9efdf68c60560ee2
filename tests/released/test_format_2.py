"""A pack as version 0.2.0 wrote it. Every later release must open these files: never remake them.

The source is that of format 1. The state is from the middle of a second epoch, and
`next-batch.json` is what its loader gave next.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import prep
from prep.loader import ShardLoader
from tests.shapes import shard_files
from tests.support import prep_command

RELEASED = Path(__file__).parent / "format-2"


@pytest.fixture
def pack(tmp_path):
    return shutil.copytree(RELEASED / "pack", tmp_path / "pack")


def test_the_pack_opens_whole(pack):
    assert "All 5 samples in 3 shards" in prep_command("verify", pack).stdout
    with ShardLoader(pack, batch_size=4, workers=0) as loader:
        [batch] = loader
    assert (loader.epochs, batch.images.shape) == (3, (4, 3, 64, 64))
    assert sorted(batch.paths) == [f"images/train/000{n}.jpg" for n in range(4)]
    assert batch.keypoints.shape == (len(batch.targets), 5, 3)


def test_a_rerun_knows_the_pack_and_completes_it(pack):
    for path in pack.glob("train/*/shard-00001.*"):
        path.unlink()
    source = RELEASED.with_name("format-1") / "source"
    prep.run(source, pack, defer="all", imgsz=64, shard_size=2, workers=0)
    tar = "train/epoch-0000/shard-00001.tar"
    assert shard_files(pack).keys() == shard_files(RELEASED / "pack").keys()
    assert (pack / tar).read_bytes() == (RELEASED / "pack" / tar).read_bytes()


def test_the_loader_state_resumes_with_the_same_samples(pack):
    expected = json.loads((RELEASED / "next-batch.json").read_text())
    with ShardLoader(pack, batch_size=2, augment={"degrees": 10}, workers=0) as loader:
        loader.load_state_dict(json.loads((RELEASED / "loader-state.json").read_text()))
        [batch] = loader
    assert (batch.keys, batch.paths) == (expected["keys"], expected["paths"])
    np.testing.assert_allclose(batch.targets, expected["targets"], atol=1e-3)
