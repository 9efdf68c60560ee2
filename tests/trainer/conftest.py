import pytest

import prep
from prep.sources.builtin.demo import demo_folder
from tests.loader.datasets import build, marked_sample
from trainer.train.loop import train
from trainer.train.options import TrainOptions


@pytest.fixture(scope="session")
def demo_source(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        return demo_folder()


@pytest.fixture(scope="session")
def learnt(demo_source, tmp_path_factory):
    """The folder of a short training on `demo`, with little augmentation so that it is quick."""
    folder = tmp_path_factory.mktemp("learnt")
    gentle = {"mosaic": 0, "scale": 0.1, "hsv_h": 0}
    prep.run(demo_source, folder / "data", epochs=4, imgsz=128, settings=gentle, workers=0)
    settings = {"batch_size": 8}
    train(TrainOptions(data=f"{folder}/data", out=f"{folder}/out", settings=settings, val_every=2))
    return folder / "out"


@pytest.fixture
def tiny(tmp_path):
    """Builds a dataset of one shard an epoch, with keypoints and ignore regions, at `data`."""

    def make(**fields):
        defaults = {"width": 64, "height": 64, "train_samples": 5, "val_samples": 1}
        labels = {"shard_size": 8, "kpt_shape": [2, 3], "has_ignore": True, "has_polygons": True}
        return build(tmp_path / "data", marked_sample, **defaults | labels | fields)

    return make


@pytest.fixture
def run(tmp_path):
    """Trains in this process, from `data` into `out`, in batches of two."""

    def start(settings=None, **options):
        places = {"data": str(tmp_path / "data"), "out": str(tmp_path / "out"), "device": "cpu"}
        train(TrainOptions(settings={"batch_size": 2} | (settings or {}), **places | options))

    return start
