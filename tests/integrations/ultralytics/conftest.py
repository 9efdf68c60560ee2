"""Importing Ultralytics patches Pillow, OpenCV and torch, so no test module does it at its top."""

import gc
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import yaml

import prep
from tests.integrations.ultralytics.generated import write_oriented, write_outlined, write_pose
from tests.support import require

pytest.register_assert_rewrite("tests.integrations.ultralytics.comparison")

SIDE = 64
HEADS = {
    "detect": ["Detect", ["nc"]],
    "segment": ["Segment", ["nc", 8, 16]],
    "pose": ["Pose", ["nc", "kpt_shape"]],
    "obb": ["OBB", ["nc", 1]],
}


@pytest.fixture(scope="session", autouse=True)
def offline_ultralytics(tmp_path_factory):
    from importlib.util import find_spec

    require(find_spec("ultralytics"), "needs the ultralytics extra")
    from benchmarks.peer import keep_offline

    keep_offline(tmp_path_factory.mktemp("ultralytics-config"))


@pytest.fixture(autouse=True)
def cheap_collections():
    """Every training collects garbage, which over all that is imported takes half a second."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def log(caplog, monkeypatch):
    """What Ultralytics logs."""
    from ultralytics.utils import LOGGER

    monkeypatch.setattr(LOGGER, "handlers", [caplog.handler])
    return caplog


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    """Generated YOLO datasets, by task, as the paths of their YAML files."""
    outlined = write_outlined(tmp_path_factory.mktemp("outlined"))
    pose = write_pose(tmp_path_factory.mktemp("pose"))
    oriented = write_oriented(tmp_path_factory.mktemp("oriented"))
    return {"detect": outlined, "segment": outlined, "pose": pose, "obb": oriented}


@pytest.fixture
def folder(sources, tmp_path):
    """A copy of 16 images with 72 polygons, which a test may change."""
    return shutil.copytree(sources["detect"].parent, tmp_path / "source")


@pytest.fixture
def usual(tmp_path):
    return {"project": str(tmp_path / "runs"), "plots": False, "imgsz": 64}


@pytest.fixture(scope="session")
def make_shards(sources, tmp_path_factory):
    """Makes a dataset from a copy of a source, and deletes that copy."""

    def make(task="detect", out=None, *, epochs=2, imgsz=SIDE, **options):
        folder = tmp_path_factory.mktemp("shards")
        source = shutil.copytree(sources[task].parent, folder / "source")
        made = prep.run(
            source, out or folder / "out", epochs=epochs, imgsz=imgsz, workers=0, **options
        )
        shutil.rmtree(source)
        return made.url

    return make


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """The YAML of a five-layer network under one of Ultralytics' real heads."""
    folder = tmp_path_factory.mktemp("models")

    def describe(task="detect"):
        body = {
            "nc": 80,
            "backbone": [[-1, 1, "Conv", [8, 3, 2]]] * 5,
            "head": [[[2, 3, 4], 1, *HEADS[task]]],
        } | ({"kpt_shape": [17, 3]} if task == "pose" else {})
        file = folder / f"small-{task}.yaml"
        file.write_text(yaml.safe_dump(body))
        return file

    return describe


@dataclass
class Training:
    """`YOLO.train` from shards, and the batches that each epoch got."""

    project: Path
    default_model: Path
    epochs: dict = field(default_factory=dict)

    def __call__(self, model=None, *, callbacks=(), **arguments):
        from ultralytics import YOLO

        from prep.integrations.ultralytics import ShardTrainer

        seen = self.epochs = {}

        class Watched(ShardTrainer):
            def preprocess_batch(self, batch):
                seen.setdefault(self.epoch, []).append(dict(batch))
                return super().preprocess_batch(batch)

        self.model = YOLO(model or self.default_model)
        for event, callback in dict(callbacks).items():
            self.model.add_callback(event, callback)
        usual = {"device": "cpu", "project": str(self.project), "plots": False, "batch": 8}
        return self.model.train(trainer=Watched, **usual | arguments)

    def paths(self, epoch):
        return [path for batch in self.epochs[epoch] for path in batch["im_file"]]

    def images(self, epoch):
        import torch

        return torch.cat([batch["img"] for batch in self.epochs[epoch]])


@pytest.fixture
def train(tmp_path, small_model):
    return Training(tmp_path / "runs", small_model())
