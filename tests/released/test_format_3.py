"""A pack with weights, as version 0.3.0 wrote it. Never remake these files.

Its list names the first of three images three times. The state is from a balanced training on a
wide canvas, and `next-batches.json` is all that its loader went on to give.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from prep.loader import ShardLoader

RELEASED = Path(__file__).parent / "format-3"


@pytest.fixture
def pack(tmp_path):
    return shutil.copytree(RELEASED / "pack", tmp_path / "pack")


def test_the_pack_keeps_its_weights(pack):
    with ShardLoader(pack, batch_size=5, workers=0) as loader:
        [batch] = loader
    assert sorted(batch.paths) == [f"images/train/{n}.jpg" for n in (0, 0, 0, 1, 2)]


def test_the_loader_state_resumes_with_the_same_samples(pack):
    with ShardLoader(pack, 2, augment={"balance": 0.5, "imgsz": (32, 64)}, workers=0) as loader:
        loader.load_state_dict(json.loads((RELEASED / "loader-state.json").read_text()))
        batches = [*loader, *loader]
    released = json.loads((RELEASED / "next-batches.json").read_text())
    for batch, expected in zip(batches, released, strict=True):
        assert batch.paths == expected["paths"]
        np.testing.assert_allclose(
            batch.targets, np.reshape(expected["targets"], (-1, 6)), atol=1e-3
        )
